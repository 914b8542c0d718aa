"""How well responses keep subjects apart from one session or run to the next."""
