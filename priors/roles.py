"""What a reported site is to the analyst."""

from typing import Literal

Role = Literal["population", "group", "auxiliary", "fitted"]
"""population: what a paper reports, such as a scalar, regression coefficients or a correlation matrix.
group: a vector with an entry for each group, or a latent series.
auxiliary: a device for sampling, such as the standard normal behind a non-centred effect.
fitted: a derived value for each row of the data."""
