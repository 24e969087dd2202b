"""The density of a translated model is PyMC's own, with a gradient that a sampler can use."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.distributions import biject_to
from scipy import stats

from priors.binding import Binding
from priors.checking import for_checks
from priors.errors import StudyError
from priors.numpyro_model.distributions.packed import LKJCholeskyCov
from priors.numpyro_model.structure import build_density

pm, _ = pytest.importorskip("pymc"), pytest.importorskip("bambi")

import pytensor.tensor as pt  # noqa: E402
from pytensor.compile.ops import wrap_py  # noqa: E402

from priors.pymc_model import backend, families  # noqa: E402
from priors.pymc_model.checking import translate  # noqa: E402
from tests.pymc_models.idioms import IDIOMS, built  # noqa: E402

# Every other variable must pass as a NumPyro family, or the automatic sweep would lose it.
WITH_PYMCS_DENSITY = {
    "other_families": "a b c d y k zip hurdle with_zeros",
    "mixture": "y",
    "censoring": "y probit",
    "correlations": "correlations" if pm.__version__ < "6" else "",
    "autoregression": "y",
    "missing_data": "pairs_unobserved pairs_observed",
    "own_density": "shares rate y k",
    "survival": "censored(time, status)",
}


def with_pymcs_density(translation):
    return " ".join(statement.name for statement in translation.statements if statement.density)


def value_and_gradient(translation):
    with jax.enable_x64(True):
        density = build_density(Binding(translation, {}), np.zeros(0))
    function = jax.value_and_grad(lambda x: sum(density.log_parts(x, np.zeros(0))))
    return for_checks(function, np.zeros(density.size)), density.size


@pytest.mark.parametrize("name", IDIOMS)
def test_an_idiom_has_pymcs_density_and_a_true_gradient(name):
    translation = translate(IDIOMS[name]())  # which holds every term against PyMC's
    assert with_pymcs_density(translation) == WITH_PYMCS_DENSITY.get(name, "")
    evaluate, size = value_and_gradient(translation)
    position, step = np.random.default_rng(1).uniform(-0.4, 0.4, (2, size))
    ahead, behind = (evaluate(position + sign * 1e-5 * step)[0] for sign in (1, -1))
    assert evaluate(position)[1] @ step == pytest.approx((ahead - behind) / 2e-5, rel=1e-5)


def test_a_family_that_is_not_pymcs_gives_way_to_pymcs_density(monkeypatch):
    monkeypatch.setitem(families._AS_THEY_ARE, "Laplace", dist.Logistic)
    assert with_pymcs_density(translate(built(lambda: pm.Laplace("a", 0, 1))())) == "a"


def test_an_operation_that_is_not_pymcs_is_refused(monkeypatch):
    monkeypatch.setitem(backend._OWN, "Tanh", jnp.sin)
    with pytest.raises(StudyError, match="'pull' would not be what PyMC makes"):
        translate(built(lambda: pm.Potential("pull", pt.tanh(pm.Normal("a"))))())


def test_an_operation_that_jax_lacks_is_named():
    @wrap_py([pt.dscalar], [pt.dscalar])
    def black_box(x):
        return np.asarray(-(x**2))

    with pytest.raises(StudyError, match=r"operation .*black_box.* cannot run in JAX"):
        translate(built(lambda: pm.Potential("fit", black_box(pm.Normal("a"))))())


def test_a_draw_that_is_no_variable_is_refused():
    with pytest.raises(StudyError, match="'noisy' depends on a random draw"):
        translate(built(lambda: pm.Deterministic("noisy", pm.Normal("a") + pm.Normal.dist()))())


def test_a_negative_rate_is_ruled_out_as_in_pymc():
    model = built(lambda: pm.Poisson("k", pm.Normal("rate", 1), observed=[0, 0]))()
    evaluate, _ = value_and_gradient(translate(model))
    assert evaluate(np.array([1.0]))[0] == pytest.approx(stats.norm.logpdf(0) - 2)
    assert not evaluate(np.array([-1.0]))[0] > -np.inf


def test_the_packed_lkj_prior_is_that_of_its_sds_and_correlations():
    def gaps(free):
        fn = LKJCholeskyCov(3, 2.0, dist.Exponential(2.0))
        chart, correlation = biject_to(fn.support), biject_to(dist.constraints.corr_cholesky)
        log_jacobian = chart.log_abs_det_jacobian(free, chart(free))
        root = correlation(free[3:])
        apart = dist.LKJCholesky(3, 2.0).log_prob(root)
        apart += correlation.log_abs_det_jacobian(free[3:], root)
        apart += jnp.sum(fn.sd.log_prob(jnp.exp(free[:3])) + free[:3])
        return [
            log_jacobian - jnp.linalg.slogdet(jax.jacfwd(chart)(free))[1],
            fn.log_prob(chart(free)) + log_jacobian - apart,
            jnp.abs(chart.inv(chart(free)) - free).max(),
        ]

    free = np.linspace(-0.7, 0.9, 6)
    np.testing.assert_allclose(for_checks(gaps, free)(free), 0, atol=1e-10)
