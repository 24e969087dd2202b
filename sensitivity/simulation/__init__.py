"""Fit many simulated data sets under many priors."""
