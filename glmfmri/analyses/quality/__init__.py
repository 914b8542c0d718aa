"""The overview of a study's runs: their quality, and who was excluded by which rule."""
