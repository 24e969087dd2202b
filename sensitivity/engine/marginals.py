"""Evidence from fits: normalising priors, and the rules on when a model leaves it undefined."""

import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import logsumexp

from priors.binding import COUNTED
from runners.programs import Pointwise
from runners.randomness import EXAMPLE_BITS, as_key, random_bits
from sensitivity.columns import OK, UNRELIABLE, WITHHELD, worst
from sensitivity.engine.fit import Fit
from sensitivity.engine.scheduler import Scheduler
from sensitivity.results.wording import listed
from sensitivity.stats.bridge import MAX_ERROR
from sensitivity.stats.estimate import Estimate
from sensitivity.study.structures import FitKey, Structure

# A region's prior probability is simulated until its relative error is this small.
SHARE_ERROR = 0.01
SHARE_DRAWS = (4096, 16_384, 65_536, 262_144)
_TRIAL_DRAWS = 4

Fits = Mapping[FitKey, Fit]


@dataclass(frozen=True)
class Marginal:
    """The evidence of one hypothesis under one setting, up to the constants of `improper` priors."""

    key: FitKey
    evidence: Estimate
    improper: Mapping[str, str] = field(default_factory=dict)
    offset: Estimate | None = None
    """See `Fit.offset`."""

    @property
    def _whole(self) -> Estimate:
        return self.evidence if self.offset is None else self.evidence.plus(self.offset)

    def alone(self) -> Estimate:
        """The evidence as a number in its own right."""
        is_withheld = WITHHELD in (self.evidence.status, self.offset and self.offset.status)
        if self.improper and not is_withheld:
            return _withheld(f"{_priors_of(self.improper, 'the')} improper", self._whole)
        return self._whole

    def over(self, other: "Marginal") -> Estimate:
        """The Bayes factor of this against `other`."""
        if self.offset is None or other.offset is None:
            ratio = self._whole.plus(other._whole.times(-1))
        else:
            # Both rest on the given draws: the offset cancels, and their noise is not independent.
            ratio = self.evidence.minus(other.evidence)
        ratio = ratio._replace(error=0 * ratio.error) if self.key == other.key else ratio
        obstacle = "" if ratio.status == WITHHELD else self._obstacle(other)
        return _withheld(obstacle, ratio) if obstacle else ratio

    def _obstacle(self, other: "Marginal") -> str:
        ours, theirs = self.key.structure, other.key.structure
        flat, also_flat = (m.key.structure.inspect().flat_bounds[m.key.row] for m in (self, other))
        if not self.key.has_data_of(other.key):
            return "the two sides explain different data"
        unshared = dict(set(self.improper.items()) ^ set(other.improper.items()))
        if flat != also_flat or ours.model.factors != theirs.model.factors:
            unshared = unshared or dict(self.improper)
        return (
            f"{_priors_of(unshared, 'the improper')} not the same on both sides" if unshared else ""
        )


def side_by_side(marginals: Sequence[Marginal]) -> list[Estimate]:
    """Log evidences up to one constant, with errors that may be taken as independent."""
    found, is_relative = [], all(each.offset is not None for each in marginals)
    sources = [each.key if each.offset is None else None for each in marginals]
    counts = Counter(sources)
    for each, source in zip(marginals, sources, strict=True):
        own = each.evidence if is_relative else each._whole
        # However the errors of n estimates are correlated, this many times each covers them.
        own = own._replace(error=own.error * counts[source] ** 0.5)
        obstacle = "" if own.status == WITHHELD else each._obstacle(marginals[0])
        found.append(_withheld(obstacle, own) if obstacle else own)
    return found


class Marginals:
    """Turns fits into marginal likelihoods."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._programs: dict[Structure, Pointwise] = {}
        self._shares: dict[FitKey, Estimate] = {}

    def of(self, key: FitKey, fits: Fits) -> Marginal:
        structure, fit = key.structure, fits[key]
        evidence, improper = fit.evidence, dict(structure.model.improper)
        if structure.is_counted:
            evidence = evidence.plus(_posterior_share(fit, structure.quantities[COUNTED]))
        if (normaliser := key.normaliser) is not None:
            constant, prior = fits[normaliser].evidence, normaliser.structure
            if structure.is_counted:
                evidence = _withheld(
                    "the region's probability under a prior with factors is unknown", evidence
                )
            elif constant.status == OK:
                evidence = evidence.plus(constant.times(-1))
                improper = {
                    site: text
                    for site, text in improper.items()
                    if site not in prior.model.improper
                }
            elif prior.model.used or prior.model.latent_shapes.keys() - prior.model.improper.keys():
                evidence = _withheld(
                    f"the prior could not be normalised: {constant.reason}", evidence
                )
        is_normalised = normaliser is not None and normaliser.structure.model.bounded
        if (structure.is_counted or structure.model.bounded) and not is_normalised:
            evidence = evidence.plus(self._prior_share(key).times(-1))
        if structure.model.undefined_evidence:
            evidence = _withheld(structure.model.undefined_evidence, evidence)
        return Marginal(key, evidence, improper, fit.offset)

    def shaken(self, key: FitKey, errors: float) -> "tuple[Marginals, Marginals] | None":
        """Twins in which a region's prior probability is so many of its errors lower, and higher.
        None unless it has been simulated."""
        if (share := self._shares.get(key)) is None or not share.error > 0:
            return None
        twins = copy.copy(self), copy.copy(self)
        for twin, by in zip(twins, (-errors, errors), strict=True):
            moved = share._replace(value=share.value + by * share.error)
            twin._shares = self._shares | {key: moved}
        return twins

    def _prior_share(self, key: FitKey) -> Estimate:
        """The prior probability of the hypothesis's region. All of a structure's settings use the
        same random numbers, so that it changes smoothly between them."""
        if key not in self._shares:
            structure = key.structure
            keys = [
                k
                for row in range(len(structure.vectors))
                if (k := FitKey(structure, row)) not in self._shares
            ]
            logs, is_integrated = self._draw_shares(
                structure, np.array([k.hyper for k in keys]), _TRIAL_DRAWS
            )
            for each, trial in zip(keys, logs, strict=True):
                if np.isnan(trial).any():
                    self._shares[each] = Estimate.missing(
                        WITHHELD, "the restricted prior is improper"
                    )
                elif is_integrated and structure.model.has_fixed_region:
                    self._shares[each] = Estimate(float(trial[0]))
            if key not in self._shares:
                self._shares[key] = self._simulate_share(key)
        return self._shares[key]

    def _simulate_share(self, key: FitKey) -> Estimate:
        for count in SHARE_DRAWS:
            logs = self._draw_shares(key.structure, key.hyper[None], count)[0][0]
            with np.errstate(all="ignore"):
                log = float(logsumexp(logs) - np.log(count))
                error = float(np.sqrt((np.exp(logs - log).var() + 1 / count) / count))
            if error <= SHARE_ERROR:
                break
        return _checked(
            Estimate(log, error), "the hypothesis is too rare under the prior to normalise"
        )

    def _draw_shares(
        self, structure: Structure, hyper: np.ndarray, count: int
    ) -> tuple[np.ndarray, bool]:
        if structure not in self._programs:
            self._programs[structure] = self._scheduler.programs(structure).pointwise(
                structure.model.share_inside,
                lambda share, bits, own: share(as_key(bits), own),
                EXAMPLE_BITS,
            )
        bits = np.tile(random_bits(self._scheduler.plan.study.run.seed, count), (len(hyper), 1, 1))
        logs, is_integrated = self._programs[structure].at(bits, hyper)
        return logs, bool(is_integrated.flat[0])


def _posterior_share(fit: Fit, place: int) -> Estimate:
    if np.isnan(fit.table).all():
        # With no draws, the fit's evidence says all that there is to say.
        return Estimate(0.0)
    with np.errstate(all="ignore"):
        share, error = fit["mean"][place], fit["mcse"][place]
        found = Estimate(float(np.log(share)), float(error / share))
    return _checked(
        found, "too few draws satisfy the hypothesis; state it on sample sites, or raise ess"
    )


def _checked(evidence: Estimate, reason: str) -> Estimate:
    return (
        evidence
        if evidence.error <= MAX_ERROR
        else evidence._replace(status=UNRELIABLE, reason=reason)
    )


def _withheld(reason: str, evidence: Estimate) -> Estimate:
    """Blank an undefined number. A failure to compute it is still reported as such."""
    if worst(evidence.status, WITHHELD) == WITHHELD:
        return Estimate.missing(WITHHELD, reason)
    return Estimate.missing(evidence.status, f"{evidence.reason}; {reason}")


def _priors_of(sites: Mapping[str, str], article: str) -> str:
    """A subject and its verb, as in "the priors of 'a' and 'b' are"."""
    names = listed(f"'{name.removesuffix('[others]')}'" for name in sorted(sites))
    return (
        f"{article} priors of {names} are" if len(sites) > 1 else f"{article} prior of {names} is"
    )
