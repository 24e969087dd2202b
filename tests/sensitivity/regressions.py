"""Normal regressions with unit noise, whose left-out densities are known exactly."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from sensitivity.analyses.left_out import Posterior


def random_design(rows, slopes):
    return np.random.default_rng(0).normal(size=(rows, slopes))


class Regression(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    prior_sd: float

    @classmethod
    def simulated(cls, x, prior_sd, outlier=0.0):
        rng = np.random.default_rng(1)
        y = x @ rng.normal(size=x.shape[1]) + rng.normal(size=len(x))
        y[0] += outlier
        return cls(x, y, prior_sd)

    def elpd(self):
        precision = np.linalg.inv(self.prior_sd**2 * self.x @ self.x.T + np.eye(len(self.x)))
        own = np.diag(precision)
        return stats.norm(0, own**-0.5).logpdf(precision @ self.y / own).sum()

    def posterior(self, rng):
        """With four chains of independent draws."""
        x, y, prior_sd = self
        precision = x.T @ x + np.eye(x.shape[1]) / prior_sd**2
        mean = np.linalg.solve(precision, x.T @ y)
        return Posterior(
            rng.multivariate_normal(mean, np.linalg.inv(precision), (4, 500), method="cholesky"),
            lambda b: -np.vecdot((b - mean) @ precision, b - mean) / 2,
            lambda b: np.moveaxis(-((y - b @ x.T) ** 2 + np.log(2 * np.pi)) / 2, -1, 0),
            lambda b, i: np.outer(y[i] - b @ x[i], x[i]),
        )
