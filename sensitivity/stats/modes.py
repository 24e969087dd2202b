"""What is particular to the estimates of a posterior with several modes."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from sensitivity.stats import summaries
from sensitivity.stats.summaries import Columns

# With fewer draws than this in a mode, their scatter does not show the error of its share.
FEW_DRAWS = 100
LISTED_SHARES = 4
SPAN = "the estimates span"


class Modes(NamedTuple):
    """Each mode's share of the posterior, and the quantities within it."""

    shares: Float[np.ndarray, " mode"]
    means: Float[np.ndarray, "mode quantity"]
    sds: Float[np.ndarray, "mode quantity"]

    def revised(
        self,
        columns: Columns,
        values: Float[np.ndarray, "quantity draw"],
        labels: Int[np.ndarray, " draw"],
    ) -> Columns:
        """A light mode is no heavy tail, and the errors cover what the draws got wrong of its share."""
        k, sd = columns["tail_k"].copy(), columns["sd"]
        if (is_heavy := ~np.isnan(k)).any():
            means, sds = (each[:, is_heavy][labels].T for each in (self.means, self.sds))
            k[is_heavy] = summaries.heavy_tail(
                np.sort(np.nan_to_num((values[is_heavy] - means) / sds))
            )
        drawn = np.bincount(labels, minlength=len(self.shares)) / len(labels)
        lacking = (self.shares - drawn) * (self.shares * len(labels) < FEW_DRAWS)
        offsets = self.means - columns["mean"]
        variance = np.maximum(sd**2 + lacking @ (offsets**2 + self.sds**2 - sd**2), 0)
        errors = {"mcse": lacking @ offsets, "sd_mcse": np.sqrt(variance) - sd}
        return {"tail_k": k} | {name: np.hypot(columns[name], x) for name, x in errors.items()}

    def remarks(self, sites: Mapping[str, slice]) -> dict[int, str]:
        """For the quantities in which the modes differ. `sites` has the place of each site's."""
        sds = self.sds.max(0)
        differs = np.ptp(self.means, axis=0) > 2 * sds
        moved = {site: own for site, own in sites.items() if differs[own].any()}
        switched = [
            site
            for site, own in moved.items()
            if np.ptp(np.sort(self.means[:, own]), axis=0).max() < 2 * sds[own].max()
        ]
        count, largest = len(self.shares), np.sort(self.shares)[::-1][:LISTED_SHARES]
        listed = ", ".join(f"{100 * share:.2g}%" if share < 0.995 else "100%" for share in largest)
        text = f"{SPAN} {count} modes, of mass {listed}" + ", …" * (count > LISTED_SHARES)
        if switched:
            text += f". The labels of '{switched[0]}' switch: order it to tell its elements apart"
        return dict.fromkeys(np.flatnonzero(differs).tolist(), text)
