import re

import pytest

from tests.support import ROOT

pytest.importorskip("bambi")


def test_the_readme_example(capsys):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)
    exec(next(block for block in blocks if "bambi" in block), {})
    assert re.search(r"dose: .*3 priors.*Every result passed", capsys.readouterr().out, re.S)
