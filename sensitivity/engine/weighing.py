"""Draw from a setting whose chains are caught in separate modes, with each at its right mass."""

from functools import partial

import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp, softmax

from runners import chains, randomness, weights
from runners.census import census
from runners.draws import Draws, Rows, Shares
from runners.folding import Fold
from runners.randomness import Keys, later
from runners.starts import Summits
from runners.target import Hyper, Positions
from sensitivity.engine.judging import Judgement, judge
from sensitivity.engine.programs import Programs

# A fold has a dense matrix for each mode, and beyond this its terms would hardly overlap.
MOST_COORDINATES = 200
# A mode's mass is known once it rests on this many draws.
LEAST_OVERLAP = 50
EXAMPLES = 64
# These lie beyond the keys that chains use, and before those of the bridge.
CENSUS_KEYS, FOLDED_KEYS, LABEL_KEYS = 2**29, 2**30, 3 * 2**29


def weighed(
    programs: Programs,
    hyper: Hyper,
    keys: Keys,
    effort: int,
    summits: Summits,
    row: int,
    places: Float[np.ndarray, "place coordinate"],
) -> Draws | None:
    """A `runners.chains.Rescue`, once the first five arguments are given."""
    if programs.model.size > MOST_COORDINATES:
        return None
    hyper, keys, kernels = hyper[[row]], keys[[row]], programs.kernels
    known = np.concatenate([places, kernels.starter.offered(summits, hyper).position[0]])
    if not (modes := census(kernels, hyper, later(keys, CENSUS_KEYS), known)):
        return None
    folded, packed = programs.folding.prepared(fold := Fold.of(modes), hyper)
    judging = partial(_judged, programs, fold, hyper, keys)
    for draws in chains.sample_briefly(folded, packed, later(keys, FOLDED_KEYS), effort, judging):
        notes, positions, shares = draws.notes
        [outcome] = draws.outcomes
        outcome = outcome._replace(gradients=outcome.gradients * len(modes), modes=len(modes))
        return Draws(np.array([row]), [outcome], positions, notes, shares=shares)
    return None


def _judged(
    programs: Programs, fold: Fold, hyper: Hyper, keys: Keys, rows: Rows, folded: Positions
) -> tuple[Float[np.ndarray, " setting"], tuple[Judgement, Positions, Shares]]:
    def terms(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        positions, logs = fold.unfolded(points.reshape(-1, points.shape[-1]))
        return positions, logs + programs.log_density(positions[None], hyper)[0]

    def log_density(points: np.ndarray, _: Hyper) -> np.ndarray:
        return np.reshape(logsumexp(terms(points)[1], 0), points.shape[:-1])

    options, logs = terms(folded)
    chances, count = softmax(logs, 0), logs.shape[1]
    [uniform] = randomness.uniform(later(keys, LABEL_KEYS + count), count)
    labels = (chances[:-1].cumsum(0) <= uniform).sum(0)
    positions = options[labels, np.arange(count)].reshape(folded.shape)
    needed, notes = judge(programs, hyper, keys, rows, positions, (folded, log_density))

    # Where a mode's term lies apart from the others, chains could keep clear of it unnoticed.
    within = softmax(logs - logsumexp(logs, 0), 1)
    lack = np.nan_to_num(LEAST_OVERLAP * np.vecdot(within, within).max(), nan=np.inf)
    examples = options[np.arange(len(options))[:, None], weights.resample(within, EXAMPLES)]
    shares = Shares(chances.mean(1)[None], labels[None], examples[None])
    return np.maximum(needed, lack), (notes, positions, shares)
