"""From patterns to decoding results."""
