"""From a study file or a Python call to a validated plan of settings."""
