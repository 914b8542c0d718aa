"""Runs as users give them, and the opening and checking that comes before any voxel is read."""
