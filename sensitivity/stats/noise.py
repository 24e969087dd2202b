"""How large a difference Monte Carlo noise alone can give."""

from scipy.special import stdtrit


def noise_multiple(comparisons: int, chance: float = 0.01) -> float:
    """The z-score that the largest of many exceeds by `chance`. Estimated errors fatten the tails."""
    return float(-stdtrit(40, chance / 2 / max(comparisons, 1)))
