"""Thresholds, clusters and permutation tests: arrays in, arrays out."""
