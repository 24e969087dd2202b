"""The finished fits of a study, and the draws that are kept of them."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from sensitivity.columns import OK
from sensitivity.engine.fit import Fit, Fitted
from sensitivity.engine.rows import compared
from sensitivity.results.draws import DrawWriter, Slot
from sensitivity.stats.distance import Reference
from sensitivity.study.plan import Plan
from sensitivity.study.spec import FULL
from sensitivity.study.structures import FitKey, Structure


class Store:
    """`draws` has the design's values. The `featured` fits always get their own chains, and keep
    their `positions`."""

    def __init__(self, plan: Plan, featured: Iterable[FitKey]) -> None:
        self.fits: dict[FitKey, Fit] = {}
        self.draws = DrawWriter()
        self.featured, self.positions = set(featured), dict[FitKey, np.ndarray]()
        self.base = plan.settings[0].fits[FULL]
        self.shown = {setting.fits[FULL] for setting in plan.settings}
        self.references: dict[Structure, Reference] = {}
        """The base's draws, in the order of each structure's quantities."""
        self.notes: dict[tuple[str, FitKey], Any] = {}
        """What was costly to find out about a fit, by its purpose. An extension inherits it."""
        self._uncompared: list[FitKey] = []

    def add(self, key: FitKey, result: Fitted, block: Slot | None = None) -> None:
        """`block` has the values of the pool that a reweighted fit picks from."""
        fit = self.fits[key] = result.fit
        if key in self.featured and result.positions is not None:
            self.positions[key] = result.positions.copy()
        if key not in self.shown:
            return
        if result.values is not None:
            fit.slot = self.draws.add(result.values)
            fit.unthinned = None if result.unthinned is None else self.draws.add(result.unthinned)
        elif result.picks is not None and block is not None:
            fit.slot = self.draws.add_picks(block, result.picks)
        else:
            return
        if key == self.base:
            self.set_references(fit)
        self._uncompared += [] if result.is_compared else [key]
        while self.references and self._uncompared:
            if late := self.fits.get(key := self._uncompared.pop()):
                late.table = compared(late, self._pieces(late), self.references[key.structure])

    def forget_base(self) -> None:
        """Have every fit compared with the next base. Those with too few draws for that go."""
        self.references.clear()
        self.fits = {k: fit for k, fit in self.fits.items() if not fit.slot or fit.slot.bits == 64}
        self._uncompared = [key for key, fit in self.fits.items() if fit.slot]

    def _pieces(self, fit: Fit) -> Iterator[np.ndarray]:
        assert fit.slot is not None
        return (self.draws.read(each).reshape(each.quantities, -1) for each in fit.slot.pieces())

    def set_references(self, fit: Fit) -> None:
        reference = Reference.of(self._pieces(fit), fit.columns)
        places = self.base.structure.quantities.items()
        usable = {name: i for name, i in places if fit.flags.get(i, (OK,))[0] == OK}
        for structure in {key.structure for key in self.shown}:
            rows = np.array([usable.get(name, -1) for name in structure.quantities])
            self.references[structure] = reference.take(rows)
