"""Replacement priors, held against SciPy's densities. Nothing here samples."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan
from numpyro.infer.reparam import LocScaleReparam
from scipy import stats

from priors.binding import Binding
from priors.errors import StudyError
from priors.numpyro_model.audit import Audit
from priors.numpyro_model.listing import list_sites
from priors.numpyro_model.log_likelihood import from_log_likelihood
from priors.numpyro_model.structure import build_density
from priors.prior import Formula, Prior, parse_targets

pytestmark = pytest.mark.usefixtures("float64")


def bind(model, priors=(), names=(), **constants):
    priors = tuple(
        Prior(parse_targets(key), Formula(source)) for key, source in dict(priors).items()
    )
    sites = list_sites(model, constants, dict.fromkeys(names, 1.0))
    sites.check(priors)
    return build_density(
        Binding(model, constants, names, priors, sites.shapes), np.ones(len(names))
    )


def evaluate(density, position, hyper=()):
    arguments = jnp.array(position, float), jnp.array(hyper, float)
    return sum(jax.jit(density.log_parts)(*arguments)), jax.jit(density.quantities)(*arguments)


def scalar():
    numpyro.sample("x", dist.Normal(0, 1))


def vector():
    with numpyro.plate("three", 3):
        numpyro.sample("b", dist.Normal(jnp.arange(3.0), 1))


def mixed(x):
    return 0.3 * stats.norm.pdf(x) + 0.7 * stats.expon.pdf(x)


@pytest.mark.parametrize(
    ("text", "pdf"),
    [
        ("Normal(0, variance=5)", stats.norm(0, 5**0.5).pdf),
        ("Normal(0, precision=0.2)", stats.norm(0, 5**0.5).pdf),
        ("dist.StudentT(3, 1, 2)", stats.t(3, 1, 2).pdf),
        ("HalfStudentT(3, 2)", lambda x: 2 * stats.t(3, 0, 2).pdf(x)),
        ("Uniform(1, 5)", stats.uniform(1, 4).pdf),
        ("TruncatedNormal(1, 2, low=0)", stats.truncnorm(-0.5, np.inf, 1, 2).pdf),
        ("Truncated(Exponential(1), high=2)", stats.truncexpon(2).pdf),
        ("Mixture([0.3, 0.7], [Normal(0, 1), Exponential(1)])", mixed),
        ("Mixture([0, 1], [Normal(9, 1), Normal(0, 1)])", stats.norm.pdf),
        ("Mixture([0.5, 0.5], [Uniform(0, 1), Uniform(0, 4)])", lambda x: 0.125 + 0.5 * (x < 1)),
        ("HalfFlat()", lambda x: 1.0),
    ],
)
def test_families_and_their_jacobians(text, pdf):
    density = bind(scalar, {"x": text})
    for position in (-1.5, 0.7):
        log_density, (x,) = evaluate(density, [position])
        slope = jax.grad(lambda u: density.quantities(u[None], ())[0])(position)
        assert log_density == pytest.approx(np.log(pdf(x) * abs(slope)))


def test_a_scalar_prior_fills_a_plate():
    log_density, values = evaluate(bind(vector, {"b": "Cauchy(0, s)"}, ("s",)), [1, 2, 3], [2])
    assert values.shape == (3,)
    assert log_density == pytest.approx(stats.cauchy(0, 2).logpdf([1, 2, 3]).sum())


def test_a_multivariate_prior_fills_a_plate():
    density = bind(vector, {"b": "MultivariateNormal(zeros(3), eye(3) + 1)"})
    exact = stats.multivariate_normal(np.zeros(3), np.eye(3) + 1).logpdf([1, 2, 3])
    assert evaluate(density, [1, 2, 3])[0] == pytest.approx(exact)


def test_one_element_with_its_own_support():
    log_density, b = evaluate(bind(vector, {"b[1]": "Exponential(1)"}), [0.5, -1, 4])
    assert b == pytest.approx([-1, np.exp(0.5), 4])
    assert log_density == pytest.approx(0.5 - b[1] + stats.norm([0, 2]).logpdf([-1, 4]).sum())


def test_a_joint_prior_over_a_site_and_an_element():
    def model():
        scalar()
        vector()

    density = bind(model, {"b[2], x": "MultivariateNormal([0, 1], [[1, 0.5], [0.5, 2]])"})
    log_density, (x, *b) = evaluate(density, [0.1, 0.2, 0.3, 0.4])
    exact = stats.multivariate_normal([0, 1], [[1, 0.5], [0.5, 2]]).logpdf([b[2], x])
    assert log_density == pytest.approx(exact + stats.norm([0, 1]).logpdf(b[:2]).sum())


def test_a_prior_may_use_earlier_sites_and_data():
    def model(y):
        scalar()
        numpyro.sample("w", dist.Normal(0, 1))

    density = bind(model, {"w": lambda x, y: dist.Normal(x, y.std())}, y=np.array([0.0, 4.0]))
    assert evaluate(density, [1, 2])[0] == pytest.approx(
        stats.norm([0, 1], [1, 2]).logpdf([1, 2]).sum()
    )


@pytest.mark.parametrize(("text", "value"), [("Normal(10, 3)", 13), ("Exponential(1)", np.e)])
def test_a_swap_reaches_under_reparam(text, value):
    model = numpyro.handlers.reparam(scalar, {"x": LocScaleReparam(0)})
    assert evaluate(bind(model, {"x": text}), [1])[1][-1] == pytest.approx(value)


@pytest.mark.parametrize(
    ("text", "exact"),
    [
        ("AsymmetricLaplace(1, 2, 3)", stats.laplace_asymmetric(3, 1, 2)),
        ("StudentT(4, 1, 2)", stats.t(4, 1, 2)),
    ],
)
def test_a_reparam_that_would_lose_a_parameter_is_left_out(text, exact):
    model = numpyro.handlers.reparam(scalar, {"x": LocScaleReparam(0)})
    log_density, values = evaluate(bind(model, {"x": text}), [0.7])
    assert values.tolist() == [0.7] and log_density == pytest.approx(exact.logpdf(0.7))


def test_a_swap_reaches_into_scan_and_scope():
    def model():
        def step(level, _):
            level = level + numpyro.sample("jump", dist.Normal(0, 1))
            return level, numpyro.deterministic("level", level)

        scan(step, 0.0, None, length=3)
        with numpyro.handlers.scope(prefix="inner"):
            scalar()

    density = bind(model, {"jump": "Exponential(r)", "inner/x": "Cauchy(0, 1)"}, ("r",))
    position = np.array([0.1, 0.2, 0.3])
    log_density, values = evaluate(density, [*position, 0.5], [2])
    exact = stats.expon(0, 0.5).logpdf(np.exp(position)).sum() + position.sum()
    assert values[3:6] == pytest.approx(np.exp(position).cumsum())
    assert log_density == pytest.approx(exact + stats.cauchy.logpdf(0.5))


def test_structured_supports_agree_with_numpyro():
    def model():
        numpyro.sample("L", dist.LKJCholesky(3, 2.0))
        numpyro.sample("w", dist.Dirichlet(jnp.ones(3)))
        numpyro.sample("m", dist.HalfNormal(1).expand([2, 2]).to_event(1))

    u = np.linspace(-1, 1, 9)
    parameters = {"L": u[:3], "w": u[3:5], "m": u[5:].reshape(2, 2)}
    energy = jax.jit(lambda p: numpyro.infer.util.potential_energy(model, (), {}, p))(parameters)
    assert evaluate(bind(model), u)[0] == pytest.approx(-energy)


def test_partly_observed_data_leaves_no_flat_direction():
    def model(y):
        with numpyro.plate("two", 2):
            numpyro.sample("y", dist.Normal(0, 1), obs=y, obs_mask=~np.isnan(y))

    density = bind(model, y=np.array([1.0, np.nan]))
    assert evaluate(density, [2, 3])[0] == pytest.approx(stats.norm.logpdf([1, 2, 3]).sum())
    assert not Audit(density).improper


def test_an_observation_outside_a_moving_support_has_no_density():
    def model():
        numpyro.sample("y", dist.Uniform(0, numpyro.sample("top", dist.HalfNormal(1))), obs=2.0)

    assert evaluate(bind(model), [0])[0] == -np.inf


@pytest.mark.parametrize(
    "function", [lambda theta, y: -((theta - y) ** 2), lambda p, y: -jnp.sum((p["theta"] - y) ** 2)]
)
def test_a_bare_log_likelihood(function):
    model = from_log_likelihood(function, shapes={"theta": (2,)})
    density = bind(model, {"theta": "Normal(0, 1)"}, y=1.0)
    assert evaluate(density, [2, 3])[0] == pytest.approx(stats.norm.logpdf([2, 3]).sum() - 5)
    with pytest.raises(StudyError, match="'theta' has no prior"):
        bind(model, y=1.0)


def test_which_names_reach_only_the_prior():
    def model(prior, likelihood, derived, bound, idle):
        x = numpyro.sample("x", dist.Normal(0, prior))
        numpyro.sample("u", dist.Uniform(0, bound))
        numpyro.deterministic("scaled", derived * x)
        numpyro.sample("y", dist.Normal(x, likelihood), obs=1.0)

    audit = Audit(bind(model, names=("prior", "likelihood", "derived", "bound", "idle")))
    assert audit.used == {"prior", "likelihood", "derived", "bound"}
    assert audit.prior_only == {"prior"}
