"""Find how a model's terms depend on its discrete sites, and prove that on trial values."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from priors.checking import for_checks
from priors.errors import DiscreteLatentError
from priors.numpyro_model.charts import chart_of
from priors.numpyro_model.density import Density
from priors.numpyro_model.dependence import Traced
from priors.numpyro_model.discrete.elimination import refuse_too_many
from priors.numpyro_model.discrete.summation import Owners, Summation, Tie
from priors.numpyro_model.distributions.reshaping import broadcasts
from priors.numpyro_model.terms import FREE, is_prior, log_elements

MOST_HISTORY = 3
MOST_COMBINATIONS = 2**16
TRIED_STEPS = 48
# In each trial, this share of a site's elements has one code, and the rest are random.
SHARES_ALIKE = (0.0, 0.0, 0.0, 0.0, 0.5, 0.5, 0.5, 0.5, 0.9, 0.9, 0.99, 0.99)


def find_ties(density: Density) -> dict[str, Tie]:
    """Each term that some discrete site reaches, as if no scan looked back."""
    plain: dict[str, Tie] = {}

    def outputs(position: Any, hyper: Any) -> dict[tuple[str, str], Any]:
        out = {}
        for name, site in density.run(position, hyper)[0].items():
            if site["type"] == "sample":
                out["term", name] = logs = log_elements(site)
                plain[name] = Tie(logs.shape, {}, is_prior(site, density.binding.factors))
            if name in density.discrete:
                out["code", name] = site["value"]
            if FREE in site:
                jacobian = chart_of(site["fn"]).log_jacobian(site[FREE])
                out["value", name] = jnp.sum(site["value"]) + jacobian
        return out

    ties = {}
    for (kind, name), sites in Traced(outputs, density).sites.items():
        parents = [each for each in density.discrete if each in sites or each == name]
        if kind == "code" and sites != {name}:
            raise DiscreteLatentError(
                f"The discrete site '{name}' gets its name or its value outside the scan that holds "
                "it, so it cannot be summed out. Move any scope into the scanned function."
            )
        if parents and kind == "value":
            raise DiscreteLatentError(
                f"The support of '{name}', or the transform that makes it, depends on the discrete "
                f"site '{parents[0]}', which then cannot be summed out. Sample a standard site, and "
                "compute this one from it."
            )
        if parents and kind == "term":
            ties[name] = plain[name]._replace(lags=dict.fromkeys(parents, 0))
    return ties


def plan_summation(density: Density, hyper: np.ndarray) -> Summation:
    """The cheapest summation that gives the model's own terms. `hyper` is any one setting."""
    plan, trials = Summation(density.discrete, find_ties(density)), _Trials(density, hyper)
    if density.binding.earlier and (rows := _vectors(plan, plan.sites)):
        raise DiscreteLatentError(
            f"Earlier data cannot be used with the discrete site '{rows[0]}', which has several "
            "elements. Sum it out in the model, for example with numpyro.distributions.Mixture."
        )
    plan = trials.with_lags(plan)
    while True:
        if not (wrong := list(_misshapen(plan))):
            cells = math.prod(plan.sizes) * max(math.prod(t.shape) for t in plan.ties.values())
            refuse_too_many(cells, max(plan.ties.values(), key=lambda tie: len(tie.lags)).lags)
            if trials.confirm_compact(plan):
                return replace(plan, is_compact=True)
            if not (wrong := trials.wrong_terms(plan)):
                return plan
        term, sites = wrong[0]
        plan = trials.with_owners(plan, term) or _with_whole(plan, term, sites)


def _vectors(plan: Summation, names: Collection[str]) -> list[str]:
    """Those of the sites that are summed element by element."""
    return [n for n in names if math.prod(plan.sites[n].shape) > 1 and n not in plan.whole]


def _misshapen(plan: Summation) -> Iterator[tuple[str, list[str]]]:
    """Each term whose rows cannot be those of a site that it depends on, with that site."""
    for name, tie in plan.ties.items():
        for site, lag in () if tie.owners else tie.lags.items():
            if lag > MOST_HISTORY or not broadcasts(plan.unknowns[site].rows, plan.rows(name)):
                yield name, [site]


def _with_whole(plan: Summation, term: str, sites: list[str]) -> Summation:
    """Sum over every combination of the elements of the smallest of these sites."""
    if not sites:
        raise DiscreteLatentError(
            f"The site '{term}' changes between runs with the same values, so the discrete sites "
            "cannot be summed out."
        )
    name = min(sites, key=lambda each: math.prod(plan.sites[each].shape))
    size, count = plan.sites[name].span.size, math.prod(plan.sites[name].shape)
    if count * math.log2(size) > math.log2(MOST_COMBINATIONS):
        raise DiscreteLatentError(
            f"The site '{term}' ties the elements of the discrete site '{name}' together, so all "
            f"{size}^{count} of their combinations would have to be summed; the limit is "
            f"{MOST_COMBINATIONS:,}. Each row may depend on one element, or on "
            f"the last {MOST_HISTORY} steps of a scan, and `to_event` joins rows into one. To select "
            "among many predictors, use the prior SpikeAndSlab."
        )
    ties = {
        key: tie._replace(lags={**tie.lags, name: 0}, owners=None) if name in tie.lags else tie
        for key, tie in plan.ties.items()
    }
    return replace(plan, ties=ties, whole=plan.whole | {name})


class _Trials:
    """Runs of the model at random positions and codes."""

    def __init__(self, density: Density, hyper: np.ndarray) -> None:
        self._density, self._random = density, np.random.default_rng(0)
        # The given setting may be one that happens to switch a dependence off.
        settings = hyper, hyper + 0.01 * (1 + abs(hyper))
        self._compiled: Any = None
        self._points = [(self._random.uniform(-1, 1, density.size), each) for each in settings]

    def with_lags(self, plan: Summation) -> Summation:
        """Change one step of each site in a scan, and see which steps of the terms move."""
        scanned = [name for name in _vectors(plan, plan.sites) if plan.sites[name].in_scan]
        if not scanned:
            return plan
        lags = {name: dict(tie.lags) for name, tie in plan.ties.items()}
        for site in scanned:
            shape = plan.sites[site].shape
            steps = np.linspace(0, shape[0] - 1, TRIED_STEPS).round().astype(int)
            for trial, step in enumerate(steps):
                for name, differs in self._moved(plan, trial, site, step).items():
                    moved = np.nonzero(differs)[0] - step
                    follows = len(differs) == shape[0] and (moved >= 0).all()
                    lag = int(moved.max(initial=0)) if follows else MOST_HISTORY + 1
                    lags[name][site] = max(lags[name][site], lag)
        return replace(plan, ties={k: tie._replace(lags=lags[k]) for k, tie in plan.ties.items()})

    def with_owners(self, plan: Summation, term: str) -> Summation | None:
        """Find each row's element, one binary digit of its place at a time, if there may be one."""
        tie = plan.ties[term]
        sites = _vectors(plan, tie.lags)
        if tie.owners or len(sites) != 1 or plan.sites[sites[0]].in_scan:
            return None
        shape, found = plan.sites[sites[0]].shape, np.zeros(math.prod(tie.shape), int)
        places = np.arange(math.prod(shape)).reshape(shape)
        for digit, trial in itertools.product(range(int(places.max()).bit_length()), range(8)):
            moved = self._moved(plan, trial, sites[0], (places >> digit) % 2 == 1)[term]
            found |= moved.ravel().astype(int) << digit
        if found.max() >= places.size:
            return None
        return replace(plan, ties={**plan.ties, term: tie._replace(owners=Owners(sites[0], found))})

    def confirm_compact(self, plan: Summation) -> bool:
        if any(tie.owners for tie in plan.ties.values()):
            return False
        if all(plan.sites[name].in_scan for name in _vectors(plan, plan.sites)):
            return False
        try:
            return not self.wrong_terms(replace(plan, is_compact=True))
        except Exception:
            # The model insists on the shapes of its sites. Any other fault shows again with those.
            return False

    def wrong_terms(self, plan: Summation) -> list[tuple[str, list[str]]]:
        """Each term that is not what its table says, with the sites that may be to blame."""
        if not _vectors(plan, plan.sites):
            return []

        def agree(position: Any, hyper: Any, trials: Mapping[str, Any]) -> dict[str, Any]:
            terms = partial(self._density.tied_terms, plan.ties, position, hyper)
            tables = plan.tables(terms, -np.inf)

            def at(codes: Mapping[str, Any]) -> dict[str, Any]:
                own = terms({name: plan.spread(name, code) for name, code in codes.items()})
                return {
                    name: _alike(jnp, plan.look_up(name, table, codes), own[name]).all()
                    for name, table in tables.items()
                }

            return jax.lax.map(at, trials)

        def trials() -> dict[str, np.ndarray]:
            return {
                name: np.stack([self._codes(size, rows, share) for share in SHARES_ALIKE])
                for name, (size, rows, _) in plan.unknowns.items()
            }

        evaluate = for_checks(agree, *self._points[0], trials())
        found = [evaluate(*point, trials()) for point in self._points]
        return [
            (name, _vectors(plan, tie.lags))
            for name, tie in plan.ties.items()
            if not all(each[name].all() for each in found)
        ]

    def _moved(self, plan: Summation, trial: int, site: str, index: Any) -> dict[str, np.ndarray]:
        """Which elements of the terms that a site reaches move when these of its own do."""
        codes = {name: self._codes(s.span.size, s.shape) for name, s in plan.sites.items()}
        point, other = self._points[trial % 2], codes[site].copy()
        other[index] = (other[index] + 1) % plan.sites[site].span.size
        terms = partial(self._density.tied_terms, plan.ties)
        self._compiled = self._compiled or for_checks(terms, *point, codes)
        before, after = (self._compiled(*point, codes | {site: x}) for x in (codes[site], other))
        reached = (name for name, tie in plan.ties.items() if site in tie.lags)
        return {name: np.atleast_1d(~_alike(np, before[name], after[name])) for name in reached}

    def _codes(self, size: int, shape: tuple[int, ...], share_alike: float = 0.0) -> np.ndarray:
        common, own = self._random.integers(size), self._random.integers(size, size=shape)
        return np.where(self._random.random(shape) < share_alike, common, own)


def _alike(xp: Any, first: Any, second: Any) -> Any:
    """Allows for a model whose own arithmetic stays in float32."""
    return xp.isclose(first, second, rtol=1e-6, atol=1e-9, equal_nan=True)
