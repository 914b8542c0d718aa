"""Competing first-level models, scored by how well they predict held-out runs."""
