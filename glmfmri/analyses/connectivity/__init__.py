"""Connectivity that depends on the task: generalised PPI, and beta series."""
