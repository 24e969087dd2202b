"""Find out which inputs of a traced computation reach which of its outputs."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, Literal, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

from priors.isolation import isolated
from priors.numpyro_model.density import Density

POSITION = "(position)"

Taint = frozenset[str]


class Traced:
    """A function of a density's (position, hyper) that returns a dictionary, traced once.

    `reach[key]` holds the varied names that an output depends on, and `POSITION` if it does on
    any latent site; `sites[key]` says which. Both err towards dependence: `0 * x` depends on x.
    """

    @isolated()
    def __init__(self, function: Callable[[Any, Any], Mapping[Any, Any]], density: Density) -> None:
        self._latent, names = list(density.latent_shapes), density.binding.names
        self._sizes = [math.prod(shape) for shape in density.latent_shapes.values()]
        self.keys: list[Any] = []

        def flat(pieces: list[jax.Array], hyper: list[jax.Array]) -> list[Any]:
            outputs = function(pieces, hyper)
            self.keys = list(outputs)
            return [jnp.asarray(output) for output in outputs.values()]

        pieces = [jax.ShapeDtypeStruct((size,), float) for size in self._sizes]
        self._closed = jax.make_jaxpr(flat)(pieces, [jax.ShapeDtypeStruct((), float)] * len(names))
        self.jaxpr = self._closed.jaxpr
        self.reach: dict[Any, Taint] = {}
        self.sites: dict[Any, Taint] = {}
        for key in self.keys:
            _, used = dce_jaxpr(self._closed.jaxpr, [other == key for other in self.keys])
            self.sites[key] = frozenset(itertools.compress(self._latent, used))
            varied = frozenset(itertools.compress(names, used[len(pieces) :]))
            self.reach[key] = varied | {POSITION} if self.sites[key] else varied

    def __call__(self, position: jax.Array, hyper: jax.Array) -> dict[Any, jax.Array]:
        pieces = jax.lax.split(position, self._sizes) if self._sizes else []
        outputs = jax.core.eval_jaxpr(self._closed.jaxpr, self._closed.consts, *pieces, *hyper)
        return dict(zip(self.keys, outputs, strict=True))

    def scaled_sites(self) -> set[str]:
        """The sites that, unmixed with others, get multiplied by something made of other sites."""
        found: set[str] = set()
        inputs = [frozenset([name]) for name in self._latent]
        inputs += [frozenset()] * (len(self._closed.jaxpr.invars) - len(inputs))
        _follow(self._closed.jaxpr, inputs, found)
        return found


def _follow(jaxpr: Jaxpr, inputs: Sequence[Taint], scaled: set[str]) -> list[Taint]:
    taints = dict(zip(jaxpr.invars, inputs, strict=True))

    def of(variable: Any) -> Taint:
        return frozenset() if isinstance(variable, Literal) else taints.get(variable, frozenset())

    for equation in jaxpr.eqns:
        operands = list(map(of, equation.invars))
        outputs = [frozenset().union(*operands)] * len(equation.outvars)
        if equation.primitive.name in ("mul", "dot_general"):
            for one, other in (operands, operands[::-1]):
                scaled.update(one if len(one) == 1 and other and not one & other else ())
        for inner in jaxprs_in_params(equation.params):
            if len(inner.invars) == len(operands) and len(inner.outvars) == len(outputs):
                outputs = _follow(inner, operands, scaled)
        taints.update(zip(equation.outvars, outputs, strict=True))
    return list(map(of, jaxpr.outvars))
