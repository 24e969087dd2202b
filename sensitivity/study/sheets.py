"""Read a text table or a workbook as people save it. Only the columns that are used get converted."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from priors.errors import StudyError

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_DELIMITERS = ",;\t|"
_HEADER_SEARCH_ROWS = 20
_MISSING = {"", "na", "n/a", "#n/a", "null", ".", "-", "?"}
_NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf|infinity|nan)", re.I | re.A)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_TOTALS = ("total", "totals", "sum", "grand total")
_TRUTH = {"true": 1, "false": 0}

Row = tuple[int, list[str]]


def plain(name: str) -> str:
    """A name without the differences that typing brings."""
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise StudyError(f"{path} is not UTF-8 text (see line {line}). Save it as UTF-8.") from None
    except OSError as error:
        raise StudyError(f"Cannot read the data file {path}: {error.strerror}.") from None


def _worksheet(path: Path, names: set[str]) -> tuple[str, str]:
    """The label and CSV text of the first visible sheet with one of `names`, or else the first."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    chosen = None
    try:
        with CalamineWorkbook.from_path(path) as book:
            for each in book.sheets_metadata:
                if each.visible == SheetVisibleEnum.Visible:
                    sheet = book.get_sheet_by_name(each.name, load_merged_cells=False)
                    rows = sheet.to_python(skip_empty_area=False)
                    early = islice(filter(any, rows), _HEADER_SEARCH_ROWS)
                    if any(plain(str(cell)) in names for row in early for cell in row):
                        chosen = each.name, rows
                        break
                    chosen = chosen or (each.name, rows)
    except (CalamineError, OSError) as error:
        raise StudyError(f"Cannot read the workbook {path}: {error}.") from None
    name, rows = chosen or ("", [])
    text = io.StringIO()
    for cells in ([_as_text(cell) for cell in row] for row in rows):
        csv.writer(text).writerow(cells if any(cells) else [])
    return f"{path}, sheet '{name}'", text.getvalue()


def _as_text(cell: object) -> str:
    """Every digit is kept, and each row stays one line so that messages count rows as the sheet does."""
    whole = int(cell) if isinstance(cell, float) and cell.is_integer() else cell
    return " ".join(str(whole).splitlines())


def convert(
    cells: Iterable[str],
    place: Callable[[int], str],
    others: Callable[[], Iterable[str]] | None = None,
    marks: str = ",.",
) -> np.ndarray:
    """Text cells as integers or floats, or as text if they hold no number.

    `place` names the cell at a position. Any of `marks` may be a thousands separator, until these
    cells, or all those of the file that `others` gives, prove that it is the decimal mark.
    """
    cells = [cell.strip().replace("\N{MINUS SIGN}", "-") for cell in cells]

    def refuse(position: int, problem: str) -> StudyError:
        return StudyError(f"{place(position)}: {problem}.")

    is_number = [bool(_NUMBER.fullmatch(cell)) for cell in cells]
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
    if (unclear := _ambiguous(cells, others or cells.copy, marks)) is not None:
        advice = "Save the file without thousands separators, and with one decimal mark"
        raise refuse(unclear, f"the mark in '{cells[unclear]}' is ambiguous. {advice}")
    try:
        return np.array([int(cell) for cell in cells], np.int64)
    except (ValueError, OverflowError):
        return np.array([float(cell.replace(",", ".")) for cell in cells])


def _ambiguous(cells: list[str], others: Callable[[], Iterable[str]], marks: str) -> int | None:
    """Find a number such as 1,234 whose mark the other cells do not prove decimal."""
    for mark, other in (",.", ".,"):
        suspect = next(
            (i for i, c in enumerate(cells) if mark in c and _MAYBE_THOUSANDS.fullmatch(c)), None
        )
        if suspect is None or mark not in marks:
            continue
        proofs = [c for c in others() if _NUMBER.fullmatch(c) and not _MAYBE_THOUSANDS.fullmatch(c)]
        proven, contradicted = (any(m in cell for cell in proofs) for m in (mark, other))
        if contradicted or (not proven and mark == ","):
            return suspect
    return None


class Sheet:
    """A table of text cells. Its header is the early row that has most of the `wanted` names."""

    def __init__(self, path: Path, wanted: Collection[str]) -> None:
        names, is_workbook = set(map(plain, wanted)), path.suffix.lower() in WORKBOOKS
        self.label, text = _worksheet(path, names) if is_workbook else (str(path), read_text(path))

        def score(candidate: tuple[str, Row]) -> tuple[int, int]:
            cells = [plain(cell) for cell in candidate[1][1] if cell]
            return len(names.intersection(cells)), sum(
                not _NUMBER.fullmatch(cell) for cell in cells
            )

        start = "".join(text.splitlines(keepends=True)[: 5 * _HEADER_SEARCH_ROWS])
        candidates = [
            (d, row) for d in _DELIMITERS for row in self._rows(start, d)[:_HEADER_SEARCH_ROWS]
        ]
        if not candidates:
            raise StudyError(f"The data file {self.label} is empty.")
        self._delimiter, (header_line, self.names) = max(candidates, key=score)
        if len(self.names) == 1:
            self._delimiter = ";"  # in a single column, a comma is a decimal mark
        rows = self._rows(text, self._delimiter, check_quotes=True)
        self._body = [row for row in rows if row[0] > header_line]
        if not self._body:
            raise StudyError(f"{self.label} has no rows under its header.")
        line, last = self._body[-1]
        if plain(next(filter(None, last), "")).rstrip(":") in _TOTALS:
            raise StudyError(
                f"{self.label}, row {line}, looks like a row of totals. Remove or rename it."
            )
        for line, cells in self._body:
            if any(cells[len(self.names) :]):
                raise StudyError(
                    f"{self.label}, row {line}, has {len(cells)} cells under a header of "
                    f"{len(self.names)}. Look for a stray {self._delimiter!r}, or for a column "
                    "without a name."
                )

    def _rows(self, text: str, delimiter: str, check_quotes: bool = False) -> list[Row]:
        lines, rows, done = io.StringIO(text).readlines(), [], 0
        read = partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
        reader = read(lines)
        try:
            for cells in reader:
                own = lines[done : reader.line_num]
                if check_quotes and len(own) > 1:
                    # A stray quote would swallow the rows below it, as if they were one cell.
                    list(read(own, strict=True))
                cells = [cell.strip() for cell in cells]
                # "" is how a file of one column tells a missing value from an empty row.
                if any(cells) or own[0].strip() == '""':
                    rows.append((done + 1, cells))
                done = reader.line_num
        except csv.Error as error:
            raise StudyError(
                f"Cannot read {self.label}, row {done + 1}: {error}. Look for a stray quote."
            ) from None
        return rows

    def column(self, name: str) -> np.ndarray:
        if self.names.count(name) > 1:
            raise StudyError(f"{self.label} has two columns named '{name}'.")
        index = self.names.index(name)
        return convert(
            (row[index] if index < len(row) else "" for _, row in self._body),
            lambda position: f"{self.label}, column '{name}', row {self._body[position][0]}",
            lambda: (cell for _, row in self._body for cell in row),
            "," if self._delimiter == "," else ",.",
        )
