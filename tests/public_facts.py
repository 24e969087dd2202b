"""What the tests of published values need to know of public data, with each source."""

from typing import NamedTuple

import numpy as np
import pandas as pd


class CrossProducts(NamedTuple):
    """The sufficient statistics of every normal regression among some columns.

    `triangle` is the lower half of Z'Z, where Z is a column of ones and then the columns. So it
    starts with the number of rows, and each later row starts with a column's sum.
    """

    columns: list[str]
    triangle: list[list[float]]

    def matrix(self):
        lower = np.array([row + [0] * (len(self.triangle) - len(row)) for row in self.triangle])
        return lower + np.tril(lower, -1).T

    def rebuilt(self):
        """Invented rows with these statistics, and so with the likelihood of the real rows."""
        count = self.triangle[0][0]
        noise = np.random.default_rng(0).normal(size=(count, len(self.columns)))
        basis = np.linalg.qr(np.column_stack([np.ones(count), noise])).Q
        rows = np.sign(basis[0, 0]) * basis @ np.linalg.cholesky(self.matrix()).T
        return pd.DataFrame(rows[:, 1:], columns=self.columns)


# Van de Schoot, Yerkes, Mouw and Sonneveld (2013), doi 10.5281/zenodo.3999424.
PHD_DELAYS = CrossProducts(
    ["E22_Age", "E22_Age_Squared", "B3_difference_extra"],
    [
        [333],
        [10548, 349722],
        [349722, 12544206, 510327198],
        [3319, 108741, 3689553, 102223],
    ],
)

# Radiata pine, as the repository mrc-ide/referenced-TI has it.
RADIATA_PINE = CrossProducts(
    ["x", "z", "y"],
    [
        [42],
        [1175.3, 33735.55],
        [1127.8, 32389.51, 31174.18],
        [126170, 3686587, 3551818, 412258500],
    ],
)

# The data set kidiq of stan-dev/posteriordb.
KIDIQ = CrossProducts(
    ["mom_iq", "kid_score"], [[434], [43400, 4437425], [37670, 3826426.77265, 3450038]]
)

# The data set sblrc of stan-dev/posteriordb: the five columns of X, and y.
SBLRC = CrossProducts(
    ["x0", "x1", "x2", "x3", "x4", "y"],
    [
        [100],
        [-5387.33525511, 4322571.09074],
        [-18.2875863139, -557081.912848, 3805664.9495],
        [-1380.00598054, -778948.089924, -529090.470332, 3351359.5324],
        [1502.91704836, -1065125.59865, -1466833.91524, -811683.756219, 4441598.87684],
        [2738.93834493, -1530705.02733, -926470.949711, -1235342.90448, -923982.421656,
         5038721.34421],
        [-2553.53791109, 394726.444653, 325489.865066, -6158.55322138, 173832.318197,
         420151.600821, 1306805.28728],
    ],
)  # fmt: skip

# The example "univariate_normal" of the R package priorsense.
PRIORSENSE = CrossProducts(["y"], [[25], [246.1, 2436.83]])

# Rubin (1981), as the R package bayesmeta has it. `support.SCHOOLS` is posteriordb's rounded table.
UNROUNDED_SCHOOLS = {
    "y": np.array([28.39, 7.94, -2.75, 6.82, -0.64, 0.63, 18.01, 12.16]),
    "sigma": np.array([14.9, 10.2, 16.3, 11.0, 9.4, 11.4, 10.4, 17.6]),
}

# R's data set sleep: each patient's extra hours in group 2, less those in group 1.
SLEEP_DIFFERENCES = np.array([1.2, 2.4, 1.3, 1.3, 0.0, 1.0, 1.8, 0.8, 4.6, 1.4])
