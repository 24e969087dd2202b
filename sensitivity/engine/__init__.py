"""Compute the fits that a plan asks for."""
