"""Connectivity that depends on the task: interactions with a seed, and beta series."""
