"""Voxel-wise ridge regression on many features, scored on held-out runs."""
