"""Read the CSV file of one of CmdStan's chains, also after a spreadsheet has saved it again."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from priors.errors import StudyError, first_line
from sensitivity.study.files import read_lines

_PADDING = ",; \t\r\n"
_OPENING, _OPENING_LINES = re.compile(r'"?#\s*(stan_version_major =|method = sample)'), 20


def is_output(path: Path) -> bool:
    """Whether its first lines are CmdStan's comments, or any comments before CmdStan's header."""
    if any(map(_OPENING.match, islice(read_lines(path), _OPENING_LINES))):
        return True
    _, header = next(_rows(path), (1, ""))
    return header.startswith("lp__") and _is_comment(next(read_lines(path)))


def _is_comment(line: str) -> bool:
    return line.lstrip('" ').startswith("#")


def _rows(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are neither comments nor empty, each after its number."""
    lines = enumerate(read_lines(path), 1)
    return ((n, x.rstrip(_PADDING)) for n, x in lines if x.strip(_PADDING) and not _is_comment(x))


def read_draws(path: Path) -> dict[str, np.ndarray]:
    """Each variable after the warm-up, with axes (1, draw, ...)."""
    import stanio

    rows = _rows(path)
    line, header = next(rows, (1, ""))
    names = re.split("[,;\t]", header.replace('"', "").replace(" ", ""))
    if names[0] != "lp__":
        # Elements are known by their places, so the columns must be in CmdStan's order.
        raise StudyError(
            f"{path}, row {line}: CmdStan's header comes first and starts with lp__, so this file "
            "has been edited. Give it as CmdStan wrote it."
        )
    numbers = [number for number, _ in _rows(path)][1:]
    if len(numbers) - (warm_up := _warm_up(path, numbers)) < 2:
        raise StudyError(f"{path} has no draws after its warm-up.")

    def texts() -> Iterator[str]:
        nonlocal line
        for line, text in rows:  # noqa: B007
            yield text

    try:
        delimiter = next((mark for mark in ";\t" if mark in header), ",")
        table = np.loadtxt(texts(), delimiter=delimiter, quotechar='"', ndmin=2)
        if table.shape[1] != len(names):
            raise ValueError("its rows do not have one value for each name in its header")
        variables = stanio.parse_header(",".join(names))
        return dict(stanio.stan_variables(variables, table[None, warm_up:]))
    except ValueError as error:
        # NumPy counts only the rows that it was given.
        cause = re.sub(r" at row \d+|; use `usecols`.*", "", first_line(error))
        raise StudyError(
            f"Cannot read {path} as CmdStan wrote it, at row {line}. {cause}"
        ) from None


def _warm_up(path: Path, rows: list[int]) -> int:
    """How many of the rows on these lines are the warm-up's."""
    options, count = dict[str, str](), 0
    for number, line in enumerate(read_lines(path), 1):
        if option := re.match(r'"?#\s*(\w+)\s*=\s*(\w+)', line):
            options.setdefault(*option.groups())
        if line.lstrip('"').startswith("# Adaptation terminated"):
            count = int(np.searchsorted(rows, number))
    if (method := options.get("method", "sample")) != "sample":
        raise StudyError(f"{path} is from CmdStan's {method}, and not from its sampler.")
    if not count and options.get("save_warmup") in ("1", "true"):
        return -(-int(options.get("num_warmup", 0)) // int(options.get("thin", 1)))
    return count
