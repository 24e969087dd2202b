"""Give the effects of a hierarchy coordinates in which they are standard normal under any scale."""
