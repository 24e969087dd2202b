"""The compiled programs of one model structure, here or on a worker."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Bool, Float

from priors.isolation import isolated
from priors.model import Model
from priors.parts import Part, coordinates_of
from priors.prior import WHEN_FREE
from priors.standardising.model import Standardised
from runners import variational
from runners.arrays import Array
from runners.devices import Hardware, at_least
from runners.draws import first_draws
from runners.ensemble import Kernels
from runners.folding import Folding
from runners.programs import Pointwise, Program, apply
from runners.scouting import Scout
from runners.starts import Summits
from runners.target import CHAINS, Hyper, Target, evaluation_bytes
from sensitivity.engine import geometry
from sensitivity.engine.varied_prior import VariedPrior
from sensitivity.stats.quality import Rule
from sensitivity.stats.sketch import knot_levels
from sensitivity.study.spec import RunOptions
from sensitivity.study.structures import Structure

# A share that is found by counting needs more draws than a mean does.
COUNTING_EFFORT = 4
MOST_EXTREMES, MOST_NULLS_SCOUTED = 4, 16
CPU_SETTINGS_PER_CALL = 16
CPU_POINTS_PER_CALL, CARD_POINTS_PER_CALL = 2048, 4096
# What depends on large data alone is computed again in each call, so calls should not be narrow.
LEAST_POINTS_PER_CALL = 16
HOST_BYTES_PER_CALL = 2**28
# On a card, statistics and longer runs take this many times the memory of the first draws.
DRAW_COPIES = 24
# A CPU finishes a job below this size before a card has compiled it. A setting counts as the
# bytes of its gradient, and as much again as stands for its statistics.
SMALL_JOB_BYTES, STATISTICS_BYTES = 8_000_000, 60_000
# For fewer settings, the host computes the statistics before a card has compiled them.
LEAST_HELD_JOB = 2000


@dataclass(frozen=True)
class Job:
    """All that a worker needs to build the programs for its own devices."""

    model: Model
    landmarks: Hyper
    count: int
    rule: Rule
    precision: str | None
    with_evidence: bool
    knows_density: bool = True
    """False for draws that came without a model, which then has only their prior."""

    @classmethod
    def of(
        cls, structure: Structure, run: RunOptions, with_evidence: bool, knows_density: bool = True
    ) -> "Job":
        rule = Rule(run.ess, run.interval, run.mass, run.sampler)
        if not structure.reported:
            effort = COUNTING_EFFORT if structure.is_counted else 1
            mass = run.mass if structure.is_averaged else Rule.mass
            rule = Rule(run.ess * effort, mass=mass, sampler=run.sampler)
        if structure.is_averaged and with_evidence:
            rule = replace(rule, knots=tuple(knot_levels(run.ess, rule.tail).tolist()))
        hyper = np.vstack([structure.base, structure.hyper])
        points = geometry.scaled(hyper)
        far = geometry.spread_out(points, points[:1], min(2 * points.shape[1], MOST_EXTREMES))
        far = list(dict.fromkeys([*far, *_of_each_null(structure, hyper)]))
        landmarks = hyper[[0, *(row for row in far if (hyper[row] != hyper[0]).any())]]
        model: Model = structure.model
        if knows_density and model.levels:
            model = Standardised.non_centred(model, structure.base)
        options = run.precision, with_evidence and knows_density, knows_density
        return cls(model, landmarks, len(hyper) - 1, rule, *options)


class Layout(NamedTuple):
    """How a model's work is laid out, where it is done."""

    width: int
    """The settings in one call."""
    is_card: bool
    holds_draws: bool
    devices: str
    precision: str


class Programs:
    @isolated()
    def __init__(self, job: Job, hardware: Hardware | None = None, known_bytes: int = 0) -> None:
        self.job, self.rule = job, job.rule
        model, self.example = job.model, (np.zeros(job.model.size), job.landmarks[0])
        self.draws = CHAINS * first_draws(job.rule.effort)
        per_draw = model.size + sum(map(math.prod, model.reported_shapes.values())) + 1
        self.draw_bytes = 8 * self.draws * per_draw
        self._evaluation_bytes = known_bytes or evaluation_bytes(model.log_parts, self.example)
        gradient_bytes = 2 * self._evaluation_bytes

        self._offered = hardware or Hardware.local(job.precision)
        hardware = replace(_suited(self._offered, job, gradient_bytes), tracing=isolated)
        self.exact = hardware.in_float64()

        # Where statistics are the host's, so are the draws, and it has less room than a card.
        most = at_least(HOST_BYTES_PER_CALL // self.draw_bytes + 1) // 4
        most = job.count if hardware.holds_draws else most
        lanes = max(1, min(math.ceil(job.count / len(hardware.devices)), most))
        lane_bytes = CHAINS * gradient_bytes + hardware.is_card * DRAW_COPIES * self.draw_bytes
        width = hardware.width(lane_bytes, lanes, CPU_SETTINGS_PER_CALL)
        own = model.in_precision(hardware.precision)
        carry = own.carry if model.moves_supports else None
        target = Target(model.size, job.landmarks, own.climbing_parts, own.draw_prior, carry)
        self.kernels = Kernels(target, width, gradient_bytes, hardware)
        self.scout, self.folding = Scout(self.kernels), Folding(self.kernels)
        self._of_parts: dict[frozenset[str], Programs] = {}
        self.approximation = variational.program(self.kernels, job.rule.effort)
        self._log_density = self.pointwise(model.log_parts, _log_density)
        slope = jax.value_and_grad(_log_density, 1)
        self._slopes = self.pointwise(model.log_parts, slope, most=2 * LEAST_POINTS_PER_CALL)
        self._report(model)

    def __reduce__(self) -> tuple[Any, ...]:
        return Programs, (self.job,)

    def with_model(self, model: Model) -> "Programs":
        """For a model that differs only in its data. What is compiled is shared."""
        programs = Programs(replace(self.job, model=model), self._offered, self._evaluation_bytes)
        for new, old in zip(programs.needed(), self.needed(), strict=True):
            new.adopt(old)
        return programs

    def with_rule(self, rule: Rule) -> "Programs":
        """The same programs, whose draws are held to another rule."""
        twin = object.__new__(Programs)
        vars(twin).update(vars(self), rule=rule)
        return twin

    def reporting(self, model: Model) -> "Programs":
        """The same programs, for a model that differs only in what it reports. No evidence is made."""
        twin = self.with_rule(replace(self.rule, knots=()))
        twin.job = replace(self.job, model=model, with_evidence=False)
        twin._report(model)
        return twin

    def _report(self, model: Model) -> None:
        self.model, self.is_passenger = model, _passengers(model)
        self.quantity_count = sum(map(math.prod, model.reported_shapes.values()))
        self._quantities = self.pointwise(model.quantities, outputs=self.quantity_count)

    def of_part(self, sites: frozenset[str]) -> "Programs":
        """For some of the model's independent parts, with the others held at the highest summit."""
        if sites not in self._of_parts:
            part: Any = Part(self.model, sites, self.scout.summits().positions[0])
            job = replace(self.job, model=part, count=1, with_evidence=False)
            self._of_parts.setdefault(sites, Programs(job, self._offered))
        return self._of_parts[sites]

    def summits(self, learnt: Summits | None) -> Summits:
        """Those that scouting finds, and any that chains have found since."""
        found = self.scout.summits()
        return found if learnt is None else found.joined(learnt)

    def layout(self) -> Layout:
        hardware = self.kernels.hardware
        devices = f"{len(hardware.devices)} x {hardware.devices[0].device_kind}"
        return Layout(
            self.kernels.width, hardware.is_card, hardware.holds_draws, devices, hardware.precision
        )

    def needed(self) -> list[Program]:
        """What every run on a CPU needs compiled, slowest first."""
        starter = self.kernels.starter
        sampling = [self.kernels.hmc, starter.drawing, starter.climbing, self._quantities]
        return sampling * bool(self.model.size) + [self._log_density] * self.job.with_evidence

    def log_density(
        self, positions: Float[Array, "setting *point coordinate"], hyper: Hyper
    ) -> Float[Array, "setting *point"]:
        return self._log_density.at(positions, hyper)

    def quantities(
        self, positions: Float[Array, "setting *point coordinate"], hyper: Hyper
    ) -> Float[Array, "setting *point quantity"]:
        # Statistics want each quantity's draws side by side.
        return self._quantities.at(positions, hyper, order="F")

    def slopes(
        self, positions: Float[Array, "setting *point coordinate"], hyper: Hyper
    ) -> tuple[Float[Array, "setting *point"], Float[Array, "setting *point coordinate"]]:
        """The log density and its gradient. Climbs give them too, if their calls are wide enough."""
        if self.kernels.starter.climbing.width >= LEAST_POINTS_PER_CALL:
            return tuple(self.kernels.starter.climb(positions, hyper)[0][1:])
        return self._slopes.at(positions, hyper)

    @cached_property
    def varied_prior(self) -> VariedPrior:
        return VariedPrior(self.model, self.draws, self.exact)

    @cached_property
    def prior_slopes(self) -> Pointwise:
        """The gradient of `varied_prior` at a position."""
        terms = self.model.log_terms([self.model.varied_priors])
        return self.pointwise(terms, jax.grad(_total, 1), most=LEAST_POINTS_PER_CALL)

    def pointwise(
        self,
        model: Partial | tuple[Partial, ...],
        function: Any = apply,
        point: Any = None,
        outputs: int = 1,
        most: int = 2**31,
    ) -> Pointwise:
        """Prepare `function(model, point, hyper)` for many points, in float64.

        A point is a position unless an example is given, and gives about so many `outputs`. A
        CPU takes at `most` so many in a call.
        """
        lane_bytes = self._evaluation_bytes + 8 * outputs
        if self.exact.is_card:
            width = self.exact.width(lane_bytes, CARD_POINTS_PER_CALL, 0)
        else:
            # Forward evaluation fuses well, and needs far less than the sum of its intermediates.
            width = self.exact.width(lane_bytes / 128, most, CPU_POINTS_PER_CALL)
            width = max(width, min(LEAST_POINTS_PER_CALL, most, HOST_BYTES_PER_CALL // lane_bytes))
        example = self.example[0] if point is None else point, self.example[1]
        at_once = self.exact.width(lane_bytes, 2**30, 1)
        return Pointwise(function, model, example, width, self.exact, at_once=at_once)


def _of_each_null(structure: Structure, hyper: Hyper) -> list[int]:
    """The first row of the nulls that share a structure. Fixing a site can cut a ridge into modes."""
    if not structure.switches:
        return []
    switches = hyper[:, [name in structure.switches for name in structure.names]]
    firsts = np.sort(np.unique(switches, axis=0, return_index=True)[1])
    return firsts[geometry.spread_out(switches[firsts], switches[:1], MOST_NULLS_SCOUTED)].tolist()


def _passengers(model: Model) -> Bool[np.ndarray, " quantity"]:
    """The quantities that a hypothesis reports only to be averaged. They cannot spoil its evidence."""
    sites = model.reported_shapes.keys() - {s.removesuffix(WHEN_FREE) for s in model.latent_shapes}
    is_carrying = model.binding.internal and model.binding.unaveraged is not None
    return coordinates_of(model.reported_shapes, sites if is_carrying else ())


def _suited(hardware: Hardware, job: Job, gradient_bytes: int) -> Hardware:
    """As much of a real card as the job is large enough to gain from."""
    if hardware.devices[0].platform == "cpu":
        return hardware
    if job.count * (gradient_bytes + STATISTICS_BYTES) < SMALL_JOB_BYTES:
        hardware = replace(Hardware.host(), precision=job.precision or "float64")
    return replace(hardware, holds_draws=hardware.holds_draws and job.count >= LEAST_HELD_JOB)


def _total(terms: Partial, position: Array, hyper: Array) -> Array:
    return terms(position, hyper).sum()


def _log_density(log_parts: Partial, position: Array, hyper: Array) -> Array:
    return jax.numpy.add(*log_parts(position, hyper))
