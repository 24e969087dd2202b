"""Plots of a result. They only read it."""
