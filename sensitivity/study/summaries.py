"""Find a row at the foot of a table that sums up the others."""

import re

import numpy as np

from sensitivity.study.cells import NUMBER, plain

_FOOT_ROWS = 6
_TOTAL = re.compile(r"((grand |column |sub-?)?totals?|sum):?")
_STATISTIC = re.compile(
    r"((grand|overall|column) )?(means?|avg|median|st(d|andard)?\.? ?dev(iation)?)( ?\(.*\))?[:.]?"
)
# These are also grades on a scale, so they count in the last row alone.
_EVERYDAY = ("average", "averages", "overall")
# So many digits hardly agree with a sum or a mean by chance.
_TELLING_DIGITS = 5


def summary_row(rows: list[list[str]]) -> int | None:
    """The position of a row that is labelled as a statistic, or whose numbers are one."""
    for position in range(max(len(rows) - _FOOT_ROWS, 0), len(rows)):
        labels = ((i, c) for i, c in enumerate(rows[position]) if c and not NUMBER.fullmatch(c))
        index, label = next(labels, (0, ""))
        word, is_last = plain(label), position == len(rows) - 1
        is_statistic = _STATISTIC.fullmatch(word) or (is_last and word.rstrip(":") in _EVERYDAY)
        # A level that happens to have such a name also occurs elsewhere.
        if is_statistic and sum(row[index : index + 1] == [label] for row in rows) > 1:
            continue
        if (is_statistic or _TOTAL.fullmatch(word)) and any(map(NUMBER.fullmatch, rows[position])):
            return position
    return len(rows) - 1 if len(rows) > 3 and _sums_up(rows[-1], rows[:-1]) else None


def _sums_up(last: list[str], above: list[list[str]]) -> bool:
    """Whether each number of the last row is the sum or the mean of its column."""
    if all(map(NUMBER.fullmatch, last)):
        return False
    digits, is_odd = 0, False
    for index, cell in enumerate(last):
        column = [row[index] for row in above if index < len(row) and row[index]]
        if not NUMBER.fullmatch(cell):
            # Text or a gap under numbers, or a gap under labels.
            is_odd |= len(column) == len(above) and (not cell or all(map(NUMBER.fullmatch, column)))
        elif column and all(map(NUMBER.fullmatch, column)):
            *values, value = (float(each.replace(",", ".")) for each in (*column, cell))
            rounding = 0.5001 * 0.1 ** len(re.sub(r"^[^.,]*[.,]?", "", cell))
            statistics = (sum(values), sum(values) / len(values))
            if not np.isclose(statistics, value, rtol=1e-9, atol=rounding).any():
                return False
            digits += len(re.sub(r"\D", "", cell).strip("0")) * (len(set(values)) > 1)
    return digits >= (2 if is_odd else _TELLING_DIGITS)
