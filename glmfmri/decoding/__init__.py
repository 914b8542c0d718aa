"""Cross-validated decoding, permutation tests and searchlights, on arrays."""
