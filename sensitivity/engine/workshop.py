"""The tasks that can be run on one model structure, here or on a worker."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from priors.binding import Binding
from priors.density import Density
from priors.isolation import isolated
from runners.devices import Hardware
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


@dataclass(frozen=True)
class Blueprint:
    """All that a worker needs to build a workshop for its own devices."""

    binding: Binding
    base: np.ndarray
    varied_priors: dict[str, frozenset[str]]
    random_sites: set[str]
    count: int
    rule: Rule
    precision: str | None
    with_evidence: bool

    @classmethod
    def of(cls, structure: Structure, run: RunOptions, with_evidence: bool) -> "Blueprint":
        audit, rule = structure.audit, Rule(run.ess, run.interval, run.mass, run.sampler)
        if not structure.reported:
            rule = Rule(
                run.ess * (COUNTING_EFFORT if structure.is_counted else 1), sampler=run.sampler
            )
        facts = (structure.base, audit.varied_priors, audit.random_sites, len(structure.vectors))
        return cls(structure.density.binding, *facts, rule, run.precision, with_evidence)


class Workshop:
    @isolated()
    def __init__(
        self, blueprint: Blueprint, density: Density | None = None, hardware: Hardware | None = None
    ) -> None:
        self.blueprint = blueprint
        with jax.enable_x64(True):
            density = density or Density(blueprint.binding)
        hardware = replace(hardware or Hardware.local(blueprint.precision), tracing=isolated)
        self.evaluator = Evaluator(
            density,
            blueprint.base,
            blueprint.varied_priors,
            blueprint.count,
            blueprint.rule.effort,
            hardware,
        )
        self.sampler = Sampler(
            density, blueprint.random_sites, self.evaluator, blueprint.rule, blueprint.with_evidence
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
        new = iter(self.sampler(hyper[missing], [seeds[i] for i in missing]) if missing else ())
        done = [result or next(new) for result in results]
        if base is not None:
            compare(done, base)
        return [replace(result, ascending=None) for result in done]

    def reweigh(
        self, pool: Pool, hyper: np.ndarray, base: Reference | None, alike: int
    ) -> list[Entry | None]:
        return Reweigher(self.sampler, pool, base, alike)(hyper)
