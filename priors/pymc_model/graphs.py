"""Prepare PyTensor graphs, and evaluate them while JAX traces.

What depends on data alone is calculated by NumPy, so shapes and masks are concrete whatever the
data's size. The rest goes through PyTensor's JAX backend.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytensor
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.graph.traversal import ancestors
from pytensor.link.jax.linker import JAXLinker
from pytensor.scalar import Switch
from pytensor.scan.op import Scan
from pytensor.tensor import TensorType
from pytensor.tensor.elemwise import Elemwise

from priors.isolation import MODEL_LOCK
from priors.pymc_model.backend import in_jax, is_traced

Known = dict[Variable, Any]


def python_mode() -> Mode:
    """PyTensor's usual rewrites, which keep `log(sigmoid(x))` finite, and no compiler. As in PyMC,
    an invalid parameter gives a log density of -inf."""
    include = ["fast_run", "local_check_parameter_to_ninf_switch"]
    exclude = ["fusion", *JAXLinker.incompatible_rewrites]
    return Mode("py", RewriteDatabaseQuery(include=include, exclude=exclude))


@contextmanager
def quietly() -> Iterator[None]:
    """For calling PyTensor, which would otherwise compile C for each constant that it folds."""
    with MODEL_LOCK, pytensor.config.change_flags(cxx=""), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def inputs_of(outputs: Sequence[Variable]) -> list[Variable]:
    return [v for v in ancestors(outputs) if v.owner is None and not isinstance(v, Constant)]


def rewritten(outputs: Sequence[Variable]) -> list[Variable]:
    """Equal expressions in the same inputs, ready to `evaluate`."""
    graph = FunctionGraph(inputs_of(outputs), outputs, copy_inputs=False, copy_orphans=False)
    python_mode().optimizer.rewrite(graph)
    order = graph.toposort()
    for place, node in enumerate(order):
        if isinstance(node.op, Elemwise) and isinstance(node.op.scalar_op, Switch):
            for side in (1, 2):
                _shield(graph, node, side, order[:place])
    return list(graph.outputs)


def _shield(graph: FunctionGraph, switch: Apply, side: int, earlier: list[Apply]) -> None:
    """Mark where gradients leave the operations that serve only one side of a switch.

    PyMC's densities let the side that is not chosen be infinite, as at an open end of a censored
    variable. Its gradient is then 0 times infinity in JAX, unless it is cut off there.
    """
    own: set[Apply] = set()
    for node in reversed(earlier):
        uses = [use for output in node.outputs for use in graph.clients[output]]
        if isinstance(node.op, Elemwise) and all(u[0] in own or u == (switch, side) for u in uses):
            own.add(node)
    for node in own:
        places = [i for i, variable in enumerate(node.inputs) if variable.owner not in own]
        node.tag.shields = [*_shields(node), (switch.inputs[0], side == 1, places)]


def _shields(node: Apply) -> list[tuple[Variable, bool, list[int]]]:
    return getattr(node.tag, "shields", [])


def evaluate(outputs: Sequence[Variable], known: Known) -> list[Any]:
    """`known` has the values of the inputs, and gets those of all that is calculated."""
    waiting = list(outputs)
    with quietly():
        while waiting:
            if (variable := waiting[-1]) in known:
                waiting.pop()
            elif isinstance(variable, Constant):
                known[variable] = variable.data
            elif missing := [v for v in _needs(variable.owner) if v not in known]:
                waiting += missing
            else:
                node = variable.owner
                known.update(zip(node.outputs, _apply(node, known), strict=True))
    return [known[variable] for variable in outputs]


def _needs(node: Apply) -> list[Variable]:
    return [*node.inputs, *(condition for condition, _, _ in _shields(node))]


def _apply(node: Apply, known: Known) -> Sequence[Any]:
    values = [known[variable] for variable in node.inputs]
    if isinstance(node.op, OpFromGraph):
        return evaluate(node.op.inner_outputs, dict(zip(node.op.inner_inputs, values, strict=True)))
    if not isinstance(node.op, Scan) and not any(map(is_traced, jax.tree.leaves(values))):
        return _in_numpy(node, values)
    for condition, side, places in _shields(node):
        chosen = known[condition].astype(bool) == side
        if is_traced(chosen) or not chosen.all():
            for i in (i for i in places if is_traced(values[i])):
                values[i] = jnp.where(chosen, values[i], jax.lax.stop_gradient(values[i]))
    return [np.asarray(x) if _is_shape(x) else x for x in in_jax(node, values)]


def _is_shape(value: Any) -> bool:
    return isinstance(value, int | float | tuple)


def _in_numpy(node: Apply, values: list[Any]) -> list[Any]:
    # An operation leaves things on its node that cannot be pickled.
    node = Apply(node.op, node.inputs, [output.type() for output in node.outputs])
    typed = [
        np.asarray(value, variable.type.dtype) if type(variable.type) is TensorType else value
        for variable, value in zip(node.inputs, values, strict=True)
    ]
    cells: list[list[Any]] = [[None] for _ in node.outputs]
    node.op.perform(node, typed, cells)
    return [cell[0] for cell in cells]
