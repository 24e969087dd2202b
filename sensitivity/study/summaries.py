"""Find a row at the foot of a table that sums up the others."""

import re

import numpy as np
import pyarrow.compute as pc

from sensitivity.study.cells import NUMBER, Cells, floats, matches, plain
from sensitivity.study.grid import Grid

_FOOT_ROWS = 6
_TOTAL = re.compile(r"((grand |column |sub-?)?totals?|sum):?")
_STATISTIC = re.compile(
    r"((grand|overall|column) )?(means?|avg|median|st(d|andard)?\.? ?dev(iation)?)( ?\(.*\))?[:.]?"
)
# These are also grades on a scale, so they count in the last row alone.
_EVERYDAY = ("average", "averages", "overall")
# So many digits hardly agree with a sum or a mean by chance.
_TELLING_DIGITS = 5


def summary_row(grid: Grid) -> int | None:
    """The position of a row that is labelled as a statistic, or whose numbers are one."""
    last = len(grid) - 1
    for position in range(max(len(grid) - _FOOT_ROWS, 0), len(grid)):
        row = grid.row(position)
        labels = ((i, cell) for i, cell in enumerate(row) if cell and not NUMBER.fullmatch(cell))
        index, label = next(labels, (0, ""))
        word, is_last = plain(label), position == last
        is_statistic = _STATISTIC.fullmatch(word) or (is_last and word.rstrip(":") in _EVERYDAY)
        # A level that happens to have such a name also occurs elsewhere.
        if is_statistic and np.count_nonzero(pc.equal(grid.columns[index], label)) > 1:
            continue
        if (is_statistic or _TOTAL.fullmatch(word)) and any(map(NUMBER.fullmatch, row)):
            return position
    return last if last > 2 and _sums_up(grid.row(last), [c[:last] for c in grid.columns]) else None


def _sums_up(last: list[str], columns: list[Cells]) -> bool:
    """Whether each number of the last row is the sum or the mean of the column above it."""
    if all(map(NUMBER.fullmatch, last)):
        return False
    digits, is_odd = 0, False
    for cell, above in zip(last, columns, strict=False):
        column = above.filter(pc.not_equal(above, ""))
        are_numbers = matches(column, NUMBER).all()
        if not NUMBER.fullmatch(cell):
            # Text or a gap under numbers, or a gap under labels.
            is_odd |= len(column) == len(above) and (not cell or are_numbers)
        elif len(column) and are_numbers:
            values, value = floats(column), float(cell.replace(",", "."))
            rounding = 0.5001 * 0.1 ** len(re.sub(r"^[^.,]*[.,]?", "", cell))
            with np.errstate(invalid="ignore", over="ignore"):
                statistics = (values.sum(), values.mean())
            if not np.isclose(statistics, value, rtol=1e-9, atol=rounding).any():
                return False
            digits += len(re.sub(r"\D", "", cell).strip("0")) * (values != values[0]).any()
    return digits >= (2 if is_odd else _TELLING_DIGITS)
