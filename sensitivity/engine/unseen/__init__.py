"""Ask the density about the parts of a posterior that the draws have not seen."""
