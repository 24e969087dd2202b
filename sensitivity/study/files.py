"""The formats of data files, and the text of those that hold text."""

import re
from collections.abc import Iterator
from pathlib import Path

from priors.errors import StudyError

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
ARROW = (".feather", ".arrow")

_EXPORT = "Export it as CSV, or in Python pass a frame"
_FOREIGN_KINDS = {
    ".dta": ("a Stata file", f"{_EXPORT} from pandas.read_stata"),
    ".sav .zsav .por": ("an SPSS file", f"{_EXPORT} from pandas.read_spss"),
    ".sas7bdat .xpt": ("a SAS file", f"{_EXPORT} from pandas.read_sas"),
    ".rds .rda .rdata .fst .qs": ("an R file", "Export it from R with write.csv"),
    ".gz .bz2 .xz .zst .zip .7z .rar .tar .tgz": ("compressed or an archive", "Unpack it first"),
    ".npy .npz .pkl .pickle": ("a Python file", "Load it in Python, and pass its values"),
    ".mat .h5 .hdf5 .nc": ("a file of binary arrays", _EXPORT),
    ".db .sqlite .sqlite3 .duckdb .mdb .accdb": ("a database", _EXPORT),
    ".jasp .omv .jmp .numbers .pdf .doc .docx": ("a program's own document", _EXPORT),
}
FOREIGN = {suffix: kind for suffixes, kind in _FOREIGN_KINDS.items() for suffix in suffixes.split()}
_READABLE = "Data may be CSV, TSV, JSON, Parquet, Feather, Excel or OpenDocument"
_CHECKED_AT_ONCE = 2**20


def read_text(path: Path) -> str:
    return "".join(read_lines(path))


def read_lines(path: Path) -> Iterator[str]:
    if path.suffix.lower() in FOREIGN and path.is_file():
        kind, advice = FOREIGN[path.suffix.lower()]
        raise StudyError(f"{path} is {kind}, which cannot be read. {advice}. {_READABLE}.")
    try:
        # A byte that is not UTF-8 is escaped, so that its line can be named.
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            done = 0
            while lines := file.readlines(_CHECKED_AT_ONCE):
                _refuse_other_bytes(path, "".join(lines), done)
                yield from lines
                done += len(lines)
    except OSError as error:
        raise StudyError(f"Cannot read the data file {path}: {error.strerror}.") from None


def _refuse_other_bytes(path: Path, text: str, lines_before: int) -> None:
    if "\0" in text:
        raise StudyError(
            f"{path} is not UTF-8 text: it is binary, or UTF-16. {_READABLE}, each under its own "
            "suffix. If it is text, save it as UTF-8."
        )
    if not text.isascii() and (escaped := re.search("[\udc80-\udcff]", text)):
        line = lines_before + text.count("\n", 0, escaped.start()) + 1
        raise StudyError(f"{path} is not UTF-8 text (see line {line}). Save it as UTF-8.")
