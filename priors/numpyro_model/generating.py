"""Draw data sets from a model at stated truths."""

import zlib
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from priors.checking import for_checks
from priors.errors import StudyError
from priors.model import Model
from priors.numpyro_model.distributions import describing
from priors.numpyro_model.distributions.reshaping import is_improper, sample_if_possible, unmasked
from priors.numpyro_model.distributions.supports import elementary, ends
from priors.numpyro_model.drawing import draw, key_of_step
from priors.numpyro_model.interception import Message, at_step, is_in_scan, unvalidated
from priors.numpyro_model.replacement import PART_OF, Replacer
from priors.numpyro_model.running import (
    SEED,
    Filler,
    Trace,
    at_origin,
    is_latent,
    run_model,
    site_shape,
)
from priors.numpyro_model.simulating import as_observed, density_of
from priors.numpyro_model.structure import blaming_the_model
from priors.numpyro_model.terms import counted
from priors.prior import Formula, Prior, Target, override
from priors.simulated import FINITE, DataSets, Outcomes
from priors.sites import Sites

DRAWS_PER_CALL, VALUES_PER_CALL = 256, 2**20


class Source(NamedTuple):
    """A model, its sites as it is written, and those of its observations that are drawn."""

    model: Model
    sites: Sites
    outcomes: Outcomes


class Generator:
    """The parameters come from the priors of `base`, with `truths` in place of some. The data
    come from the likelihood of `own`, which also draws any parameter that the base lacks.

    Truths may use the run-time `numbers`. The true values of the `wanted` sites are kept.
    """

    def __init__(
        self,
        base: Source,
        own: Source,
        truths: tuple[Prior, ...],
        numbers: tuple[str, ...],
        wanted: Collection[str],
    ) -> None:
        self._base, self._own, self._truths, self._numbers = base, own, truths, numbers
        self._wanted, self._compiled = wanted, list[Callable[..., Any]]()
        size = sum(outcome.stated.size for outcome in own.outcomes.values())
        self._width = int(np.clip(VALUES_PER_CALL // size, 1, DRAWS_PER_CALL))

    def __call__(
        self, bits: np.ndarray, at_base: np.ndarray, hyper: np.ndarray, numbers: np.ndarray
    ) -> DataSets:
        """One data set for each pair of random words."""
        count, fixed = len(bits), (at_base, hyper, numbers)
        bits = np.resize(bits, (-(-count // self._width), self._width, 2))
        if not self._compiled:
            binding = self._own.model.binding
            with blaming_the_model(binding.model, binding.constants):
                mapped = jax.vmap(self._draw, (0, None, None, None))
                self._compiled.append(for_checks(mapped, bits[0], *fixed))
        found = [self._compiled[0](own, *fixed) for own in bits]
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *found)

    def _draw(self, bits: Array, at_base: Array, hyper: Array, numbers: Array) -> DataSets:
        key, own = jax.random.wrap_key_data(bits, impl="threefry2x32"), self._own
        first = self._run(self._base, key, jnp.concatenate([at_base, numbers]), {})[0]
        trace, replacer = self._run(own, key, jnp.concatenate([hyper, numbers]), first)
        # A prediction's noise is seeded by the latent sites, which truths may all have fixed.
        seed = {"type": "sample", "is_observed": False, "infer": {PART_OF: SEED}}
        extras = {name: site for name, site in first.items() if name not in own.sites.shapes}
        everything = extras | trace | {SEED: seed | {"value": jax.random.uniform(key)}}
        true = density_of(own.model).reported(everything, replacer)
        return DataSets(
            jnp.concatenate([jnp.ravel(trace[site]["value"]) for site in own.outcomes]) * 1.0,
            {site: jnp.asarray(true[site], float) for site in self._wanted if site in true},
            _checks(first, {}) | _checks(trace, own.outcomes),
            self._inside(first, at_base),
        )

    def _run(
        self, source: Source, key: Array, hyper: Array, known: Trace
    ) -> tuple[Trace, Replacer]:
        """Sites have their `known` values, whatever priors and coordinates this model gives them."""
        binding, sites = source.model.binding, source.sites
        fixed = tuple(
            Prior((Target(name),), Formula(site["value"]), fixed=True)
            for name, site in known.items()
            if name in sites.replaceable - sites.in_scan
            and jnp.shape(site["value"]) == sites.shapes[name]
            and jnp.issubdtype(jnp.result_type(site["value"]), jnp.floating)
        )
        priors = override(override(binding.priors, self._truths), fixed)
        binding = replace(binding, priors=priors, names=binding.names + self._numbers)
        fill = self._filler(key, known, source.model)
        return run_model(binding, hyper, fill, _observer(key, source.outcomes))

    def _filler(self, key: Array, known: Trace, model: Model) -> Filler:
        def fill(site: Message) -> Any:
            name, shape = site["name"], site_shape(site)
            if name in known and jnp.shape(own := at_step(known[name]["value"], site)) == shape:
                return own
            shown = site["infer"].get(PART_OF, name)
            has_truth = any(name == truth.label for truth in self._truths)
            if is_improper(site["fn"]):
                raise _undrawable(shown, "is improper")
            if not has_truth and {name, shown} & model.unnormalised_sites:
                raise _undrawable(shown, "has earlier data or a factor in it")
            fn = site["fn"].expand_by(site["kwargs"]["sample_shape"])
            return draw(fn, _key_for(key, site), jnp.full(shape, jnp.nan))

        return fill

    def _inside(self, drawn: Trace, at_base: Array) -> dict[str, Array]:
        """A bound itself is allowed, so that a truth can be no spread at all."""
        sites = {target.site for truth in self._truths for target in truth.targets}

        def fill(site: Message) -> Any:
            own = drawn.get(site["name"])
            return at_origin(site) if own is None else at_step(own["value"], site)

        replacer = run_model(self._base.model.binding, at_base, fill)[1]
        inside = {}
        for site in sites & replacer.sampled.keys():
            if not is_in_scan(drawn[site]):
                support, value = elementary(replacer.sampled[site].support), drawn[site]["value"]
                low, high = ends(support)
                is_inside = (
                    support(value) if support.event_dim else (low <= value) & (value <= high)
                )
                inside[site] = jnp.all(is_inside) | jnp.isnan(value).any()
        return inside


def _undrawable(site: str, cause: str) -> StudyError:
    return StudyError(
        f"[simulate] cannot draw '{site}' from its prior, which {cause}. Give it values or a "
        f'design prior in truths, as in truths = {{ {site} = [1] }} or {site} = "Normal(1, 0.1)".'
    )


def _key_for(key: Array, site: Message) -> Array:
    """By the site's name, so that all truths and scenarios share their random numbers."""
    return key_of_step(jax.random.fold_in(key, zlib.crc32(site["name"].encode())), site)


def _observer(key: Array, outcomes: Outcomes) -> Filler:
    def observe(site: Message) -> Any:
        if (outcome := outcomes.get(site["name"])) is None:
            return None
        stated, is_drawn = (at_step(x, site) for x in (outcome.stated, outcome.is_drawn))
        fn = unmasked(site["fn"])
        fn = fn.expand(stated.shape[: stated.ndim - fn.event_dim])
        if (drawn := sample_if_possible(fn, _key_for(key, site))) is None:
            raise StudyError(
                f"The distribution of '{site['name']}' has no sampler, so no data can be drawn."
            )
        return as_observed(jnp.where(is_drawn, drawn, stated), site)

    return observe


def _checks(trace: Trace, outcomes: Outcomes) -> dict[str, Array]:
    """Samplers take invalid parameters without a word. A mask may excuse them, and a latent site
    may have a scale of 0."""
    checks: dict[str, Any] = {}
    for name, site in trace.items():
        place = f"at the site '{name}', "
        if is_latent(site):
            checks[f"{place}{FINITE}"] = jnp.isfinite(site["value"]).all()
        if name not in outcomes:
            continue
        with unvalidated():
            logs = site["fn"].log_prob(site["value"])
        is_drawn = outcomes[name].is_drawn.any(tuple(range(-site["fn"].event_dim, 0)))
        checks[f"{place}{FINITE}, with a finite density"] = jnp.all(jnp.isfinite(logs) | ~is_drawn)
        for text, met in () if np.ndim(counted(site)) else describing.requirements(site["fn"]):
            checks[place + text] = met & checks.get(place + text, True)
    return checks
