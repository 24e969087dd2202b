import sys
from pathlib import Path

if __name__ == "__main__":
    # `python -m` puts the working folder first, where a user's priors.py would hide ours.
    sys.path.sort(key=lambda entry: Path(entry) == Path.cwd())

    from sensitivity.cli import console

    console()
