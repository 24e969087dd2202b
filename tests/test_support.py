"""The shared assertions fail when they should."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.support import assert_calibrated, assert_close


@pytest.mark.parametrize("check", [assert_close, assert_calibrated])
@pytest.mark.parametrize("blank", ["estimate", "error", "exact"])
def test_a_blank_in_a_series_fails(check, blank):
    scores = stats.norm.ppf((np.arange(50) + 0.5) / 50)
    columns = pd.DataFrame({"estimate": scores, "error": 1.0, "exact": 0.0})
    check(**columns)
    columns.loc[25, blank] = np.nan
    with pytest.raises(AssertionError, match="reach nan"):
        check(**columns)
