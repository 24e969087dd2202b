"""Translates a PyMC or Bambi model into NumPyro's statements. Nothing else imports those two."""
