import shutil
import sys

import pandas as pd
import pytest

import priors
from sensitivity.cli import main
from tests.support import ROOT, unweighed_modes

MODEL = """
import numpyro
import numpyro.distributions as dist
from priors import CENTRE

def model(y, s):
    import priors
    mu = numpyro.sample("mu", dist.StudentT(5, CENTRE, s * priors.UNIT))
    numpyro.sample("y", dist.StudentT(5, mu, 0.5), obs=y)
"""


@pytest.fixture
def study(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "priors.py").write_text("CENTRE, UNIT = 0.0, 0.5")
    (tmp_path / "near.csv").write_text("y\n1\n")
    path = tmp_path / "study.toml"
    path.write_text('model = "model.py:model"\ndata = "near.csv"\n[vary]\ns = [1, 2]\n')
    return path


def test_run_writes_tables_and_plots(study, tmp_path, capsys):
    assert main(["run", str(study), "--out", str(tmp_path / "out"), "--format", "svg"]) == 0
    written = {path.name for path in (tmp_path / "out").rglob("*")}
    assert {
        "summary.csv",
        "evidence.csv",
        "bayes_factors.csv",
        "density_mu.svg",
        "cdf_mu.svg",
    } <= written
    assert "mu: +" in capsys.readouterr().out
    assert sys.modules["priors"] is priors


def test_rows_that_are_not_ok_give_status_3(study, tmp_path, capsys):
    (tmp_path / "far.json").write_text('{"y": [80], "unused": "text"}')
    arguments = [
        "--out",
        str(tmp_path / "out"),
        "--data",
        str(tmp_path / "far.json"),
        "--summary-only",
    ]
    with unweighed_modes():
        assert main(["run", str(study), *arguments]) == 3
    assert [path.name for path in (tmp_path / "out").glob("*.csv")] == ["summary.csv"]
    assert set(pd.read_csv(tmp_path / "out" / "summary.csv")["status"]) == {"unreliable"}
    assert (
        "There is no verdict, since the base posterior cannot be trusted" in capsys.readouterr().out
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("model.py:model", "model.py:modle", "Did you mean 'model'"),
        ("model.py:", "modl.py:", "Did you mean 'model.py'"),
        ("near.csv", "gone.csv", "No such file"),
        ("[vary]", "[columns]\ny = 'Why'\n[vary]", "Unknown column 'Why'"),
        ("[1, 2]", "[1, 2", "Cannot read the study"),
    ],
)
def test_bad_input_gives_status_2_and_one_line(study, tmp_path, capsys, old, new, message):
    study.write_text(study.read_text().replace(old, new))
    assert main(["run", str(study), "--out", str(tmp_path / "out")]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()


def test_check_lists_sites_priors_and_settings(tmp_path, capsys):
    folder = shutil.copytree(ROOT / "configs" / "eight_schools", tmp_path / "schools")
    assert main(["check", str(folder / "study.toml")]) == 0
    printed = capsys.readouterr().out
    assert "HalfCauchy(5)" in printed and "theta [8]" in printed and " settings" in printed
