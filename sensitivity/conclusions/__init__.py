"""What a result says in words. It only reads the result."""
