"""Make the base's fit of the given draws, and pools of them for other settings."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from priors.model import Model
from priors.parts import coordinates_of
from runners.draws import Draws, Outcome
from runners.randomness import keys_for
from runners.starts import Summits
from sensitivity.columns import GIVEN, UNRELIABLE, WITHHELD, Flags
from sensitivity.engine.fit import PLACE, Fit, Fitted
from sensitivity.engine.given import horizon, vetting
from sensitivity.engine.given.carrying import (
    Carrier,
    Logs,
    Points,
    Setting,
    drawn_positions,
    renamed,
)
from sensitivity.engine.given.horizon import Horizon
from sensitivity.engine.given.reweighting import GivenPool, Terms, varied_prior
from sensitivity.engine.grouping import MOST_POOLED_VALUES
from sensitivity.engine.judging import judge
from sensitivity.engine.programs import Programs
from sensitivity.engine.rows import rows_of
from sensitivity.results.draws import STORED_CHAINS, evenly
from sensitivity.stats.estimate import Estimate
from sensitivity.stats.mixture import BATCHES
from sensitivity.stats.quality import Rule
from sensitivity.study.given import Given, targets_of
from sensitivity.study.spec import RunOptions
from sensitivity.study.structures import FitKey, Structure

# With a lower ESS, or a lower share of the rule's tail ESS, errors are themselves too uncertain.
LEAST_ESS, LEAST_TAIL_SHARE = 100, 0.25
# Weights may cost this factor of the draws' own ESS, whatever was asked for.
ALLOWED_LOSS = 2
# This gives evidence to within 0.05, and errors that hold. It is enough where no chains could
# give more, unless the study says otherwise.
ENOUGH_ESS = 400
POOLED_DRAWS = (2000, 40_000)
# Densities overflow beyond this, which says nothing of their supports.
LARGEST_VALUE = 1e50
TOO_SHORT = " in the given fit: run it for longer"
NO_EVIDENCE = "draws alone give ratios of evidence, and not the evidence itself"


class GivenBase:
    """`fitted` has the base's fit. Its evidence is 0, and the bridge's estimate is its offset."""

    @np.errstate(all="ignore")
    def __init__(
        self, given: Given, key: FitKey, programs: Programs, run: RunOptions, learnt: Summits | None
    ) -> None:
        self.given, self.key, self.programs = given, key, programs
        self._is_modest = run.method == "reweight" and "ess" not in run.model_fields_set
        structure, hyper = key.structure, key.hyper
        seed = structure.seed(run.seed, hyper)
        positions = drawn_positions(given, key, programs, seed)
        chains = positions.reshape(given.chains, -1, positions.shape[1])
        self.survey: vetting.Survey | None = None
        fault = vetting.chains_fault(chains, given.divergences)
        if not (fault or given.is_alone):
            vetting.refuse_foreign(programs, hyper, chains)
            self.survey = vetting.Survey(programs, hyper, positions, learnt)
            fault = vetting.LOST_MODE * self.survey.misses_a_mode

        judging, row = lenient(programs), np.arange(1)
        notes = judge(judging, hyper[None], keys_for([seed]), row, chains[None])[1]
        outcome = Outcome(GIVEN, given.count, given.divergences, fault=fault)
        [fit] = rows_of(judging, hyper[None], Draws(row, [outcome], chains[None], notes), None).fits
        fit.flags = with_remedy(fit)
        fit.offset = Estimate.missing(WITHHELD, NO_EVIDENCE) if given.is_alone else fit.evidence
        fit.method, fit.evidence = GIVEN, Estimate(0.0, 0.0, *fit.trust)
        values = notes.values[0].reshape(programs.quantity_count, STORED_CHAINS, -1)
        stored = positions.reshape(STORED_CHAINS, -1, positions.shape[1])
        self.fitted = Fitted(fit, stored, values, chains[:, -1].copy())

        most = MOST_POOLED_VALUES // (3 * programs.quantity_count + programs.model.size)
        count = min(given.count, int(np.clip(most, *POOLED_DRAWS)))
        count -= count % BATCHES
        self._kept = evenly(given.count, count)
        self._positions = positions[self._kept]

    @cached_property
    def heights(self) -> Logs:
        """The log density at the draws of the base's own pool."""
        return self.programs.log_density(self._positions[None], self.key.hyper[None])[0]

    @cached_property
    @np.errstate(all="ignore")
    def pool(self) -> GivenPool:
        """For settings that differ from the base only in constants of prior densities."""
        programs, hyper, draws = self.programs, self.key.hyper, self._positions
        view = None
        if sites := _latent_among(programs.model, set(programs.model.varied_priors)):
            axes, points = horizon.lines_through(programs.model, sites, draws)
            [heights] = programs.log_density(points[None], hyper[None])
            [below] = varied_prior(programs, hyper[None], points)
            view = self._horizon(axes, points, heights, below, points[np.isneginf(below)])
        below = varied_prior(programs, hyper[None], draws)
        return GivenPool(programs, hyper, draws[None], below, self._terms(self.key.structure, view))

    @np.errstate(all="ignore")
    def carried(
        self, structure: Structure, programs: Programs, carrier: Carrier, hyper: Setting
    ) -> GivenPool | None:
        """For this setting of any structure with the same sites, and those that differ from it only
        in constants of prior densities. None if hardly any draws are possible there."""
        values = {name: each[self._kept] for name, each in self.given.values.items()}
        found = carrier.measured(values, hyper)
        is_inside = np.isfinite(found.positions).all(1) & np.isfinite(found.rest)
        if is_inside.sum() < LEAST_ESS:
            return None
        if not self._derives_alike(structure, programs, hyper):
            return None
        below = np.where(is_inside, self._own_density - found.rest, np.inf)
        draws, model = found.positions[is_inside], programs.model
        # A draw with no weight must still have values.
        positions = np.where(is_inside[:, None], found.positions, draws[0])

        priors = (*model.binding.priors, *self.programs.model.binding.priors)
        stated = {target.site for prior in priors for target in prior.targets}
        stated |= {bound.target.site for bound in model.binding.bounds}
        sites = _latent_among(model, {*stated, *model.varied_priors}) or model.latent_shapes
        axes, lines = horizon.lines_through(model, sites, draws)
        ends = horizon.extremes_of(
            model, sites if self.given.is_alone else model.latent_shapes, draws[0]
        )
        values = carrier.values(points := np.concatenate([lines, ends]), hyper)
        ours, theirs = (
            self._carrier.measured(values, self.key.hyper),
            carrier.measured(values, hyper),
        )
        size = np.max([abs(each).reshape(len(points), -1).max(1) for each in values.values()], 0)
        is_real = np.isfinite(theirs.positions).all(1) & np.isfinite(theirs.rest)
        is_zero = np.isneginf(ours.log_density) & np.isfinite(ours.positions).all(1)
        is_barred = (np.isnan(ours.positions).any(1) | is_zero) & is_real & (size < LARGEST_VALUE)
        heights, far = (
            np.where(is_real, ours.log_density + each, np.nan)[: len(lines)]
            for each in (theirs.log_jacobian, -theirs.rest)
        )
        view = self._horizon(axes, lines, heights, far, points[is_barred])
        return GivenPool(
            programs, hyper, positions[None], below[None], self._terms(structure, view)
        )

    def _derives_alike(self, structure: Structure, programs: Programs, hyper: Setting) -> bool:
        """Whether the sites behind derived values are the base's too. If not, their densities would
        need a Jacobian to be compared."""
        if not (sites := renamed(model := structure.model)):
            return True
        values = {name: each[:LEAST_ESS] for name, each in self.given.values.items()}
        theirs = Carrier(structure, programs, model).positions(values, hyper)
        ours = self._carrier.positions(values, self.key.hyper)
        is_inside, shapes = np.isfinite(theirs).all(1), self.key.structure.model.latent_shapes
        return np.allclose(
            theirs[is_inside][:, coordinates_of(model.latent_shapes, sites)],
            ours[is_inside][:, coordinates_of(shapes, sites)],
        )

    @cached_property
    def _carrier(self) -> Carrier:
        # Standard coordinates are not to be trusted at the extremes.
        return Carrier(self.key.structure, self.programs, self.key.structure.model)

    @cached_property
    def _own_density(self) -> Logs:
        values = {name: each[self._kept] for name, each in self.given.values.items()}
        return self._carrier.measured(values, self.key.hyper).log_density

    def _horizon(
        self, axes: np.ndarray, lines: Points, heights: Logs, below: Logs, barred: Points
    ) -> Horizon | None:
        log_mass = horizon.log_mass_of(heights, not self.given.is_alone)
        points, below = np.concatenate([lines, barred]), below.reshape(log_mass.shape)
        return Horizon(axes, points, log_mass, below, len(self._kept)) if len(axes) else None

    def _terms(self, structure: Structure, view: Horizon | None) -> Terms:
        fit, places = self.fitted.fit, self.key.structure.quantities
        names = list(structure.quantities)[: structure.estimated]
        rows = np.array([places.get(name, -1) for name in names], int)
        table = np.where(rows >= 0, fit.table[:, rows], np.nan)
        flags = {i: fit.flags[row] for i, row in enumerate(rows.tolist()) if row in fit.flags}
        if fit.trust[0] == UNRELIABLE:
            flags |= dict.fromkeys(np.flatnonzero(rows < 0).tolist(), fit.trust)
        return Terms(Fit(table, flags, fit.evidence, Outcome()), self._rule(structure), view)

    def _rule(self, structure: Structure) -> Rule:
        """What was asked for, or else what these draws can give to their near neighbours."""
        fit, rule = self.fitted.fit, self.programs.rule
        bad = [i for i, (status, _) in fit.flags.items() if status == UNRELIABLE]
        found = np.delete(fit.table, bad, 1)[[PLACE["ess"], PLACE["tail_ess"]]]
        ess, tail = np.fmin.reduce(found, 1, initial=len(self._kept)) / ALLOWED_LOSS
        asked = (
            rule.ess if structure.reported and not self._is_modest else min(rule.ess, ENOUGH_ESS)
        )
        share = float(np.clip(tail / rule.tail_ess, LEAST_TAIL_SHARE, 1))
        return replace(rule, ess=min(asked, max(LEAST_ESS, math.floor(ess))), tail_share=share)


def lenient(programs: Programs) -> Programs:
    """Given draws cannot be added to, and need only be enough for their errors to hold."""
    ess = min(programs.rule.ess, LEAST_ESS)
    return programs.with_rule(replace(programs.rule, ess=ess, tail_share=LEAST_TAIL_SHARE))


def with_remedy(fit: Fit) -> Flags:
    """The flags of a fit of given draws. Where a quantity falls short, they say what to do."""
    remedy = "" if fit.outcome.fault else TOO_SHORT
    return {i: (word, why + remedy * (word == UNRELIABLE)) for i, (word, why) in fit.flags.items()}


def _latent_among(model: Model, named: set[str]) -> set[str]:
    """The latent sites that are named, or that make up a named one. A factor may be of any."""
    if named & model.prior_factors:
        return set(model.latent_shapes)
    return {
        site
        for site in model.latent_shapes
        if named & {site, *(target.site for target in targets_of(model, site))}
    }
