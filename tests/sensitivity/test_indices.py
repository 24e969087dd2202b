"""Data that index outside a vector are refused, and no valid model is. Nothing here samples."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

from sensitivity import StudyError
from tests.support import planned

Y = np.array([0.3, -1.0, 0.8, 2.0, 0.1, -0.4])
FROM_0, FROM_1 = np.array([0, 2, 1, 1, 0, 2]), np.array([1, 3, 2, 2, 1, 3])
PADDED = np.array([0, 2, 1, -1, 0, -1])
TABLE = np.array([3.0, 5.0, 11.0])


def plan(mean, g, **study):
    # `decoy` holds every value that an index does, and indexes nothing.
    def model(decoy, g, size, y):
        a = numpyro.sample("a", dist.Normal(0, 1).expand([3]))
        numpyro.sample("y", dist.Normal(mean(a, g, size) + decoy, 1), obs=y)

    data = {"decoy": np.array([-1, 0, 1, 2, 3, 999]), "g": g, "size": TABLE, "y": Y}
    return planned(model, data, **study)


READERS = {
    "plain": lambda a, i, size: a[i],
    "take": lambda a, i, size: jnp.take(a, i),
    "two axes": lambda a, i, size: jnp.outer(a, a)[-1, i],
    "two arrays": lambda a, i, size: jnp.outer(a, a)[np.full(6, -1), i],
    "jit": lambda a, i, size: jax.jit(lambda a, i: a[i])(a, i),
    "vmap": lambda a, i, size: jax.vmap(lambda j: a[j])(i),
    "scan": lambda a, i, size: jax.lax.scan(lambda c, j: (c + a[j], c + a[j]), 0.0, i)[1],
    "loop": lambda a, i, size: jnp.stack([a[i[row]] for row in range(6)]),
    "one_hot": lambda a, i, size: jax.nn.one_hot(i, 3) @ a,
    "segment_sum": lambda a, i, size: jax.ops.segment_sum(Y, i, 3) @ a,
    "scatter": lambda a, i, size: jnp.zeros(3).at[i].add(Y) @ a,
    "data": lambda a, i, size: a[0] * size[i],
    "constant": lambda a, i, size: np.eye(3)[i] @ a,
}


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
def test_every_way_to_index_is_checked(reader):
    def ported(a, g, size):
        return reader(a, g - 1, size)

    assert plan(ported, FROM_1).settings
    with pytest.raises(StudyError, match=r"'g' gives the index -1.*must not subtract 1"):
        plan(ported, FROM_0)
    with pytest.raises(StudyError, match=r"'g' (holds the index 3.*subtract 1|cannot)|IndexError"):
        plan(reader, FROM_1)


@pytest.mark.parametrize(
    ("mean", "g", "message"),
    [
        (READERS["plain"], [101, 205, 999] * 2, r"'g' holds the index 999.*g = \[101, 205, 999\]"),
        (READERS["plain"], [0, 1, 2, -99, 1, 2], "'g' holds the index -99"),
        (READERS["plain"], PADDED, "'g' holds the index -1"),
        (READERS["plain"], [3] * 6, "'g' holds the index 3"),
        (READERS["segment_sum"], [0, 1, 2, -99, 1, 2], "'g' holds the index -99"),
        (READERS["data"], PADDED, "'g' gives the index -1"),
        (lambda a, g, size: a[g.astype(int) - 1], FROM_0 * 1.0, "'g' gives the index -1"),
        (lambda a, g, size: a[0] * size[g.astype(int) - 1], FROM_0 * 1.0, "'g' gives the index -1"),
        (lambda a, g, size: a[0] * size[np.asarray(g) - 1], FROM_0, "'g' gives the index -1"),
        (lambda a, g, size: a[g - 1], jnp.asarray(FROM_0), "'g' gives the index -1"),
        (lambda a, g, size: a[g["id"].to_numpy() - 1], pd.DataFrame({"id": FROM_0}), "'g.id'"),
        (lambda a, g, size: a[jnp.asarray(g).astype(int)], [0, 1, 2, np.nan, 1, 2], "'g'.*missing"),
        (lambda a, g, size: a[0] * np.take(size, g - 1, axis=0), FROM_0, "'g' gives the index -1"),
        (lambda a, g, size: a[FROM_1], FROM_0, "The model uses the index 3"),
    ],
)
def test_a_bad_index_is_blamed_on_its_column(mean, g, message):
    with pytest.raises(StudyError, match=message):
        plan(mean, g)


def test_an_index_in_a_prior_is_checked():
    with pytest.raises(StudyError, match="'g' gives the index -1"):
        plan(READERS["plain"], FROM_0, priors={"a": "Normal(sum(size[g - 1]), 1)"})


def test_earlier_data_and_predictions_are_checked():
    rows = {"decoy": np.zeros(2), "y": np.zeros(2)}
    with pytest.raises(StudyError, match="'g' in the earlier data holds the index 3"):
        plan(READERS["plain"], FROM_0, earlier={"data": rows | {"g": [0, 3]}})
    with pytest.raises(StudyError, match="'g' in the prediction 'new' holds the index 7"):
        plan(READERS["plain"], FROM_0, predictions={"new": {"data": {"decoy": [0], "g": [7]}}})


VALID = {
    "last": (lambda a, g, size: a[-1] + a[g] + a[np.array([-1] * 6)], FROM_0),
    "lag": (lambda a, g, size: a[g][jnp.arange(len(g)) - 1] + g[np.arange(6) - 1], FROM_0),
    "roll": (
        lambda a, g, size: jnp.roll(a, g[1])[g] + a[(g - 1) % 3] + a[jnp.mod(g - 1, 3)],
        FROM_0,
    ),
    "where": (lambda a, g, size: jnp.where(g >= 0, a[g], 0), PADDED),
    "times a mask": (lambda a, g, size: (g != -1) * a[g] * size[g], PADDED),
    "padded past the end": (lambda a, g, size: jnp.where(g < 3, jnp.take(a, g), 0), FROM_1),
    "clip": (lambda a, g, size: jnp.take(a, g, mode="clip"), FROM_1),
    "fill": (lambda a, g, size: a.at[g].get(mode="fill", fill_value=0), FROM_1),
    "reference level": (lambda a, g, size: jax.nn.one_hot(g - 1, 2) @ a[:2], FROM_0),
    "signs": (lambda a, g, size: a[0] * (2 * g - 1), FROM_0 % 2),
    "unique": (lambda a, g, size: a[: len(np.unique(g))][g] + a[: g.max() + 1][g], FROM_0),
    "own codes": (lambda a, g, size: a[np.unique(g, return_inverse=True)[1]], FROM_0 * 7 - 9),
    "chosen by a site": (lambda a, g, size: a[jnp.searchsorted(a.sort(), g - 9.0) - 1], FROM_0),
    "cond": (
        lambda a, g, size: jax.lax.map(
            lambda i: jax.lax.cond(i < 0, jnp.sum, lambda a: a[i], a), g
        ),
        PADDED,
    ),
}


@pytest.mark.parametrize(("mean", "g"), VALID.values(), ids=VALID)
def test_a_valid_index_is_accepted(mean, g):
    assert plan(mean, g).settings


def test_padding_under_a_mask_may_be_reported():
    def model(g, y):
        a = numpyro.sample("a", dist.Normal(0, 1).expand([3]))
        mean = numpyro.deterministic("fitted", a[g])
        numpyro.sample("y", dist.Normal(mean, 1).mask(g >= 0), obs=y)

    assert planned(model, {"g": PADDED, "y": Y}).settings


def test_correlated_slopes_on_a_dummy():
    def model(g, x, y):
        z = numpyro.sample("z", dist.Normal(0, 1).expand([3, 2]))
        v = z @ numpyro.sample("L", dist.LKJCholesky(2, 2.0)).T
        numpyro.sample("y", dist.Normal(v[g, 0] + v[g, 1] * x, 1), obs=y)

    data = {"g": FROM_0, "x": [0, 1, 0, 1, 0, 1], "y": Y}
    assert planned(model, data).settings
