"""The result of a sweep, as users see it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from sensitivity.results import answer, storage
from sensitivity.results.csv_files import write_csv
from sensitivity.results.folder import Folder
from sensitivity.results.record import Record
from sensitivity.results.to_arviz import to_arviz

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray import DataTree


class Result(Record):
    """Tables, draws and plots for every setting of a study. Printing it gives the short answer.

    Each plot method draws on `ax`, or on a new figure, and returns the axes. Matplotlib is
    imported only then.
    """

    def summary(self) -> pd.DataFrame:
        """Estimates, errors, diagnostics and distances from the base, per setting and quantity."""
        return self.table("summary")

    def evidence(self) -> pd.DataFrame:
        """The log marginal likelihood of each hypothesis under each setting."""
        return self.table("evidence")

    def bayes_factors(self) -> pd.DataFrame:
        """Each hypothesis against the first listed or, with none, each prior against the base."""
        return self.table("bayes_factors")

    def diagnostics(self) -> pd.DataFrame:
        """How each setting was computed: method, sampler, draws and divergences."""
        return self.table("diagnostics")

    def to_arviz(self, setting: int = 0) -> "DataTree":
        """One setting's draws, for ArviZ."""
        return to_arviz(self, setting)

    def plot_density(
        self,
        quantity: str,
        *,
        ax: "Axes | None" = None,
        settings: Sequence[int] | None = None,
        by: str | None = None,
        priors: bool = False,
    ) -> "Axes":
        """Overlay the posterior densities. Many settings are coloured `by` a varied name."""
        from sensitivity.plots.overlays import plot_density

        return plot_density(self, quantity, ax, settings, by, priors)

    def plot_cdf(
        self,
        quantity: str,
        *,
        ax: "Axes | None" = None,
        settings: Sequence[int] | None = None,
        by: str | None = None,
    ) -> "Axes":
        """Overlay the posterior CDFs."""
        from sensitivity.plots.overlays import plot_cdf

        return plot_cdf(self, quantity, ax, settings, by)

    def plot_estimate(
        self, quantity: str, against: str | Sequence[str] | None = None, *, ax: "Axes | None" = None
    ) -> "Axes":
        """Plot the estimate and its interval against one varied name, or as a heat map for two."""
        from sensitivity.plots.trends import plot_estimate

        return plot_estimate(self, quantity, against, ax)

    def plot_bayes_factors(
        self,
        against: str | Sequence[str] | None = None,
        *,
        numerator: str | None = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Plot one Bayes factor against one varied name, or as a heat map for two."""
        from sensitivity.plots.trends import plot_bayes_factors

        return plot_bayes_factors(self, against, numerator, ax)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the tables as CSV files, and the whole result for `sensitivity.load`."""
        self.write(Folder(folder))

    def write(self, folder: Folder) -> None:
        for name in self.tables:
            with folder.writing(f"{name}.csv") as path:
                write_csv(self.table(name, plain=False), path)
        with folder.writing(storage.FILE_NAME) as path:
            storage.write(
                path, (self.settings, self.tables, self.about, self.stored_draws, self.slots)
            )

    def __repr__(self) -> str:
        return answer.answer(self)


def load(folder: str | os.PathLike[str]) -> Result:
    """Open a saved result. It needs neither the model nor the data, and runs no code."""
    path = Path(folder)
    return Result(*storage.read(path if path.is_file() else path / storage.FILE_NAME))
