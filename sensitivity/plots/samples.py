"""The draws behind a curve. Thinned ones are so few that their noise would read as sensitivity."""

import numpy as np
import pandas as pd

from sensitivity.results.record import Record

# Below this many draws a curve looks for more, until it has twice as many.
FEW_DRAWS = 1000
# In posterior sds. The median of 200 independent draws has an error of 0.09.
ALIKE = 0.1
_COMPARED = ["mean", "sd", "median", "lower", "upper"]


class Samples:
    """One quantity's draws. A setting with few borrows from those of `rows` that it resembles.

    Resemblance is judged by the summary, which comes from all the draws.
    """

    def __init__(self, record: Record, quantity: str, rows: pd.DataFrame) -> None:
        self._record, self._quantity = record, quantity
        self._settings, self._estimates = rows.index, rows[_COMPARED].to_numpy().T.copy()
        self._scenarios = pd.factorize(rows["scenario"])[0]
        self._sds = rows["sd"].fillna((rows["upper"] - rows["lower"]) / 4).to_numpy()

    def count(self, setting: int) -> int:
        return self._record.slot_of(self._quantity, setting).draw_count

    def ascending(self, setting: int) -> np.ndarray:
        is_short = self.count(setting) < FEW_DRAWS and setting in self._settings
        sources = self._alike(setting) if is_short else [setting]
        draws = [self._record.draws(self._quantity, source).ravel() for source in sources]
        return np.sort(np.concatenate(draws))

    def _alike(self, setting: int) -> list[int]:
        """The setting itself, and the nearest others that have few draws."""
        row = self._settings.get_loc(setting)
        distances = np.fmax.reduce(np.abs(self._estimates - self._estimates[:, [row]]))
        is_alike = (distances <= ALIKE * self._sds[row]) & (self._scenarios == self._scenarios[row])
        is_alike[row] = False
        others = np.flatnonzero(is_alike)
        others = others[distances[others].argsort()]
        wanted = 2 * FEW_DRAWS // self.count(setting) - 1
        nearest = self._settings[others[:wanted]]
        return [setting, *(other for other in nearest if self.count(other) < FEW_DRAWS)]
