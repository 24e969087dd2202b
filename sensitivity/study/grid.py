"""The cells of a text table, kept by column in Arrow: as Python strings they take five times more."""

import csv
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from priors.errors import StudyError

_CELLS_AT_ONCE = 2**19

Row = tuple[int, list[str]]
"""The line on which a row starts, from 1, and its cells."""


def read_rows(
    lines: Iterable[str], delimiter: str, label: str, check_quotes: bool = False
) -> Iterator[Row]:
    """The rows that are not empty. Their cells may have space around them."""
    own: list[str] = []

    def noted(line: str) -> str:
        own.append(line)
        return line

    read, line = partial(csv.reader, delimiter=delimiter, skipinitialspace=True), 1
    try:
        for cells in read(map(noted, lines)):
            if check_quotes and len(own) > 1:
                # A stray quote would swallow the rows below it, as if they were one cell.
                list(read(own, strict=True))
            # "" is how a file of one column tells a missing value from an empty row.
            if any(map(str.strip, cells)) or own[0].strip() == '""':
                yield line, cells
            line += len(own)
            own.clear()
    except csv.Error as error:
        raise StudyError(
            f"Cannot read {label}, row {line}: {error}. Look for a stray quote."
        ) from None


class Grid:
    """The first `width` cells of each row, without space around them. Short rows get empty cells."""

    def __init__(self, rows: Iterator[Row], width: int) -> None:
        pieces: list[list[pa.Array]] = [[] for _ in range(width)]
        facts = [np.zeros((3, 0), int)]
        while batch := list(islice(rows, max(_CELLS_AT_ONCE // width, 1))):
            # The last cell is an empty one, for the gaps.
            lists = pa.array([*(cells for _, cells in batch), [""]], pa.list_(pa.string()))
            cells, offsets = pc.utf8_trim_whitespace(lists.values), lists.offsets.to_numpy()[:-1]
            starts, lengths = offsets[:-1], np.diff(offsets)
            for index, piece in enumerate(pieces):
                piece.append(cells.take(np.where(index < lengths, starts + index, offsets[-1])))
            ends = np.arange(1, len(cells) + 1) * (pc.binary_length(cells).to_numpy() > 0)
            used = np.maximum(np.maximum.reduceat(ends, starts) - starts, 0)
            facts.append(np.array([[line for line, _ in batch], lengths, used]))
        self.columns = [pa.chunked_array(piece, pa.string()) for piece in pieces]
        self.lines, self.lengths, self.used_lengths = np.concatenate(facts, axis=1)
        """Each row's line, its number of cells, and that number without the empty ones at its end."""

    def __len__(self) -> int:
        return len(self.lines)

    def row(self, position: int) -> list[str]:
        return [column[position].as_py() for column in self.columns[: self.lengths[position]]]
