"""Generated studies, held against quadrature, against NumPyro and against one another."""
