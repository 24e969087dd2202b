"""The points of the BARG and of WAMBS-v2. One is met only if the page shows it."""

from collections.abc import Collection
from typing import NamedTuple

from sensitivity.columns import OK, VARIATIONAL
from sensitivity.results.record import Record, count_bad

MET, NOT_MET, AUTHOR = "met", "not met", "for the author"
HDI_ESS = 10_000


class Point(NamedTuple):
    label: str
    mark: str
    evidence: str


class _Grounds:
    def __init__(self, record: Record, plotted: Collection[str]) -> None:
        self.plotted = plotted
        """The kinds of plot on the page."""
        self.record, self.about, self.summary = record, record.about, record.tables["summary"]
        self.is_mcmc = not (self.summary["method"] == VARIATIONAL).any()
        self.bad = count_bad(self.summary)

    def written(self, key: str) -> tuple[str, str]:
        if self.about["text"][key].strip():
            return MET, "The author's text is included."
        return AUTHOR, f"Write it as {key} under [report] in the study."

    def converged(self, text: str) -> tuple[str, str]:
        if not self.is_mcmc:
            return (
                NOT_MET,
                "The results are variational approximations, with no chains to diagnose.",
            )
        if self.bad:
            return NOT_MET, "Some estimates are unreliable or failed, and are marked."
        return MET, text

    def drawn(self, kind: str, text: str) -> tuple[str, str]:
        mark, evidence = self.converged(text)
        is_missing = mark == MET and kind not in self.plotted
        return (NOT_MET, f"There is no {kind} plot.") if is_missing else (mark, evidence)

    def r_hat(self) -> tuple[str, str]:
        largest = self.summary["r_hat"].max()
        if not largest > 0:
            return NOT_MET, "R-hat could not be computed."
        return self.converged(f"Split R-hat is tabulated; the largest is {largest:.3f}.")

    def specified(self) -> tuple[str, str]:
        if self.record.is_shared:
            return AUTHOR, "A shared result has no source. Post the model with it."
        if self.record.is_alone:
            return AUTHOR, "The draws came without their model. State it."
        if not self.about["sources"]:
            return NOT_MET, "The model's source could not be read."
        if not self.about.get("is_source_whole"):
            return AUTHOR, "The source that is shown may not be the whole model. Add the rest."
        return MET, "The model's source and every prior are listed."

    def resolution(self) -> tuple[str, str]:
        least = self.summary["ess"].min()
        if least >= HDI_ESS and not self.bad:
            return MET, f"The least ESS is {least:,.0f}."
        longer = "a longer fit and " * ("given" in self.about)
        return NOT_MET, (
            f"ESS is tabulated, and the least is {least:,.0f}. For the limits of a highest-density "
            f"interval the BARG asks {HDI_ESS:,}, which takes {longer}ess = {HDI_ESS}."
        )

    def check(self, kind: str) -> tuple[str, str]:
        table = self.record.tables.get("checks")
        rows = (
            table[(table["check"] == kind) & (table["setting"] == 0)] if table is not None else None
        )
        if rows is None or rows.empty or (rows["status"] != OK).any():
            return NOT_MET, f"No {kind} predictive check could be made at the base."
        if (rows["finding"] == "surprising").any():
            return AUTHOR, "The check was made, and finds the data surprising: discuss why."
        return MET, "The checked statistics are plausible at the base."

    def table(self, name: str, applies: bool, absent: str, text: str) -> tuple[str, str]:
        """Met if a table's rows are all ok. Whether a point applies at all is the author's call."""
        if not applies:
            return AUTHOR, absent
        rows = self.record.tables.get(name)
        if rows is None or (rows["status"] != OK).any():
            return NOT_MET, "They were not computed, or cannot be given under every prior."
        return MET, text

    def compared(self, text: str) -> tuple[str, str]:
        if len(self.record.settings) < 2:
            return NOT_MET, "Only one prior was fitted."
        return AUTHOR, f"{len(self.record.settings):,} priors are compared. {text}"


def barg(record: Record, plotted: Collection[str]) -> list[Point]:
    found, about = _Grounds(record, plotted), record.about
    has_rivals, has_rules = bool(about["hypotheses"]), bool(about["decisions"])
    no_rivals = "No hypotheses were compared; say so if none are needed."
    no_rules = "No decisions were stated."
    outside = AUTHOR, "This depends on what you post with the paper."
    points = {
        "Preamble A. Why Bayesian": found.written("why_bayesian"),
        "Preamble B. Goals of the analysis": found.written("goals"),
        "1A. Data variables": found.written("data"),
        "1B. Likelihood and parameters": found.written("likelihood"),
        "1C. Prior, with its justification": found.written("priors"),
        "1D. Formal specification": found.specified(),
        "1E. Prior predictive check": found.check("prior"),
        "2A. Software": (AUTHOR, "Name the software that made the given fit.")
        if "given" in about
        else (MET, "Named, with versions."),
        "2B. Chain convergence": found.r_hat(),
        "2C. Chain resolution": found.resolution(),
        "3A. Posterior predictive check": found.check("posterior"),
        "3B. Summary of the posterior": (NOT_MET, "Some estimates are not ok.")
        if found.bad
        else (MET, "Estimates, with the interval's kind and mass."),
        "3C. Bayes factor and model probabilities": found.table(
            "bayes_factors", has_rivals, no_rivals, "Given for a range of prior probabilities."
        ),
        "4A. Why decisions": found.written("decisions"),
        "4B. Loss function": (AUTHOR, "State the losses, if the decisions rest on any."),
        "4C. ROPE limits": (
            AUTHOR,
            "The limits are listed; justify them." if about["rope"] else "No ROPE was used.",
        ),
        "4D. Decision threshold and model probabilities": found.table(
            "bayes_factors",
            has_rivals,
            no_rivals,
            "The least prior probability for each side is given.",
        ),
        "4E. Estimates beside decisions": found.table(
            "decisions",
            has_rules,
            no_rules,
            "Each verdict stands beside its value and the estimates.",
        ),
        "5A. Sensitivity to broad priors": found.compared("Say which of them are broad."),
        "5B. Sensitivity to informed priors": found.compared(
            "Say which are informed, and by what."
        ),
        "5C. Sensitivity to default priors": found.compared("Say whether any is a default."),
        "5D. Sensitivity of Bayes factors": found.table(
            "bayes_factors",
            has_rivals and len(record.settings) > 1,
            no_rivals if not has_rivals else "Only one prior was fitted.",
            "Their range is stated, plotted and tabulated.",
        ),
        "5E. Sensitivity of decisions": found.table(
            "decisions",
            has_rules and len(record.settings) > 1,
            no_rules if not has_rules else "Only one prior was fitted.",
            "Judged under every prior.",
        ),
        "6A. Software and installation": (AUTHOR, "Say how to install the listed software."),
        "6B. Software versions": (MET, "Listed."),
        "6C. Script and data": outside,
        "6D. Readable for humans": outside,
        "6E. All auxiliary files": outside,
        "6F. Runs as posted": outside,
        "6G. Chains of long runs": (
            AUTHOR,
            "Post result.nc, which holds the draws."
            + " If the data is private, post the copy that `sensitivity share` makes."
            * (not record.is_shared),
        ),
        "6H. Reproducible chains": (AUTHOR, "The base was fitted elsewhere. Give its seed.")
        if "given" in about
        else (MET, f"The seed is {about['run']['seed']}."),
    }
    return [Point(label, *verdict) for label, verdict in points.items()]


def wambs(record: Record, plotted: Collection[str]) -> list[Point]:
    found, scenarios = _Grounds(record, plotted), record.about["scenarios"]
    joint = ", ".join(scenarios["base"]["multivariate"])
    others = [name for name, scenario in scenarios.items() if scenario["has_own_model"]]
    least = found.summary[["ess", "tail_ess"]].min()
    understood = (
        found.check("prior") if record.about["text"]["priors"].strip() else found.written("priors")
    )
    points = {
        "1. The priors are understood": understood,
        "2. The chains converge": found.drawn(
            "trace", "The base's traces are plotted, and the chains agree."
        ),
        "3. Split R-hat stays near 1": found.r_hat(),
        "4. There are enough draws": found.converged(
            f"The least bulk ESS is {least['ess']:,.0f}, and the least tail ESS {least['tail_ess']:,.0f}."
        ),
        "5. Autocorrelation is examined": found.drawn(
            "autocorrelation", "It is plotted, and counted in every ESS and error."
        ),
        "6. The marginal posteriors make sense": (
            AUTHOR,
            "They are plotted; only you can judge them.",
        ),
        "7. Multivariate priors are varied": (
            AUTHOR,
            f"Say whether the joint priors of {joint} were varied enough."
            if joint
            else "The base has no multivariate prior.",
        ),
        "8. Informative against diffuse priors": found.compared(
            "Say which are informative and which diffuse."
        ),
        "9. Other likelihoods": (
            AUTHOR,
            f"Other models are fitted in {', '.join(others)}: say how their likelihoods differ.",
        )
        if others
        else (NOT_MET, "No scenario has another model."),
        "10. Reported in Bayesian terms": (AUTHOR, "Start from the draft methods paragraph."),
    }
    return [Point(label, *verdict) for label, verdict in points.items()]
