"""The tasks that can be run on one model structure, here or on a worker."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from priors.isolation import isolated
from priors.model import Model
from runners.devices import Hardware
from runners.starts import Summits
from runners.target import Target
from sensitivity.engine import geometry
from sensitivity.engine.evaluator import Evaluator
from sensitivity.engine.journal import Entry
from sensitivity.engine.pool import Pool
from sensitivity.engine.reweighting import Reweigher
from sensitivity.engine.sampling import Sampled, Sampler, compare
from sensitivity.stats.distance import Reference
from sensitivity.stats.quality import Rule
from sensitivity.study.spec import RunOptions
from sensitivity.study.structures import Structure

# A share that is found by counting needs more draws than a mean does.
COUNTING_EFFORT = 4
MOST_EXTREMES = 4


@dataclass(frozen=True)
class Blueprint:
    """All that a worker needs to build a workshop for its own devices."""

    model: Model
    base: np.ndarray
    extremes: np.ndarray
    count: int
    rule: Rule
    precision: str | None
    with_evidence: bool

    @classmethod
    def of(cls, structure: Structure, run: RunOptions, with_evidence: bool) -> "Blueprint":
        rule = Rule(run.ess, run.interval, run.mass, run.sampler)
        if not structure.reported:
            rule = Rule(
                run.ess * (COUNTING_EFFORT if structure.is_counted else 1), sampler=run.sampler
            )
        return cls(
            model=structure.model,
            base=structure.base,
            extremes=_extremes(structure),
            count=len(structure.vectors),
            rule=rule,
            precision=run.precision,
            with_evidence=with_evidence,
        )

    def target(self, precision: str) -> Target:
        model = self.model.in_precision(precision)
        carry = model.carry if model.moves_supports else None
        return Target(
            model.size, self.base, model.log_parts, model.draw_prior, self.extremes, carry
        )


def _extremes(structure: Structure) -> np.ndarray:
    """The few settings that lie farthest from the base and from one another."""
    hyper = np.vstack([structure.base, structure.hyper])
    points = geometry.scaled(hyper)
    rows = geometry.spread_out(points, points[:1], min(2 * points.shape[1], MOST_EXTREMES))
    return hyper[[row for row in rows if (hyper[row] != structure.base).any()]]


class Workshop:
    @isolated()
    def __init__(self, blueprint: Blueprint, hardware: Hardware | None = None) -> None:
        self.blueprint = blueprint
        hardware = replace(hardware or Hardware.local(blueprint.precision), tracing=isolated)
        self.evaluator = Evaluator(
            blueprint.model,
            blueprint.target,
            blueprint.count,
            blueprint.rule.effort,
            hardware,
        )
        self.sampler = Sampler(
            blueprint.model, self.evaluator, blueprint.rule, blueprint.with_evidence
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Workshop, (self.blueprint,)

    def describe(self) -> tuple[int, str, str]:
        """The settings per call, the devices and the precision, where the work is done."""
        hardware = self.evaluator.sampler.hardware
        devices = f"{len(hardware.devices)} x {hardware.devices[0].device_kind}"
        return self.evaluator.sampler.width, devices, hardware.precision

    def sample(
        self,
        hyper: np.ndarray,
        seeds: Sequence[int],
        base: Reference | None,
        earlier: Sequence[Entry | None],
        report: str,
        learnt: Summits | None,
    ) -> list[Sampled]:
        """Fit settings with their own chains, or from the draws of an earlier run where there are any."""
        results = [
            entry
            and self.sampler.reuse(
                entry.fit, entry.draws, row, seed, is_current=entry.report == report
            )
            for entry, row, seed in zip(earlier, hyper, seeds, strict=True)
        ]
        missing = [i for i, result in enumerate(results) if result is None]
        new = iter(
            self.sampler(hyper[missing], [seeds[i] for i in missing], learnt) if missing else ()
        )
        done = [result or next(new) for result in results]
        if base is not None:
            compare(done, base)
        return [replace(result, ascending=None) for result in done]

    def unknown_modes(self, visited: Summits) -> Summits:
        return self.sampler.scout.unknown(visited)

    def reweigh(
        self, pool: Pool, hyper: np.ndarray, base: Reference | None, alike: int
    ) -> list[Entry | None]:
        return Reweigher(self.sampler, pool, base, alike)(hyper)
