"""Turn a column of text cells into numbers or labels, or name the cell that prevents it."""

import re
import unicodedata
from collections.abc import Callable, Iterable

import numpy as np

from priors.errors import StudyError

_MISSING = {"", "na", "n/a", "#n/a", "null", ".", "-", "?"}
NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf|infinity|nan)", re.I | re.A)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_TRUTH = {"true": 1, "false": 0}


def plain(name: str) -> str:
    """A name without the differences that typing brings."""
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


def convert(
    cells: Iterable[str],
    place: Callable[[int], str],
    others: Callable[[], Iterable[str]] | None = None,
    usual: str = "",
) -> np.ndarray:
    """Text cells as integers or floats, or as text if they hold no number.

    `place` names the cell at a position. `usual` is the decimal mark of this kind of file, if it
    has one. Another may separate thousands, until these cells, or all those of the file that
    `others` gives, prove that it is decimal.
    """
    cells = [cell.strip().replace("\N{MINUS SIGN}", "-") for cell in cells]

    def refuse(position: int, problem: str) -> StudyError:
        return StudyError(f"{place(position)}: {problem}.")

    is_number = [bool(NUMBER.fullmatch(cell)) for cell in cells]
    for position, cell in enumerate(cells):
        if cell.lower() in _MISSING:
            advice = "Fill it in or remove the row; write nan if the model masks it"
            raise refuse(position, f"the value is missing ('{cell}'). {advice}")
    if all(cell.lower() in _TRUTH for cell in cells):
        return np.array([_TRUTH[cell.lower()] for cell in cells])
    if not any(is_number) and not all(re.fullmatch(r"\W*\d[\d\W]*", cell) for cell in cells):
        return np.array(cells, object)
    if not all(is_number):
        # Name the odd one out, which among labels is the number.
        is_text = 2 * sum(is_number) < len(cells) and any(is_number)
        position = is_number.index(is_text)
        problem = "a number in a column of text" if is_text else "not a plain number"
        raise refuse(position, f"'{cells[position]}' is {problem}")
    if (unclear := _ambiguous(cells, others or cells.copy, usual)) is not None:
        advice = (
            "Save the file without thousands separators and with one decimal mark; if the mark "
            f"is decimal, write {cells[unclear]}0"
        )
        raise refuse(unclear, f"the mark in '{cells[unclear]}' is ambiguous. {advice}")
    try:
        return np.array([int(cell) for cell in cells], np.int64)
    except (ValueError, OverflowError):
        return np.array([float(cell.replace(",", ".")) for cell in cells])


def _ambiguous(cells: list[str], others: Callable[[], Iterable[str]], usual: str) -> int | None:
    """Find a number such as 1,234 whose mark the other cells do not prove decimal."""
    for mark, other in (",.", ".,"):
        suspects = [i for i, c in enumerate(cells) if mark in c and _MAYBE_THOUSANDS.fullmatch(c)]
        if not suspects or mark == usual == ".":
            continue
        proofs = [c for c in others() if NUMBER.fullmatch(c) and not _MAYBE_THOUSANDS.fullmatch(c)]
        proven, contradicted = (any(m in cell for cell in proofs) for m in (mark, other))
        # 950 beside 1.234 and 12.500 would be the largest by far, unless those are thousands.
        largest = max(abs(float(cells[i].replace(",", "."))) for i in suspects)
        is_doubtful = "," in (mark, usual) or any(
            cell.lstrip("+-").isdigit() and abs(int(cell)) > largest for cell in cells
        )
        if contradicted or (is_doubtful and not proven):
            return suspects[0]
    return None
