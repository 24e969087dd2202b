"""Hold a setting's reweighted fit against its own chains."""

import numpy as np

from sensitivity.columns import ERROR_OF
from sensitivity.engine.fit import Fit
from sensitivity.stats.noise import noise_multiple

# So many settings of each pool are both reweighted and sampled.
SPOT_CHECKS = 3


def disagree(sampled: Fit, reweighted: Fit) -> bool:
    gap = sampled.evidence.plus(reweighted.evidence.times(-1))
    pairs = [(np.array([gap.value]), gap.error)]
    for name in ("mean", "sd", "median") if reweighted.table.size else ():
        own = slice(len(reweighted[name]))
        error = np.hypot(sampled[ERROR_OF[name]][own], reweighted[ERROR_OF[name]])
        pairs.append((sampled[name][own] - reweighted[name], error))
    limit = noise_multiple(sum(len(difference) for difference, _ in pairs), chance=0.001)
    return any(
        ((np.abs(difference) > limit * error) & (error > 0)).any() for difference, error in pairs
    )
