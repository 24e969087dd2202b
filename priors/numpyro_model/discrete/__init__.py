"""Sum discrete latent sites out of a model's density, and draw them given the other sites."""
