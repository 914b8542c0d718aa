"""What `make docs` generates for the manual's site, and what `make figures` draws."""
