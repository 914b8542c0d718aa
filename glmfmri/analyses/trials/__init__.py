"""From runs to trial patterns and their table."""
