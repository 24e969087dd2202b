"""A draft methods paragraph, with the run's own numbers."""

import pandas as pd

from sensitivity.columns import GIVEN, OK, REWEIGHTED, VARIATIONAL
from sensitivity.report import operating
from sensitivity.results import conclusions, models
from sensitivity.results.about import GivenFit
from sensitivity.results.record import Record, count_bad


def _given(fit: GivenFit, run: pd.Series) -> str:
    text = (
        f"The base posterior is an existing fit of {run['draws']:,} draws in {fit['chains']:,} "
        f"chain{'s' * (fit['chains'] > 1)}"
    )
    if fit["is_alone"]:
        return f"{text}. The model was not at hand, so the stated base prior could not be checked."
    checked = ", checked against the gradient of the model's log density (Stein's identity)"
    return f"{text}{checked * (run['status'] == OK)}."


def _sampled(own: pd.DataFrame, priors: int) -> str:
    low, high = own["draws"].min(), own["draws"].max()
    draws = f"{low:,}" if low == high else f"{low:,} to {high:,}"
    which = "each prior" if len(own) == priors else f"{len(own):,} of the priors"
    if (own["method"] == VARIATIONAL).any():
        return (
            f"For {which} the posterior was approximated by a full-rank Gaussian and corrected by "
            f"Pareto-smoothed importance sampling, with {draws} draws."
        )
    nuts = (own["sampler"] == "nuts").sum()
    sampler = "Hamiltonian Monte Carlo" + (f" (NUTS for {nuts:,})" if nuts else "")
    return (
        f"For {which} we ran four chains of {sampler}, with {draws} draws in all after warm-up; "
        f"{own['divergences'].sum():,} of {own['draws'].sum():,} draws diverged."
    )


def computation(record: Record) -> str:
    """How the posteriors were computed, and how well."""
    runs, summary = record.tables["diagnostics"], record.tables["summary"]
    own = runs[~runs["method"].isin([GIVEN, REWEIGHTED]) & (runs["draws"] > 0)]
    good, given = summary[summary["status"] == OK], record.about.get("given")
    sentences = [_given(given, runs.iloc[0])] if given else []
    sentences += [] if own.empty else [_sampled(own, len(runs))]
    if not sentences:
        return "No posterior could be computed."
    is_reweighted = runs["method"] == REWEIGHTED
    beyond = (is_reweighted & ~runs["setting"].isin(list(record.slots["posterior"]))).sum()
    if reweighted := is_reweighted.sum() - beyond:
        kind = "importance sampling" if given else "multistate importance sampling"
        sentences.append(
            f"{'Another' if beyond else 'The other'} {reweighted:,} posteriors were obtained by "
            f"reweighting those draws ({kind}), each checked by its Pareto k and effective sample size."
        )
    if beyond:
        sentences.append(f"Reweighting could not reach {beyond:,} of the priors.")
    if good["r_hat"].notna().any():
        sentences.append(
            "Among the results that passed, the largest rank-normalised split R-hat was "
            f"{good['r_hat'].max():.3f} and the least effective sample size {good['ess'].min():,.0f}."
        )
    if bad := count_bad(summary):
        sentences.append(f"{bad:,} of {len(summary):,} estimates did not pass, and are marked.")
    return " ".join(sentences)


def paragraph(record: Record) -> str:
    about, versions = record.about, record.about["versions"]
    names, scenarios = list(about["axes"]), list(about["scenarios"])[1:]
    varied = f"{len(names)} prior constants" if len(names) > 5 else ", ".join(names)
    design = f"{len(record.settings):,} prior specifications"
    if names:
        design += f", varying {varied} in a {about['design']} design"
    if scenarios:
        design += f", with the scenario{'s' * (len(scenarios) > 1)} {', '.join(scenarios)}"
    written_in = {"bambi": "Bambi", "pymc": "PyMC"}
    others = "".join(f"{name} {versions[k]}, " for k, name in written_in.items() if k in versions)
    sentences = [
        f"We {'examined the fit' if record.is_alone else 'fitted the model'} under {design}, using "
        f"prior-sensitivity {versions['prior-sensitivity']}, {others}NumPyro {versions['numpyro']} and "
        f"BlackJAX {versions['blackjax']}.",
        computation(record),
        f"We report the {record.interval_name}.",
    ]
    if about["hypotheses"] and "evidence" in record.tables and not record.is_alone:
        sentences.append("Marginal likelihoods were estimated by bridge sampling.")
    for row in conclusions.movers(record).head(1).itertuples():
        sentences.append(
            f"The largest change was in {row.quantity}, by {abs(row.shift):.2f} posterior "
            "standard deviations."
        )
    sentences += [each.text for each in models.sentences(record) if each.text.endswith(".")]
    sentences += [finding.text for finding in conclusions.bayes_factors(record)]
    sentences += [f"The decision {finding.text}" for finding in conclusions.decisions(record)]
    return " ".join([*sentences, *operating.method(record)])
