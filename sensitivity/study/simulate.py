"""Check `[simulate]`, and draw its data sets."""

import ast
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from priors.errors import StudyError, unknown
from priors.expressions import FAMILIES
from priors.identity import digest
from priors.linear import Shapes
from priors.prior import Formula, Prior, override, parse_targets
from priors.quoting import parse
from priors.simulated import FINITE, DataSets, Outcomes, shapes_of
from runners.randomness import random_bits
from sensitivity.study import front_ends
from sensitivity.study.plan import Plan, Setting
from sensitivity.study.spec import BASE, FULL
from sensitivity.study.structures import FitKey, Structure

MAX_TRUTHS = 1000
# Each combination of truths that are written as text is compiled.
MAX_WRITTEN = 32
MAX_FITS = 20_000_000
MAX_ESTIMATES = 20_000_000
MAX_OBSERVATIONS = 100_000_000
MOST_FOCUS = 8

Form = tuple[str | None, ...]
"""The text of each site's truth, or None where that is a run-time number."""


@dataclass(frozen=True, eq=False)
class Collection:
    """The distinct data sets among a simulation's, and which each replicate has."""

    shapes: Shapes
    observed: np.ndarray
    which: np.ndarray
    """With axes (truth, replicate). It is -1 where no data could be drawn."""

    @property
    def repeats(self) -> np.ndarray:
        """For each data set, the most replicates of one truth that have it."""
        counts = [np.bincount(row + 1, minlength=len(self.observed) + 1) for row in self.which]
        return np.max(counts, 0)[1:]


class World(NamedTuple):
    """What one setting is tried on."""

    data: Collection
    true: dict[str, np.ndarray]
    """Each focus quantity's value, with axes (truth, replicate)."""
    broken: str
    """Why some replicates have no data, if they have none."""


class Simulation:
    """A checked `[simulate]`. `worlds` has each setting's data, or else the reason for none."""

    def __init__(self, plan: Plan) -> None:
        self.first = 0
        """The settings before this one have their rows already."""
        assert plan.study.simulate is not None
        self.plan, self.asked = plan, plan.study.simulate
        if plan.is_alone or plan.never_samples:
            raise StudyError(
                '[simulate] fits new data, so it needs a model, and another method than "reweight".'
            )
        self._base = plan.settings[0].fits[FULL]
        self._refuse_oversized(math.prod(map(len, self.asked.truths.values())))
        self._sites = [self._site_of(key) for key in self.asked.truths]
        values = [[_plain(key, x) for x in own] for key, own in self.asked.truths.items()]
        self.truths = list(itertools.product(*values))
        if len({self._form(truth) for truth in self.truths}) > MAX_WRITTEN:
            raise StudyError(
                f"At most {MAX_WRITTEN} combinations of truths may be text or vectors."
            )
        self.focus = self._focus()
        self._outcomes: dict[Structure, Outcomes] = {}
        self._generators: dict[Any, Any] = {}
        self._worlds: dict[Any, World | str] = {}
        self._collections: dict[str, Collection] = {}
        self.worlds = [self._world(setting) for setting in plan.settings]
        needs = (self.needs(setting) for setting in plan.settings)
        for key in {key.structure: key for keys in needs for key in keys}.values():
            structure = key.structure
            drawn, wanted = self.outcomes(key), self.wanted(structure)
            front_ends.refuse_other_uses(structure.model, key.hyper, drawn, wanted)
        self._refuse_unkeepable()

    @property
    def tried(self) -> list[tuple[int, Setting, World]]:
        """The settings that are to be fitted to their data sets, each after its number."""
        pairs = enumerate(zip(self.plan.settings, self.worlds, strict=True))
        return [(i, s, w) for i, (s, w) in pairs if i >= self.first and isinstance(w, World)]

    def table(self) -> pd.DataFrame:
        """One row for each truth. A column that has any text has only text."""
        columns = {}
        for key, values in zip(self.asked.truths, zip(*self.truths, strict=True), strict=True):
            has_text = any(isinstance(value, str) for value in values)
            columns[f"true_{key}"] = [str(value) if has_text else value for value in values]
        return pd.DataFrame(columns, range(len(self.truths)))

    def needs(self, setting: Setting) -> list[FitKey]:
        """The fits of each data set that a setting's rows rest on."""
        names = set().union(*(decision.hypotheses for decision in self.plan.decisions.values()))
        keys = [key for name, key in setting.fits.items() if name == FULL or name in names]
        return list(dict.fromkeys(keys + [self._base] * (BASE in names - setting.fits.keys())))

    def quantities(self, structure: Structure) -> list[str]:
        """Those of a structure's that the tables rest on."""
        if not structure.reported:
            return [name for name in structure.quantities if name not in structure.shown]
        asked = (name for decision in self.plan.decisions.values() for name in decision.quantities)
        return [n for n in dict.fromkeys([*self.focus, *asked]) if n in structure.quantities]

    def wanted(self, structure: Structure) -> set[str]:
        """The sites that hold those quantities."""
        places = {structure.quantities[name] for name in self.quantities(structure)}
        return {site for place, site in enumerate(_owners(structure)) if place in places}

    def outcomes(self, key: FitKey) -> Outcomes:
        if (structure := key.structure) not in self._outcomes:
            keep = self.asked.keep
            if structure is not self._base.structure:
                # Another model need not have every site.
                sites = structure.model.binding.shapes
                keep = [t for t in keep if t in sites or t.partition("[")[0].strip() in sites]
            self._outcomes[structure] = front_ends.outcomes_of(structure.model, key.hyper, keep)
        return self._outcomes[structure]

    def _refuse_oversized(self, truths: int) -> None:
        sets, count = truths * self.asked.replicates, len(self.plan.settings)
        if truths > MAX_TRUTHS:
            raise StudyError(f"The truths cross to {truths:,}, and the limit is {MAX_TRUTHS:,}.")
        if (fits := sets * sum(len(self.needs(each)) for each in self.plan.settings)) > MAX_FITS:
            raise StudyError(
                f"[simulate] asks for {fits:,} fits ({count:,} priors, {truths:,} truths and "
                f"{self.asked.replicates:,} replicates), and the limit is {MAX_FITS:,}."
            )

    def _refuse_unkeepable(self) -> None:
        count = sum(
            len(world.data.observed) * (1 + len(self.quantities(key.structure)))
            for setting, world in zip(self.plan.settings, self.worlds, strict=True)
            if isinstance(world, World)
            for key in self.needs(setting)
        )
        if count > MAX_ESTIMATES:
            raise StudyError(
                f"[simulate] would keep {count:,} estimates, and the limit is {MAX_ESTIMATES:,}. "
                "Ask for fewer priors, replicates or quantities in focus."
            )

    def _site_of(self, key: str) -> str:
        sites = self.plan.variants[BASE][FULL].sites
        [target, *others] = parse_targets(key)
        if others:
            raise StudyError(f"In 'simulate.truths': give each of '{key}' a truth of its own.")
        if (name := target.site) not in sites.shapes:
            raise unknown("site", name, sites.replaceable, "in simulate.truths")
        if name not in sites.replaceable:
            kind = "observed" if name in sites.observed else "derived from other sites"
            raise StudyError(
                f"'{name}' is {kind}, so it cannot be given a truth. "
                f"The sample sites are: {', '.join(sorted(sites.replaceable))}."
            )
        return name

    def _focus(self) -> list[str]:
        """The study's focus, or else what has a truth, or else the first few quantities."""
        structure = self._base.structure
        pairs = zip(structure.shown, _owners(structure), strict=False)
        named = [name for name, site in pairs if site in self._sites]
        return self.plan.focus or (named or structure.shown)[:MOST_FOCUS]

    def _world(self, setting: Setting) -> World | str:
        key = setting.fits[FULL]
        structure, prior_only = key.structure, key.structure.model.prior_only
        if missing := set(self._sites) - structure.model.binding.shapes.keys():
            return f"this scenario's model has no '{min(missing)}' to give a truth to"
        hyper = np.where(
            [name in prior_only for name in structure.names], structure.base, key.hyper
        )
        if (label := (structure, hyper.tobytes())) not in self._worlds:
            self._worlds[label] = self._draw(setting, hyper)
        return self._worlds[label]

    def _draw(self, setting: Setting, hyper: np.ndarray) -> World:
        key = setting.fits[FULL]
        structure, outcomes, count = key.structure, self.outcomes(key), self.asked.replicates
        size = len(self.truths) * count * sum(each.stated.size for each in outcomes.values())
        if size + sum(each.observed.size for each in self._collections.values()) > MAX_OBSERVATIONS:
            raise StudyError(
                f"The simulated data would hold over {MAX_OBSERVATIONS:,} numbers. Ask for fewer "
                "replicates or truths."
            )
        bits, drawn, broken = random_bits(self.plan.study.run.seed, count), [], list[str]()
        for truth in self.truths:
            form = self._form(truth)
            numbers = np.array([x for x, text in zip(truth, form, strict=True) if not text], float)
            drawn.append(self._generator(setting, form)(bits, self._base.hyper, hyper, numbers))
            broken += self._complaints(truth, drawn[-1])
        is_whole = np.array([np.all(list(each.checks.values()), 0) for each in drawn])
        observed = np.stack([each.observed for each in drawn])
        shapes, true, owners = shapes_of(outcomes), {}, _owners(structure)
        for name in (name for name in self.focus if name in structure.quantities):
            site = owners[place := structure.quantities[name]]
            if all(site in each.true for each in drawn):
                within = place - owners.index(site)
                true[name] = np.stack([x.true[site].reshape(count, -1)[:, within] for x in drawn])
        if (name := digest(shapes, observed, is_whole)) not in self._collections:
            self._collections[name] = _distinct(shapes, observed, is_whole)
        return World(self._collections[name], true, broken[0] if broken else "")

    def _generator(self, setting: Setting, form: Form) -> Any:
        if (label := (structure := setting.fits[FULL].structure, form)) not in self._generators:
            numbers = {i: f"truth_{i}_" for i, text in enumerate(form) if text is None}
            texts = (text or numbers[i] for i, text in enumerate(form))
            priors = tuple(map(_prior, self.asked.truths, texts))
            base, own = map(self._source, (self.plan.settings[0], setting))
            _refuse_forward_references(priors, list(base.sites.shapes))
            base.sites.check(override(base.model.binding.priors, priors))
            self._generators[label] = front_ends.Generator(
                base, own, priors, tuple(numbers.values()), self.wanted(structure)
            )
        return self._generators[label]

    def _source(self, setting: Setting) -> Any:
        key, sites = setting.fits[FULL], self.plan.variants[setting.scenario][FULL].sites
        # A value that is compiled in may set shapes.
        sites = replace(sites, shapes=key.structure.model.binding.shapes)
        return front_ends.Source(key.structure.model, sites, self.outcomes(key))

    def _form(self, truth: tuple[Any, ...]) -> Form:
        """A discrete site's value cannot wait for run time."""
        discrete = self._base.structure.model.drawn_sites
        pairs = zip(self._sites, truth, strict=True)
        return tuple(str(x) if isinstance(x, str) or s in discrete else None for s, x in pairs)

    def _complaints(self, truth: tuple[Any, ...], drawn: DataSets) -> Iterator[str]:
        """Refuse a truth that is impossible. A vague prior may still overflow now and then."""
        stated = ", ".join(f"{k} = {x}" for k, x in zip(self.asked.truths, truth, strict=True))
        for site, is_inside in drawn.inside.items():
            if not is_inside.all():
                advice = " Bound its design prior, as in Truncated(…, low=0)." * bool(
                    is_inside.any()
                )
                raise StudyError(
                    f"With {stated}, '{site}' lies outside the support of its prior.{advice}"
                )
        for text, is_met in sorted(drawn.checks.items(), key=lambda x: FINITE in x[0]):
            if not is_met.any():
                raise StudyError(f"No data can be drawn with {stated or 'this prior'}: {text}.")
            if not is_met.all():
                yield f"no data could be drawn, since {text}"


def _owners(structure: Structure) -> list[str]:
    """The site of each of a structure's quantities."""
    shapes = structure.model.reported_shapes
    return [site for site, shape in shapes.items() for _ in range(math.prod(shape))]


def _plain(key: str, value: Any) -> float | str:
    """A number, or else an expression."""
    if isinstance(value, str):
        return Formula(value).text
    array = np.asarray(value)
    if array.dtype.kind not in "iuf" or not np.isfinite(array).all():
        raise StudyError(
            f"In 'simulate.truths': each truth of '{key}' must be a finite number, or an "
            f'expression in quotes such as "Normal(0, 1)", not {value!r:.60}.'
        )
    return str(array.tolist()) if array.ndim else array.item()


def _prior(key: str, text: str) -> Prior:
    """A design prior if the text names a distribution, and otherwise a value."""
    formula = Formula(text)
    nodes = ast.walk(parse(formula.text))
    is_drawn = any(getattr(x, "id", getattr(x, "attr", "")) in FAMILIES for x in nodes)
    return Prior(parse_targets(key), formula, fixed=not is_drawn)


def _refuse_forward_references(truths: tuple[Prior, ...], sites: list[str]) -> None:
    for truth in truths:
        for name in truth.formula.names.intersection(
            sites[sites.index(truth.targets[0].site) + 1 :]
        ):
            raise StudyError(
                f"The truth of '{truth.label}' uses '{name}', which comes later in the model. "
                "State it the other way round."
            )


def _distinct(shapes: Shapes, observed: np.ndarray, is_whole: np.ndarray) -> Collection:
    rows, which = observed[is_whole], np.full(is_whole.shape, -1)
    # Bytes are equal even where a masked value is NaN.
    numbers: dict[bytes, int] = {}
    which[is_whole] = [numbers.setdefault(row.tobytes(), len(numbers)) for row in rows]
    return Collection(shapes, rows[np.unique(which[is_whole], return_index=True)[1]], which)
