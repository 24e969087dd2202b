"""What the data say of each top-level site, whatever its prior."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from priors.margins import TIED, Margin
from runners.programs import Pointwise, apply
from sensitivity.analyses.margins.domains import domain_of
from sensitivity.analyses.margins.evaluating import Evaluator
from sensitivity.analyses.margins.informing import Informer
from sensitivity.columns import OK, WITHHELD, Flag
from sensitivity.engine.fit import Fitted
from sensitivity.engine.scheduler import Scheduler
from sensitivity.stats.conflict import Confidence, confidence
from sensitivity.stats.curve import curve_of, steadied
from sensitivity.stats.line import Line
from sensitivity.stats.prior_ess import Information
from sensitivity.study.structures import FitKey, Structure

# With more of the likelihood beyond the draws, the site is sampled again under a wide prior. If
# that leaves still so much, nothing is said.
MOST_UNSEEN, MOST_UNSEEN_AT_LAST = 0.02, 0.3
# A hierarchy is dear to sample again, and the likelihood root needs no more than the peak.
MOST_UNSEEN_OF_SCALE = 0.1
# A wide prior has this many times the likelihood's sd. Where noise hides its curvature by so many
# errors, only the size of the gradients hints at that.
WIDER, CLEAR_BEND, WIDER_THAN_SLOPE = 10, 10, 300
WIDE_LOG = 4.0
MOST_DRAWS, SAMPLE_POINTS, POINTS_PER_CALL = 8000, 8, 64
UNINFORMED = "the data say nothing about it"
BEYOND = "the draws do not show where the data alone would put it"
MODES = "the likelihood has separate modes"


class Element(NamedTuple):
    """Either part may be the reason why it is missing."""

    confidence: Confidence | str
    information: Information | str


class Said(NamedTuple):
    """`points` has a few draws, for the factors of a prior."""

    sites: dict[str, list[Element]]
    points: Float[np.ndarray, "draw coordinate"]
    wide: dict[str, tuple[float, float]]
    """The centre and sd of a wide prior, for each site whose likelihood the draws do not cover."""


class Reader:
    """Reads the likelihoods that some fits of one structure have."""

    def __init__(self, scheduler: Scheduler, structure: Structure, evaluator: Evaluator) -> None:
        self._scheduler, self._structure, self._evaluator = scheduler, structure, evaluator
        self._lines: dict[str, Line] = {}
        self._programs: dict[Structure, Pointwise] = {}

    def __call__(self, keys: list[FitKey]) -> dict[FitKey, Said | Flag]:
        scheduler, store, found = self._scheduler, self._scheduler.store, {}
        fits = {k: Fitted(store.fits[k], store.positions.get(k)) for k in keys}
        lacking = [k for k in keys if k not in store.positions and fits[k].fit.trust[0] == OK]
        fits |= {} if scheduler.plan.never_samples else scheduler.afresh(lacking, "likelihood")
        for key, fitted in fits.items():
            found[key] = self._read(key, key, fitted)
        narrow = {k: said for k, said in found.items() if isinstance(said, Said) and said.wide}
        if narrow and not scheduler.plan.never_samples:
            widened = self._widened(narrow)
            fits = scheduler.afresh(widened.values(), "likelihood")
            for key, other in widened.items():
                if isinstance(said := self._read(key, other, fits[other]), Said):
                    found[key] = _better(narrow[key], said)
        return found

    def _widened(self, narrow: dict[FitKey, Said]) -> dict[FitKey, FitKey]:
        wide, structure = {}, self._structure
        for site, line in self._lines.items():
            if wanted := [said.wide[site] for said in narrow.values() if site in said.wide]:
                wide[site] = (*line, *_covering(wanted))
        own = structure.with_binding(self._evaluator.margins.widened(wide), "widened")
        return {k: own.fit_at(dict(zip(own.names, k.hyper, strict=True))) for k in narrow}

    def _read(self, key: FitKey, source: FitKey, fitted: Fitted) -> Said | Flag:
        """`source` is the fit itself, or its twin with wider priors."""
        if (flag := fitted.fit.trust)[0] != OK or fitted.positions is None:
            return flag if flag[0] != OK else (WITHHELD, BEYOND)
        evaluator, margins = self._evaluator, self._evaluator.margins
        points, stretches, slopes = self._slopes(source, fitted.positions)
        centre, few = np.median(points, 0), points[:: max(1, len(points) // SAMPLE_POINTS)]
        seed = key.structure.seed(self._scheduler.plan.study.run.seed, key.hyper, "information")
        informer, said = Informer(evaluator, key.hyper, points, seed), Said({}, few, {})
        has_modes = fitted.fit.outcome.modes > 1
        # A mixture prior can part the draws, though the likelihood has one mode.
        may_widen = not has_modes or any(own.is_mixture for own in margins.sites.values())
        for site, margin in margins.sites.items():
            if site not in self._lines:
                self._lines[site] = domain_of(evaluator, site, key.hyper, centre)
            if evaluator.is_tied(site, key.hyper[None], few).any():
                said.sites[site] = [Element(TIED, TIED)] * len(margin.places)
                continue
            line, said.sites[site], wanted = self._lines[site], [], []
            for place in margin.places:
                draws = line.free(points[:, place]).clip(*line.limits)
                own = slopes[place] * np.exp(line.log_stretch(draws)) / stretches[:, place]
                own = np.nan_to_num(own, posinf=0, neginf=0)
                element, is_narrow = _element(informer, margin, place, line, draws, own, has_modes)
                said.sites[site].append(element)
                wanted += [_wide_for(line, draws, own[-1])] if is_narrow and may_widen else []
            if wanted:
                said.wide[site] = _covering(wanted)
        return said

    def _slopes(
        self, key: FitKey, chains: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, dict[int, np.ndarray]]:
        """The points and stretches of `Margins.at_position`, and two kinds of the likelihood's gradient."""
        structure, hyper = key.structure, key.hyper[None]
        programs, positions = (
            self._scheduler.programs(structure),
            chains.reshape(-1, chains.shape[-1]),
        )
        positions = positions[:: -(-len(positions) // MOST_DRAWS)]
        if structure not in self._programs:
            function = programs.model.at_margins(structure.base)
            self._programs[structure] = Pointwise(
                apply, function, programs.example, POINTS_PER_CALL, programs.exact, optimisation=0
            )
        points, stretches, priors = self._programs[structure].at(positions, hyper)
        # The sampler's own program gives gradients, and is compiled already.
        gradients = programs.kernels.starter.climb(positions, hyper)[0].logdensity_grad
        places = np.concatenate([own.places for own in self._evaluator.margins.sites.values()])
        kinds = np.stack([gradients[:, places], steadied(positions, gradients, places)])
        slopes = np.moveaxis(kinds - priors[:, places], -1, 0)
        return points, stretches, dict(zip(places.tolist(), slopes, strict=True))


def _element(
    informer: Informer,
    margin: Margin,
    place: int,
    line: Line,
    draws: np.ndarray,
    slopes: np.ndarray,
    has_modes: bool,
) -> tuple[Element, bool]:
    """What the data say of one number, and whether a wider prior would show more."""
    if np.abs(slopes[0]).max() * draws.std() < 1e-9:
        return Element(UNINFORMED, UNINFORMED), False
    curve = curve_of(line, draws, slopes)
    information = informer(place, curve, draws)
    known = None if isinstance(information, str) else information
    found = confidence(curve, known, margin.shapes_others)
    unseen = found.unseen.max()
    is_narrow = not unseen <= (MOST_UNSEEN_OF_SCALE if margin.shapes_others else MOST_UNSEEN)
    if has_modes:
        return Element(MODES, MODES), is_narrow or margin.is_mixture
    return Element(found if unseen <= MOST_UNSEEN_AT_LAST else BEYOND, information), is_narrow


def _wide_for(line: Line, draws: np.ndarray, slopes: np.ndarray) -> tuple[float, float]:
    centre, sd = float(np.median(draws)), draws.std()
    if not line.is_whole:
        return centre, max(WIDE_LOG, 2 * sd)
    (bend, slope), covariance = np.polyfit((draws - centre) / sd, slopes * sd, 1, cov=True)
    if -bend > CLEAR_BEND * covariance[0, 0] ** 0.5:
        # The likelihood's own sd, or the way to its peak.
        return centre, WIDER * sd * max(1, (-bend) ** -0.5, abs(slope / bend))
    return centre, max(WIDER * sd, WIDER_THAN_SLOPE / np.sqrt(np.mean(slopes**2)))


def _covering(priors: list[tuple[float, float]]) -> tuple[float, float]:
    centres, sds = np.transpose(priors)
    return float(centres.mean()), float(sds.max() + np.ptp(centres))


def _better(first: Said, second: Said) -> Said:
    """The wide priors' answers, and the first ones where those have none."""

    def elements(site: str) -> Iterator[Element]:
        for old, new in zip(first.sites[site], second.sites[site], strict=True):
            yield old if isinstance(new.confidence, str) else new

    return Said({site: list(elements(site)) for site in first.sites}, second.points, {})
