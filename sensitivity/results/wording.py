"""Write numbers and lists for a reader."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd


def number(value: Any, digits: int = 3) -> str:
    """A few significant digits, and no exponent where none is needed."""
    if isinstance(value, str | bool | np.bool_):
        return str(value)
    if pd.isna(value):
        return ""
    return (
        f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e6 else f"{value + 0.0:.{digits}g}"
    )


def fixed(value: float, scale: float) -> str:
    """Round to the second digit of `scale`, so that a column's digits line up and mean something."""
    if not (math.isfinite(value) and 1e-6 < scale < 1e7):
        return number(value)
    digits = max(0, 1 - math.floor(math.log10(scale)))
    return f"{round(value, digits) + 0.0:,.{digits}f}"


def ratio(log: float) -> str:
    """A Bayes factor from its logarithm, since the factor may be beyond any float."""
    return f"exp({log:.0f})" if abs(log) >= 700 else number(math.exp(log))


def probability(value: float) -> str:
    """A probability, written so that none looks certain."""
    if pd.isna(value) or 0.0005 <= value <= 0.9995:
        return "" if pd.isna(value) else f"{value:.3f}"
    return "< 0.001" if value < 0.5 else "> 0.999"


def listed(items: Iterable[str], most: int = 6, last: str = "and") -> str:
    """As "a, b and c", or "a, b and 7 more"."""
    items = list(items)
    if len(items) > most:
        items[most - 1 :] = [f"{len(items) - most + 1:,} more"]
    return f" {last} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
