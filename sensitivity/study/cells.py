"""Turn a column of text cells into numbers or labels, or name the cell that prevents it."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from priors.errors import StudyError

_MISSING = ("", "na", "n/a", "#n/a", "null", ".", "-", "?")
NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf|infinity|nan)", re.I | re.A)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
# Such as $5, 12% or a date.
_DRESSED_NUMBER = re.compile(r"\W*\d[\d\W]*")

Cells: TypeAlias = pa.Array | pa.ChunkedArray


def plain(name: str) -> str:
    """A name without the differences that typing brings."""
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


def matches(cells: Cells, pattern: re.Pattern[str]) -> np.ndarray:
    """Which cells match in full."""
    found = pc.match_substring_regex(cells, f"^(?:{pattern.pattern})$", ignore_case=True)
    return np.asarray(found)


def floats(numbers: Cells) -> np.ndarray:
    """Cells that match `NUMBER`, with either decimal mark."""
    return np.asarray(pc.replace_substring(numbers, ",", ".").cast(pa.float64()))


def decimal_marks(columns: Iterable[Cells]) -> set[str]:
    """The marks that some cell proves to be decimal, as 0.5 does and 1.234 does not."""
    proven: set[str] = set()
    for column in columns:
        for mark in {",", "."} - proven:
            marked = column.filter(pc.match_substring(column, mark))
            if (matches(marked, NUMBER) & ~matches(marked, _MAYBE_THOUSANDS)).any():
                proven.add(mark)
    return proven


def convert(
    cells: Cells, place: Callable[[int], str], proven: set[str] | None = None, usual: str = ""
) -> np.ndarray:
    """Text cells as integers or floats, or as text if they hold no number.

    `place` names the cell at a position. `usual` is the decimal mark of this kind of file, if it
    has one. Another may separate thousands, unless it is among the marks that the whole file has
    `proven` decimal or, without those, that these cells prove.
    """
    cells = pc.replace_substring(pc.utf8_trim_whitespace(cells), "\N{MINUS SIGN}", "-")

    def refuse(position: int, problem: str) -> StudyError:
        """The problem has {0} for the cell."""
        return StudyError(f"{place(int(position))}: {problem.format(cells[position].as_py())}.")

    if not (is_number := matches(cells, NUMBER)).all():
        lower = pc.utf8_lower(cells)
        for position in np.flatnonzero(pc.is_in(lower, pa.array(_MISSING))):
            advice = "Fill it in or remove the row; write nan if the model masks it"
            raise refuse(position, f"the value is missing ('{{0}}'). {advice}")
        if not (truths := pc.index_in(lower, pa.array(["false", "true"]))).null_count:
            return np.array(truths, np.int64)
        labels = pc.unique(cells).to_pylist()
        if not is_number.any() and not all(map(_DRESSED_NUMBER.fullmatch, labels)):
            return np.array(labels, object)[np.asarray(pc.index_in(cells, pc.unique(cells)))]
        # Name the odd one out, which among labels is the number.
        is_text = 0 < 2 * is_number.sum() < len(cells)
        problem = "a number in a column of text" if is_text else "not a plain number"
        raise refuse(np.argmax(is_number == is_text), f"'{{0}}' is {problem}")
    if (unclear := _ambiguous(cells, proven, usual)) is not None:
        advice = (
            "Save the file without thousands separators and with one decimal mark; if the mark "
            "is decimal, write {0}0"
        )
        raise refuse(unclear, f"the mark in '{{0}}' is ambiguous. {advice}")
    if _is_whole(cells).all():
        with suppress(pa.ArrowInvalid):  # too large for 64 bits
            return np.asarray(pc.ascii_ltrim(cells, "+").cast(pa.int64()))
    return floats(cells)


def _is_whole(numbers: Cells) -> np.ndarray:
    return np.asarray(pc.ascii_is_decimal(pc.ascii_ltrim(numbers, "+-")))


def _ambiguous(numbers: Cells, proven: set[str] | None, usual: str) -> int | None:
    """Find a number such as 1,234 whose mark the other cells do not prove decimal."""
    for mark, other in (",.", ".,"):
        if mark == usual == "." or not (has := np.asarray(pc.match_substring(numbers, mark))).any():
            continue
        if not (is_suspect := has & matches(numbers, _MAYBE_THOUSANDS)).any():
            continue
        proven, sizes = decimal_marks([numbers]) if proven is None else proven, abs(floats(numbers))
        # 950 beside 1.234 and 12.500 would be the largest by far, unless those are thousands.
        is_dwarfed = (sizes[_is_whole(numbers)] > sizes[is_suspect].max()).any()
        if other in proven or (("," in (mark, usual) or is_dwarfed) and mark not in proven):
            return int(np.argmax(is_suspect))
    return None
