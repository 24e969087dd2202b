"""Make sure that Ctrl-C stops the work, and only where it is safe to stop.

Python raises KeyboardInterrupt in whatever code is running. A finalizer or a callback of the garbage
collector, which JAX installs, then drops it, and compiled code may turn it into another error.
"""

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

REPEAT_SECONDS = 0.1


class Interruptible:
    """Within it, an interrupt is raised again and again until it gets out.

    It does nothing outside the main thread, or where the caller handles the signal.
    """

    def __init__(self) -> None:
        self.is_pressed = self.is_held = self._is_repeat = False
        self._left = threading.Event()
        self._repeater = threading.Thread(target=self._repeat, daemon=True)

    def __enter__(self) -> None:
        if _handler() is signal.default_int_handler:
            self._repeater.start()
            signal.signal(signal.SIGINT, self)
            self._report_dropped, sys.unraisablehook = sys.unraisablehook, self._note_dropped

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.is_held = True
        if self._repeater.is_alive():
            self._left.set()
            self._repeater.join()
            sys.unraisablehook = self._report_dropped
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if self.is_pressed and not isinstance(error, KeyboardInterrupt):
            raise KeyboardInterrupt from None

    def __call__(self, _: int, frame: FrameType | None) -> None:
        is_repeat, self._is_repeat, self.is_pressed = self._is_repeat, False, True
        # Raised in this module, it would leave the handler installed.
        is_here = frame is not None and frame.f_globals is globals()
        if not (self.is_held or is_here or (is_repeat and is_interrupted())):
            raise KeyboardInterrupt

    def _repeat(self) -> None:
        while not self._left.wait(REPEAT_SECONDS):
            if self.is_pressed:
                self._is_repeat = True
                _thread.interrupt_main()

    def _note_dropped(self, dropped: Any) -> None:
        if dropped.exc_type is KeyboardInterrupt:
            self.is_pressed = True
        else:
            self._report_dropped(dropped)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Within `Interruptible`, do a short step wholly or not at all."""
    stop_if_pressed()
    if not isinstance(watch := _handler(), Interruptible):
        yield
        return
    try:
        watch.is_held = True
        yield
    finally:
        watch.is_held = False


def is_interrupted() -> bool:
    """Whether the running code is cleaning up after an interrupt."""
    error = sys.exception()
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


def stop_if_pressed() -> None:
    """Raise an interrupt that is being held back, at a point where that is safe."""
    if isinstance(watch := _handler(), Interruptible) and watch.is_pressed:
        raise KeyboardInterrupt


def _handler() -> object:
    is_main = threading.current_thread() is threading.main_thread()
    return signal.getsignal(signal.SIGINT) if is_main else None
