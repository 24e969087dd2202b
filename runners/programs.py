"""Run functions on batches. Results stay where the arguments were: on the host, or on a card."""

import math
import weakref
from collections.abc import Callable
from functools import partial, update_wrapper, wraps
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from runners.batches import Held, count_of, device_of, held, padded, widths
from runners.devices import Hardware
from runners.executables import Executable, executable, upload

F = TypeVar("F", bound=Callable[..., Any])

# Programs of one model share the copy of its data. Each keeps the original, and so its id, alive.
_PLACED: weakref.WeakValueDictionary[tuple[int, Any], jax.Array] = weakref.WeakValueDictionary()


def portable(function: F) -> F:
    """Run a pure function of arrays under NumPy, or compiled if some of them are on a device.

    Keyword arguments are constants. Beside `Held` rows, a NumPy array counts as rows too, and a
    JAX array goes whole to every piece.
    """

    @wraps(function)
    def call(*arguments: Any, **fixed: Any) -> Any:
        if (device := device_of(arguments)) is None:
            return function(*arguments, **fixed)
        return _piece_by_piece(executable(function, **fixed), device, arguments, "float64")

    return cast(F, call)


def _piece_by_piece(run: Executable, device: Any, arguments: Any, precision: str) -> Any:
    leaves, tree = jax.tree.flatten(arguments)
    count = next((len(x) for x in leaves if isinstance(x, Held)), None)
    if count is None:
        return run(device, *upload(arguments, device))
    leaves = [x if isinstance(x, jax.Array) else held(x, device).pieces for x in leaves]
    if any(x.dtype != _dtype(x, precision) for x in jax.tree.leaves(leaves)):
        leaves = executable(_converted, precision=precision)(device, leaves)
    outputs = [
        run(device, *tree.unflatten(x[i] if isinstance(x, tuple) else x for x in leaves))
        for i in range(len(widths(count)))
    ]
    return jax.tree.map(lambda *pieces: Held(pieces, count), *outputs)


def _dtype(array: Any, precision: str) -> Any:
    """Floats follow the precision. In float32, JAX has no wider integers either."""
    if array.dtype.kind == "f":
        return np.dtype(precision)
    return np.dtype(np.int32) if array.dtype.kind == "i" and precision == "float32" else array.dtype


def _converted(tree: Any, precision: str) -> Any:
    return jax.tree.map(lambda x: x.astype(_dtype(x, precision)), tree)


def _over_lanes(function: Callable[..., Any], mapped: int) -> Callable[..., Any]:
    """Map over so many arguments after the first. A single lane runs as it is, since `vmap` would
    put masks into its loops, which slow both them and their compilation."""

    def call(model: Any, *arguments: Any) -> Any:
        def lane(own: tuple[Any, ...]) -> Any:
            return function(model, *own, *arguments[mapped:])

        if count_of(lanes := arguments[:mapped]) > 1:
            return jax.vmap(lane)(lanes)
        return jax.tree.map(
            lambda x: jnp.asarray(x)[None], lane(jax.tree.map(lambda x: x[0], lanes))
        )

    call.__name__ = getattr(function, "func", function).__name__
    return call


class Program:
    """`function(model, *lane)` under `jax.vmap`, for batches of any length.

    `model` is a tree that holds the data. `example` has the arguments of one lane, of which the
    last `whole` are the same for all. Batches from the host go in calls of `width`, or on a card
    in narrower ones where that saves padding.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        model: Any,
        example: tuple[Any, ...],
        width: int,
        hardware: Hardware,
        optimisation: int = 1,
        whole: int = 0,
    ) -> None:
        self._mapped = len(example) - whole
        self.model, self.example, self.width, self.hardware = model, example, width, hardware
        self.compiler = partial(
            Executable,
            precision=hardware.precision,
            tracing=hardware.tracing,
            optimisation=optimisation,
        )
        self.executable = self.compiler(_over_lanes(function, self._mapped))
        self._placed: dict[Any, Any] = {}

    def adopt(self, other: "Program") -> None:
        """Use the compilations of the same function for other data."""
        self.executable = other.executable

    def placed_model(self, device: Any) -> Any:
        if device not in self._placed:

            def placed(array: Any) -> jax.Array:
                known = _PLACED.get(key := (id(array), device))
                return _PLACED.setdefault(key, upload(array, device)) if known is None else known

            self._placed[device] = jax.tree.map(placed, self.model)
        return self._placed[device]

    @property
    def arguments(self) -> tuple[Any, ...]:
        """The shapes and types of a call of full width."""

        def lanes(leaf: Any) -> jax.ShapeDtypeStruct:
            dtype = _dtype(np.asarray(leaf), self.hardware.precision)
            return jax.ShapeDtypeStruct((self.width, *np.shape(leaf)), dtype)

        mapped, whole = self.example[: self._mapped], self.example[self._mapped :]
        return self.model, *jax.tree.map(lanes, mapped), *whole

    def widths(self, count: int) -> tuple[int, ...]:
        """The widths of the calls for so many rows from the host."""
        if self.hardware.is_card:
            return widths(count, 4, self.width)
        return (self.width,) * math.ceil(count / self.width)

    def compile(self) -> None:
        self.executable.compile(self.hardware.device, self.arguments)

    def __call__(self, *batch: Any, order: Any = "C") -> Any:
        """`order` is the memory layout of results on the host."""
        if (device := device_of(batch)) is not None:
            arguments = self.placed_model(device), *batch
            return _piece_by_piece(self.executable, device, arguments, self.hardware.precision)
        hardware, count, outputs, start = self.hardware, count_of(batch), None, 0
        device, (leaves, tree) = hardware.device, jax.tree.flatten(batch[: self._mapped])
        leaves = [np.asarray(x, _dtype(x, hardware.precision)) for x in leaves]
        model, sizes, compiled = self.placed_model(device), self.widths(count), {}
        with self.executable.precision():
            for size, *pieces in zip(sizes, *(padded(x, sizes) for x in leaves), strict=True):
                lanes = *tree.unflatten(pieces), *batch[self._mapped :]
                lanes = upload(lanes, device) if hardware.is_card else lanes
                if size not in compiled:
                    compiled[size] = self.executable.compile(device, (model, *lanes))
                parts, shape = jax.tree.flatten(compiled[size](model, *lanes))
                outputs = outputs or [
                    np.empty((count, *x.shape[1:]), _dtype(x, "float64"), order) for x in parts
                ]
                arrived = jax.device_get(parts) if hardware.is_card else map(np.asarray, parts)
                for output, part in zip(outputs, arrived, strict=True):
                    output[start : start + size] = part[: count - start]
                start += size
        return shape.unflatten(outputs)


class Pointwise(Program):
    """`function(model, point, setting)`, for points with axes (setting, ...). Both are trees.

    Points that a card holds are evaluated about so many `at_once`.
    """

    def __init__(
        self, function: Callable[..., Any], *arguments: Any, at_once: int = 2**31, **options: Any
    ) -> None:
        super().__init__(function, *arguments, **options)
        self._function, self._at_once = function, at_once
        self._whole = self.compiler(update_wrapper(partial(self._in_graph), function))

    def widths(self, count: int) -> tuple[int, ...]:
        return (self.width,) * math.ceil(count / self.width)

    def at(self, points: Any, settings: Any, order: Any = "C") -> Any:
        if (device := device_of((points, settings))) is not None:
            arguments = self.placed_model(device), points, settings
            return _piece_by_piece(self._whole, device, arguments, self.hardware.precision)
        leading = self._leading(points)
        count = math.prod(leading)
        flat = jax.tree.map(lambda x: x.reshape(count, *x.shape[len(leading) :]), points)
        repeated = jax.tree.map(lambda x: x.repeat(count // len(x), 0), settings)
        found = self(flat, repeated, order=order)
        return jax.tree.map(lambda x: x.reshape(*leading, *x.shape[1:]), found)

    def _leading(self, points: Any) -> tuple[int, ...]:
        shape, example = jax.tree.leaves(points)[0].shape, jax.tree.leaves(self.example)[0]
        return tuple(shape[: len(shape) - np.ndim(example)])

    def _in_graph(self, model: Any, points: Any, settings: Any) -> Any:
        lanes, *axes = self._leading(points)
        count = math.prod(axes)
        step = max(
            n for n in range(1, count + 1) if count % n == 0 and (n - 1) * lanes < self._at_once
        )

        def of_setting(own: Any, setting: Any) -> Any:
            flat = jax.tree.map(lambda x: x.reshape(count, *x.shape[len(axes) :]), own)
            found = jax.lax.map(lambda x: self._function(model, x, setting), flat, batch_size=step)
            return jax.tree.map(lambda x: x.reshape(*axes, *x.shape[1:]), found)

        return jax.vmap(of_setting)(points, settings)


def apply(model: Callable[..., Any], *arguments: Any) -> Any:
    """The function for a program that only calls the model."""
    return model(*arguments)
