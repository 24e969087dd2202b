"""Replace parts of another library for a while, and put them back."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

Patch = tuple[Any, str, Callable[..., Any]]
"""An object, the name of one of its functions, and what to call in its place. The replacement
takes the original first."""


class Patches:
    """Replacements that act only in the threads that are inside `applied`."""

    def __init__(self, *patches: Patch) -> None:
        self._patches, self._lock = patches, threading.Lock()
        self._depths: dict[int, int] = {}
        self._undo: list[Callable[[], None]] = []

    @property
    def is_applied(self) -> bool:
        return threading.get_ident() in self._depths

    @contextmanager
    def applied(self) -> Iterator[None]:
        thread = threading.get_ident()
        with self._lock:
            if not self._depths:
                self._undo = [self._install(*patch) for patch in self._patches]
            self._depths[thread] = self._depths.get(thread, 0) + 1
        try:
            yield
        finally:
            with self._lock:
                self._depths[thread] -= 1
                if not self._depths[thread]:
                    del self._depths[thread]
                while self._undo and not self._depths:
                    self._undo.pop()()

    def _install(
        self, owner: Any, name: str, replacement: Callable[..., Any]
    ) -> Callable[[], None]:
        original, is_own = getattr(owner, name), name in vars(owner)

        def either(*arguments: Any, **keywords: Any) -> Any:
            if self.is_applied:
                return replacement(original, *arguments, **keywords)
            return original(*arguments, **keywords)

        setattr(owner, name, either)
        return partial(setattr, owner, name, original) if is_own else partial(delattr, owner, name)
