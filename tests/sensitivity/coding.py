"""Pieces of small models with text in their data, and a way to see the codes that reach them."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

from sensitivity.study.spec import FULL

TOWNS = ["York", "Hull", "Leeds", "Hull"]
Y = [0.5, 1.0, -1.0, 2.0]


def arriving(made, name, scenario="base"):
    return np.asarray(made.variants[scenario][FULL].data[name]).tolist()


def frame(**columns):
    return pd.DataFrame(columns)


def vector(size, name="a"):
    return numpyro.sample(name, dist.Normal(0, 1).expand([size]))


def observe(mean, y):
    numpyro.sample("y", dist.Normal(mean, 1), obs=y)


def slope(x, y):
    observe(vector(1) * x, y)
