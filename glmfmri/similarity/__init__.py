"""Representational similarity: distances between conditions, and their likeness to models."""
