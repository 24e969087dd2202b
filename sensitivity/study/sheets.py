"""Read a text table or a workbook as people save it. Only the columns that are used get converted."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

import numpy as np

from priors.errors import StudyError

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_DELIMITERS = ",;\t|"
_HEADER_SEARCH_ROWS = 20
_MISSING = {"", "na", "n/a", "#n/a", "null", ".", "-", "?"}
_NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf|infinity|nan)", re.I | re.A)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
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


def _first_sheet(path: Path) -> str:
    """A workbook's first sheet as comma-separated text, with every digit kept."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        rows = (
            CalamineWorkbook.from_path(path).get_sheet_by_index(0).to_python(skip_empty_area=False)
        )
    except (CalamineError, OSError) as error:
        raise StudyError(f"Cannot read the workbook {path}: {error}.") from None
    text = io.StringIO()
    whole = (
        [int(x) if isinstance(x, float) and x.is_integer() else x for x in row] for row in rows
    )
    csv.writer(text).writerows(whole)
    return text.getvalue()


class Sheet:
    """A table of text cells. Its header is the early row that has most of the `wanted` names."""

    def __init__(self, path: Path, wanted: Collection[str]) -> None:
        self.path = path
        names, is_workbook = set(map(plain, wanted)), path.suffix.lower() in WORKBOOKS
        text = _first_sheet(path) if is_workbook else read_text(path)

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
            raise StudyError(f"The data file {path} is empty.")
        self._delimiter, (header_line, self.names) = max(candidates, key=score)
        if len(self.names) == 1:
            self._delimiter = ";"  # in a single column, a comma is a decimal mark
        self._body = [row for row in self._rows(text, self._delimiter) if row[0] > header_line]
        if not self._body:
            raise StudyError(f"{path} has no rows under its header.")
        line, last = self._body[-1]
        if plain(next(filter(None, last))).rstrip(":") in ("total", "totals", "sum", "grand total"):
            raise StudyError(
                f"{path}, row {line}, looks like a row of totals. Remove or rename it."
            )
        for line, cells in self._body:
            if any(cells[len(self.names) :]):
                raise StudyError(
                    f"{path}, row {line}, has {len(cells)} cells under a header of "
                    f"{len(self.names)}. Look for a stray '{self._delimiter}'."
                )

    def _rows(self, text: str, delimiter: str) -> list[Row]:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise StudyError(f"Cannot read {self.path}, row {reader.line_num}: {error}.") from None
        return [row for row in rows if any(row[1])]

    def column(self, name: str) -> np.ndarray:
        """A column as integers or floats, or as text if it holds no number."""
        if self.names.count(name) > 1:
            raise StudyError(f"{self.path} has two columns named '{name}'.")
        index = self.names.index(name)
        cells = [
            row[index].replace("\N{MINUS SIGN}", "-") if index < len(row) else ""
            for _, row in self._body
        ]

        def refuse(position: int, problem: str) -> StudyError:
            return StudyError(
                f"{self.path}, column '{name}', row {self._body[position][0]}: {problem}."
            )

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
            position = is_number.index(False)
            raise refuse(position, f"'{cells[position]}' is not a plain number")
        if (unclear := self._ambiguous(cells)) is not None:
            advice = "Save the file without thousands separators, and with one decimal mark"
            raise refuse(unclear, f"the mark in '{cells[unclear]}' is ambiguous. {advice}")
        try:
            return np.array([int(cell) for cell in cells], np.int64)
        except (ValueError, OverflowError):
            return np.array([float(cell.replace(",", ".")) for cell in cells])

    def _ambiguous(self, cells: list[str]) -> int | None:
        """Find a number such as 1,234 whose mark the rest of the file does not prove decimal."""
        for mark, other in (",.", ".,"):
            suspect = next(
                (i for i, c in enumerate(cells) if mark in c and _MAYBE_THOUSANDS.fullmatch(c)),
                None,
            )
            if suspect is None or (mark == "." and self._delimiter == ","):
                continue
            proofs = [
                cell for _, row in self._body for cell in row
                if _NUMBER.fullmatch(cell) and not _MAYBE_THOUSANDS.fullmatch(cell)
            ]  # fmt: skip
            proven, contradicted = (any(m in cell for cell in proofs) for m in (mark, other))
            if contradicted or (not proven and mark == ","):
                return suspect
        return None
