"""Load a model from a file, so that its modules and ours never see each other."""

import functools
import importlib
import os
import pkgutil
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sensitivity
from priors.errors import StudyError, first_line, unknown
from priors.isolation import MODEL_LOCK, forget_traces
from sensitivity.study.front_ends import is_foreign, translated

_OURS = {"priors", "runners", "sensitivity"}


class _Module(types.ModuleType):
    """A user's module. It is pickled whole: by name, a worker would take our `priors` for theirs."""

    def __reduce__(self) -> tuple[Any, ...]:
        contents = {name: value for name, value in vars(self).items() if name != "__builtins__"}
        return types.ModuleType, (self.__name__,), contents


class _Folder:
    """A folder of the user's modules, which are importable only while their code runs."""

    def __init__(self, path: Path) -> None:
        self.path = str(path)
        importlib.invalidate_caches()
        names = {module.name for module in pkgutil.iter_modules([self.path])}
        self.names = names - sys.stdlib_module_names - {n for n in _OURS if self._is_ours(n)}
        self.modules: dict[str, types.ModuleType] = {}

    def _is_ours(self, name: str) -> bool:
        return Path(self.path, name) == Path(__file__).resolve().parents[2] / name

    def _take_from_sys(self) -> dict[str, types.ModuleType]:
        names = [name for name in list(sys.modules) if name.partition(".")[0] in self.names]
        return {name: sys.modules.pop(name) for name in names}

    @contextmanager
    def importable(self) -> Iterator[None]:
        with MODEL_LOCK:
            others = self._take_from_sys()
            sys.modules.update(self.modules)
            sys.path.insert(0, self.path)
            try:
                yield
            finally:
                sys.path.remove(self.path)
                self.modules = self._take_from_sys()
                sys.modules.update(others)
                for module in self.modules.values():
                    if type(module) is types.ModuleType:
                        module.__class__ = _Module


class ModelLoader:
    """Turns "model.py:name", or a PyMC or Bambi model, into a function. Each file runs once."""

    def __init__(self, folder: Path) -> None:
        forget_traces()
        self.folder = folder
        self._files: dict[Path, tuple[_Folder, types.ModuleType]] = {}
        self._sources: dict[str, bytes] = {}
        self._models: dict[str, Callable[..., Any]] = {}
        self._translations: dict[int, tuple[Any, Callable[..., Any]]] = {}

    def __call__(self, reference: Any) -> Callable[..., Any]:
        if is_foreign(reference):
            if id(reference) not in self._translations:
                self._translations[id(reference)] = reference, translated(reference)
            return self._translations[id(reference)][1]
        if callable(reference):
            return reference  # type: ignore[no-any-return]
        if not isinstance(reference, str) or ".py:" not in reference:
            raise StudyError(f"Name the model as 'file.py:function', not {reference!r}.")
        if reference not in self._models:
            self._models[reference] = self._load(*map(str.strip, reference.rsplit(":", 1)))
        return self._models[reference]

    def sources(self) -> dict[str, bytes]:
        """The contents of each model file, and of the modules beside it that it has imported."""
        for folder, _ in self._files.values():
            for file in filter(
                None, (vars(module).get("__file__") for module in folder.modules.values())
            ):
                if (name := os.path.relpath(file, self.folder.resolve())) not in self._sources:
                    self._sources[name] = Path(file).read_bytes()
        return self._sources

    def _load(self, file: str, name: str) -> Callable[..., Any]:
        path = (self.folder / file).resolve()
        if path not in self._files:
            self._files[path] = _run(path)
        folder, module = self._files[path]
        function = getattr(module, name, None)
        if is_foreign(function):
            return self(function)
        if not callable(function):
            defined = (k for k, v in vars(module).items() if isinstance(v, types.FunctionType))
            raise unknown("function", name, defined, f"in {file}")

        @functools.wraps(function, updated=())
        def model(*arguments: Any, **keywords: Any) -> Any:
            with folder.importable():
                return function(*arguments, **keywords)

        return model


def _run(path: Path) -> tuple[_Folder, types.ModuleType]:
    if not path.is_file():
        raise unknown(
            "model file", path.name, (p.name for p in path.parent.glob("*.py")), f"in {path.parent}"
        )
    folder, module = _Folder(path.parent), types.ModuleType(path.stem)
    module.__file__ = str(path)
    folder.names.add(path.stem)
    folder.modules[path.stem] = module
    for name in ("StudyError", "from_log_likelihood"):
        getattr(sensitivity, name)  # these live in our `priors`, which the user's may now hide
    try:
        with folder.importable():
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        raise StudyError(f"Loading {path} failed. {first_line(error)}") from error
    return folder, module
