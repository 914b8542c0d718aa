"""Response patterns, and what every analysis of them needs: their files, tables and places."""
