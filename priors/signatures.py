"""See through handlers, decorators, partials and objects to the function that the user wrote."""

import dis
import functools
import inspect
import types
from collections.abc import Callable, Mapping
from inspect import Parameter, Signature
from typing import Any

Function = Callable[..., Any]

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def named_parameters(function: Function) -> dict[str, Any]:
    """A function's named parameters, each with its default or `inspect.Parameter.empty`."""
    parameters = signature_of(function).parameters.values()
    return {each.name: each.default for each in parameters if each.kind not in _VARIADIC}


def takes_any_keyword(function: Function) -> bool:
    parameters = signature_of(function).parameters.values()
    return any(each.kind is Parameter.VAR_KEYWORD for each in parameters)


def call_by_name(function: Function, values: Mapping[str, Any]) -> Any:
    """Call with named values, passing by position those that cannot be passed otherwise."""
    keywords = dict(values)
    positional = [
        keywords.pop(name, each.default)
        for name, each in signature_of(function).parameters.items()
        if each.kind is Parameter.POSITIONAL_ONLY
    ]
    return function(*positional, **keywords)


def layers_of(function: Function) -> list[Function]:
    """It and all that it wraps, outermost first."""
    inner = _inside(function)
    return [function] if inner is None else [function, *layers_of(inner)]


def written_function(function: Function) -> Function:
    """The innermost function, whose source is the model."""
    return layers_of(function)[-1]


def signature_of(function: Function) -> Signature:
    inner = _inside(function)
    if inner is None or "__signature__" in getattr(function, "__dict__", ()):
        return inspect.signature(function)
    signature = signature_of(inner)
    if isinstance(function, functools.partial):
        return _filled(signature, *function.args, **function.keywords)
    if isinstance(function, types.MethodType):
        return _filled(signature, function.__self__)
    if isinstance(function, types.FunctionType):
        return _through(inspect.signature(function, follow_wrapped=False), signature)
    return signature


def _inside(function: Any) -> Function | None:
    """What `function` passes its call on to."""
    if hasattr(type(function), "postprocess_message"):
        return function.fn  # as a decorator, an effect handler sets no __wrapped__
    if isinstance(function, functools.partial):
        return function.func
    if isinstance(function, types.MethodType):
        return function.__func__
    if hasattr(function, "__wrapped__"):
        return function.__wrapped__  # type: ignore[no-any-return]
    if isinstance(function, types.FunctionType):
        return _forwarded_to(function)
    if isinstance(call := type(function).__call__, types.FunctionType):
        return _forwarded_to(call, function) or types.MethodType(call, function)
    return None


def _filled(signature: Signature, /, *arguments: Any, **keywords: Any) -> Signature:
    def stand_in() -> None: ...

    stand_in.__signature__ = signature  # type: ignore[attr-defined]
    return inspect.signature(functools.partial(stand_in, *arguments, **keywords))


def _through(outer: Signature, inner: Signature) -> Signature:
    """The parameters of a wrapper: its own, and those that its *args and **kwargs stand for."""
    kinds = {each.kind for each in outer.parameters.values()}
    if kinds.isdisjoint(_VARIADIC):
        return outer
    passed = list(inner.parameters.values())
    if Parameter.VAR_KEYWORD not in kinds:
        passed = [
            each.replace(kind=Parameter.POSITIONAL_ONLY)
            for each in passed
            if each.kind < Parameter.VAR_POSITIONAL
        ]
    own = [
        each.replace(kind=Parameter.KEYWORD_ONLY)
        for name, each in outer.parameters.items()
        if each.kind is Parameter.KEYWORD_ONLY and name not in inner.parameters
    ]
    return Signature(sorted(passed + own, key=lambda each: each.kind))


def _forwarded_to(function: types.FunctionType, instance: Any = None) -> Function | None:
    """The `f` of a wrapper that calls `f(*args, **kwargs)`, adding and removing nothing.

    Without `functools.wraps` only the code tells, and bytecode is there even where source is not.
    """
    spec = inspect.getfullargspec(function)
    starred = [name for name in (spec.varargs, spec.varkw) if name]
    if not starred or len(spec.args) != (instance is not None):
        return None
    words = _words(function)
    after_keywords = [words[i + 1] for i, word in enumerate(words) if word == spec.varkw]
    if any(word.startswith((".", "<constant")) for word in after_keywords):
        return None  # kwargs.pop(...) or kwargs[...]
    call = [*starred, "<CALL_FUNCTION_EX>"]
    ends = [i for i in range(len(words)) if words[i : i + len(call)] == call]
    if not ends:
        return None
    enclosed = dict(inspect.getclosurevars(function).nonlocals)
    scope = function.__globals__ | enclosed | dict.fromkeys(spec.args, instance)
    callee = _value_of(words[: ends[0]], scope)
    if words[ends[0] - 1] == "<CALL>" and "partial" not in function.__code__.co_names:
        # As in `handlers.seed(f, 0)(*args, **kwargs)`.
        functions = [f for f in enclosed.values() if callable(f) and not isinstance(f, type)]
        callee = functions[0] if len(functions) == 1 else None
    return callee if callable(callee) and callee is not function else None


def _words(function: types.FunctionType) -> list[str]:
    """The code as names, `.attributes` and `<operations>`, less those that only pack arguments."""
    words: list[str] = []
    for step in dis.get_instructions(function):
        if step.opname.startswith(("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL")):
            words += step.argval if isinstance(step.argval, tuple) else [step.argval]
        elif step.opname.startswith("STORE_FAST_LOAD_FAST"):
            words += ["<STORE_FAST>", step.argval[1]]
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            words.append(f".{step.argval}")
        elif step.opname == "LOAD_CONST":
            words += [] if step.argval == () else ["<constant>"]
        elif step.opname not in ("PUSH_NULL", "DICT_MERGE") and not (
            step.opname == "BUILD_MAP" and step.arg == 0
        ):
            words.append("<CALL>" if step.opname == "CALL_KW" else f"<{step.opname}>")
    return words


def _value_of(words: list[str], scope: Mapping[str, Any]) -> Any:
    """The value of the dotted name with which `words` end, or None."""
    if words[-1].startswith("."):
        return getattr(_value_of(words[:-1], scope), words[-1][1:], None)
    return scope.get(words[-1])
