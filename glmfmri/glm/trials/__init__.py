"""A response estimate for each trial."""
