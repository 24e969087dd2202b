"""Every prior integrates to 1 over the free coordinates, and puts its mass where SciPy does."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.distributions import transforms as maps
from scipy import special, stats

from priors.binding import Binding
from priors.numpyro_model.density import Density
from priors.numpyro_model.distributions.mending import mended

pytestmark = pytest.mark.usefixtures("float64")


def evaluate(model, positions, sign=1.0):
    density = Density(Binding(model, {}, ("s",)))
    hyper = jnp.array([sign])

    def at(position):
        return sum(density.log_parts(position, hyper)), density.quantities(position, hyper)

    return map(np.asarray, jax.jit(jax.vmap(at))(positions))


def integrate(prior, dimensions=1, sign=1.0, reach=4.0):
    """The total mass and the mean, by the trapezoid rule in sinh of the coordinates."""
    line, step = np.linspace(-reach, reach, {1: 20001, 2: 401}[dimensions], retstep=True)
    grid = np.stack(np.meshgrid(*[line + step / 3] * dimensions), -1).reshape(-1, dimensions)
    logs, values = evaluate(lambda s: numpyro.sample("x", prior(s)), np.sinh(grid), sign)
    mass = np.nan_to_num(np.exp(logs)) * np.prod(step * np.cosh(grid), axis=1)
    return mass.sum(), mass @ np.where(mass[:, None] > 0, values, 0)


def moved(base, *transforms):
    return dist.TransformedDistribution(base, list(transforms))


class Negative(dist.TransformedDistribution):
    def __init__(self, scale):
        super().__init__(dist.HalfNormal(scale), maps.AffineTransform(0.0, -1.0))


HALF = (2 / np.pi) ** 0.5
HALVES = dist.Categorical(np.array([0.5, 0.5]))


@pytest.mark.parametrize(
    ("prior", "mean"),
    [
        (lambda s: moved(dist.HalfNormal(1), maps.AffineTransform(0.0, s)), -HALF),
        (lambda s: Negative(1.0), -HALF),
        (lambda s: moved(dist.Beta(2.0, 6.0), maps.AffineTransform(1.0, 4.0)), 2),
        (lambda s: moved(dist.Uniform(0, 3), maps.PowerTransform(2.0)), 3),
        (lambda s: moved(dist.Uniform(0, 1), maps.ExpTransform()), np.e - 1),
        (lambda s: moved(dist.LogNormal(0, 1), maps.AffineTransform(5.0, 1.0)), 5 + np.exp(0.5)),
        (lambda s: moved(dist.Normal(0, 1), maps.AbsTransform()), HALF),
        (
            lambda s: moved(dist.FoldedDistribution(dist.Normal()), maps.AffineTransform(0, s)),
            -HALF,
        ),
        (
            lambda s: dist.FoldedDistribution(moved(dist.Normal(), maps.AffineTransform(0, 2))),
            2 * HALF,
        ),
        (lambda s: dist.TruncatedNormal(0, 1, low=0.0, high=np.inf), HALF),
        (lambda s: dist.TruncatedNormal(0, 1, low=20.0, high=21.0), stats.truncnorm.mean(20, 21)),
        (lambda s: dist.MixtureGeneral(HALVES, [dist.Uniform(0, 1), dist.Uniform(0, 4)]), 1.25),
        (
            lambda s: dist.MixtureGeneral(
                HALVES, [moved(dist.HalfNormal(1), maps.AffineTransform(0, s)), dist.Normal(0, 1)]
            ),
            -HALF / 2,
        ),
        (
            lambda s: dist.MixtureSameFamily(
                HALVES, moved(dist.Beta(2.0, 2.0), maps.AffineTransform(np.array([1.0, 3]), 1.0))
            ),
            2.5,
        ),
    ],
)
def test_scalar_priors(prior, mean):
    mass, [found] = integrate(prior, sign=-1.0)
    assert mass == pytest.approx(1, abs=1e-3) and found == pytest.approx(mean, rel=2e-3)


@pytest.mark.parametrize(
    ("prior", "mass", "means"),
    [
        (
            lambda s: moved(dist.HalfNormal(1), maps.AffineTransform(0.0, np.array([1.0, -1.0]))),
            1,
            [HALF, -HALF],
        ),
        (lambda s: Negative(np.array([1.0, 2.0])).to_event(1), 1, [-HALF, -2 * HALF]),
        (
            lambda s: moved(dist.Exponential(np.array([1.0, 2.0])), maps.OrderedTransform()),
            1,
            [1, 3],
        ),
        (lambda s: dist.TruncatedNormal(low=np.array([0, -np.inf]), high=np.inf), 1, [HALF, 0]),
        (lambda s: dist.Dirichlet(np.array([1.0, 2, 5])), 1, [0.125, 0.25, 0.625]),
        (lambda s: dist.VonMises(0.0, 2.0), 1, [0]),
    ],
)
def test_vectors_and_angles(prior, mass, means):
    found = integrate(prior, 2)
    assert found[0] == pytest.approx(mass, abs=2e-3) and found[1] == pytest.approx(means, abs=0.01)


@pytest.mark.parametrize(
    ("prior", "dimensions", "means"),
    [
        (lambda s: dist.Beta(0.01, 0.01), 1, [0.5]),
        (lambda s: dist.Gamma(0.001, 0.001), 1, [1]),
        (lambda s: moved(dist.Beta(0.03, 0.01), maps.AffineTransform(1.0, 4.0)), 1, [4]),
        (lambda s: dist.Dirichlet(np.array([0.01, 0.01, 0.02])), 2, [0.25, 0.25, 0.5]),
    ],
)
def test_mass_within_rounding_of_a_bound(prior, dimensions, means):
    mass, found = integrate(prior, dimensions, reach=11)
    assert mass == pytest.approx(1, abs=1e-4) and found == pytest.approx(means, abs=1e-4)


def test_other_families_have_no_density_within_rounding_of_a_bound():
    positions = np.array([[-50.0], [20.0], [50.0]])
    logs, _ = evaluate(lambda s: numpyro.sample("x", dist.Kumaraswamy(1.0, 0.01)), positions)
    assert np.isnan(logs).tolist() == [False, False, True]


def test_a_transformed_likelihood_has_its_support():
    def model(s):
        shift = maps.AffineTransform(numpyro.sample("onset", dist.Normal(0, 1)), s)
        numpyro.sample("y", moved(dist.Exponential(1), shift), obs=1.0)

    logs, _ = evaluate(model, np.array([[0.5], [1.5]]))
    assert logs == pytest.approx([stats.norm.logpdf(0.5) - 0.5, -np.inf])


def test_a_normaliser_is_right_inside_a_factor():
    def model(s):
        fn = dist.TruncatedNormal(numpyro.sample("m", dist.Normal(0, 1)), 1.0, low=50.0)
        numpyro.factor("y", fn.log_prob(50.5))

    [log], _ = evaluate(model, np.zeros((1, 1)))
    assert log == pytest.approx(stats.norm.logpdf([0, 50.5]).sum() - special.log_ndtr(-50))


class Squash(maps.Transform):
    """The logistic function as people write it, which is NaN at infinity."""

    codomain = dist.constraints.unit_interval

    def __call__(self, x):
        return jnp.exp(x) / (1 + jnp.exp(x))

    def _inverse(self, y):
        return jnp.log(y / (1 - y))

    def log_abs_det_jacobian(self, x, y, intermediates=None):
        return jnp.log(y * (1 - y))

    def tree_flatten(self):
        return (), ((), {})


@pytest.mark.parametrize(
    ("y", "expected"),
    [(0.8, stats.halfnorm.logpdf(np.log(4)) - np.log(0.16)), (0.2, -np.inf)],
)
def test_a_transform_that_has_no_value_at_infinity(y, expected):
    def model(s):
        numpyro.sample("y", moved(dist.HalfNormal(s), Squash()), obs=y)

    [log], _ = evaluate(model, np.zeros((1, 0)))
    assert log == pytest.approx(expected)


def test_a_likelihood_that_declares_no_support():
    class Parabola(dist.Distribution):
        def log_prob(self, value):
            return -(value**2)

    [log], _ = evaluate(lambda s: numpyro.sample("y", Parabola(), obs=3.0), np.zeros((1, 0)))
    assert log == -9


@pytest.mark.parametrize("value", [0, 1, True])
def test_the_quicker_bernoulli_is_numpyros(value):
    def log_prob(logit):
        return mended(dist.Bernoulli(logits=logit)).log_prob(value)

    logits = np.array([-np.inf, -800, -3, 0, 1e-9, 2, 800, np.inf])
    expected = dist.Bernoulli(logits=logits, validate_args=False).log_prob(value)
    np.testing.assert_allclose(log_prob(logits), expected)
    p, inner = special.expit(logits[1:-1]), logits[1:-1]
    np.testing.assert_allclose(jax.vmap(jax.grad(log_prob))(inner), value - p, atol=1e-15)
    np.testing.assert_allclose(jax.vmap(jax.hessian(log_prob))(inner), p * (p - 1), atol=1e-15)
