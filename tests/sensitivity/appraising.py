"""A sweep that looks at conflict and at what priors are worth, and a small sample for it."""

import numpy as np

from tests.support import (
    quick_sweep,
)

Y = np.array([0.9, 1.8, 0.2, 1.4, 1.1, 0.7])


def appraised(*arguments, **study):
    return quick_sweep(*arguments, **{"conflict": True, "prior_ess": True, "vary": {}} | study)
