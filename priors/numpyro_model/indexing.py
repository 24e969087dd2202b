"""Refuse data that index outside a vector.

JAX clamps an index that is too large, and like NumPy it counts a negative one from the end. Either
silently gives one group the effect of another.
"""

from collections.abc import Collection, Sequence
from typing import Any

import jax
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

from priors.accesses import ONE_HOT, READ, Access, Replay, count_accesses
from priors.binding import Binding
from priors.checking import for_checks, run_once
from priors.errors import StudyError
from priors.numpyro_model.altering import Place, altered, arrays_of, trace_watched, trace_with
from priors.numpyro_model.audit import Audit
from priors.numpyro_model.density import Density, flatten
from priors.watching import UNTRACKED, Watch

_BEYOND_ANY_VECTOR = 2**30
_FROM_ZERO = "The codes already start at 0, so the model must not subtract 1."
_REMOVE_ROWS = "Remove those rows, or mask them in the model."


def refuse_out_of_range(audit: Audit, hyper: np.ndarray, coded: Collection[str] = ()) -> None:
    """`coded` names the data whose numbers stand for text."""
    arrays = arrays_of(audit.density.binding)
    if count_accesses(audit.traced.jaxpr) or any(map(_is_whole, arrays.values())):
        check = _Check(audit.density, hyper, arrays, coded)
        check.refuse_in_jax()
        check.refuse_in_numpy()


class _Check:
    def __init__(
        self, density: Density, hyper: np.ndarray, arrays: dict[Place, Any], coded: Collection[str]
    ) -> None:
        self.density, self.hyper, self.arrays, self.coded = density, hyper, arrays, coded
        random, shapes = np.random.default_rng(0), density.latent_shapes.values()
        self.position = [random.uniform(0.1, 0.9, shape).ravel() for shape in shapes]
        self.binding, self.watch = density.binding, Watch()
        self.program = self._watched(self.watch, self.binding)
        if self.program is None:
            self.watch, self.program = Watch(), trace_with(density, self.binding, self._outputs)

    def refuse_in_jax(self) -> None:
        if not count_accesses(self.program.jaxpr):
            return
        found, indices = self._indices(self.program)
        suspects = [i for i, access in enumerate(found) if _outside(access, indices[i]).size]
        if not suspects:
            return
        from_data = self._moved_by(list(self.arrays), indices) if self.arrays else set()
        for i in suspects:
            access, index = found[i], indices[i]
            # Data may also hide in the model's own code. More rows than elements is a grouping.
            is_grouping = access.kind == READ and index.size > access.size <= index.max()
            is_data = from_data is None or i in from_data
            if not (is_data or is_grouping) or not self._matters(i, access, suspects):
                continue
            place = self._blame(i, indices) if is_data else None
            if place is not None or is_grouping:
                raise StudyError(self._explain(place, access, index))

    def refuse_in_numpy(self) -> None:
        """NumPy itself refuses an index that is too large, so only negative ones are left."""
        if not self.watch.negatives or not self._any_index(*self.watch.negatives):
            return
        for origin, lowest in self.watch.negatives.items():
            if not self._any_index(origin) or self._is_masked(origin):
                continue
            if (name := self._source() if origin == UNTRACKED else origin) is not None:
                is_shifted = all(a.min() >= 0 for p, a in self.arrays.items() if p[1] == name)
                raise StudyError(
                    f"'{name}' gives the index {lowest}, which would count from the end of an "
                    f"array. {_FROM_ZERO if is_shifted else _REMOVE_ROWS}"
                )

    def _any_index(self, *origins: str) -> bool:
        """Whether negative numbers index an array, so that far lower ones run out of it."""
        self._watched(watch := Watch(shift=(frozenset(origins), _BEYOND_ANY_VECTOR)), self.binding)
        return watch.ran_out_of_range

    def _is_masked(self, origin: str) -> bool:
        """Whether the density stays as it is when the negative indices pick other elements."""

        def density(each: Any) -> Any:
            run = Replay().run
            return run_once(lambda c, x: run(each.jaxpr, c, x)[0], each.consts, self.position)

        moved = self._watched(Watch(shift=(frozenset([origin]), 1)), self.binding)
        return moved is not None and _agree([density(self.program), density(moved)])

    def _source(self) -> str | None:
        """The data that the untracked indices follow, if any."""
        for place in (place for place, array in self.arrays.items() if _is_whole(array)):
            self._watched(other := Watch(), altered(self.binding, [place]))
            if any(map(_differ, self.watch.untracked, other.untracked)):
                return _name(place)
        return None

    def _watched(self, watch: Watch, binding: Binding) -> Any:
        return trace_watched(self.density, binding, self._outputs, watch)

    def _outputs(self, density: Density, position: Any) -> Any:
        hyper = jax.numpy.asarray(self.hyper)
        trace, replacer = density.run(position, hyper)
        total = sum(density.parts_of(trace, position, hyper))
        if density.discrete:
            # The sum gives all of a site's elements one value, and so hides an index into them.
            random, sites = np.random.default_rng(0), density.discrete.items()
            codes = {name: random.integers(s.span.size, size=s.shape) for name, s in sites}
            terms = flatten(dict(density.terms_at(position, hyper)(codes)))
            total += jax.numpy.nan_to_num(terms, neginf=0.0).sum()
        return total, flatten(density.reported(trace, replacer))

    def _indices(self, program: Any) -> tuple[list[Access], list[np.ndarray]]:
        replay = Replay()

        def indices(constants: Any, position: Any) -> list[Any]:
            replay.run(program.jaxpr, constants, position)
            return replay.indices

        return replay.accesses, run_once(indices, program.consts, self.position)

    def _moved_by(self, places: list[Place], indices: list[np.ndarray]) -> set[int] | None:
        """The accesses whose indices follow these data; None if the model then takes other steps."""
        other = self._watched(Watch(), altered(self.binding, places))
        if other is None or _steps(other) != _steps(self.program):
            return None
        return {
            i for i, moves in enumerate(map(_differ, indices, self._indices(other)[1])) if moves
        }

    def _matters(self, i: int, access: Access, suspects: Sequence[int]) -> bool:
        """Padding under a mask does not, and an index that the parameters choose is no datum."""

        def outputs(target: Any, position: Any, constants: Any) -> list[Any]:
            replay = Replay(dict.fromkeys(suspects, np.int64(0)) | {i: target})
            return [*replay.run(self.program.jaxpr, constants, position), replay.indices[i]]

        arguments = self.position, self.program.consts
        jaxpr = jax.make_jaxpr(outputs)(np.int64(0), *arguments).jaxpr
        if any(dce_jaxpr(jaxpr, [False, False, True])[1][1 : 1 + len(self.position)]):
            return False
        # What is only reported of masked rows may be anything, so the density decides if it can.
        deciding = 0 if dce_jaxpr(jaxpr, [True, False, False])[1][0] else 1
        evaluate = for_checks(lambda *a: outputs(*a)[deciding], np.int64(0), *arguments)
        targets = np.unique(np.linspace(0, access.size - 1, 5).astype(np.int64))
        return not _agree([evaluate(target, *arguments) for target in targets])

    def _blame(self, i: int, indices: list[np.ndarray]) -> Place | None:
        """Of the data that move an index, the one that holds its values before any other."""

        def holds(place: Place) -> bool:
            values = np.unique(indices[i])
            return any(np.isin(values + shift, self.arrays[place]).all() for shift in (0, 1, -1))

        for place in sorted(self.arrays, key=lambda place: not holds(place)):
            moved = self._moved_by([place], indices)
            if holds(place) if moved is None else i in moved:
                return place
        return None

    def _explain(self, place: Place | None, access: Access, index: np.ndarray) -> str:
        outside = _outside(access, index)
        worst = outside.min() if outside.min() < 0 else outside.max()
        fact = f"the index {int(worst)}, outside a vector of {access.size} counted from 0."
        advice = "Make the vector longer, or correct the index."
        if (index if place is None else self.arrays[place]).min() == 1 and worst == access.size:
            advice = "It starts at 1, as R and Stan count; subtract 1."
        if place is None:
            return f"The model uses {fact} {advice}"
        name, column = _name(place), self.arrays[place]
        if np.isnan(column).any():
            return f"'{name}' is used as an index, but has missing values. {_REMOVE_ROWS}"
        if worst < 0:
            is_shifted = worst == -1 and column.min() == 0
            advice = _FROM_ZERO if is_shifted else _REMOVE_ROWS
        elif name in self.coded:
            advice = (
                "Its levels are those of the whole study, so give the model their number, as in "
                f'count = {{ levels = "{name}" }} under [data].'
            )
        elif worst in column and worst > access.size >= len(ids := np.unique(column)):
            listed = ", ".join(f"{each:.0f}" for each in ids[:5]) + ", …" * (len(ids) > 5)
            advice = f"To turn ids into codes, add {name} = [{listed}] under [levels]."
        verb = "holds" if (column == worst).any() else "gives"
        return f"'{name}'{f' in {place[0]}' * bool(place[0])} {verb} {fact} {advice}"


def _outside(access: Access, index: np.ndarray) -> np.ndarray:
    """The values outside the axis, unless they are a usual way to leave rows out."""
    is_outside = (index < 0) | (index >= access.size)
    if access.is_guarded or not is_outside.any():
        return np.zeros(0)
    outside = np.unique(index[is_outside])
    # A reference level has no dummy, and a sum by groups skips -1. Then no element goes unused.
    skipped = [[-1], [access.size]] if access.kind == ONE_HOT else [[-1]]
    is_complete = len(np.unique(index)) == access.size + 1
    is_left_out = access.kind != READ and is_complete and outside.tolist() in skipped
    return np.zeros(0) if is_left_out else outside


def _name(place: Place) -> str:
    return ".".join(map(str, place[1:]))


def _steps(program: Any) -> list[Any]:
    return [equation.primitive for equation in program.jaxpr.eqns]


def _differ(index: np.ndarray, other: np.ndarray) -> bool:
    """An index that only changes its length may be a plain count of the rows."""
    return index.shape == other.shape and bool((index != other).any())


def _agree(results: list[np.ndarray]) -> bool:
    return bool(np.isfinite(results[0]).any()) and all(
        np.allclose(results[0], each, rtol=1e-13, atol=0, equal_nan=True) for each in results
    )


def _is_whole(array: np.ndarray) -> bool:
    # The first few values settle it for most arrays, and save a copy of a large one.
    parts = array.flat[:64], array
    return array.dtype.kind in "iu" or all((part == np.round(part)).all() for part in parts)
