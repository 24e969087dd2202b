"""The front end for NumPyro. No other part of the project imports that library."""
