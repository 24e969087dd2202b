"""Allow for a long tail where there is no density to ask about it."""

import numpy as np
from jaxtyping import Bool

from sensitivity.engine.unseen.accounting import Sample
from sensitivity.stats.summaries import Columns


def allow_for_extremes(
    sample: Sample, suspects: Bool[np.ndarray, "setting quantity"], columns: Columns
) -> None:
    """Widen the moments' errors by what one more effective draw like the farthest would do."""
    for i in np.flatnonzero(suspects.any(1)):
        own, [values] = (i, suspects[i]), sample(np.array([i]))[1]
        farthest = abs(values[suspects[i]] - columns["mean"][own][:, None]).max(1)
        shift = farthest / columns["ess"][own]
        columns["mcse"][own] = np.hypot(columns["mcse"][own], shift)
        stretch = shift * farthest / (2 * columns["sd"][own])
        columns["sd_mcse"][own] = np.hypot(columns["sd_mcse"][own], stretch)
