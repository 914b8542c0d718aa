"""The learnt response in an analysis: learning it, its files, methods text and report section."""
