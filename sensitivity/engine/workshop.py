"""The tasks that can be run on one model structure, wherever they are run."""

from collections.abc import Sequence

import numpy as np

from runners.devices import Hardware
from sensitivity.engine.evaluator import Evaluator
from sensitivity.engine.reweighting import Reweighted, Reweigher
from sensitivity.engine.pool import Pool
from sensitivity.engine.sampling import Sampled, Sampler
from sensitivity.stats.distance import Reference
from sensitivity.stats.quality import Rule
from sensitivity.study.structures import Structure


class Workshop:
    def __init__(
        self, structure: Structure, rule: Rule, hardware: Hardware, with_evidence: bool
    ) -> None:
        self.evaluator = Evaluator(
            structure.density,
            structure.audit.varied_priors,
            len(structure.hyper),
            rule.effort,
            hardware,
        )
        self.sampler = Sampler(structure, self.evaluator, rule, with_evidence)

    def sample(
        self, hyper: np.ndarray, seeds: Sequence[int], base: Reference | None
    ) -> list[Sampled]:
        results = self.sampler(hyper, seeds)
        for result in results:
            if base is not None and result.values is not None:
                result.fit.compare(result.values, base)
        return results

    def reweigh(
        self, pool: Pool, hyper: np.ndarray, base: Reference | None, alike: int
    ) -> list[Reweighted | None]:
        return Reweigher(self.sampler, pool, base, alike)(hyper)
