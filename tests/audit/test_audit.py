"""A quick sample of the audit, and proof that it sees faults."""

import json
from dataclasses import replace

import numpy as np
import pytest

from tests.audit import densities, product, relations
from tests.audit.__main__ import main
from tests.audit.generator import generate
from tests.audit.laws import Family
from tests.audit.outcome import CRASH, RELATION, TIMEOUT, WRONG, Outcome
from tests.audit.study import Hypothesis, Site, Study
from tests.audit.trial import hold_against_quadrature, hold_together, trial
from tests.support import slow

STUDY = Study(
    (Site("t", Family("StudentT", "df", 0, 2.5)),),
    Family("Normal", "t", 1),
    {"y": np.array([1.5])},
    vary={"df": [7, 1]},
    hypotheses={"null": Hypothesis((("t",),), 0, 0)},
)


@pytest.mark.parametrize("number", [*map(slow, range(4)), 4, slow(5)])
def test_a_generated_study(number):
    outcome = trial(number, generate(number))
    assert not outcome.findings, "\n".join(outcome.lines())
    assert outcome.counts["compared"] and outcome.counts["terms compared"]


@pytest.fixture(scope="module")
def rows():
    return product.sweep(STUDY)


def findings(check, *given):
    outcome = Outcome(0, "")
    check(*given, outcome)
    return outcome.findings


def planted(rows, column, change, status="ok"):
    """The rows, with one number changed."""
    key = next(key for key, row in rows.items() if column in row.estimates)
    estimates = rows[key].estimates | {column: change(*rows[key].estimates[column])}
    return rows | {key: product.Row(status, estimates)}


def moved(value, error):
    return value + 12 * error, error


@pytest.mark.parametrize(
    "column", ["mean", "sd", "median", "lower", "upper", "log_evidence", "log_bf"]
)
def test_a_planted_error_is_caught_if_its_row_is_ok(rows, column):
    [(kind, text)] = findings(hold_against_quadrature, STUDY, planted(rows, column, moved))
    assert kind == WRONG and f": {column} " in text
    assert not findings(hold_against_quadrature, STUDY, planted(rows, column, moved, "unreliable"))


@pytest.mark.parametrize(("column", "count"), [("mean", 0), ("median", 1), ("log_bf", 1)])
def test_only_a_moment_may_be_blank(rows, column, count):
    blank = planted(rows, column, lambda *_: (np.nan, np.nan))
    assert len(findings(hold_against_quadrature, STUDY, blank)) == count


def test_an_infinite_moment_is_wrong_whatever_its_error(rows):
    separated = replace(STUDY, likelihood=Family("BernoulliLogits", "t"), data={"y": np.ones(1)})
    vague = {k: r._replace(estimates=dict.fromkeys(r.estimates, (1, 1e9))) for k, r in rows.items()}
    [(_, text)] = findings(hold_against_quadrature, separated, vague)
    assert "df=1: mean 1 ± 1e+09, not inf" in text


def test_a_broken_relation_is_caught(rows):
    study = replace(STUDY, relation=relations.MIRRORED)
    image = product.sweep_related(study)
    assert not findings(hold_together, study, rows, image)
    [(kind, _)] = findings(hold_together, study, planted(rows, "lower", moved), image)
    assert kind == RELATION


def test_a_density_that_is_slightly_off_is_caught(monkeypatch):
    term = densities.log_term
    monkeypatch.setattr(
        densities, "log_term", lambda site: term(site) + 1e-4 * (site["name"] == "t")
    )
    [difference] = densities.check(STUDY)[2]
    assert "the term of 't'" in difference


def test_a_crash_fails_the_audit(monkeypatch):
    monkeypatch.setattr(product, "sweep", lambda _: 1 / 0)
    outcome = trial(0, STUDY)
    assert outcome.has_failed and outcome.findings[0][0] == CRASH


def test_the_command_stops_a_study_that_takes_too_long(tmp_path, capsys):
    log = tmp_path / "audit.jsonl"
    main(["--count", "2", "--processes", "1", "--seconds", "0.01", "--log", str(log)])
    kinds = [json.loads(line)["findings"][0][0] for line in log.read_text().splitlines()]
    assert kinds == [TIMEOUT] * 2
    assert f"{TIMEOUT}: 2, in studies 0, 1" in capsys.readouterr().out
