"""Output folders, their manifests and file names, and reading results back."""
