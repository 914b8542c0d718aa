"""The first-level fit: from runs to contrast maps."""
