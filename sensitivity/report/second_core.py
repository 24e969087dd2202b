"""Draw a report's plots on a second core.

Matplotlib holds the interpreter's lock, and a process with JAX in it cannot fork. So another process
starts early, loads the saved result when told to, and draws from the last plot backwards. The first
process never waits for it: it takes what is finished, and draws the rest itself.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

# It gets our search path, on which no file of the user's hides our packages.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class SecondCore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *sys.path],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            # Whatever fails there is met again, and reported, in this process.
            stderr=subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )

    def begin(self, result: Path, formats: Sequence[str], show_priors: bool) -> None:
        from matplotlib import rcParams

        # A model's file may have changed the style. Reading the backend would start one.
        style = {key: rcParams[key] for key in rcParams if key != "backend"}
        job = result.absolute(), self._folder, formats, show_priors, style
        assert self.process.stdin
        with suppress(OSError), self.process.stdin as pipe:
            pipe.write(pickle.dumps(job))

    def finished(self, stem: str) -> dict[str, bytes]:
        """A plot's content in each format, or nothing if it is not ready."""
        files = (self._folder / stem).glob("*")
        return {file.name: file.read_bytes() for file in files}

    def stop(self) -> None:
        with self.process:
            self.process.kill()


@contextmanager
def second_core() -> Iterator[SecondCore | None]:
    """None where there is only one."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    if cores == 1:
        yield None
        return
    with tempfile.TemporaryDirectory(prefix="sensitivity-") as folder:
        core = SecondCore(Path(folder))
        try:
            yield core
        finally:
            core.stop()


def serve() -> None:
    import h5py  # noqa: F401  (loaded while there is nothing else to do)
    from matplotlib import rcParams

    from sensitivity.plots.gallery import standard_plots
    from sensitivity.report.pictures import Renderer, by_stem
    from sensitivity.results import storage
    from sensitivity.results.record import Record

    result, folder, formats, show_priors, style = pickle.load(sys.stdin.buffer)
    rcParams.update(style)
    plots = by_stem(standard_plots(Record(*storage.read(result)), show_priors))
    renderer, partial = Renderer(), folder / ".partial"
    for stem, plot in reversed(plots.items()):
        partial.mkdir()
        for suffix, content in renderer.contents(plot, formats).items():
            (partial / suffix).write_bytes(content)
        partial.rename(folder / stem)
