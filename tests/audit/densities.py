"""Hold the product's log density against NumPyro's own, where that agrees with SciPy."""

import warnings
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers, validation_enabled

from priors.numpyro_model.terms import log_term
from runners.cache import programs_on_disk
from sensitivity.study.plan import Plan
from sensitivity.study.spec import make_study
from tests.audit.laws import Affine
from tests.audit.product import data_of, model_of
from tests.audit.reference import Posterior, log_likelihood, scope_of

SCALES = np.repeat([0.5, 2, 6, 15], 12)
"""Those of the random positions, which go round the settings."""
TOLERANCE = 1e-6
# Nearer to a bound than this, a rounded value no longer tells the density.
NEAR_A_BOUND = 1e-7
# The product holds a gamma's value at 1e-277, and takes the density from its coordinate.
LEAST_VALUE = 1e-270


def check(study):
    """How many terms were compared and skipped, and a line for each site that differs."""
    with programs_on_disk(), jax.enable_x64(True), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        settings, values, ours = _products(study)
        theirs = _numpyros(study, settings, values)
    with np.errstate(all="ignore"):
        rows = [
            _formulas(study, hyper, {name: v[i : i + 1] for name, v in values.items()})
            for i, hyper in enumerate(settings)
        ]
    compared, differences = 0, []
    for name, found in ours.items():
        exact = np.array([row[name] for row in rows])
        # A value that the prior rules out must not get a density, whatever NumPyro gives it.
        is_ruled_out = np.isneginf(exact) & (name != "y")
        is_agreed = np.isfinite(exact) & _is_close(theirs.get(name, exact), exact)
        is_off = (is_agreed & ~_is_close(found, exact)) | (is_ruled_out & (found > -1e100))
        compared += int((is_agreed | is_ruled_out).sum())
        for i in np.flatnonzero(is_off)[:1]:
            where = {site: value[i].tolist() for site, value in values.items()}
            differences.append(
                f"the term of '{name}' is {found[i]:.9g}, not {exact[i]:.9g}, at {where} under "
                f"{settings[i]}; so at {is_off.sum()} of {len(found)} points"
            )
    return compared, len(ours) * len(settings) - compared, differences


def _is_close(value, exact):
    with np.errstate(invalid="ignore"):
        return np.abs(value - exact) <= TOLERANCE * (1 + np.abs(exact))


def _products(study):
    """At random positions: each one's setting, the sites' values, and the product's terms."""
    fields = replace(study, hypotheses={}, quantities={}).keywords()
    fields |= {"model": model_of(study.source()), "data": data_of(study)}
    plan = Plan(make_study({"run": {"seed": fields.pop("seed")}, **fields}))
    chosen = [plan.settings[i * len(plan.settings) // len(SCALES)] for i in range(len(SCALES))]
    fits = [setting.fits["full"] for setting in chosen]
    # A name that is compiled in makes several structures. The first stands for them all.
    kept = [i for i, fit in enumerate(fits) if fit.structure is fits[0].structure]
    density, names = fits[0].structure.model.density, [site.name for site in study.sites]
    random = np.random.default_rng(study.seed)
    positions = random.permutation(SCALES)[kept, None] * random.normal(
        size=(len(kept), density.size)
    )

    def evaluate(position, hyper):
        trace, _ = density.run(position, hyper)
        terms = {name: log_term(trace[name]) for name in (*names, "y")}
        return {name: trace[name]["value"] for name in names}, terms

    found = jax.jit(jax.vmap(evaluate))(positions, np.array([fits[i].hyper for i in kept]))
    return [chosen[i].values for i in kept], *jax.tree.map(np.asarray, found)


def _numpyros(study, settings, values):
    """The terms of a plain model with every prior in its code. It lacks those that NumPyro lacks."""
    model = model_of(study.source(as_given=False))
    names = [*(site.name for site in study.sites if site.law.code), "y"]

    def evaluate(hyper, latent):
        data = jax.tree.map(jnp.asarray, study.data)
        trace = handlers.trace(handlers.substitute(model, latent)).get_trace(**data, **hyper)
        return {name: trace[name]["fn"].log_prob(trace[name]["value"]).sum() for name in names}

    hyper = {name: np.array([each[name] for each in settings], float) for name in study.vary}
    with validation_enabled(True):
        return jax.tree.map(np.asarray, jax.jit(jax.vmap(evaluate))(hyper, values))


def _formulas(study, hyper, values):
    """SciPy's terms at one point. They are NaN beside a bound, and -inf only outside a support."""
    posterior, points, terms = Posterior(study, hyper), {}, {}
    for site in study.sites:
        own, terms[site.name] = site.points(values[site.name])
        points |= own
    scope = scope_of(study, points, hyper)
    is_blurred = not all(np.isfinite(value).all() for value in values.values())
    for site in study.sites:
        for name, law in site.coordinates.items():
            x, (low, high) = points[name].x.item(), posterior.bounds(name)
            term = law.log_density(points[name], scope).item()
            terms[site.name] += np.nan if np.isinf(term) and low <= x <= high else term
            ends = np.array([end for end in (low, high) if np.isfinite(end)])
            # A map such as 0.5 - 0.5 x reaches 0 by cancellation, with the rounding of its other end.
            sizes = np.abs(ends).max(initial=0) if isinstance(law, Affine) else np.abs(ends)
            is_blurred |= (np.abs(x - ends) <= NEAR_A_BOUND * sizes + LEAST_VALUE).any()
            is_blurred |= abs(x) > 1 / LEAST_VALUE
    terms["y"] = log_likelihood(study, scope)
    return {name: np.nan if is_blurred else np.asarray(t).item() for name, t in terms.items()}
