"""What a run leaves behind, so that it can be extended. All that is large waits on disk."""

import pickle
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from runners.devices import Hardware
from runners.starts import Summits
from sensitivity.engine.fit import Fit
from sensitivity.engine.pool import Anchor
from sensitivity.engine.programs import Job, Programs
from sensitivity.results.disk import writing_to
from sensitivity.study.plan import Plan
from sensitivity.study.structures import Structure
from sensitivity.study.twins import marks_of

BYTES_IN_MEMORY = 2**20
# Compiled programs are large, so only the latest runs keep theirs. The others load them again.
RUNS_WITH_PROGRAMS = 2


class Pooled(NamedTuple):
    """What a `Pooler` knew, by row."""

    sampled: list[int]
    suspect: set[int]
    anchors: dict[int, Anchor]
    reweighted: list[int]


@dataclass
class Work:
    """One structure's fits, and what else is known of them, by row."""

    learnt: Summits | None
    fits: dict[int, Fit] = field(default_factory=dict)
    positions: dict[int, np.ndarray] = field(default_factory=dict)
    ends: dict[int, np.ndarray] = field(default_factory=dict)
    notes: dict[tuple[str, int], Any] = field(default_factory=dict)
    pools: list[Pooled] = field(default_factory=list)


class Finished:
    """It never changes, so a result can be extended in several ways."""

    def __init__(
        self,
        plan: Plan,
        checked: list[int],
        hardware: Hardware,
        programs: dict[Structure, Programs],
        work: dict[Structure, Work],
    ) -> None:
        self.plan, self.hardware, self.marks = plan, hardware, marks_of(work)
        self.checked = checked
        """The settings that were given chains of their own, for the checks."""
        self.jobs: dict[Structure, Job] = {each: own.job for each, own in programs.items()}
        self.programs: Mapping[Structure, Programs] = programs
        self._lock = threading.Lock()
        self._file = tempfile.SpooledTemporaryFile(BYTES_IN_MEMORY, prefix="sensitivity-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        with writing_to(f"the fits to the temporary folder {tempfile.gettempdir()} (TMPDIR)"):
            pickle.dump(list(work.values()), self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        _LATEST.append(weakref.ref(self))
        if len(_LATEST) > RUNS_WITH_PROGRAMS and (oldest := _LATEST.popleft()()):
            oldest.programs = weakref.WeakValueDictionary(oldest.programs)

    def work(self) -> dict[Structure, Work]:
        """A copy, which is the caller's to change."""
        with self._lock:
            self._file.seek(0)
            return dict(zip(self.marks, pickle.load(self._file), strict=True))


_LATEST: deque[weakref.ref[Finished]] = deque()
