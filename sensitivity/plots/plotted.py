"""The plot methods of a result. Matplotlib is imported only when one is called."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from sensitivity.results.focus import by_site
from sensitivity.results.record import Record, Which

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Plotted(Record):
    """Each method draws on `ax`, or on a new figure, and returns the axes."""

    def plot_overview(
        self, quantities: Sequence[str] | None = None, *, ax: "Axes | None" = None
    ) -> "Axes":
        """Overlay the posterior densities of several quantities, each in a panel of its own."""
        from sensitivity.plots.overview import plot_overview

        return plot_overview(self, self._quantities(quantities), ax)

    def plot_vector(self, site: str, *, ax: "Axes | None" = None) -> "Axes":
        """Plot every element of a vector, with the range of its estimate over the priors."""
        from sensitivity.plots.overview import plot_vector

        return plot_vector(self, site, ax)

    def plot_density(
        self,
        quantity: str,
        *,
        ax: "Axes | None" = None,
        settings: Sequence[Which] | None = None,
        by: str | None = None,
        priors: bool = False,
    ) -> "Axes":
        """Overlay the posterior densities. Many settings are coloured `by` a varied name."""
        from sensitivity.plots.overlays import plot_density

        return plot_density(self, quantity, ax, self._numbers(settings), by, priors)

    def plot_cdf(
        self,
        quantity: str,
        *,
        ax: "Axes | None" = None,
        settings: Sequence[Which] | None = None,
        by: str | None = None,
    ) -> "Axes":
        """Overlay the posterior CDFs."""
        from sensitivity.plots.overlays import plot_cdf

        return plot_cdf(self, quantity, ax, self._numbers(settings), by)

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
        denominator: str | None = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Plot one Bayes factor against one varied name, or as a heat map for two."""
        from sensitivity.plots.trends import plot_bayes_factors

        return plot_bayes_factors(self, against, numerator, ax, denominator)

    def plot_model_probabilities(
        self, *, numerator: str | None = None, ax: "Axes | None" = None
    ) -> "Axes":
        """Plot a hypothesis's posterior probability against its prior probability."""
        from sensitivity.plots.decisions import plot_model_probabilities

        return plot_model_probabilities(self, numerator, ax)

    def plot_decision(
        self,
        decision: str | None = None,
        against: str | Sequence[str] | None = None,
        *,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Plot a decision's value against one varied name, or the region of two in which it holds."""
        from sensitivity.plots.verdicts import plot_decision

        return plot_decision(self, decision, against, ax)

    def plot_conflict(
        self,
        site: str | None = None,
        against: str | Sequence[str] | None = None,
        *,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Plot a site's conflict p-value against one varied name, or as a heat map for two."""
        from sensitivity.plots.margins import plot_conflict

        return plot_conflict(self, site, against, ax)

    def plot_prior_ess(
        self,
        site: str | None = None,
        against: str | Sequence[str] | None = None,
        *,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Plot what a site's prior is worth against one varied name, or as a heat map for two."""
        from sensitivity.plots.margins import plot_prior_ess

        return plot_prior_ess(self, site, against, ax)

    def plot_posterior_probabilities(
        self, against: str | None = None, *, ax: "Axes | None" = None
    ) -> "Axes":
        """Plot the probability of each hypothesis among them all, against one varied name."""
        from sensitivity.plots.models import plot_posterior_probabilities

        return plot_posterior_probabilities(self, against, ax)

    def plot_inclusion(self, against: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """Plot each effect's inclusion Bayes factor against one varied name."""
        from sensitivity.plots.models import plot_inclusion

        return plot_inclusion(self, against, ax)

    def plot_averaged(
        self, quantity: str, against: str | Sequence[str] | None = None, *, ax: "Axes | None" = None
    ) -> "Axes":
        """Plot a model-averaged estimate against one varied name, or as a heat map for two."""
        from sensitivity.plots.trends import plot_averaged

        return plot_averaged(self, quantity, against, ax)

    def plot_importance(
        self, quantity: str | None = None, *, scenario: str = "base", ax: "Axes | None" = None
    ) -> "Axes":
        """Rank the varied names by their Sobol indices for a quantity, or for "log BF(a, b)"."""
        from sensitivity.plots.decisions import plot_importance

        return plot_importance(self, quantity, scenario, ax)

    def plot_operating(
        self, decision: str | None = None, against: str | None = None, *, ax: "Axes | None" = None
    ) -> "Axes":
        """Plot a decision's rate against a varied name, or against a truth such as "true_p"."""
        from sensitivity.plots.operating import plot_operating

        return plot_operating(self, decision, against, ax)

    def plot_ranks(self, quantity: str, setting: Which = 0, *, ax: "Axes | None" = None) -> "Axes":
        """Plot how the draws of each chain rank among all."""
        from sensitivity.plots.checks import plot_ranks

        return plot_ranks(self, quantity, self.find(setting), ax)

    def plot_trace(self, quantity: str, setting: Which = 0, *, ax: "Axes | None" = None) -> "Axes":
        """Plot each chain's draws in order."""
        from sensitivity.plots.checks import plot_trace

        return plot_trace(self, quantity, self.find(setting), ax)

    def _numbers(self, settings: Iterable[Which] | None) -> list[int] | None:
        settings = [settings] if isinstance(settings, str | Mapping) else settings
        return None if settings is None else list(map(self.find, settings))

    def _quantities(self, names: Sequence[str] | None) -> list[str]:
        """A vector's name stands for its elements. None are the focus."""
        sites, names = by_site(self.quantities), [names] if isinstance(names, str) else names
        return [q for name in names or self.focus for q in sites.get(name) or [self.spelt(name)]]
