"""The programs that evaluate one structure's `Margins`."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from priors.margins import VALUES, Margins
from runners.programs import Program, apply
from runners.randomness import EXAMPLE_BITS, as_key
from runners.target import Hyper
from sensitivity.engine.programs import Programs
from sensitivity.stats.line import Line
from sensitivity.stats.tabulated import Tabulated, tabulate

PRIORS_PER_CALL = 8
# Earlier data can put a narrow peak anywhere.
ROUNDS, ROUNDS_WITH_FACTORS = 2, 4

Point = Float[np.ndarray, " coordinate"]


class Evaluator:
    """A site's priors are listed setting by setting, and within a setting column by column."""

    def __init__(self, margins: Margins, programs: Programs) -> None:
        self.margins, self._hardware = margins, programs.exact
        self._point, self._hyper = programs.example
        self._log_priors: dict[str, Program] = {}

    def _program(
        self, function: Any, model: Any, *example: Any, width: int = 1, optimisation: int = 1
    ) -> Program:
        example = (*example, self._hyper)
        return Program(function, model, example, width, self._hardware, optimisation)

    @cached_property
    def outlines(self) -> Program:
        return self._program(apply, self.margins.outlines, width=PRIORS_PER_CALL, optimisation=0)

    @cached_property
    def log_rest(self) -> Program:
        return self._program(apply, self.margins.log_rest, self._point, optimisation=0)

    @cached_property
    def quantities(self) -> Program:
        return self._program(apply, self.margins.quantities, self._point, optimisation=0)

    @cached_property
    def information(self) -> Program:
        example = EXAMPLE_BITS, self._point, self._point
        return self._program(_information, self.margins.information, *example)

    def log_priors(
        self, site: str, hyper: Hyper, point: Point, values: Float[np.ndarray, "prior value"]
    ) -> Float[np.ndarray, "prior value"]:
        columns, count = self.margins.sites[site].columns, values.shape[1]
        if site not in self._log_priors:
            shapes = {name: (VALUES, own.columns) for name, own in self.margins.sites.items()}
            self._log_priors[site] = self._program(
                partial(_log_prior, site, shapes),
                self.margins.log_priors,
                *(np.zeros(shapes[site]), self._point),
                width=PRIORS_PER_CALL,
            )
        values = np.pad(values, ((0, 0), (0, -count % VALUES)), "edge")
        lanes = values.reshape(len(hyper), columns, -1, VALUES).transpose(0, 2, 3, 1)
        flat = lanes.reshape(-1, VALUES, columns)
        points = np.broadcast_to(point, (len(flat), len(point)))
        logs = self._log_priors[site](flat, points, hyper.repeat(lanes.shape[1], 0))
        return logs.reshape(lanes.shape).transpose(0, 3, 1, 2).reshape(values.shape)[:, :count]

    def line(self, site: str, hyper: Hyper) -> Line:
        low, high, _ = self.outlines(hyper)[site]
        return Line(low.reshape(-1, 1), high.reshape(-1, 1))

    def tabulated(self, site: str, hyper: Hyper, point: Point) -> Tabulated:
        centres = self.outlines(hyper)[site][2].swapaxes(1, 2)
        log_density: Callable[..., np.ndarray] = partial(self.log_priors, site, hyper, point)
        rounds = ROUNDS_WITH_FACTORS if self.margins.sites[site].has_factors else ROUNDS
        line = self.line(site, hyper)
        return tabulate(log_density, line, centres.reshape(len(line.low), -1), rounds)

    def is_tied(self, site: str, hyper: Hyper, points: np.ndarray) -> np.ndarray:
        """Whether a factor makes each prior's shape depend on the other sites, at some `points`."""
        margin = self.margins.sites[site]
        if not margin.has_factors:
            return np.zeros(len(hyper) * margin.columns, bool)
        values = np.tile(points[:, margin.places[0]], (len(hyper), 1))
        first, second = (self.log_priors(site, hyper, point, values) for point in points[:2])
        with np.errstate(invalid="ignore"):
            change = first - second
            return np.fmax.reduce(change, 1) - np.fmin.reduce(change, 1) > 1e-6


def _log_prior(
    site: str, shapes: dict[str, tuple[int, int]], log_priors: Any, values: Any, *rest: Any
) -> Any:
    """One trace serves every site, and the compiler drops the others."""
    every = {name: jnp.zeros(shape) for name, shape in shapes.items()}
    return log_priors(every | {site: values}, *rest)[site]


def _information(information: Any, bits: Any, *rest: Any) -> Any:
    return information(as_key(bits), *rest)
