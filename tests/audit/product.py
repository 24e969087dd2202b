"""Hand a study to the product, and read back the numbers in its tables."""

import hashlib
import linecache
import tempfile
from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax.scipy.special import expit

from tests.audit import relations
from tests.audit.laws import FUNCTIONS
from tests.audit.reference import LEVELS
from tests.support import quick_sweep

_NAMES = {
    **{name: getattr(each, name) for each in (dist, dist.transforms) for name in each.__all__},
    **{name: getattr(jnp, name) for name in FUNCTIONS},
    "sample": numpyro.sample,
    "constraints": dist.constraints,
    "expit": expit,
    "__name__": "generated",
}
# For each table: the columns that name a row, and each estimate's column of errors.
_TABLES = {
    "summary": (["quantity"], {"mean": "mcse"} | {c: f"{c}_mcse" for c in ("sd", *LEVELS)}),
    "evidence": (["hypothesis"], {"log_evidence": "mcse"}),
    "bayes_factors": (["numerator", "denominator"], {"log_bf": "mcse"}),
}


class Key(NamedTuple):
    table: str
    setting: tuple[float, ...]
    """The values of the varied names."""
    names: tuple[str, ...]


class Row(NamedTuple):
    status: str
    estimates: dict[str, tuple[float, float]]
    """Each column's value and error."""


def model_of(source):
    file = f"<model {hashlib.sha256(source.encode()).hexdigest()[:8]}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    names = dict(_NAMES)
    exec(compile(source, file, "exec"), names)
    return names["model"]


def data_of(study):
    """Text becomes codes only in a frame."""
    if not study.levels:
        return study.data
    frame = pd.DataFrame(study.columns())
    is_sorted = list(study.levels) == sorted(study.levels)
    return frame if is_sorted else frame.assign(g=pd.Categorical(frame["g"], study.levels))


def sweep(study, respelt=False, **options):
    keywords = study.keywords(respelt) | {"tipping_points": False, "progress": False} | options
    result = quick_sweep(model_of(study.source()), data_of(study), **keywords)
    rows = {}
    for table, (names, columns) in _TABLES.items():
        for row in getattr(result, table)().to_dict("records"):
            key = Key(table, tuple(row[n] for n in study.vary), tuple(row[n] for n in names))
            rows[key] = Row(row["status"], {c: (row[c], row[e]) for c, e in columns.items()})
    return rows


def sweep_related(study):
    """The rows by way of the study's relation and another seed, in the study's own terms."""
    other = replace(study, seed=study.seed + 10**6)
    match study.relation:
        case relations.MIRRORED:
            image, pivot = relations.mirror_image(other)
            return {key: _reflected(key, row, pivot) for key, row in sweep(image).items()}
        case relations.REORDERED:
            return sweep(relations.reordered(other))
        case relations.RESPELT:
            return sweep(other, respelt=True)
        case relations.SAMPLED:
            return sweep(other, method="sample")
        case relations.RESUMED:
            with tempfile.TemporaryDirectory() as folder:
                sweep(other, out=folder, vary={name: v[:2] for name, v in study.vary.items()})
                return sweep(other, out=folder)


def _reflected(key, row, pivot):
    if key.table != "summary":
        return row
    sources = {"mean": "mean", "median": "median", "lower": "upper", "upper": "lower"}
    moved = {c: (pivot - row.estimates[s][0], row.estimates[s][1]) for c, s in sources.items()}
    return Row(row.status, row.estimates | moved)
