"""Find the user's own code behind a model: what made its statements, and the helpers that calls."""

import ast
import functools
import inspect
import linecache
import os
import sysconfig
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from priors.signatures import Function, layers_of

OURS = tuple(
    f"{Path(__file__).parents[1] / package}{os.sep}"
    for package in ("priors", "runners", "sensitivity")
)
_STANDARD = (sysconfig.get_path("stdlib"), "<frozen")
_INSTALLED = {"site-packages", "dist-packages"}


class Code(NamedTuple):
    sources: tuple[str, ...]
    """The model's own function comes first."""
    is_whole: bool
    """Whether every sample statement that ran lies in them."""


class _Passage(NamedTuple):
    file: str
    first: int
    last: int

    def holds(self, other: "_Passage") -> bool:
        return self.file == other.file and self.first <= other.first <= other.last <= self.last


class Listing:
    """Collects functions, and all of the user's that they name. Code under `libraries` is never
    the user's, and other installed code is only if the model lies in its package."""

    def __init__(self, model: Function, libraries: Iterable[str]) -> None:
        self._libraries = (*OURS, *libraries)
        self._passages: dict[_Passage, None] = {}
        self._seen: dict[int, Any] = {}
        self._parse = functools.cache(_statements)
        *wrappers, written = layers_of(model)
        self._package = _package_of(written)
        self._add(written)
        for wrapper in wrappers:
            self._add(wrapper)
        self._add_named(getattr(written, "__globals__", {}), wrappers)

    @property
    def sources(self) -> tuple[str, ...]:
        longest = sorted(self._passages, key=lambda passage: passage.first - passage.last)
        outermost = (next(p for p in longest if p.holds(each)) for each in self._passages)
        return tuple(
            textwrap.dedent("".join(linecache.getlines(file)[first - 1 : last]))
            for file, first, last in dict.fromkeys(outermost)
        )

    def add_code(self, code: CodeType, module: Mapping[str, Any], local: Iterable[Any]) -> bool:
        """Say whether it is the user's, and has a source. `local` are the values in its reach."""
        if not self._is_users(code.co_filename):
            return False
        passage = self._passage(code)
        self._passages |= {passage: None} if passage else {}
        names = list(_names_in(code))
        named = [module[name] for name in names if name in module]
        for value in (*named, *local):
            for each in self._members(value, names):
                self._add(each)
        self._add_named(module, named)
        return passage is not None

    def _is_users(self, file: str) -> bool:
        if file.startswith(self._libraries):
            return False
        is_installed = file.startswith(_STANDARD) or not _INSTALLED.isdisjoint(Path(file).parts)
        return file.startswith(self._package) or not is_installed

    def _members(self, value: Any, names: list[str], depth: int = 3) -> Iterator[Any]:
        """It, or what the code may take from it, as in `helpers.link` or `LINKS[kind]`."""
        if isinstance(value, ModuleType):
            is_users = self._is_users(vars(value).get("__file__") or OURS[0])
            inner = [vars(value)[name] for name in names if is_users and name in vars(value)]
        elif type(value) in (dict, list, tuple):
            inner = list(filter(callable, value.values() if isinstance(value, dict) else value))
        else:
            inner = []
            yield value
        for each in inner if depth else ():
            yield from self._members(each, names, depth - 1)

    def _add(self, value: Any) -> None:
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, FunctionType):
            local = [*_enclosed(value), *(value.__defaults__ or ())]
            self.add_code(value.__code__, value.__globals__, local)
        else:
            for kind in (value if isinstance(value, type) else type(value)).__mro__:
                for method in list(vars(kind).values()):
                    if isinstance(method, FunctionType) and self._is_own_method(method, kind):
                        self._add(method)
        if isinstance(value, functools.partial):
            for each in filter(callable, (*value.args, *value.keywords.values())):
                self._add(each)
        for inner in _wrapped_by(value):
            self._add(inner)

    def _is_own_method(self, method: FunctionType, kind: type) -> bool:
        """Those that a dataclass makes have no file."""
        code = method.__code__
        return code.co_qualname.startswith(kind.__qualname__) and self._is_users(code.co_filename)

    def _add_named(self, module: Mapping[str, Any], values: list[Any]) -> None:
        """A line such as `model = partial(general, scale=2)` is part of the model too."""
        file = module.get("__file__") or ""
        wrapping = list(filter(_wrapped_by, values))
        if not (wrapping and self._is_users(file)):
            return
        names = {name for name, value in module.items() if any(value is v for v in wrapping)}
        for node, owner in self._parse(file):
            targets = node.targets if isinstance(node, ast.Assign) and owner is None else ()
            if any(getattr(target, "id", "") in names for target in targets):
                self._passages[_lines_of(file, node)] = None

    def _passage(self, code: CodeType) -> _Passage | None:
        """A method comes with its class, and a lambda with its statement."""
        file, name = code.co_filename, code.co_name
        for node, owner in reversed(self._parse(file)):
            own = _lines_of(file, node)
            is_named = name.startswith("<") or getattr(node, "name", "") == name
            if is_named and own.first <= code.co_firstlineno <= own.last:
                return _lines_of(file, owner) if isinstance(owner, ast.ClassDef) else own
        return None


def _statements(file: str) -> list[tuple[ast.stmt, ast.AST | None]]:
    """Those of a file or a notebook's cell, outer ones first, each with the one that holds it."""
    linecache.checkcache(file)
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return []
    return [
        (node, None if owner is tree else owner)
        for owner in ast.walk(tree)
        for node in ast.iter_child_nodes(owner)
        if isinstance(node, ast.stmt)
    ]


def _lines_of(file: str, node: ast.stmt) -> _Passage:
    first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
    return _Passage(file, first, node.end_lineno or first)


def _wrapped_by(value: Any) -> list[Function]:
    # Any object in the model's reach is asked, and one that objects must not cost the run.
    with suppress(Exception):
        return layers_of(value)[1:] if callable(value) and not isinstance(value, type) else []
    return []


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names_in(inner) if isinstance(inner, CodeType) else ()


def _enclosed(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # not yet assigned
            continue


def _package_of(function: Function) -> tuple[str, ...]:
    """Where the top-level package or module of a function lies."""
    if not inspect.isfunction(function):
        return ()
    file, module = Path(function.__code__.co_filename), function.__globals__
    depth = len(module["__package__"].split(".")) if module.get("__package__") else 0
    return (
        (f"{file.parents[depth - 1]}{os.sep}",) if 0 < depth <= len(file.parents) else (str(file),)
    )
