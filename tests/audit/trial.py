"""Put one study through every check."""

import time
import traceback
from contextlib import contextmanager

import numpy as np

from sensitivity import StudyError
from tests.audit import densities, product
from tests.audit.outcome import CRASH, DENSITY, REFUSAL, RELATION, WRONG, Outcome
from tests.audit.reference import answers
from tests.audit.relations import SAMPLED
from tests.support import z_limit

# One limit for any number of studies, so that a study run alone gets the same verdict.
COMPARISONS = 50_000
Z_LIMIT = z_limit(COMPARISONS)
# Log densities come from special functions that are good to about this.
LOG_ROUNDING = 1e-6


def trial(number, study):
    outcome, start = Outcome(number, study.kind), time.process_time()
    with _noting_failure(outcome, "the sweep"):
        rows = product.sweep(study)
        hold_against_quadrature(study, rows, outcome)
        if study.relation:
            with _noting_failure(outcome, f"the study {study.relation}"):
                hold_together(study, rows, product.sweep_related(study), outcome)
        with _noting_failure(outcome, "the density"):
            compared, skipped, differences = densities.check(study)
            outcome.counts.update({"terms compared": compared, "terms skipped": skipped})
            outcome.findings += [(DENSITY, text) for text in differences]
    outcome.seconds = time.process_time() - start
    return outcome


@contextmanager
def _noting_failure(outcome, step):
    try:
        yield
    except StudyError as error:
        outcome.findings.append((REFUSAL, f"{step}: {error}"))
    except Exception:
        outcome.findings.append((CRASH, f"{step}: {traceback.format_exc(limit=-4)}"))


def hold_against_quadrature(study, rows, outcome):
    exact = {tuple(hyper.values()): answers(study, hyper) for hyper in study.settings}
    base, counts = next(iter(exact.values())), outcome.counts
    expected = {product.Key("summary", s, (name,)) for s in exact for name in base.summary}
    expected |= {product.Key("evidence", s, (name,)) for s in exact for name in base.evidence}
    outcome.findings += [(WRONG, f"{_label(study, key)}: no row") for key in expected - rows.keys()]
    for key, row in rows.items():
        counts.update(["rows", f"rows {row.status}"])
        if row.status != "ok":
            continue
        complaints = []
        for column, (truth, truth_error) in _wanted(key, exact[key.setting], base).items():
            value, error = row.estimates[column]
            if np.isnan(value) and column in ("mean", "sd"):
                is_bounded = key.names[0] in exact[key.setting].bounded
                why = "infinite" if np.isinf(truth) else "bounded" if is_bounded else "other"
                counts[f"blank, {why}"] += 1
            elif np.isnan(truth):
                counts["unchecked"] += 1
            else:
                z = _score(key, value, error, truth, truth_error)
                if error > truth_error + _rounding(key, truth):
                    # Pooled rows are many and share their noise, so they would swamp a column.
                    group = "pooled" if study.relation == SAMPLED else column
                    outcome.scores.setdefault(group, []).append(z)
                counts.update({"compared": 1, "beyond 5": int(abs(z) > 5)})
                if abs(z) >= Z_LIMIT:
                    complaints.append(
                        f"{column} {value:.6g} ± {error:.2g}, not {truth:.6g} (z {z:.3g})"
                    )
        if complaints:
            outcome.findings.append((WRONG, f"{_label(study, key)}: {'; '.join(complaints)}"))


def _wanted(key, exact, base):
    """The exact value of each of a row's columns."""
    if key.table == "summary":
        return exact.summary[key.names[0]]
    top = exact.evidence[key.names[0]]
    if key.table == "evidence":
        return {"log_evidence": top}
    bottom = base.evidence["full"] if key.names[1] == "base" else exact.evidence[key.names[1]]
    return {"log_bf": top - bottom}


def hold_together(study, rows, related, outcome):
    for key in (key for key in rows if key in related):
        if not rows[key].status == related[key].status == "ok":
            continue
        complaints = []
        for column, ours in rows[key].estimates.items():
            theirs = related[key].estimates[column]
            if np.isnan([ours[0], theirs[0]]).any():
                continue
            # A mirror image rounds where its original does not.
            z = _score(key, *ours, theirs[0], np.hypot(theirs[1], np.finfo(float).eps))
            outcome.scores.setdefault(study.relation, []).append(z)
            outcome.counts.update({"compared": 1, "beyond 5": int(abs(z) > 5)})
            if abs(z) >= Z_LIMIT:
                both = ("{:.6g} ± {:.2g}".format(*each) for each in (ours, theirs))
                complaints.append(f"{column} {f', but {study.relation} '.join(both)} (z {z:.3g})")
        if complaints:
            outcome.findings.append((RELATION, f"{_label(study, key)}: {'; '.join(complaints)}"))


def _score(key, value, error, truth, truth_error):
    """It is infinite for a number that should not be printed, or that lacks an error."""
    if not np.isfinite([value, error, truth, truth_error]).all():
        return np.inf
    return float((value - truth) / np.hypot(error, truth_error + _rounding(key, truth)))


def _rounding(key, truth):
    """Draws are doubles, so a summary cannot resolve less, nor anything that underflows."""
    if key.table == "summary":
        return 4 * np.spacing(abs(truth)) + 1e-300
    return LOG_ROUNDING + 1e-12 * abs(truth)


def _label(study, key):
    setting = ", ".join(f"{n}={v:g}" for n, v in zip(study.vary, key.setting, strict=True))
    return f"{key.table} of {' / '.join(key.names)} at {setting}"
