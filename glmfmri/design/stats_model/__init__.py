"""The variables and transformations of BIDS Stats Models."""
