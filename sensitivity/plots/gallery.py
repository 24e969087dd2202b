"""The standard plots of a result."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from sensitivity.columns import OK
from sensitivity.conclusions import priors as prior_names
from sensitivity.conclusions.decisions import outcomes, with_rule
from sensitivity.conclusions.estimates import NOTABLE_SPREAD, movers
from sensitivity.conclusions.models import has_several, main_comparisons
from sensitivity.plots import (
    checks,
    decisions,
    margins,
    models,
    operating,
    overlays,
    overview,
    style,
    trends,
    verdicts,
)
from sensitivity.results import choosing
from sensitivity.results.record import Record

MOST_SURPRISES = 2
MOST_SITES = 2
MOST_DECISIONS = 6


@dataclass(frozen=True)
class Plot:
    kind: str
    subject: str
    caption: str
    draw: Callable[..., Axes]

    @property
    def size(self) -> tuple[float, float]:
        return style.SIZE if self.kind in ("overview", "vector") else style.HALF_SIZE

    @property
    def stem(self) -> str:
        subject = re.sub(r"[^0-9A-Za-z]+", "_", self.subject).strip("_")[:80]
        return f"{self.kind}_{subject}" if subject else self.kind


def headline(record: Record, plots: list[Plot]) -> Plot | None:
    """The picture for the verdict: of the first decision that changes, or else of the posteriors."""
    changing = [name for name, (is_robust, _) in outcomes(record).items() if is_robust is False]
    wanted = [*(("decision", name) for name in changing), ("overview", "")]
    wanted += [("density", name) for name in record.focus]
    known = {(plot.kind, plot.subject): plot for plot in plots}
    return next((known[key] for key in wanted if key in known), None)


def standard_plots(record: Record, priors: bool = False) -> Iterator[Plot]:
    if len(record.focus) > 1 and len(record.settings) > 1:
        caption = (
            "The main posteriors under the base prior and a spread of others, extremes included."
        )
        yield Plot("overview", "", caption, partial(overview.plot_overview, record, record.focus))
    # A study's own focus gets every plot. Otherwise a flat trend is not worth one.
    moving = record.about["focus"] or (record.focus if len(record.varied) < 3 else movers(record))
    for quantity in record.focus:
        yield from _overlays(record, quantity, priors and "prior" in record.slots)
        yield from _trends(record, quantity) if quantity in moving else ()
    for site, names in record.selection.vectors.items():
        caption = f"Every element of {record.display(site)} under the base prior"
        is_swept = len(record.rows(names[0])) > 1
        caption += ", and the range of its estimate over all priors" * is_swept + "."
        yield Plot("vector", site, caption, partial(overview.plot_vector, record, site))
    yield from _of_chains(record) if 0 in record.slots["posterior"] else ()
    yield from _of_priors(record)
    for name, plots in (
        ("decisions", _of_decisions),
        ("model_probabilities", _of_models),
        ("bayes_factors", _of_bayes_factors),
        ("importance", _of_importance),
        ("checks", _of_checks),
        ("operating", _of_operating),
    ):
        if name in record.tables:
            table = record.table(name, plain=name != "importance")
            yield from plots(record, table[table["status"] == OK])


def _overlays(record: Record, quantity: str, priors: bool) -> Iterator[Plot]:
    everything, name = {"settings": None, "by": None}, record.display(quantity)
    density = partial(overlays.plot_density, record, quantity, priors=priors, **everything)
    yield Plot("density", quantity, f"Posterior density of {name} under each prior.", density)
    if len(record.settings) > 1:
        cdf = partial(overlays.plot_cdf, record, quantity, **everything)
        caption = f"Posterior cumulative distribution of {name} under each prior."
        yield Plot("cdf", quantity, caption, cdf)


def _trends(record: Record, quantity: str) -> Iterator[Plot]:
    draw, name = partial(trends.plot_estimate, record, quantity), record.display(quantity)
    if len(record.settings) > 1:
        caption = f"The estimate of {name} and its interval as the prior changes."
        yield Plot("estimate", quantity, caption, partial(draw, None))
    if pair := _pair(record, record.rows(quantity), "median"):
        caption = f"The estimate of {name} against two prior constants."
        yield Plot("heatmap", quantity, caption, partial(draw, pair))


def _of_chains(record: Record) -> Iterator[Plot]:
    summary = record.tables["summary"]
    drawn = set(summary.loc[(summary["setting"] == 0) & summary["median"].notna(), "quantity"])
    names = [name for name in record.focus if name in drawn]
    for name in names if record.about["run"]["sampler"] == "mcmc" else ():
        caption = f"Trace of {record.display(name)} at the base. Mixed chains lie over one another."
        yield Plot("trace", name, caption, partial(checks.plot_trace, record, name, 0))
    for name in names[:3]:
        caption = f"Ranks of {record.display(name)} at the base. Chains that agree stay near the grey line."
        yield Plot("ranks", name, caption, partial(checks.plot_ranks, record, name, 0))
    caption = "Autocorrelation of the base's chains. It should fall to zero within a few lags."
    yield Plot("autocorrelation", "", caption, partial(checks.plot_autocorrelation, record, names))


def _of_priors(record: Record) -> Iterator[Plot]:
    for name, plot, caption in (
        ("conflict", margins.plot_conflict, "Whether each prior for {} expects these data."),
        ("prior_ess", margins.plot_prior_ess, "How much data each prior for {} is worth."),
    ):
        for site in (
            margins.changing_sites(record, name)[:MOST_SITES] if name in record.tables else ()
        ):
            draw = partial(plot, record, site, None)
            yield Plot(name, site, caption.format(record.display(site)), draw)


def _of_decisions(record: Record, table: pd.DataFrame) -> Iterator[Plot]:
    for name, rows in list(table.groupby("decision", sort=False))[:MOST_DECISIONS]:
        draw, shown = partial(verdicts.plot_decision, record, name), with_rule(record, name)
        if len(rows) > 1:
            caption = f"The value behind {shown} as the prior changes."
            yield Plot("decision", name, caption, partial(draw, None))
        if rows["verdict"].nunique() > 1 and (pair := _pair(record, rows, "value")):
            yield Plot("region", name, f"Where {shown} holds.", partial(draw, pair))


def _of_models(record: Record, table: pd.DataFrame) -> Iterator[Plot]:
    if has_several(record) and len(table):
        caption = "The posterior probability of each model among them all, over the priors."
        yield Plot(
            "models", "", caption, partial(models.plot_posterior_probabilities, record, None)
        )
        if (record.tables["inclusion"]["status"] == OK).any():
            caption = "Inclusion Bayes factors over the priors. Values above 1 favour the effect."
            yield Plot("inclusion", "", caption, partial(models.plot_inclusion, record, None))
    averaged = record.tables["averaged"]
    known = set(averaged.loc[averaged["status"] == OK, "quantity"])
    for quantity in [name for name in record.focus if name in known][
        : 4 * (len(record.settings) > 1)
    ]:
        caption = f"The estimate of {record.display(quantity)}, averaged over the models, by prior."
        yield Plot(
            "averaged", quantity, caption, partial(trends.plot_averaged, record, quantity, None)
        )


def _of_bayes_factors(record: Record, table: pd.DataFrame) -> Iterator[Plot]:
    has_rivals = bool(record.about["hypotheses"])
    for top, bottom in (pairs := main_comparisons(record)):
        if (rows := table[(table["numerator"] == top) & (table["denominator"] == bottom)]).empty:
            continue
        is_usual = bottom == pairs[0][1]
        subject = top if is_usual else f"{top} over {bottom}"
        draw = partial(trends.plot_bayes_factors, record, numerator=top, denominator=bottom)
        first, second = map(record.display, (top, bottom))
        meaning = (
            f"Values above 1 favour {first} over {second}."
            if has_rivals
            else "Values above 1 mean that a prior predicts the data better than the base prior does."
        )
        if len(rows) > 1:
            caption = f"The Bayes factor as the prior changes. {meaning}"
            yield Plot("bayes_factor", subject, caption, partial(draw, against=None))
        if pair := _pair(record, rows, "log_bf"):
            caption = f"The Bayes factor against two constants. {meaning}"
            yield Plot("bayes_factor_heatmap", subject, caption, partial(draw, against=pair))
        if has_rivals and is_usual:
            caption = f"How probable {first} is after the data, for any belief before it."
            caption += f" Only it and {second} are counted." * has_several(record)
            draw = partial(decisions.plot_model_probabilities, record, top)
            yield Plot("model_probability", top, caption, draw)


def _of_importance(record: Record, table: pd.DataFrame) -> Iterator[Plot]:
    is_moving = table["total"].notna() & (table["spread"] > NOTABLE_SPREAD)
    ranked = table[(table["scenario"] == "base") & is_moving]
    factors = [f"log BF({top}, {bottom})" for top, bottom in main_comparisons(record)]
    for quantity in ranked["quantity"].unique() if ranked["name"].nunique() > 1 else ():
        if quantity in record.focus or quantity in factors:
            caption = (
                f"Which prior constants move {record.display(quantity)}: total and first-order "
                "Sobol indices, with 95% error bars."
            )
            draw = partial(decisions.plot_importance, record, quantity, "base")
            yield Plot("importance", quantity, caption, draw)


def _of_checks(record: Record, table: pd.DataFrame) -> Iterator[Plot]:
    for kind in () if record.is_shared else ("prior", "posterior"):
        rows, draw = table[table["check"] == kind], partial(checks.plot_predictive, record)
        for row in rows[rows["setting"] == 0].drop_duplicates("site").head(MOST_SITES).itertuples():
            # A curve through two or three values shows nothing.
            observed = record.group(f"{kind} curves", 0)[row.site][0]
            statistic = row.statistic if (np.diff(observed) == 0).mean() > 0.9 else None
            caption = (
                f"The observed {f'{statistic} of ' * bool(statistic)}{record.display(row.site)} "
                f"beside data sets simulated from the base {kind}."
            )
            yield Plot(
                f"{kind}_check", row.site, caption, partial(draw, 0, kind, statistic, row.site)
            )
        for row in rows[rows["finding"] == "surprising"].head(MOST_SURPRISES).itertuples():
            caption = (
                f"Under {prior_names.in_brief(record, row.setting)}, the {kind} finds the "
                f"{row.statistic} of {record.display(row.site)} surprising."
            )
            subject = f"{row.site} {row.statistic} {row.setting}"
            histogram = partial(draw, row.setting, kind, row.statistic, row.site)
            yield Plot(f"{kind}_check", subject, caption, histogram)


def _of_operating(record: Record, table: pd.DataFrame) -> Iterator[Plot]:
    for decision in table["decision"].unique()[:MOST_DECISIONS]:
        for name in operating.operating_axes(record, decision):
            caption = (
                f"How often {record.display(decision)} holds in simulated data sets, with 95% "
                "Monte Carlo intervals."
            )
            draw = partial(operating.plot_operating, record, decision, name)
            yield Plot("operating", f"{decision} {name}", caption, draw)


def _pair(record: Record, rows: pd.DataFrame, column: str) -> list[str]:
    """The two names that matter most, if the design crosses them."""
    rows = rows[(rows["status"] == OK) & (rows["scenario"] == "base")]
    names = choosing.by_influence(record, rows, [column])[:2]
    crossed = len(names) == 2 and (rows[names] != record.settings.loc[0, names]).all(axis=1).any()
    return names if crossed else []
