"""A draft methods paragraph, with the run's own numbers."""

import pandas as pd

from sensitivity.columns import GIVEN, OK, REWEIGHTED, VARIATIONAL
from sensitivity.conclusions import decisions, models, priors
from sensitivity.conclusions.verdict import verdict
from sensitivity.report import operating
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
            f"{'Among the results that passed, the' if count_bad(summary) else 'The'} largest "
            "rank-normalised split R-hat was "
            f"{good['r_hat'].max():.3f} and the least effective sample size {good['ess'].min():,.0f}."
        )
    if count_bad(summary):
        sentences.append("Estimates that did not pass are marked, and no conclusion rests on them.")
    return " ".join(sentences)


def paragraph(record: Record) -> str:
    about, versions = record.about, record.about["versions"]
    design = f"{len(record.settings):,} prior specification{'s' * (len(record.settings) > 1)}"
    covered = [line for finding in priors.tried(record) for line in finding.details]
    written_in = {"bambi": "Bambi", "pymc": "PyMC"}
    others = "".join(f"{name} {versions[k]}, " for k, name in written_in.items() if k in versions)
    sentences = [
        f"We {'examined the fit' if record.is_alone else 'fitted the model'} under {design}, using "
        f"prior-sensitivity {versions['prior-sensitivity']}, {others}NumPyro {versions['numpyro']} and "
        f"BlackJAX {versions['blackjax']}.",
        *([f"We varied{priors.how_varied(record)}: {'; '.join(covered)}."] * bool(covered)),
        computation(record),
        f"We report the {record.interval_name}.",
    ]
    if about["hypotheses"] and "evidence" in record.tables and not record.is_alone:
        sentences.append("Marginal likelihoods were estimated by bridge sampling.")
    sentences.append(verdict(record))
    for name in about["decisions"]:
        subject = decisions.with_rule(record, name)
        tips = decisions.tipping(record, name)
        sentences += [tip.replace("It", f"The decision {subject}", 1) for tip in tips]
    findings = *models.sentences(record), *models.bayes_factors(record)
    sentences += [each.text for each in findings if each.text.endswith(".")]
    return " ".join([*sentences, *operating.method(record)])
