"""Hold some priors of one site against what the data say of it."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from priors.margins import TIED
from runners.target import Hyper
from sensitivity.analyses.margins.evaluating import Evaluator
from sensitivity.analyses.margins.likelihoods import UNINFORMED, Element, Said
from sensitivity.columns import COMPATIBLE, CONFLICT, CONFLICT_LEVEL, OK, UNDETERMINED, WITHHELD
from sensitivity.stats import conflict
from sensitivity.stats.curve import Curve, jackknife
from sensitivity.stats.line import Line
from sensitivity.stats.prior_ess import prior_ess
from sensitivity.stats.tabulated import Tabulated
from sensitivity.study.assessment import CERTAINTY

INTERVAL = np.array([0.025, 0.975])
# A prior whose table misses this much of its mass has a part that was not found, or is improper.
MOST_LOST_MASS = 0.01
MOST_RELATIVE_ERROR = 0.25
NO_TABLE = "the prior is improper, or could not be integrated"
NO_SIZE = "the expected information ratio is negative or diverges, as under a very vague prior"

Benchmark = tuple[str, Evaluator, np.ndarray]
"""A stated one: its text, what evaluates it, and under which setting."""


class Site(NamedTuple):
    name: str
    elements: list[str]
    """As the tables name them."""
    said: Said
    evaluator: Evaluator
    benchmark: Benchmark | None


class Appraisal:
    """Each table has a row for each row of `hyper`. For a vector, it is about the telling element."""

    def __init__(self, site: Site, hyper: Hyper) -> None:
        self._site, self._hyper, evaluator = site, hyper, site.evaluator
        self._margin, self._point = evaluator.margins.sites[site.name], site.said.points[0]
        self._elements = site.said.sites[site.name]
        self._all = evaluator.tabulated(site.name, hyper, self._point)
        most = np.inf if self._margin.has_factors else MOST_LOST_MASS
        is_tied = evaluator.is_tied(site.name, hyper, site.said.points)
        is_lost = ~(np.abs(self._all.log_total) < most)
        is_tied, is_lost = (x.reshape(len(hyper), -1).any(1) for x in (is_tied, is_lost))
        self._reasons = np.select([is_tied, is_lost], [TIED, NO_TABLE], "").astype(object)

    def _priors(self, element: int) -> Tabulated:
        return self._all.take(slice(element % self._margin.columns, None, self._margin.columns))

    def _table(self, columns: dict[str, Any], reasons: Any = "") -> pd.DataFrame:
        reasons = np.where(self._reasons != "", self._reasons, reasons)
        table = pd.DataFrame(columns, range(len(self._hyper))).where(
            pd.Series(reasons == ""), axis=0
        )
        return table.assign(status=np.where(reasons == "", OK, WITHHELD), reason=reasons)

    def _named(self, elements: np.ndarray) -> Any:
        return np.array(self._site.elements)[elements] if len(self._elements) > 1 else ""

    def conflicts(self) -> pd.DataFrame:
        """The least p-value among the elements is adjusted for their number, after Šidák."""
        known = _having(self._elements, 0)
        if isinstance(known, str):
            return self._table({}, known)
        values, errors = np.stack(
            [conflict.p_values(self._priors(i), own) for i, own in known.items()], 1
        )
        worst = np.nan_to_num(values).argmin(0), np.arange(len(self._hyper))
        least, margin = values[worst], errors[worst]
        with np.errstate(divide="ignore"):
            p, *ends = (
                -np.expm1(len(known) * np.log1p(-x.clip(0, 1)))
                for x in (least, least - margin, least + margin)
            )
        error = np.maximum(np.abs(ends - p).max(0), conflict.QUADRATURE * p)
        is_clear = np.abs(p - CONFLICT_LEVEL) > CERTAINTY * error
        finding = np.select([~is_clear, p < CONFLICT_LEVEL], [UNDETERMINED, CONFLICT], COMPATIBLE)
        curves = {i: own.curve for i, own in known.items()}
        logs = self._on_lines(self._site.evaluator, self._hyper, curves)
        logs = {i: own - self._priors(i).log_total[:, None] for i, own in logs.items()}
        pulls = np.array([conflict.pull(own, logs[i]) for i, own in known.items()])
        columns = {"p_value": p, "mcse": error, "pull": pulls[worst], "finding": finding}
        columns["element"] = self._named(np.array(list(known))[worst[0]])
        return self._table(columns | self._agreement(known, logs))

    def _agreement(
        self, known: dict[int, conflict.Confidence], logs: dict[int, np.ndarray]
    ) -> dict[str, Any]:
        curves = {i: own.curve for i, own in known.items()}
        if self._site.benchmark is not None:
            text, evaluator, hyper = self._site.benchmark
            benchmarks = [own for [own] in self._on_lines(evaluator, hyper[None], curves).values()]
        elif any(curve.plateaus.any() for curve in curves.values()):
            # A vague benchmark would put nearly all of its posterior on the plateau.
            return {}
        else:
            centre, sd = conflict.default_benchmark(list(known.values()))
            text, constant = (
                _written(curves[min(curves)].line, centre, sd),
                np.log(2 * np.pi * sd**2),
            )
            benchmarks = [-(((c.nodes - centre) / sd) ** 2 + constant) / 2 for c in curves.values()]
        ours, theirs = zip(
            *map(conflict.divergences, curves.values(), benchmarks, logs.values()), strict=True
        )
        with np.errstate(invalid="ignore"):
            ratios = np.sum(ours, 0) / np.sum(theirs, 0)
            dac, versions, seen = ratios[:, 0], ratios[:, :-1], ratios[:, -1]
            errors = jackknife(versions), (dac - seen) / 2, conflict.QUADRATURE * dac
            error = np.linalg.norm(errors, axis=0)
        is_lost = error > MOST_RELATIVE_ERROR * dac
        dac, error = np.where(is_lost, np.nan, [dac, np.where(np.isinf(dac), 0, error)])
        return {"dac": dac, "dac_mcse": error, "benchmark": text}

    def _on_lines(
        self, evaluator: Evaluator, hyper: Hyper, curves: dict[int, Curve]
    ) -> dict[int, np.ndarray]:
        """Each element's log priors at its curve's nodes. One evaluation serves every column."""
        name, found = self._site.name, {}
        columns, (low, high) = evaluator.margins.sites[name].columns, evaluator.line(name, hyper)
        for _, row in itertools.groupby(curves, lambda element: element // columns):
            own = {element: curves[element] for element in row}
            values = np.zeros((columns, max(len(curve.nodes) for curve in own.values())))
            for element, curve in own.items():
                values[element % columns, : len(curve.nodes)] = curve.line.value(curve.nodes)
            values = np.tile(values, (len(hyper), 1))
            logs = evaluator.log_priors(name, hyper, self._point, values)
            logs = np.where((values > low) & (values < high), logs, -np.inf)
            for element, curve in own.items():
                at_nodes = logs[element % columns :: columns, : len(curve.nodes)]
                found[element] = at_nodes + curve.line.log_stretch(curve.nodes)
        return found

    def worth(self) -> pd.DataFrame:
        """Of the element whose prior is worth most."""
        known = _having(self._elements, 1)
        if isinstance(known, str):
            return self._table({}, known)
        found = np.array(
            [
                [*prior_ess(priors := self._priors(i), own), *priors.quantiles(INTERVAL).T]
                for i, own in known.items()
            ]
        )
        most = found[:, 0].argmax(0)
        size, error, lower, upper = found[most, :, np.arange(len(most))].T
        is_defined = (size > -CERTAINTY * error - 1e-9) & (
            error < MOST_RELATIVE_ERROR * size + 0.01
        )
        columns = {"prior_ess": size.clip(0), "mcse": error, "lower": lower, "upper": upper}
        columns |= {"unit": self._site.evaluator.margins.unit}
        columns |= {"element": self._named(np.array(list(known))[most])}
        return self._table(columns, np.where(is_defined, "", NO_SIZE))


def _having(elements: list[Element], part: int) -> dict[int, Any] | str:
    """That part of every element that the data bear on, or why one of them lacks it."""
    parts = {i: own[part] for i, own in enumerate(elements) if own.confidence is not UNINFORMED}
    return next((own for own in parts.values() if isinstance(own, str)), parts or UNINFORMED)


def _written(line: Line, centre: float, sd: float) -> str:
    if line.is_whole or line == (0, np.inf):
        return f"{'Normal' if line.is_whole else 'LogNormal'}({centre:g}, {sd:g})"
    scale = "logit" if np.isfinite(line).all() else "log"
    return f"Normal({centre:g}, {sd:g}) on the {scale} scale of ({line.low:g}, {line.high:g})"
