"""Writing into a used folder loses nothing and mixes nothing, however it ends."""

import errno
import itertools
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sensitivity
from runners.interrupts import Interruptible
from sensitivity.cli import main
from sensitivity.report import files, page
from sensitivity.results import stamps
from sensitivity.results.draws import DrawWriter
from tests import support

MODEL = """
import numpyro
import numpyro.distributions as dist

def model(y, s):
    numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal(0, s)), 1), obs=y)
"""
# Enough settings to be pooled, since their numbers depend on what else a run computes.
STUDY = """
model = "model.py:model"
data = { y = [3.0, 2.0] }
vary = { s = { base = 1, range = [0.3, 10], log = true, n = 100 } }
quantities = { twice = "2 * mu" }
focus = "mu"
run = { predictive_checks = false }
"""


@pytest.fixture(scope="module", autouse=True)
def one_plot():
    plots = files.standard_plots
    with pytest.MonkeyPatch.context() as patch:
        for module in (files, page):
            patch.setattr(module, "standard_plots", lambda *given: [next(plots(*given))])
        yield


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    home = tmp_path_factory.mktemp("reruns")
    (home / "model.py").write_text(MODEL)
    (home / "study.toml").write_text(STUDY)
    assert run(home / "out", "--format", "svg") == 0
    return home


@pytest.fixture
def out(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy") / "out"


def run(out, *flags):
    return main(["run", str(out.parent / "study.toml"), "--out", str(out), *flags])


def contents(folder, hidden=(".sensitivity",)):
    paths = {path.relative_to(folder): path for path in folder.rglob("*") if path.is_file()}
    return {
        n.as_posix(): path.read_bytes() for n, path in paths.items() if n.parts[0] not in hidden
    }


def test_lighter_reruns_of_one_study_leave_every_file_as_it_was(out):
    before = contents(out)
    assert {"report.html", "result.nc", "plots/density_mu.svg"} <= before.keys()
    light = sensitivity.run(out.parent / "study.toml", out=out, summary_only=True)
    light.save(out)
    light.report(out)
    assert contents(out) == before
    sensitivity.run(out.parent / "study.toml", out=out)
    assert contents(out) == before
    assert main(["report", str(out)]) == 0
    assert contents(out).keys() - before.keys() == {"plots/density_mu.png"}
    assert before.items() <= contents(out).items()


def test_a_lighter_run_of_another_study_sets_aside_what_it_does_not_replace(out, caplog):
    before = contents(out)
    (out / "notes.txt").write_text("mine")
    # Only the numbers show this change.
    (out.parent / "study.toml").write_text(STUDY.replace("2 * mu", "2.001 * mu"))
    assert run(out, "--summary-only") == 0
    assert contents(out, (".sensitivity", "superseded")).keys() == {"summary.csv", "notes.txt"}
    assert (out / "summary.csv").read_bytes() != before.pop("summary.csv")
    assert contents(out / "superseded" / "1") == before
    assert str(out / "superseded" / "1") in caplog.text


def test_saving_and_reporting_in_either_order_make_one_run(schools_result, out):
    before, first = contents(out), sensitivity.load(out)
    schools_result.report(out)
    schools_result.save(out)
    assert contents(out / "superseded" / "1").keys() == before.keys() - {"report.html"}
    assert "Eight schools" in (out / "report.html").read_text("utf-8")
    first.save(out)
    first.report(out)
    assert "report.html" in contents(out / "superseded" / "2")
    assert (out / "summary.csv").read_bytes() == before["summary.csv"]


def test_a_run_that_replaces_everything_sets_nothing_aside(finished, schools_result, tmp_path):
    sensitivity.load(finished / "out").save(tmp_path)
    schools_result.save(tmp_path)
    assert not (tmp_path / "superseded").exists()


def test_a_folder_of_the_first_release_is_known_by_its_result(schools_result, out):
    (out / ".sensitivity" / "stamps.json").unlink()
    before = contents(out)
    sensitivity.load(out).save(out)
    assert contents(out) == before
    schools_result.save(out)
    assert (out / "superseded" / "1" / "report.html").read_bytes() == before["report.html"]


def test_storing_does_not_change_a_stamp(tmp_path):
    settings = pd.DataFrame({"setting": [0, 1, 2], "scenario": "base", "s": [1, 2.5, np.nan]})
    settings = settings.assign(flag=[True, False, np.nan], mixed=[1, 2.5, "word"])
    summary = settings[["setting"]].assign(quantity="mu", status="ok", mean=[0.1, np.nan, np.inf])
    slots = {"posterior": {}}
    result = sensitivity.Result(settings, {"summary": summary}, {}, DrawWriter(), slots)
    result.save(tmp_path)
    assert stamps.stamp_of(sensitivity.load(tmp_path)) == stamps.stamp_of(result)


def test_between_any_two_renamings_nothing_is_lost_or_mixed(schools_result, out, monkeypatch):
    old, moments, replace = contents(out), [], Path.replace
    monkeypatch.setattr(Path, "replace", lambda *a: [replace(*a), moments.append(contents(out))])
    schools_result.save(out)
    new = contents(out, (".sensitivity", "superseded"))
    assert len(moments) > len(old) + len(new)
    for moment in moments:
        current = {n: content for n, content in moment.items() if not n.startswith("superseded")}
        assert current.items() <= old.items() or current.items() <= new.items()
        assert set(old.values()) <= set(moment.values())


def test_a_file_that_cannot_be_moved_leaves_the_folder_as_it_was(schools_result, out, monkeypatch):
    before, replace = contents(out), Path.replace

    def unless_open(path, target):
        if path == out / "result.nc":
            raise PermissionError(errno.EACCES, "It is open in another program")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", unless_open)
    with pytest.raises(PermissionError, match="open in another program"):
        schools_result.save(out)
    assert contents(out) == before and not (out / "superseded").exists()


@pytest.mark.slow
def test_an_interrupt_during_the_report_leaves_the_earlier_run(out, monkeypatch):
    before = contents(out)
    (out.parent / "study.toml").write_text(f'title = "Another"\n{STUDY}')
    monkeypatch.setattr(page, "as_html", lambda *_: signal.raise_signal(signal.SIGINT))
    assert run(out) == 130
    assert contents(out) == before


def test_an_interrupt_waits_for_the_renaming(schools_result, out, monkeypatch):
    replace, calls = Path.replace, itertools.count()

    def pressing(*paths):
        if next(calls) == 5:
            signal.raise_signal(signal.SIGINT)
        return replace(*paths)

    monkeypatch.setattr(Path, "replace", pressing)
    with pytest.raises(KeyboardInterrupt), Interruptible():
        schools_result.save(out)
    assert {file.stem for file in out.glob("*.csv")} == schools_result.tables.keys()
    np.testing.assert_array_equal(sensitivity.load(out).draws("mu"), schools_result.draws("mu"))


FILL_THE_DISK = """
import resource, sys
import numpy as np
import sensitivity
from sensitivity.results.draws import DrawWriter

result, size = sensitivity.load(sys.argv[1]), int(sys.argv[3])
for limit in (100, 20_000, size // 2, size - 1, 0):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit or 100, resource.RLIM_INFINITY))
    try:
        result.save(sys.argv[2]) if limit else DrawWriter().add(np.ones((1, 10**6)))
    except OSError as error:
        print(error)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on the size of files")
def test_a_full_disk_ends_in_a_message_and_leaves_the_earlier_run(out, tmp_path):
    before, other = contents(out), support.ROOT / "tests" / "stored" / "version_1"
    sensitivity.load(other).save(tmp_path)
    size = (tmp_path / "result.nc").stat().st_size
    command = [sys.executable, "-c", FILL_THE_DISK, other, out, str(size)]
    ended = subprocess.run(command, capture_output=True, text=True, cwd=support.ROOT, check=True)
    *saves, spool = ended.stdout.splitlines()
    assert len(saves) == 4 and all(f"Cannot write {out}" in line for line in saves)
    assert "result.nc" in saves[-1] and "TMPDIR" in spool and not ended.stderr
    assert contents(out) == before
