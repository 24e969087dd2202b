"""Each top-level prior on its own: whether it conflicts with the data, and what it is worth."""
