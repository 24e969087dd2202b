"""Find out which inputs of a traced computation reach which of its outputs."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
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
    any latent site, discrete or not; `sites[key]` says which. Both err towards dependence:
    `0 * x` depends on x.
    """

    @isolated()
    def __init__(self, function: Callable[[Any, Any], Mapping[Any, Any]], density: Density) -> None:
        self.latent, names = [*density.latent_shapes, *density.discrete], density.binding.names
        self._sizes = [math.prod(shape) for shape in density.latent_shapes.values()]
        self.keys: list[Any] = []

        def flat(pieces: list[jax.Array], hyper: list[jax.Array]) -> list[Any]:
            outputs = function(pieces, hyper)
            self.keys = list(outputs)
            return [jnp.asarray(output) for output in outputs.values()]

        pieces = [jax.ShapeDtypeStruct((size,), float) for size in self._sizes]
        pieces += [jax.ShapeDtypeStruct((), int)] * len(density.discrete)
        self.program = jax.make_jaxpr(flat)(pieces, [jax.ShapeDtypeStruct((), float)] * len(names))
        self.jaxpr = self.program.jaxpr
        self.reach: dict[Any, Taint] = {}
        self.sites: dict[Any, Taint] = {}
        for key, inputs in zip(self.keys, inputs_behind(self.jaxpr), strict=True):
            self.sites[key] = frozenset(self.latent[i] for i in inputs if i < len(pieces))
            varied = frozenset(names[i - len(pieces)] for i in inputs if i >= len(pieces))
            self.reach[key] = varied | {POSITION} if self.sites[key] else varied

    def only(self, keys: Collection[Any]) -> "Part":
        """The function of (position, hyper) that gives just these outputs."""
        wanted = [key in keys for key in self.keys]
        jaxpr, _ = dce_jaxpr(self.jaxpr, wanted, instantiate=True)
        kept = list(itertools.compress(self.keys, wanted))
        return Part(
            jaxpr, self.program.consts, kept, self._sizes, len(self.latent) - len(self._sizes)
        )

    def scaled_sites(self) -> set[str]:
        """The sites that, unmixed with others, get multiplied by something made of other sites."""
        found: set[str] = set()
        inputs = [frozenset([name]) for name in self.latent]
        inputs += [frozenset()] * (len(self.jaxpr.invars) - len(inputs))
        _follow(self.jaxpr, inputs, found)
        return found


@dataclass(frozen=True)
class Part:
    jaxpr: Jaxpr
    constants: Sequence[Any]
    keys: list[Any]
    sizes: list[int]
    discrete_sites: int

    def __call__(self, position: jax.Array, hyper: jax.Array) -> dict[Any, jax.Array]:
        pieces = jax.lax.split(position, self.sizes) if self.sizes else []
        # Positions of either sign then try two values of each discrete site.
        codes = [(position.sum() > 0).astype(int) for _ in range(self.discrete_sites)]
        outputs = jax.core.eval_jaxpr(self.jaxpr, self.constants, *pieces, *codes, *hyper)
        return dict(zip(self.keys, outputs, strict=True))

    @property
    def largest_array(self) -> int:
        results = (variable.aval for each in self.jaxpr.eqns for variable in each.outvars)
        return max((math.prod(aval.shape) for aval in results), default=0)


def inputs_behind(jaxpr: Jaxpr) -> list[frozenset[int]]:
    """For each output, the places of the inputs that it is computed from."""
    found = {variable: frozenset([i]) for i, variable in enumerate(jaxpr.invars)}

    def of(atom: Any) -> frozenset[int]:
        return frozenset() if isinstance(atom, Literal) else found.get(atom, frozenset())

    for equation in jaxpr.eqns:
        operands = list(dict.fromkeys(v for v in equation.invars if not isinstance(v, Literal)))
        for result in equation.outvars:
            used: Iterable[Any] = operands
            if any(map(of, operands)) and list(jaxprs_in_params(equation.params)):
                # One result of a call or a loop may need only some of its operands.
                alone = jaxpr.replace(
                    constvars=[], invars=operands, outvars=[result], eqns=[equation]
                )
                used = itertools.compress(operands, dce_jaxpr(alone, [True])[1])
            found[result] = frozenset().union(*map(of, used))
    return list(map(of, jaxpr.outvars))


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
