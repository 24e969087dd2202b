"""Any other PyMC variable, as a distribution with PyMC's own density, transform and sampler."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution, biject_to, constraints
from numpyro.distributions.transforms import Transform
from pymc.pytensorf import compile as compile_function
from pymc.pytensorf import find_rng_nodes, reseed_rngs
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable

from priors.pymc_model.graphs import Known, evaluate, inputs_of, python_mode, quietly


class Sampler:
    """Draws one variable given its parents. PyMC does that on the host: few of its samplers are in JAX."""

    def __init__(self, draw: Variable) -> None:
        self.draw = draw
        self.inputs = [v for v in inputs_of([draw]) if not isinstance(v, SharedVariable)]
        self.exists = True
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Sampler, (self.draw,), {"exists": self.exists}

    @functools.cached_property
    def _function(self) -> Callable[..., Any]:
        with quietly():
            return compile_function(self.inputs, self.draw, 0, mode=python_mode())

    def try_at(self, known: Known) -> None:
        try:
            self._function(*self._typed([known[variable] for variable in self.inputs]))
        except NotImplementedError:
            self.exists = False
        except (ValueError, AssertionError):
            pass  # these values are invalid, and others need not be

    def __call__(self, key: Any, values: Sequence[Any], shape: tuple[int, ...]) -> jax.Array:
        if not self.exists:
            raise NotImplementedError
        function, rngs = self._function, find_rng_nodes([self.draw])

        def draw(bits: np.ndarray, *values: np.ndarray) -> np.ndarray:
            reseed_rngs(rngs, bits.tolist())
            try:
                return np.reshape(function(*self._typed(values)), shape)
            except (ValueError, AssertionError, RuntimeError):
                return np.full(shape, np.nan)  # as for parents with an improper prior

        def draw_batch(*arguments: Any) -> np.ndarray:
            """One call serves all of a `vmap`, as calls cost more than draws."""
            axes = arguments[0].ndim - 1
            batch = np.broadcast_shapes(*(x.shape[:axes] for x in arguments))
            spread = [np.broadcast_to(x, (*batch, *x.shape[axes:])) for x in arguments]
            with self._lock, np.errstate(all="ignore"):
                draws = [draw(*(x[place] for x in spread)) for place in np.ndindex(batch)]
            return np.array(draws, result.dtype).reshape(*batch, *shape)

        result = jax.ShapeDtypeStruct(shape, jnp.result_type(float))
        bits = jax.random.bits(key, (4,), "uint32")
        return jax.pure_callback(draw_batch, result, bits, *values, vmap_method="expand_dims")

    def _typed(self, values: Sequence[Any]) -> list[np.ndarray]:
        return [np.asarray(x, v.type.dtype) for x, v in zip(values, self.inputs, strict=True)]


class Derived(Distribution):
    """`graphs` has the `log_prob` of the variable `value`, and may have the `mean`."""

    pytree_data_fields = ("parents",)
    pytree_aux_fields = ("_support", "_rest", "lacks_constant")

    def __init__(
        self,
        graphs: dict[str, Variable],
        value: Variable,
        sampler: Sampler,
        known: Known,
        shape: tuple[int, ...],
        support: constraints.Constraint,
        lacks_constant: bool,
    ) -> None:
        inputs = [v for v in inputs_of([graphs["log_prob"]]) if v is not value]
        self.parents, self.lacks_constant = [known[v] for v in inputs], lacks_constant
        self._rest = graphs, [*inputs, value], sampler, known
        batch = graphs["log_prob"].ndim
        extra = len(shape) - batch - support.event_dim
        self._support = constraints.independent(support, extra) if extra > 0 else support
        batch += min(extra, 0)
        super().__init__(shape[:batch], shape[batch:])

    def log_prob(self, value: Any, intermediates: Any = None) -> jax.Array:
        graphs, inputs, _, _ = self._rest
        known = dict(zip(inputs, [*self.parents, value], strict=True))
        terms = jnp.asarray(evaluate([graphs["log_prob"]], known)[0], float)
        return terms.sum(tuple(range(len(self.batch_shape), terms.ndim)))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        _, _, sampler, known = self._rest
        if self.lacks_constant or sample_shape:
            raise NotImplementedError
        return sampler(key, [known[variable] for variable in sampler.inputs], self.shape())

    @property
    def mean(self) -> jax.Array:
        graphs, _, _, known = self._rest
        if "mean" not in graphs:
            raise NotImplementedError(f"PyMC has no mean for {type(self).__name__}.")
        return jnp.asarray(evaluate([graphs["mean"]], dict(known))[0], float)


@functools.cache
def derived_named(name: str) -> type[Derived]:
    """Messages and the report call a family by the name of its class."""
    return type(name, (Derived,), {"__module__": __name__})


class Image(constraints.Constraint):
    """The values that one of PyMC's transforms reaches. `graphs` are in `value` and `free`."""

    def __init__(
        self, graphs: dict[str, Variable], value: Variable, free: Variable, known: Known
    ) -> None:
        self._graphs, self._value, self._free, self._known = graphs, value, free, known

    @property
    def event_dim(self) -> int:
        return int(self._value.ndim)

    def at(self, name: str, argument: Any) -> jax.Array:
        own = (self._value, self._free)
        known = {v: self._known[v] for v in inputs_of([self._graphs[name]]) if v not in own}
        return jnp.asarray(evaluate([self._graphs[name]], known | dict.fromkeys(own, argument))[0])

    def __call__(self, value: Any) -> jax.Array:
        return jnp.isfinite(self.at("forward", value)).all()

    def tree_flatten(self) -> tuple[Any, ...]:
        return (), ((), vars(self))


class _Backward(Transform):
    def __init__(self, image: Image) -> None:
        self._image = image

    @property
    def codomain(self) -> Image:
        return self._image

    def __call__(self, free: Any) -> jax.Array:
        return self.codomain.at("backward", free)

    def _inverse(self, value: Any) -> jax.Array:
        return self.codomain.at("forward", value)

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return jax.eval_shape(self._inverse, jnp.zeros(shape)).shape

    def log_abs_det_jacobian(self, free: Any, value: Any, intermediates: Any = None) -> jax.Array:
        return self.codomain.at("log_jacobian", free).sum()

    def tree_flatten(self) -> tuple[Any, ...]:
        return (), ((), vars(self))


biject_to.register(Image, _Backward)
