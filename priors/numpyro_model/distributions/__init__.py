"""The distributions that priors are written in. They know nothing of models or traces."""
