"""A fit that the user already has: checking its draws, and reweighting them to other priors."""
