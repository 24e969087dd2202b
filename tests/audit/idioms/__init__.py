"""Models in the idioms of NumPyro's tutorials, Statistical Rethinking and the Stan user's guide."""
