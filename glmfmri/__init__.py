"""Task-fMRI statistics: right by default, in seconds."""
