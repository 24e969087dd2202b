"""The tables of conflict and of prior effective sample size, and tipping points in those terms."""

import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cache

import numpy as np
import pandas as pd

from priors.errors import first_line
from priors.margins import shown_site
from sensitivity.analyses.margins.appraising import Appraisal, Benchmark, Site
from sensitivity.analyses.margins.evaluating import Evaluator
from sensitivity.analyses.margins.likelihoods import Reader, Said
from sensitivity.columns import OK, WITHHELD, Flag
from sensitivity.engine.scheduler import Scheduler
from sensitivity.study.spec import FULL
from sensitivity.study.structures import FitKey, Structure

MOST_LIKELIHOODS = 16
PRIORS_AT_ONCE = 256
TOO_MANY = f"varied names change the likelihood, and only {MOST_LIKELIHOODS} versions are examined"
_NUMBERS = {
    "conflict": ["p_value", "mcse", "pull", "dac", "dac_mcse"],
    "prior_ess": ["prior_ess", "mcse", "lower", "upper"],
}
_WORDS = {"conflict": ["finding", "benchmark", "element"], "prior_ess": ["unit", "element"]}
_METHODS = {"conflict": Appraisal.conflicts, "prior_ess": Appraisal.worth}
_MODEL_FAULTS = (
    TypeError,
    ValueError,
    LookupError,
    AttributeError,
    ArithmeticError,
    NotImplementedError,
)
TERMS = ["prior_ess", "prior_unit", "prior_of", "prior_lower", "prior_upper"]


def margin_tables(
    scheduler: Scheduler, names: list[str], tipping: pd.DataFrame | None
) -> dict[str, pd.DataFrame]:
    """The tables with these names, and the tipping points in their terms."""
    try:
        appraiser = Appraiser(scheduler)
        tables = appraiser.tables(names)
        if tipping is not None and "prior_ess" in names:
            tables["tipping_points"] = appraiser.with_terms(tipping)
    except _MODEL_FAULTS as error:
        # A user's own family is asked more here than sampling asks. That must not cost the run.
        reason = f"the priors could not be examined one by one: {first_line(error)}"
        warnings.warn(f"No {' or '.join(names)}: {reason}", RuntimeWarning, stacklevel=1)
        settings = range(len(scheduler.plan.settings))
        rows = pd.DataFrame({"setting": settings, "status": WITHHELD, "reason": reason})
        tables = {name: _joined(name, [rows]) for name in names}
    return tables


class Appraiser:
    """Settings that share a likelihood are all held against what its first fit says."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._plan = scheduler, scheduler.plan
        self._evaluator = cache(self._new_evaluator)
        self._keys = [setting.fits[FULL] for setting in self._plan.settings]
        firsts: dict[Hashable, FitKey] = {}
        for key in sorted(self._keys, key=lambda key: key not in scheduler.store.positions):
            firsts.setdefault(self._likelihood(key), key)
        wanted, notes = defaultdict(list), scheduler.store.notes
        for key in (read := list(firsts.values())[:MOST_LIKELIHOODS]):
            if ("said", key) not in notes:
                wanted[key.structure].append(key)
        for structure, keys in wanted.items():
            if (evaluator := self._evaluator(structure)).margins.sites:
                found = Reader(scheduler, structure, evaluator)(keys)
                notes |= {("said", key): said for key, said in found.items()}
        self._said: dict[Hashable, Said | Flag] = {
            self._likelihood(key): notes["said", key] for key in read if ("said", key) in notes
        }

    def _new_evaluator(self, structure: Structure) -> Evaluator:
        """A benchmark's structure is never fitted, and has the shapes of the base's."""
        fitted = structure if structure.reported else self._keys[0].structure
        return Evaluator(structure.model.margins(structure.base), self._scheduler.programs(fitted))

    def _likelihood(self, key: FitKey) -> Hashable:
        """The same for fits that differ only in their priors, and have the same sites."""
        structure, (model, fixed) = key.structure, key.structure.call
        margins = self._evaluator(structure).margins
        values = zip(structure.names, structure.vectors[key.row], strict=True)
        return (
            *(id(structure.data), model, *fixed.items()),
            *(*structure.model.latent_shapes.items(), *margins.sites),
            *(p for p in structure.model.binding.priors if p.label not in margins.sites),
            *(pair for pair in values if pair[0] in margins.likelihood_names),
        )

    def tables(self, names: list[str], keys: list[FitKey] | None = None) -> dict[str, pd.DataFrame]:
        """For the study's settings, or with other fits numbered in their place."""
        groups, keys = defaultdict(list), keys or self._keys
        for number, key in enumerate(keys):
            groups[key.structure, self._likelihood(key)].append(number)
        parts: dict[str, list[pd.DataFrame]] = {name: [] for name in names}
        for (structure, likelihood), numbers in groups.items():
            hyper = structure.hyper[[keys[number].row for number in numbers]]
            said = self._said.get(likelihood, (WITHHELD, TOO_MANY))
            for site, tables in self._of_sites(structure, said, hyper, names):
                for name, table in zip(names, tables, strict=True):
                    parts[name].append(table.assign(setting=numbers, site=shown_site(site)))
        return {name: _joined(name, own) for name, own in parts.items()}

    def _of_sites(
        self, structure: Structure, said: Said | Flag, hyper: np.ndarray, names: list[str]
    ) -> Iterator[tuple[str, list[pd.DataFrame]]]:
        evaluator = self._evaluator(structure)
        flags = {site: (WITHHELD, reason) for site, reason in evaluator.margins.left_out.items()}
        for name, margin in evaluator.margins.sites.items():
            if not isinstance(said, Said):
                flags[name] = said
                continue
            site = Site(name, _elements(structure, name), said, evaluator, self._benchmark(name))
            reaching = [each in margin.names for each in structure.names]
            _, firsts, which = np.unique(hyper[:, reaching], True, True, axis=0)
            pieces = np.array_split(firsts, -(-len(firsts) * margin.columns // PRIORS_AT_ONCE))
            appraisals = (Appraisal(site, hyper[own]) for own in pieces if len(own))
            found = ([_METHODS[table](each) for table in names] for each in appraisals)
            yield name, [pd.concat(own).iloc[which.ravel()] for own in zip(*found, strict=True)]
        for name, (status, reason) in flags.items():
            table = pd.DataFrame({"status": status, "reason": reason}, range(len(hyper)))
            yield name, [table] * len(names)

    def _benchmark(self, site: str) -> Benchmark | None:
        text, structure = self._plan.study.benchmark.get(shown_site(site)), self._plan.benchmark
        if text is None or structure is None:
            return None
        return text, self._evaluator(structure), structure.base

    def with_terms(self, tipping: pd.DataFrame) -> pd.DataFrame:
        """Add what the prior at each tipping point is worth, where the name moves one site's prior."""
        plan, terms = self._plan, {}
        for row in tipping[(tipping["status"] == OK) & tipping["value"].notna()].itertuples():
            [setting] = plan.settings_at(row.scenario, [plan.base | {row.name: row.value}])
            margins = self._evaluator((key := setting.fits[FULL]).structure).margins
            sites = [site for site, own in margins.sites.items() if row.name in own.names]
            if len(sites) == 1:
                table = self.tables(["prior_ess"], [key])["prior_ess"]
                for worth in table[
                    (table["site"] == shown_site(sites[0])) & (table["status"] == OK)
                ].itertuples():
                    wanted = set().union(
                        *(f.names for f in plan.decisions[row.decision].quantities.values())
                    )
                    ends = self._as_quantity(
                        key, sites[0], sorted(wanted), worth.lower, worth.upper
                    )
                    ends = ends or (worth.element or worth.site, worth.lower, worth.upper)
                    terms[row.Index] = worth.prior_ess, worth.unit, *ends
        added = pd.DataFrame(list(terms.values()), list(terms), TERMS).reindex(tipping.index)
        added = _typed(added, [TERMS[0], *TERMS[3:]], TERMS[1:3])[TERMS]
        return pd.concat([tipping.iloc[:, :-2], added, tipping.iloc[:, -2:]], axis=1)

    def _as_quantity(
        self, key: FitKey, site: str, wanted: list[str], lower: float, upper: float
    ) -> tuple[str, float, float] | None:
        """The interval of a quantity that only rescales the site, as an odds ratio does its logarithm."""
        structure, evaluator = key.structure, self._evaluator(key.structure)
        places, said = evaluator.margins.sites[site].places, self._said[self._likelihood(key)]
        assert isinstance(said, Said)
        for name in wanted if len(places) == 1 and site not in wanted else ():
            if name in structure.quantities and structure.model.sites_behind[name] == {site}:
                points = np.tile(said.points[0], (9, 1))
                points[:, places[0]] = np.linspace(lower, upper, len(points))
                values = evaluator.quantities(points, np.tile(key.hyper, (len(points), 1)))
                values = values[:, structure.quantities[name]]
                if abs(np.sign(np.diff(values)).sum()) == len(values) - 1:
                    return name, values.min(), values.max()
        return None


def _elements(structure: Structure, site: str) -> list[str]:
    places, whole = structure.model.margins(structure.base).sites[site].elements, shown_site(site)
    names = [name for name in structure.quantities if name.startswith(f"{whole}[")]
    return [names[i] if i < len(names) else f"{whole}[{i}]" for i in places]


def _typed(table: pd.DataFrame, numbers: list[str], words: list[str]) -> pd.DataFrame:
    return table.astype(dict.fromkeys(numbers, float) | dict.fromkeys(words, object)).fillna(
        dict.fromkeys(words, "")
    )


def _joined(name: str, parts: list[pd.DataFrame]) -> pd.DataFrame:
    words = ["site", *_WORDS[name], "status", "reason"]
    table = pd.concat(parts or [pd.DataFrame()], ignore_index=True)
    table = table.reindex(columns=["setting", "site", *_NUMBERS[name], *words[1:]])
    table = _typed(table, _NUMBERS[name], words).astype({"setting": int})
    return table.sort_values("setting", kind="stable", ignore_index=True)
