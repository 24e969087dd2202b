"""Read a text table or a workbook as people save it. Only the columns that are used get converted."""

import csv
import io
import re
from collections.abc import Collection
from functools import partial
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from priors.errors import StudyError
from sensitivity.study.cells import NUMBER, convert, plain
from sensitivity.study.files import WORKBOOKS, read_text
from sensitivity.study.summaries import summary_row

_DELIMITERS = ",;\t|"
_DECIMAL_MARKS = {",": ".", ";": ","}
_HEADER_SEARCH_ROWS = 20
_SPACED_NAMES = re.compile(r'"[^"]*"( "[^"]*")+\s*$', re.M)

Row = tuple[int, list[str]]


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


class Sheet:
    """A table of text cells. Its header is the early row that has most of the `wanted` names."""

    def __init__(self, path: Path, wanted: Collection[str]) -> None:
        names, is_workbook = set(map(plain, wanted)), path.suffix.lower() in WORKBOOKS
        self.label, text = _worksheet(path, names) if is_workbook else (str(path), read_text(path))

        def score(candidate: tuple[str, Row]) -> tuple[int, int]:
            cells = [plain(cell) for cell in candidate[1][1] if cell]
            return len(names.intersection(cells)), sum(not NUMBER.fullmatch(cell) for cell in cells)

        start = "".join(text.splitlines(keepends=True)[: 5 * _HEADER_SEARCH_ROWS])
        delimiters = " " if _SPACED_NAMES.match(start) else _DELIMITERS  # as R's write.table has it
        candidates = [
            (d, row) for d in delimiters for row in self._rows(start, d)[:_HEADER_SEARCH_ROWS]
        ]
        if not candidates:
            raise StudyError(f"The data file {self.label} is empty.")
        self._delimiter, (header_line, self.names) = max(candidates, key=score)
        self._decimal_mark = _DECIMAL_MARKS.get(self._delimiter, "")
        if len(self.names) == 1:
            self._delimiter, self._decimal_mark = ";", ""  # here a comma is a decimal mark
        rows = self._rows(text, self._delimiter, check_quotes=True)
        self._body = [row for row in rows if row[0] > header_line]
        if not self._body:
            raise StudyError(f"{self.label} has no rows under its header.")
        if len(self.names) == 1:
            self._refuse_gaps(header_line, io.StringIO(text).readlines())
        elif all(len(cells) == len(self.names) + 1 for _, cells in self._body):
            self._name_first_column(io.StringIO(text).readlines())
        self._refuse_other_rows()

    def _refuse_gaps(self, header_line: int, lines: list[str]) -> None:
        """In a single column, an empty row is how a missing value is saved."""
        starts = [header_line, *(line for line, _ in self._body)]
        if len(starts) > 3 and all(later - line == 2 for line, later in pairwise(starts)):
            return  # every line is followed by an empty one
        for line in (line for line in starts[1:] if not lines[line - 2].strip()):
            raise StudyError(
                f"{self.label}, row {line - 1}: the value is missing, as the row is empty. Fill "
                "it in or remove the row; write nan if the model masks it."
            )

    def _name_first_column(self, lines: list[str]) -> None:
        """R's write.table starts each row with its name, and gives that column no heading."""
        firsts = [cells[0] for _, cells in self._body]
        has_fractions = any(NUMBER.fullmatch(cell) and not cell.isdigit() for cell in firsts)
        if has_fractions or len(set(firsts)) < len(firsts) or not all(firsts):
            return
        if not any(cells[-1] for _, cells in self._body):
            raise StudyError(
                f"{self.label} has rows of {len(self.names) + 1} cells under a header of "
                f"{len(self.names)}. Either the first holds row names, as from R's write.table, "
                f"or each row ends in a stray {self._delimiter!r}. Save it with row.names = FALSE, "
                "or give every column a name."
            )
        is_counted = len(firsts) > 2 and firsts == [str(i + 1) for i in range(len(firsts))]
        if is_counted or all(lines[line - 1].startswith('"') for line, _ in self._body):
            self.names = ["", *self.names]

    def _refuse_other_rows(self) -> None:
        """Refuse the rows that are not one observation each."""
        for line, cells in self._body:
            if any(cells[len(self.names) :]):
                raise StudyError(
                    f"{self.label}, row {line}, has {len(cells)} cells under a header of "
                    f"{len(self.names)}. Look for a stray {self._delimiter!r}, or for a column "
                    "without a name, such as row names."
                )
            if cells == self.names and len(cells) > 1:
                raise StudyError(f"{self.label}, row {line}, repeats the header. Remove it.")
        if (position := summary_row([cells for _, cells in self._body])) is not None:
            line, cells = self._body[position]
            raise StudyError(
                f"{self.label}, row {line} ('{next(filter(None, cells))}'), looks like a row of "
                "totals or means. Remove it; if it is an observation, rename it or move it up."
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
            self._decimal_mark,
        )
