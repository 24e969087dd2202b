"""Check given draws against the model: that they are of its posterior, and of all of it."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from priors.errors import StudyError
from runners import diagnostics, metric, warmup
from runners.chains import GROSS_R_HAT, MAX_DIVERGENT_SHARE
from runners.modes import Reach
from runners.randomness import keys_for
from runners.starts import Summits
from runners.warm_start import Start
from sensitivity.engine.given.carrying import Points, Setting
from sensitivity.engine.programs import Programs
from sensitivity.engine.trouble import NAMED_SITES, sites_at
from sensitivity.stats import stein
from sensitivity.stats.stein import Chains

MOST_CHECKED_DRAWS = 8000
PIECES = 16
FITTED_POINTS = 256
# Draws that are given cannot go back to a mode, so one that is this much lighter again counts.
LIGHTER = 2.0
LOST_MODE = (
    "the given draws miss a second mode of the posterior: if its labels or signs switch, order or "
    "bound the site; otherwise leave out 'posterior', so that the modes are weighed"
)
_ADVICE = (
    "Check the data and the base of each varied name, and that the draws are exact, and on the "
    "model's own scale and not an unconstrained one."
)


def chains_fault(chains: Chains, divergences: int) -> str:
    """What the rule for any chains finds wrong with these as a whole."""
    count = chains[..., 0].size
    r_hat = np.fmax.reduce(diagnostics.split_r_hat(np.moveaxis(chains, -1, 0)), initial=1)
    if r_hat > GROSS_R_HAT:
        return f"the given chains disagree (split R-hat {r_hat:.3g})"
    if divergences >= MAX_DIVERGENT_SHARE * count:
        return f"the given fit has {divergences:,} divergences in {count:,} draws"
    return ""


def refuse_foreign(programs: Programs, hyper: Setting, chains: Chains) -> None:
    """Refuse draws that are of some other posterior."""
    chains = chains[:, :: math.ceil(chains[..., 0].size / MOST_CHECKED_DRAWS)]
    chains = chains[:, chains.shape[1] % 2 :]

    def log_density(points: Chains) -> np.ndarray:
        return programs.log_density(points[None], hyper[None])[0]

    with ThreadPoolExecutor(programs.exact.threads) as threads:
        pieces = np.array_split(chains, PIECES, 1)
        found = threads.map(lambda own: programs.slopes(own[None], hyper[None]), pieces)
        heights, gradients = (np.concatenate(each, 2)[0] for each in zip(*found, strict=True))
    if programs.kernels.hardware.precision != "float64" or not np.isfinite(heights).all():
        heights = log_density(chains)
    start = "The given draws are not from this model, data and base prior"
    if (impossible := np.mean(np.isneginf(heights))) > 0:
        raise StudyError(f"{start}: its density is 0 at {impossible:.1%} of them. {_ADVICE}")
    if misfit := stein.misfit(chains, heights, gradients, log_density):
        named = [f"'{site}'" for site in sites_at(programs, misfit.coordinates)][:NAMED_SITES]
        size = f"{misfit.score:.0f}" if misfit.score < 1000 else "over 1,000"
        raise StudyError(
            f"{start}: the {misfit.aspect} of {' and '.join(named)} is off by {size} Monte Carlo "
            f"errors. {_ADVICE}"
        )


class Survey:
    """What some draws cover of a posterior's modes, and how to start chains from them."""

    def __init__(
        self, programs: Programs, hyper: Setting, points: Points, learnt: Summits | None
    ) -> None:
        kernels, hyper = programs.kernels, hyper[None]
        some = points[np.linspace(0, len(points) - 1, FITTED_POINTS).astype(int)]
        [heights], slopes = programs.slopes(some[None], hyper)
        x, g = (np.nan_to_num(each - each.mean(1, keepdims=True)) for each in (some[None], slopes))
        fitted = metric.fit(x, g, np.ones((1, some.shape[1])), cautious=False)
        self.start = Start(Summits(some[-1:], hyper), fitted)
        log_mass = np.median(heights) + np.log(fitted.scale).sum(1) - LIGHTER
        reach = Reach(points.min(0)[None], points.max(0)[None], log_mass)

        summits = programs.summits(learnt)
        is_outside = reach.excludes(kernels.starter.offered(summits, hyper).position).any()
        self.misses_a_mode = False
        """Whether this posterior has mass that the draws lack."""
        if is_outside:
            rows, chains = warmup.begin(kernels, hyper, keys_for([0]), summits)
            if rows.size and chains.visits.missed(reach).any():
                self.misses_a_mode = bool(warmup.revisit(kernels, chains, reach)[1][0])
        is_outside |= reach.excludes(kernels.starter.carried(summits, hyper)).any()
        self.has_other_modes = self.misses_a_mode or (len(summits.positions) > 1 and is_outside)
        """Whether some prior of the design may have such mass."""
