"""Fit the coordinates of a hierarchy to its likelihood, from a short run under the base prior.

In good coordinates the gradient of the log density is -y at y. What is left over is put down to
the likelihood. So a level whose effects are only the means of another's gets its share too.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from priors.parts import coordinates_of
from priors.standardising.fitting import Misfit, corrected, strengthened
from priors.standardising.form import Form, Likelihood, Prior, Vector, times
from priors.standardising.model import Coordinates, Standardised
from runners import modes, warmup
from runners.ensemble import Kernels, advance
from runners.kernels import BLOCK
from runners.programs import Pointwise
from runners.randomness import keys_for
from sensitivity.engine.programs import Programs

MOST_RUNS = 4
# A run is the last if its fit changes the scale of no coordinate by more than this factor.
SETTLED = 2.0
TUNING, MOST_STEPS = warmup.Tuning("hmc", 0.8, (BLOCK,)), 64
POINTS = 64
# Curvature is a difference of gradients over this share of a standard coordinate's sd.
NUDGE = 0.03
# The information is tried at these multiples. One replaces the first if it divides the variance of
# the parents' gradients by `LEAST_GAIN`.
STRENGTHS = (1.0, 0.0, 0.125, 8.0, 512.0)
LEAST_GAIN = 1.5

Points = Float[np.ndarray, "point coordinate"]


class _Sample(NamedTuple):
    """Points in the model's own coordinates, and each level's prior at them."""

    own: Points
    priors: list[Prior]


@np.errstate(all="ignore")
def fitted(programs: Programs, known: Points | None = None) -> Standardised:
    """`known` draws, in the coordinates of `programs`, take the place of the runs."""
    pilot = _Pilot(programs)
    for _ in range(MOST_RUNS):
        if (points := pilot.explored() if known is None else known) is None:
            return pilot.model
        before, (pilot, sample) = pilot, pilot.refitted(points)
        known = None if known is None else pilot.standard(sample)
        if not abs(pilot.log_rates(sample) - before.log_rates(sample)).max() > np.log(SETTLED):
            break
    for level in reversed(range(len(pilot.model.levels))):
        pilot = pilot.rescaled(level, sample)
    return pilot.model


class _Pilot:
    def __init__(self, programs: Programs, locate: Pointwise | None = None) -> None:
        assert isinstance(programs.model, Standardised)
        self.programs, self.model = programs, programs.model
        self.kernels: Kernels = programs.kernels
        self.hyper, self.keys = self.model.reference[None], keys_for([0])
        self._coordinates = self.model.coordinates
        self._ends = np.cumsum([0, *self._coordinates.sizes])
        self._rivals = np.array(
            [
                i
                for place in self._coordinates.rivals
                for i in range(*self._ends[place : place + 2])
            ],
            int,
        )
        self._locating = programs.pointwise(self._coordinates, _located, most=POINTS)
        if locate is not None:
            self._locating.adopt(locate)

    def explored(self) -> Points | None:
        """Rough draws, from the chains that are where the mass is."""
        rows, chains = warmup.begin(self.kernels, self.hyper, self.keys, None)
        if not rows.size:
            return None
        chains = warmup.tune(self.kernels, chains, TUNING)
        chains, block = advance(self.kernels.hmc, chains, np.zeros(BLOCK), max_steps=MOST_STEPS)
        is_kept = ~modes.negligible(modes.locate(block, chains.metric.scale))[0]
        draws = np.concatenate(block.position[0, is_kept].swapaxes(0, 1))
        return draws[np.linspace(0, len(draws) - 1, POINTS).astype(int)]

    def refitted(self, points: Points) -> tuple["_Pilot", _Sample]:
        sample = _Sample(*self._locating.at(points, self.hyper))
        left_over, crossed = self._left_over(points), []
        for column in self._rivals:
            # A rival moves, and the effects stay.
            own, nudge = sample.own.copy(), NUDGE * sample.own[:, column].std()
            own[:, column] += nudge
            moved = self._left_over(self.standard(sample._replace(own=own)))
            crossed.append((moved - left_over) / nudge)
        levels = range(len(sample.priors))
        found = [self._likelihood(i, points, sample, left_over, crossed) for i in levels]
        return self._with(found), sample

    def rescaled(self, level: int, sample: _Sample) -> "_Pilot":
        """Where effects are confounded, each alone looks better known than it is. The parents move
        most freely in the coordinates in which their gradients vary least."""
        known, parents = self.model.likelihoods, self.model.levels[level].parents
        is_parent = coordinates_of(self.model.latent_shapes, parents)
        pilots = [
            self._with([*known[:level], strengthened(known[level], by), *known[level + 1 :]])
            for by in STRENGTHS
        ]
        slopes = (each._slopes(each.standard(sample))[:, is_parent] for each in pilots)
        # Each coordinate counts by the least variance that it has in any, as a ratio.
        variances = np.array([each.var(0) for each in slopes])
        excess = np.log(np.nan_to_num(variances / np.fmin.reduce(variances), nan=np.inf)).max(1)
        return pilots[np.argmin(excess + np.log(LEAST_GAIN) * np.not_equal(STRENGTHS, 1))]

    def log_rates(self, sample: _Sample) -> Float[np.ndarray, " effect"]:
        """How much narrower than its prior each effect is taken to be, on average."""
        roots = (self._form(level, sample).root for level in range(len(sample.priors)))
        return np.hstack([np.log(row[i]).mean(0) for root in roots for i, row in enumerate(root)])

    def standard(self, sample: _Sample) -> Points:
        found = sample.own.copy()
        for level in range(len(sample.priors)):
            self._place(level, self._form(level, sample).standard(self._own(level, sample)), found)
        return found

    def _form(self, level: int, sample: _Sample) -> Form:
        likelihood = self.model.likelihoods[level].given(sample.own[:, self._rivals])
        return Form.of(sample.priors[level], likelihood)

    def _likelihood(
        self, level: int, points: Points, sample: _Sample, left_over: Points, crossed: list[Points]
    ) -> Likelihood:
        """`crossed` has the rate at which each rival changes what is `left_over` at the points."""
        form, rng = self._form(level, sample), np.random.default_rng(level)
        steps = [NUDGE * rng.choice([-1, 1], each.shape) for each in self._cut(level, points)]
        change = self._left_over(points + self._place(level, steps, 0 * points)) - left_over

        def stacked(vector: Vector) -> Float[np.ndarray, "point block component"]:
            return np.stack([np.broadcast_to(each, steps[0].shape) for each in vector], -1)

        def effects_moved(step: Vector) -> np.ndarray:
            return stacked(times(form.prior.factor, form.own_step(step)))

        # The derivative of the effects by the standard coordinates, transposed.
        rates = np.stack([effects_moved(list(unit)) for unit in np.eye(len(steps))], -2)
        gaps = np.stack([stacked(self._cut(level, x)) for x in (left_over, change, *crossed)], -1)
        gaps /= form.prior.power[..., None, None]
        is_known = np.isfinite(gaps).all((2, 3)) & np.isfinite(np.linalg.slogdet(rates)[1])
        rates = np.where(is_known[..., None, None], rates, np.eye(len(steps)))
        effects = stacked(times(form.prior.factor, self._own(level, sample)))
        found = effects, effects_moved(steps), *np.moveaxis(np.linalg.solve(rates, gaps), -1, 0)
        effects, moved, slope, change, *rest = np.where(is_known[..., None], found, 0)
        crossing = np.reshape(rest, (len(crossed), *slope.shape))
        rivals = sample.own[:, self._rivals]
        misfit = Misfit(effects, rivals, form.prior.power, slope, moved, change, crossing)
        return corrected(self.model.likelihoods[level], misfit)

    def _left_over(self, points: Points) -> Points:
        return self._slopes(points) + points

    def _slopes(self, points: Points) -> Points:
        return self.kernels.starter.climb(points, self.hyper)[0].logdensity_grad

    def _with(self, likelihoods: list[Likelihood]) -> "_Pilot":
        model = self.model.with_likelihoods(likelihoods)
        return _Pilot(self.programs.with_model(model), self._locating)

    def _columns(self, level: int) -> slice:
        place = self._coordinates.layouts[level].place
        return slice(*self._ends[place : place + 2])

    def _own(self, level: int, sample: _Sample) -> Vector:
        return self._coordinates.layouts[level].cut(sample.own[:, self._columns(level)])

    def _cut(self, level: int, points: Points) -> Vector:
        return self.model.levels[level].blocks.cut(points[:, self._columns(level)])

    def _place(self, level: int, vector: Vector, points: Points) -> Points:
        points[:, self._columns(level)] = self.model.levels[level].blocks.joined(vector)
        return points


def _located(coordinates: Coordinates, position: Any, hyper: Any) -> tuple[Any, list[Prior]]:
    return coordinates.own(position, hyper)[::2]
