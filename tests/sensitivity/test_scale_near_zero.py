"""The tail probabilities of a hierarchy's scale, against the chi-squared ones of equal groups."""

import numpy as np
import pytest
from scipy import stats

from sensitivity.stats.conflict import confidence
from sensitivity.stats.curve import curve_of, jackknife
from sensitivity.stats.line import Line


@pytest.mark.parametrize("power", [2, 1, -1], ids=["sd", "variance", "precision"])
@pytest.mark.parametrize(("degrees", "squares"), [(7, 3.5), (4, 6.0), (30, 24.0)])
def test_the_tails_are_exact_where_the_likelihood_root_gives_a_half(power, degrees, squares):
    rng, grid = np.random.default_rng(0), np.linspace(-16, 10, 4000)
    ratios = 1 + np.exp(grid)
    logs = -degrees * np.log(ratios) / 2 - squares / ratios / 2 + stats.norm.logpdf(grid, 0, 6)
    masses = np.exp(logs - logs.max()).cumsum()
    log_variances = np.interp(rng.random(4000), masses / masses[-1], grid)
    ratios = 1 + np.exp(log_variances)
    slopes = (ratios - 1) / ratios * (squares / ratios - degrees + rng.normal(0, 0.3, 4000)) / 2
    curve = curve_of(Line(0.0, np.inf), log_variances / power, power * slopes[None])
    assert curve.plateaus.sum() == 1

    places = np.abs(power * curve.nodes - np.log([[1e-4], [0.1], [1]])).argmin(1)
    below = confidence(curve, None, is_scale=True).below[:, places]
    exact = stats.chi2.sf(squares / (1 + np.exp(power * curve.nodes[places])), degrees)
    exact = exact if power > 0 else 1 - exact
    # The noise is sought on a grid, whose steps move a tail by up to this much.
    error = np.hypot(jackknife(below.T), 0.01)
    assert (np.abs(below[0] - exact) < 4 * error).all()
    assert abs(confidence(curve, None).below[0, places[0]] - exact[0]) > 4 * error[0]
