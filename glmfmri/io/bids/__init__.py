"""Finding a BIDS dataset's runs and all that belongs to them."""
