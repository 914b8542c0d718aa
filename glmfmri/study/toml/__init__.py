"""The model of a TOML file or a dict, whose tables say everything."""
