"""Start the command, wherever the user's own modules lie."""

import sys
from importlib.machinery import PathFinder
from pathlib import Path


def _may_hide_ours(entry: str) -> bool:
    folder = Path(entry).resolve()
    return folder != Path(__file__).resolve().parents[1] and (
        folder == Path.cwd()
        or any(PathFinder.find_spec(name, [entry]) for name in ("priors", "runners"))
    )


def main() -> None:
    # `python -m` and PYTHONPATH put the user's folders first, where a priors.py would hide ours.
    sys.path.sort(key=_may_hide_ours)

    from sensitivity.cli import console

    console()


if __name__ == "__main__":
    main()
