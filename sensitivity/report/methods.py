"""A draft methods paragraph, with the run's own numbers."""

from sensitivity.columns import OK, REWEIGHTED, VARIATIONAL
from sensitivity.results import conclusions
from sensitivity.results.record import Record, count_bad


def computation(record: Record) -> str:
    """How the posteriors were computed, and how well."""
    runs, summary = record.tables["diagnostics"], record.tables["summary"]
    own = runs[(runs["method"] != REWEIGHTED) & (runs["draws"] > 0)]
    good = summary[summary["status"] == OK]
    if own.empty:
        return "No posterior could be computed."
    low, high = own["draws"].min(), own["draws"].max()
    draws = f"{low:,}" if low == high else f"{low:,} to {high:,}"
    if (own["method"] == VARIATIONAL).any():
        sentences = [
            "Each posterior was approximated by a full-rank Gaussian and corrected by "
            f"Pareto-smoothed importance sampling, with {draws} draws."
        ]
    else:
        which = "each prior" if len(own) == len(runs) else f"{len(own):,} of the priors"
        nuts = (own["sampler"] == "nuts").sum()
        sampler = "Hamiltonian Monte Carlo" + (f" (NUTS for {nuts:,})" if nuts else "")
        sentences = [
            f"For {which} we ran four chains of {sampler}, with {draws} draws in all after warm-up; "
            f"{own['divergences'].sum():,} of {own['draws'].sum():,} draws diverged."
        ]
    if reweighted := (runs["method"] == REWEIGHTED).sum():
        sentences.append(
            f"The other {reweighted:,} were obtained by reweighting those draws (multistate "
            "importance sampling), each checked by its Pareto k and effective sample size."
        )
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
    sentences = [
        f"We fitted the model under {design}, using prior-sensitivity "
        f"{versions['prior-sensitivity']}, NumPyro {versions['numpyro']} and "
        f"BlackJAX {versions['blackjax']}.",
        computation(record),
        f"We report the {record.interval_name}.",
    ]
    if about["hypotheses"] and "evidence" in record.tables:
        sentences.append("Marginal likelihoods were estimated by bridge sampling.")
    for row in conclusions.movers(record).head(1).itertuples():
        sentences.append(
            f"The largest change was in {row.quantity}, by {abs(row.shift):.2f} posterior "
            "standard deviations."
        )
    sentences += [finding.text for finding in conclusions.bayes_factors(record)]
    sentences += [f"The decision {finding.text}" for finding in conclusions.decisions(record)]
    return " ".join(sentences)
