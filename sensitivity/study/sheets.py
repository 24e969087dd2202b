"""Read a text table or a workbook as people save it. Only the columns that are used get converted."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from functools import partial
from itertools import compress, dropwhile, islice
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from priors.errors import StudyError
from sensitivity.study.cells import NUMBER, convert, decimal_marks, plain
from sensitivity.study.files import WORKBOOKS, read_lines
from sensitivity.study.grid import Grid, Row, read_rows
from sensitivity.study.summaries import summary_row

_DELIMITERS = ",;\t|"
_DECIMAL_MARKS = {",": ".", ";": ","}
_HEADER_SEARCH_ROWS = 20
_SPACED_NAMES = re.compile(r'"[^"]*"( "[^"]*")+\s*$', re.M)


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
        self.label, text = _worksheet(path, names) if is_workbook else (str(path), "")
        self._lines = partial(io.StringIO, text) if is_workbook else partial(read_lines, path)

        def score(candidate: tuple[str, Row]) -> tuple[int, int]:
            cells = [plain(cell) for cell in candidate[1][1] if cell]
            return len(names.intersection(cells)), sum(not NUMBER.fullmatch(cell) for cell in cells)

        start = list(islice(self._lines(), 5 * _HEADER_SEARCH_ROWS))
        # R's write.table puts spaces between quoted names.
        delimiters = " " if _SPACED_NAMES.match("".join(start)) else _DELIMITERS
        candidates = [
            (delimiter, (line, [cell.strip() for cell in cells]))
            for delimiter in delimiters
            for line, cells in islice(read_rows(start, delimiter, self.label), _HEADER_SEARCH_ROWS)
        ]
        if not candidates:
            raise StudyError(f"The data file {self.label} is empty.")
        self._delimiter, (header_line, self.names) = max(candidates, key=score)
        self._decimal_mark = _DECIMAL_MARKS.get(self._delimiter, "")
        if len(self.names) == 1:
            self._delimiter, self._decimal_mark = ";", ""  # here a comma is a decimal mark
        rows = read_rows(self._lines(), self._delimiter, self.label, check_quotes=True)
        self._body = Grid(dropwhile(lambda row: row[0] <= header_line, rows), len(self.names) + 1)
        if not len(self._body):
            raise StudyError(f"{self.label} has no rows under its header.")
        if len(self.names) == 1:
            self._refuse_gaps(header_line)
        elif (self._body.lengths == len(self.names) + 1).all():
            self._name_first_column()
        self._refuse_other_rows()
        self._proven_marks = decimal_marks(self._body.columns)

    def _refuse_gaps(self, header_line: int) -> None:
        """In a single column, an empty row is how a missing value is saved."""
        steps = np.diff(self._body.lines, prepend=header_line)
        if (steps == 1).all() or (len(steps) > 2 and (steps == 2).all()):
            return  # or every line is followed by an empty one
        for line, text in self._texts_of(self._body.lines - 1):
            if not text.strip():
                raise StudyError(
                    f"{self.label}, row {line}: the value is missing, as the row is empty. Fill "
                    "it in or remove the row; write nan if the model masks it."
                )

    def _texts_of(self, lines: np.ndarray) -> Iterator[tuple[int, str]]:
        is_wanted = np.bincount(lines)[1:]
        return compress(enumerate(self._lines(), 1), is_wanted.tolist())

    def _name_first_column(self) -> None:
        """R's write.table starts each row with its name, and gives that column no heading."""
        body, firsts = self._body, self._body.columns[0].to_pylist()
        has_fractions = any(NUMBER.fullmatch(cell) and not cell.isdigit() for cell in firsts)
        if has_fractions or len(set(firsts)) < len(firsts) or not all(firsts):
            return
        if (body.used_lengths < body.lengths).all():
            raise StudyError(
                f"{self.label} has rows of {len(self.names) + 1} cells under a header of "
                f"{len(self.names)}. Either the first holds row names, as from R's write.table, "
                f"or each row ends in a stray {self._delimiter!r}. Save it with row.names = FALSE, "
                "or give every column a name."
            )
        is_counted = len(firsts) > 2 and all(cell == str(i) for i, cell in enumerate(firsts, 1))
        if is_counted or all(text.startswith('"') for _, text in self._texts_of(body.lines)):
            self.names = ["", *self.names]

    def _refuse_other_rows(self) -> None:
        """Refuse the rows that are not one observation each."""
        body, width = self._body, len(self.names)
        is_header = (body.lengths == width) & (width > 1)
        for column, name in zip(body.columns, self.names, strict=False):
            if is_header.any():
                is_header &= np.asarray(pc.equal(column, name))
        for position in np.flatnonzero((body.used_lengths > width) | is_header):
            row = f"{self.label}, row {body.lines[position]}"
            if is_header[position]:
                raise StudyError(f"{row}, repeats the header. Remove it.")
            raise StudyError(
                f"{row}, has {body.lengths[position]} cells under a header of {width}. Look for a "
                f"stray {self._delimiter!r}, or for a column without a name, such as row names."
            )
        if (position := summary_row(body)) is not None:
            raise StudyError(
                f"{self.label}, row {body.lines[position]} "
                f"('{next(filter(None, body.row(position)))}'), looks like a row of totals or "
                "means. Remove it; if it is an observation, rename it or move it up."
            )

    def column(self, name: str) -> np.ndarray:
        """A column's text is let go once it is converted, so each can be had only once."""
        if self.names.count(name) > 1:
            raise StudyError(f"{self.label} has two columns named '{name}'.")
        index, body = self.names.index(name), self._body
        values = convert(
            body.columns[index],
            lambda position: f"{self.label}, column '{name}', row {body.lines[position]}",
            self._proven_marks,
            self._decimal_mark,
        )
        body.columns[index] = None
        return values
