"""Run the code of a worked study as a reader would. As a program, it redraws their pictures."""

import contextlib
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from sensitivity.cli import main
from tests.support import ROOT

STUDIES = ROOT / "docs" / "studies"


def run_page(name, folder):
    """Return the variables that the page's code leaves, and the pictures that the page shows."""
    text, variables = (STUDIES / f"{name}.md").read_text("utf-8"), {}
    with contextlib.chdir(folder):
        for language, code in re.findall(r"^```(sh|python)\n(.*?)^```", text, re.S | re.M):
            if language == "python":
                exec(code, variables)
            else:
                for line in code.splitlines():
                    assert main(shlex.split(line, comments=True)[1:]) == 0
    shown = re.findall(r"!\[.*?\]\((.*?)\)", text, re.S)
    return variables, [next(Path(folder).rglob(file)) for file in shown]


if __name__ == "__main__":
    for name in sys.argv[1:] or [page.stem for page in STUDIES.glob("*.md")]:
        with tempfile.TemporaryDirectory() as folder:
            for picture in run_page(name, folder)[1]:
                shutil.copy(picture, STUDIES)
