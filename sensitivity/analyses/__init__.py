"""From fits to the tables that answer the question."""
