"""The result of a sweep, as users see it."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from priors.errors import StudyError
from runners.interrupts import Interruptible
from sensitivity.conclusions import answer
from sensitivity.plots.plotted import Plotted
from sensitivity.results import seal, sharing, stamps, storage
from sensitivity.results.draws import detached
from sensitivity.results.edition import Edition
from sensitivity.results.folder import PAGE, STATE, Folder, write_alone
from sensitivity.results.record import Which
from sensitivity.results.to_arviz import to_arviz

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray import DataTree

    from sensitivity.engine.finished import Finished
    from sensitivity.report.comparison import Comparison

_TABLES = (
    *("summary", "evidence", "bayes_factors", "decisions", "tipping_points", "nearest_prior"),
    *("conflict", "prior_ess", "importance", "power_scaling", "checks", "loo", "diagnostics"),
    *("model_probabilities", "inclusion", "averaged", "operating", "recovery"),
)
RESULT_FILES = (*(f"{name}.csv" for name in _TABLES), storage.FILE_NAME)
REPORT_FILES = (PAGE, "tables.md", "tables.tex")


class Result(Plotted):
    """Tables, draws and plots for every setting of a study. Printing it gives the short answer."""

    # These are set while the model is still at hand. A loaded result has none.
    check_more: Callable[["Result", int], None] | None = None
    extend_by: Callable[..., "Result"] | None = None
    finished: "Finished | None" = None

    def extend(
        self,
        design: Any = None,
        *,
        vary: Mapping[str, Any] | None = None,
        priors: Mapping[str, Any] | None = None,
        scenarios: Mapping[str, Any] | None = None,
        out: str | os.PathLike[str] | None = None,
        fresh: bool = False,
        client: Any = None,
        progress: bool | None = None,
        keep_going: bool = False,
    ) -> "Result":
        """A new result with more priors, for which only what is new is fitted. This one stays.

        `vary` adds values or a wider range to a varied name, or adds a name, whose `priors` must
        be the old ones at its base. `scenarios` adds named priors. `design` is a list or frame of
        single settings. Old settings keep their numbers. The other options are those of `sweep`.
        """
        if self.extend_by is None:
            raise StudyError(
                "This result was loaded, shared or pickled, so it has no model to fit more priors "
                "with. Add them to the study and run it again. If it ran with --out (out= in "
                "Python), use that folder: old settings are then not sampled again, unless you "
                "vary a new name. A folder that `save` wrote has no fits to go on from."
            )
        tables = {"vary": vary, "priors": priors, "scenarios": scenarios}
        return self.extend_by(self, design, tables, out, fresh, client, progress, keep_going)

    def __getstate__(self) -> dict[str, Any]:
        """A pickled result is like a loaded one: it has its draws, and no model."""
        state = vars(self) | {"stored_draws": detached(self.stored_draws)}
        return state | dict.fromkeys(("check_more", "extend_by", "finished"))

    def summary(self) -> pd.DataFrame:
        """Estimates, errors, diagnostics and distances from the base, per setting and quantity."""
        return self.table("summary")

    def evidence(self) -> pd.DataFrame:
        """The log marginal likelihood of each hypothesis under each setting."""
        return self.table("evidence")

    def bayes_factors(self) -> pd.DataFrame:
        """Each hypothesis against the first listed or, with none, each prior against the base."""
        return self.table("bayes_factors")

    def model_probabilities(self) -> pd.DataFrame:
        """The posterior probability of each hypothesis among them all, under each setting."""
        return self.table("model_probabilities")

    def inclusion(self) -> pd.DataFrame:
        """For each effect that some hypothesis fixes, posterior over prior odds that it is free."""
        return self.table("inclusion")

    def averaged(self) -> pd.DataFrame:
        """Estimates averaged over the hypotheses, per setting and quantity."""
        return self.table("averaged")

    def decisions(self) -> pd.DataFrame:
        """Each decision's value and verdict under each setting."""
        return self.table("decisions")

    def tipping_points(self) -> pd.DataFrame:
        """Where each decision flips as one name moves, or the range over which it does not."""
        return self.table("tipping_points")

    def nearest_prior(self) -> pd.DataFrame:
        """The nearest prior to the base that overturns each decision."""
        return self.table("nearest_prior")

    def conflict(self) -> pd.DataFrame:
        """Whether each top-level site's prior expects these data, under each setting."""
        return self.table("conflict")

    def prior_ess(self) -> pd.DataFrame:
        """How many observations each top-level site's prior is worth, under each setting."""
        return self.table("prior_ess")

    def importance(self) -> pd.DataFrame:
        """Sobol indices of each posterior mean and log Bayes factor."""
        return self.table("importance")

    def power_scaling(self) -> pd.DataFrame:
        """The base's sensitivity to its prior and its likelihood, with a diagnosis."""
        return self.table("power_scaling")

    def loo(self) -> pd.DataFrame:
        """PSIS-LOO of each scenario, if some scenario has a model of its own."""
        return self.table("loo")

    def operating(self) -> pd.DataFrame:
        """How often each decision holds in simulated data sets, per setting and truth."""
        return self.table("operating")

    def recovery(self) -> pd.DataFrame:
        """Each focus quantity's bias and coverage in simulated data sets, per setting and truth."""
        return self.table("recovery")

    def checks(self, setting: Which | None = None) -> pd.DataFrame:
        """Prior and posterior predictive checks. A setting that the run did not check is fitted now."""
        setting = None if setting is None else self.find(setting)
        if setting is not None and "checks" in self.tables and setting not in self.slots["prior"]:
            if self.check_more is None:
                raise StudyError(
                    f"Setting {setting} was not checked. "
                    f"Run again with settings = [{setting}] under [checks]."
                )
            self.check_more(self, setting)
        table = self.table("checks")
        return (
            table if setting is None else table[table["setting"] == setting].reset_index(drop=True)
        )

    def diagnostics(self) -> pd.DataFrame:
        """How each setting was computed: method, sampler, draws and divergences."""
        return self.table("diagnostics")

    def paper_table(
        self, quantities: Sequence[str] | None = None, settings: Iterable[Which] | None = None
    ) -> pd.DataFrame:
        """The table for a paper: prior, estimate, interval, each decision and the Bayes factor.

        By default it has the focus, under every prior or, of many, under the most telling.
        """
        return self._comparison(quantities, settings).as_frame()

    def to_markdown(
        self, quantities: Sequence[str] | None = None, settings: Iterable[Which] | None = None
    ) -> str:
        """`paper_table` as Markdown, rounded, with one row for each prior and a caption."""
        from sensitivity.report import markdown

        return markdown.table(self._comparison(quantities, settings).as_table()) + "\n"

    def to_latex(
        self, quantities: Sequence[str] | None = None, settings: Iterable[Which] | None = None
    ) -> str:
        """The same as LaTeX. It needs the packages array, booktabs and longtable."""
        from sensitivity.report import latex

        return f"{latex.NEEDS}\n{latex.table(self._comparison(quantities, settings).as_table())}\n"

    def _comparison(
        self, quantities: Sequence[str] | None, settings: Iterable[Which] | None
    ) -> "Comparison":
        from sensitivity.report.comparison import Comparison

        return Comparison(self, self._quantities(quantities), self._numbers(settings))

    def to_arviz(self, setting: Which = 0) -> "DataTree":
        """One setting's draws, for ArviZ."""
        return to_arviz(self, self.find(setting))

    def plot_predictive(
        self,
        setting: Which = 0,
        kind: str = "posterior",
        *,
        statistic: str | None = None,
        site: str | None = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Plot the data beside simulations from the "prior" or "posterior", or one statistic of them."""
        from sensitivity.plots.checks import plot_predictive

        self.checks(setting := self.find(setting))
        return plot_predictive(self, setting, kind, statistic, site, ax)

    def report(self, path: str | os.PathLike[str] = PAGE) -> Path:
        """Write the report as one HTML file, and return its path. A folder gets report.html."""
        from sensitivity.report.page import as_html

        file = Path(path)
        file = file if file.suffix and not file.is_dir() else file / PAGE
        if not (file.parent / STATE).exists():
            with Interruptible():
                write_alone(file, lambda: seal.sealed(as_html(self), stamps.stamp_of(self)))
            return file
        # A page that the user named is theirs to keep, and no later run should clear it away.
        is_named = file.name != PAGE
        with Interruptible(), Folder(file.parent, "pages" if is_named else "written") as folder:
            edition = None if is_named else Edition(self, folder)
            if not (edition and edition.has_fuller(PAGE)):
                page = as_html(self)
                with folder.writing(file.name) as partial:
                    partial.write_text(page, "utf-8")
            (edition or folder).publish()
        return file

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the tables as CSV files, and the whole result for `sensitivity.load`."""
        with Interruptible(), Folder(folder) as opened:
            edition = Edition(self, opened)
            edition.write_result()
            edition.publish()

    def share(
        self,
        folder: str | os.PathLike[str],
        *,
        formats: Sequence[str] = ("png",),
        show_priors: bool = False,
    ) -> "Result":
        """Write the tables, result, plots and report with no observation in them, and return that copy."""
        from sensitivity.report.files import write_report

        with Interruptible(), Folder(folder) as opened:
            edition = Edition(shared := Result(*sharing.without_observations(self)), opened)
            is_private = any(stamps.SHARED not in stamp for stamp in edition.found.values())
            if is_private or (opened.state / "chunks").exists():
                raise StudyError(
                    f"{opened.path} holds a run with its observations. Share into a new folder."
                )
            edition.write_result()
            write_report(edition, formats, show_priors)
            edition.publish()
        return shared

    def __repr__(self) -> str:
        return answer.as_text(self)

    def _repr_html_(self) -> str:
        from sensitivity.report.page import for_notebook

        return for_notebook(self)


def load(folder: str | os.PathLike[str]) -> Result:
    """Open a saved result. It needs neither the model nor the data, and runs no code."""
    path = Path(folder)
    return Result(*storage.read(path if path.is_file() else path / storage.FILE_NAME))
