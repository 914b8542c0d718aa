"""Group designs, from a formula over a table or from ready-made columns."""
