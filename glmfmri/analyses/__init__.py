"""From files to files: the steps that the commands and the public functions are made of."""
