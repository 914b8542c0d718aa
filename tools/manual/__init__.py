"""What writes the generated parts of the manual: options, examples' outputs and pictures."""
