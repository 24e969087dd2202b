"""The Fisher information about one number, when the other parameters are unknown too."""

import numpy as np
from jaxtyping import Float

from priors.errors import first_line
from runners.randomness import random_bits
from sensitivity.analyses.margins.evaluating import Evaluator
from sensitivity.stats.curve import BATCHES, Curve
from sensitivity.stats.line import Line
from sensitivity.stats.prior_ess import LEAST_NODES, NODES, Information, nodes_about

MOST_SIZE, MOST_GRADIENT_BYTES = 400, 2**29
# The products of gradients may cost this many times what the likelihood does.
MOST_PASSES = 400_000
# The ridge lets other parameters be unidentified. A variance that it inflates so much is its doing.
RIDGE, MOST_INFLATION = 1e-13, 1e9
# Simulated scores that miss a mean of 0 by this many errors have missed rare events.
MOST_DRIFT = 6.0
OF_HIERARCHY = "it sets the spread of other parameters, so it is not measured in observations"
UNIDENTIFIED = "the data alone give no Fisher information on it"


class Informer:
    """The other parameters are at their medians among `points`, which are draws."""

    def __init__(
        self,
        evaluator: Evaluator,
        hyper: np.ndarray,
        points: Float[np.ndarray, "draw coordinate"],
        seed: int,
    ) -> None:
        self._evaluator, self._hyper, margins = evaluator, hyper, evaluator.margins
        self._free, size = np.flatnonzero(~margins.held), points.shape[1]
        self._centre, self._bits = np.median(points, 0), random_bits(seed, BATCHES + 1)
        count = sum(len(own.places) for own in margins.sites.values() if not own.shapes_others)
        self._obstacle = margins.why_no_information
        is_large = size > MOST_SIZE or 8 * size * margins.information_rows > MOST_GRADIENT_BYTES
        if is_large or NODES * count * (size + 50) > MOST_PASSES:
            self._obstacle = self._obstacle or "the model is too large for its Fisher information"
        batches = np.array([np.median(each, 0) for each in np.array_split(points, BATCHES)])
        self._errors = (batches - self._centre) / np.sqrt(BATCHES - 1)
        try:
            if count and not self._obstacle:
                self._at(self._centre[None], self._bits[:1])
        except (TypeError, NotImplementedError) as error:
            # A rule for the gradient alone, as an ODE solver has, gives no forward derivative.
            self._obstacle = f"the Fisher information could not be derived: {first_line(error)}"

    def __call__(self, place: int, curve: Curve, draws: np.ndarray) -> Information | str:
        """The information, or why there is none."""
        if place not in self._free or self._obstacle:
            return self._obstacle if place in self._free else OF_HIERARCHY
        # The first is the centre, and the others differ from it as another run's would.
        nearby, line = self._centre + np.pad(self._errors, ((1, 0), (0, 0))), curve.line
        nearby[:, place] = self._centre[place]
        columns = np.array([self._solved(each, place) for each in self._at(nearby, self._bits)[0]])
        if not np.isfinite(columns).all():
            return UNIDENTIFIED
        variances = columns[:, place]
        error = np.sqrt(np.mean(np.log(variances[1:] / variances[0]) ** 2))
        direction = columns[0] / variances[0]
        _, _, [units], [step] = self._at(nearby[:1], self._bits[:1], direction)
        step *= np.exp(line.log_stretch(line.free(self._centre[place])))

        nodes = nodes_about(line, np.median(draws), draws.std())
        points = np.tile(self._centre, (len(nodes), 1))
        points[:, place] = line.value(nodes)
        matrices, drifts, *_ = self._at(points, self._bits[:1].repeat(len(nodes), 0))
        variances = np.array([self._solved(each, place)[place] for each in matrices])
        with np.errstate(all="ignore"):
            logs = 2 * line.log_stretch(nodes) - np.log(variances * units)
        # Keep the run of good nodes around the posterior.
        runs = (is_bad := ~np.isfinite(logs) | (drifts[:, place] > MOST_DRIFT)).cumsum()
        kept = ~is_bad & (runs == runs[np.abs(nodes - np.median(draws)).argmin()])
        if kept.sum() < LEAST_NODES:
            return UNIDENTIFIED
        tilt = self._tilt(place, direction, line, draws)
        return Information(line, nodes[kept], logs[kept], float(error), float(step), tilt)

    def _tilt(self, place: int, direction: np.ndarray, line: Line, draws: np.ndarray) -> float:
        ends = np.median(draws) + draws.std() * np.array([-0.5, 0.5])
        moves = line.value(ends)[:, None] - self._centre[place]
        alone = np.arange(len(direction)) == place
        points = self._centre + np.vstack([moves * direction, moves * alone])
        matrices = self._at(points, self._bits[:1].repeat(len(points), 0))[0]
        logs = np.log([self._solved(each, place)[place] for each in matrices])
        return float(np.nan_to_num(logs @ [1, -1, -1, 1] / draws.std()))

    def _at(
        self, points: np.ndarray, bits: np.ndarray, direction: np.ndarray | float = 0.0
    ) -> tuple[np.ndarray, ...]:
        hyper = np.tile(self._hyper, (len(points), 1))
        return tuple(self._evaluator.information(bits, points, 0 * points + direction, hyper))

    @np.errstate(all="ignore")
    def _solved(self, matrix: np.ndarray, place: int) -> np.ndarray:
        """A column of the inverse, with the held places known; NaN if the place is not identified."""
        found, scales = np.zeros(len(matrix)), np.sqrt(matrix.diagonal()[self._free])
        used, scales = self._free[scales > 0], scales[scales > 0]
        scaled = matrix[np.ix_(used, used)] / scales / scales[:, None] + RIDGE * np.eye(len(used))
        if not np.isfinite(scaled).all():
            return found * np.nan
        solved = np.linalg.solve(scaled, wanted := (used == place).astype(float))
        found[used] = solved / scales / (scales @ wanted)
        return found if 0 < solved @ wanted < MOST_INFLATION else found * np.nan
