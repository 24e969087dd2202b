"""The logarithm or logit that stretches an interval over the whole line."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, log_expit

FARTHEST_VALUE, FARTHEST_LOG, FARTHEST_LOGIT = 1e12, 100.0, 30.0


class Line(NamedTuple):
    """The bounds, either of which may be infinite. They broadcast against the methods' arguments."""

    low: Any
    high: Any

    def _by_kind(self, both: Any, lower: Any, upper: Any, neither: Any) -> np.ndarray:
        """Each is a function that gives the result for the intervals that have those bounds."""
        has_low, has_high = np.isfinite(self.low), np.isfinite(self.high)
        kinds = has_low & has_high, has_low & ~has_high, ~has_low & has_high, ~(has_low | has_high)
        pairs = [
            (k, f) for k, f in zip(kinds, (both, lower, upper, neither), strict=True) if k.any()
        ]
        with np.errstate(all="ignore"):
            if len(pairs) == 1:
                return np.asarray(pairs[0][1]())
            return np.select([kind for kind, _ in pairs], [result() for _, result in pairs])

    def free(self, value: Any) -> np.ndarray:
        """Values beyond a bound give an infinity."""

        def above() -> np.ndarray:
            return np.log(np.maximum(value - self.low, 0))

        def below() -> np.ndarray:
            return -np.log(np.maximum(self.high - value, 0))

        return self._by_kind(lambda: above() + below(), above, below, lambda: value)

    def value(self, free: Any) -> np.ndarray:
        return self._by_kind(
            lambda: self.low + (self.high - self.low) * expit(free),
            lambda: self.low + np.exp(free),
            lambda: self.high - np.exp(-free),
            lambda: free,
        )

    def log_stretch(self, free: Any) -> np.ndarray:
        """The log derivative of `value`."""
        return self._by_kind(
            lambda: np.log(self.high - self.low) + log_expit(free) + log_expit(-free),
            lambda: free,
            lambda: -free,
            lambda: np.zeros_like(free),
        )

    def bend(self, free: Any) -> np.ndarray:
        """The derivative of `log_stretch`."""
        return self._by_kind(lambda: -np.tanh(free / 2), lambda: 1.0, lambda: -1.0, lambda: 0.0)

    @property
    def is_whole(self) -> bool:
        return bool(np.isinf(self.low).all() and np.isinf(self.high).all())

    @property
    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The range within which values are still told apart from the bounds."""

        def nearest(bound: Any, width: Any = 1.0) -> np.ndarray:
            return np.minimum(FARTHEST_LOG, FARTHEST_LOGIT - np.log(np.abs(bound) / width))

        def side(bound: Any, is_upper: bool) -> np.ndarray:
            near, far = (lambda: nearest(bound)), (lambda: FARTHEST_LOG)
            lower, upper = (far, near) if is_upper else (near, far)
            both = partial(nearest, bound, self.high - self.low)
            return self._by_kind(both, lower, upper, lambda: FARTHEST_VALUE) + np.zeros_like(bound)

        return -side(self.low, False), side(self.high, True)
