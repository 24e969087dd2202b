"""What a traced value is made of, in a reader's terms: the nearest sites, and the varied names."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from priors.accesses import body_of, opened, scan_counts

_KEEPING = ("broadcast_in_dim", "copy", "device_put", "reshape", "squeeze")
_PICKING = ("slice", "dynamic_slice", "gather", "transpose", "rev")


class Origin(NamedTuple):
    sites: frozenset[str] = frozenset()
    """The sites that it is computed from, with no other site in between."""
    names: frozenset[str] = frozenset()
    """The varied names that reach it, with no sample site in between."""
    copy_of: str = ""
    """The site or name whose numbers it holds unchanged, if it does."""
    is_part: bool = False
    """Whether those are picked out of the site, or in another order."""
    number: float | None = None
    """The value of all its elements, if it is such a constant."""


def origins(
    program: Any, inputs: Sequence[Origin], sites: Mapping[int, tuple[str, bool]]
) -> list[Origin]:
    """Those of a program's outputs. `sites` has, by an output's place, the name of the site whose
    value it is, and whether that is sampled. Of two sites with one value, the first names it."""
    jaxpr, constants = opened(program)
    outputs = ((jaxpr.outvars[i], site) for i, site in sorted(sites.items(), reverse=True))
    named = {variable: site for variable, site in outputs if not isinstance(variable, Literal)}
    found = dict(zip(jaxpr.constvars, map(_constant, constants), strict=False))

    def of(atom: Any) -> Origin:
        return _constant(atom.val) if isinstance(atom, Literal) else found.get(atom, Origin())

    def assign(variables: Sequence[Any], values: Sequence[Origin]) -> None:
        for variable, origin in zip(variables, values, strict=True):
            if variable in named and origin.sites:
                site, is_sampled = named[variable]
                origin = Origin(
                    frozenset([site]), frozenset() if is_sampled else origin.names, site
                )
            found[variable] = origin

    assign(jaxpr.invars, inputs)
    for equation in jaxpr.eqns:
        operands = list(map(of, equation.invars))
        own = {i: named[v] for i, v in enumerate(equation.outvars) if v in named}
        if (body := body_of(equation)) is None:
            results = [_result(equation, operands)] * len(equation.outvars)
        elif equation.primitive.name == "scan":
            results = _scanned(equation, operands, own)
        else:
            results = origins(body, operands, own)
        assign(equation.outvars, results)
    return list(map(of, jaxpr.outvars))


def joined(parts: Sequence[Origin]) -> Origin:
    """Of any function of them all."""
    none = frozenset[str]()
    return Origin(none.union(*(p.sites for p in parts)), none.union(*(p.names for p in parts)))


def _constant(value: Any) -> Origin:
    if not jnp.issubdtype(jnp.result_type(value), jnp.number):
        return Origin()
    array = np.asarray(value).ravel()
    is_uniform = array.size and ((array == array[0]).all() or np.isnan(array).all())
    return Origin(number=float(array[0].real)) if is_uniform else Origin()


def _result(equation: JaxprEqn, operands: list[Origin]) -> Origin:
    name = equation.primitive.name
    if name in _KEEPING and len(operands) == 1:
        return operands[0]
    if name == "convert_element_type":
        before, after = (jnp.dtype(v.aval.dtype) for v in (*equation.invars, *equation.outvars))
        return operands[0] if after.kind in ("f", before.kind) else joined(operands)
    if name in _PICKING and joined(operands[1:]) == Origin():
        return operands[0]._replace(is_part=True)
    # `scale * ones(n)` is a broadcast, and `where(is_invalid, nan, scale)` a guard.
    others = operands
    if name == "mul":
        others = [each for each in operands if each.number != 1]
    elif name == "select_n":
        others = [each for each in operands[1:] if not np.isnan(each.number or 0)]
    is_passed = name in ("mul", "select_n") and len(others) == 1
    return others[0] if is_passed and joined(others) == joined(operands) else joined(operands)


def _scanned(
    equation: JaxprEqn, operands: list[Origin], sites: Mapping[int, tuple[str, bool]]
) -> list[Origin]:
    """What is carried takes in each step's results, until they add nothing."""
    body, operands = body_of(equation), list(operands)
    fixed, carried = scan_counts(equation)
    carry = slice(fixed, fixed + carried)
    stacked = {i: site for i, site in sites.items() if i >= carried}
    while True:
        results = origins(body, operands, stacked)
        after = [joined(pair) for pair in zip(operands[carry], results, strict=False)]
        if after == operands[carry]:
            return [*after, *results[carried:]]
        operands[carry] = after
