"""Encoding models: many features predict each voxel."""
