"""A finished study: its tables, its draws, and how they are stored."""
