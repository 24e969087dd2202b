"""Tell the user how far a long run has got."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

PROGRESS_DELAY_SECONDS = 2
LOG_SECONDS = 30


@contextmanager
def progress_bar(total: int, wanted: bool | None) -> Iterator[Callable[[int], Any]]:
    """Advances a bar with the time left, on long runs. A log gets a plain line now and then."""
    if wanted is False:
        yield lambda _: None
        return
    if not (wanted or sys.stderr.isatty() or "ipykernel" in sys.modules):
        with _logged(total) as advance:
            yield advance
        return
    from tqdm.auto import tqdm

    options = {"delay": PROGRESS_DELAY_SECONDS, "leave": False, "smoothing": 0.1}
    with tqdm(total=total, unit=" fits", **options) as bar:
        yield bar.update


@contextmanager
def _logged(total: int) -> Iterator[Callable[[int], Any]]:
    """A thread writes the lines, since a single fit may take longer than the time between them."""
    done, start, has_ended = list[int](), time.monotonic(), threading.Event()

    def write() -> None:
        while not has_ended.wait(LOG_SECONDS):
            seconds = time.monotonic() - start
            line = f"{sum(done):,} of {total:,} fits done in {seconds:,.0f} s"
            print(line, file=sys.stderr, flush=True)

    threading.Thread(target=write, daemon=True).start()
    try:
        yield done.append
    finally:
        has_ended.set()
