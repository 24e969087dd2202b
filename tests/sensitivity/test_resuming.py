"""Going on after a stop, growing a study, and leaving other people's files alone."""

import errno
import json
import shutil

import jax
import numpy as np
import pytest

import sensitivity
from runners import chains
from sensitivity import StudyError
from sensitivity.engine import scheduler
from sensitivity.engine.checkpoint import Checkpoint
from sensitivity.results.folder import Folder
from tests import support
from tests.support import assert_same_tables, quick_sweep

STUDY = {"data": {"y": 3.0}, "vary": {"s": np.geomspace(0.3, 10, 100).tolist()}}


def sweep(out, model=support.normal_mean, **changes):
    return quick_sweep(model, out=out, **STUDY | changes)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    return out, sweep(out)


@pytest.fixture
def out(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "out")


@pytest.fixture
def sampled(monkeypatch):
    """The hyperparameters that get new chains."""
    rows, sample = [], chains.sample
    monkeypatch.setattr(
        chains, "sample", lambda *given: rows.extend(given[1].tolist()) or sample(*given)
    )
    return rows


def test_a_finished_run_is_not_sampled_again(finished, out, sampled):
    assert_same_tables(sweep(out), finished[1])
    assert sampled == []


def test_only_what_is_new_is_sampled(finished, out, sampled):
    vary = {"s": [*STUDY["vary"]["s"], 20.0]}
    result = sweep(
        out,
        vary=vary,
        quantities={"square": "mu ** 2"},
        scenarios={"shifted": {"values": {"m": 1.0, "s": 2}}},
    )
    before = finished[1].diagnostics().query("method == 'sampled'")
    assert [20.0] in sampled and len(sampled) < 8 and not any([s] in sampled for s in before["s"])
    assert result.rows("mu")["mean"][before.index].equals(
        finished[1].rows("mu")["mean"][before.index]
    )
    assert set(result.rows("square")["status"]) == {"ok"}


def test_damaged_chunks_are_computed_again(finished, out, sampled):
    for number, chunk in enumerate(sorted((out / ".sensitivity" / "chunks").iterdir())):
        content = bytearray(chunk.read_bytes())
        content[len(content) // 2 : len(content) // 2 + 400] = bytes(400)
        chunk.write_bytes(content if number % 2 else content[:100])
    assert_same_tables(sweep(out), finished[1])
    assert sampled


def test_a_full_disk_loses_nothing(finished, tmp_path, monkeypatch):
    write, calls = Checkpoint.write, iter(range(10**6))

    def until_full(*arguments):
        if next(calls) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(*arguments)

    monkeypatch.setattr(Checkpoint, "write", until_full)
    with pytest.raises(OSError, match="No space"):
        sweep(tmp_path)
    assert_same_tables(sweep(tmp_path), finished[1])


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"data": {"y": 4.0}}, "the data 'y'"),
        ({"seed": 2}, "the run option seed"),
        ({"model": lambda y, s: support.normal_mean(y, 2.0, s=s)}, "the model"),
    ],
)
def test_a_change_is_refused_and_named(out, change, named):
    with pytest.raises(StudyError, match=f"change in {named}, .*--fresh"):
        sweep(out, **change)


@pytest.mark.slow
def test_a_change_hidden_in_a_closure_is_refused_until_fresh(tmp_path):
    def run(se, **options):
        return sweep(
            tmp_path,
            lambda y, s: support.normal_mean(y, se, s=s),
            vary={"s": [1]},
            summary_only=True,
            **options,
        )

    run(1.0)
    with pytest.raises(StudyError, match="compiled model"):
        run(2.0)
    support.assert_matches(run(2.0, fresh=True).summary(), support.normal_posterior(3, 2, 0, 1))


def test_other_files_a_second_run_and_a_newer_format(out):
    with Folder(out), pytest.raises(StudyError, match="Another run"):
        sweep(out)
    manifest = out / ".sensitivity" / "study.json"
    manifest.write_text(json.dumps({"format_version": 99}))
    with pytest.raises(StudyError, match="format version 99"):
        sweep(out)
    (out / "evidence.csv").write_text("my own notes")
    with pytest.raises(StudyError, match=r"evidence\.csv was not written"):
        sweep(out, fresh=True)
    sweep(out, vary={"s": [1]}, fresh=True, summary_only=True)
    assert sorted(path.name for path in out.glob("*.*") if path.is_file()) == [
        "evidence.csv",
        "summary.csv",
    ]
    assert (out / "evidence.csv").read_text() == "my own notes"


def test_a_setting_that_keeps_breaking_its_chunk_fails_alone(monkeypatch):
    sample = chains.sample
    monkeypatch.setattr(chains, "sample", lambda *given: 1 / 0 if 2 in given[1] else sample(*given))
    rows = sweep(None, vary={"s": [1, 2, 3]}).summary()
    assert (
        rows["status"].tolist() == ["ok", "failed", "ok"]
        and "ZeroDivisionError" in rows["reason"][1]
    )


@pytest.mark.parametrize("error", [ValueError, jax.errors.JaxRuntimeError])
def test_a_chunk_that_runs_out_of_memory_is_halved(monkeypatch, error):
    sample, sizes = chains.sample, []

    def limited(kernels, hyper, *rest):
        sizes.append(len(hyper))
        if len(hyper) > 4:
            raise error("RESOURCE_EXHAUSTED: Out of memory")
        return sample(kernels, hyper, *rest)

    whole = sweep(None, vary={"s": np.arange(1.0, 17)})
    monkeypatch.setattr(chains, "sample", limited)
    assert_same_tables(sweep(None, vary={"s": np.arange(1.0, 17)}), whole)
    assert sorted(sizes) == [4, 4, 4, 4, 8, 8, 16]


@pytest.mark.slow
def test_a_large_sweep_keeps_thinned_draws_and_the_same_tables(tmp_path, monkeypatch, sampled):
    whole = sweep(None, method="sample")
    monkeypatch.setattr(scheduler, "MOST_DRAW_BYTES", 10**6)
    thinned = sweep(tmp_path, method="sample")
    assert_same_tables(thinned, whole)
    assert np.array_equal(thinned.draws("mu"), whole.draws("mu"))
    few, all_ = (each.draws("mu", 50) for each in (sensitivity.load(tmp_path), whole))
    assert few.size == 160 and np.isin(few, all_.astype(np.float32)).all()

    sampled.clear()
    assert_same_tables(sweep(tmp_path, method="sample"), whole)
    assert sampled == []
    more = sweep(tmp_path, method="sample", quantities={"square": "mu ** 2"})
    assert more.rows("mu")["mean"].equals(whole.rows("mu")["mean"]) and len(sampled) > 90


def test_a_stored_result_of_format_version_1_opens(tmp_path):
    result = sensitivity.load(support.ROOT / "tests" / "stored" / "version_1")
    rows = result.summary()
    support.assert_matches(rows, support.normal_posterior(3, 1, 0, rows["s"]))
    assert result.to_arviz(2)["posterior"]["mu"].shape[0] == 4
    assert "It tips at" in result.report(tmp_path).read_text("utf-8")
