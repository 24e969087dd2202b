"""The change of coordinates for one site, under NumPy or JAX.

The site's coordinates x are in independent blocks, with prior Normal(m, S S'). The likelihood sees
the effects θ = C x, and is taken as a Gaussian in them, with information I. Then x has a normal
posterior given the other sites, and the standard coordinates are those that whiten it. With no
information they are the non-centred ones, and with much the centred ones.

A vector is a list with an array of blocks for each component, and a matrix is a list of rows, with
None for 0. XLA fuses such arithmetic, where it would call LAPACK once for every block.
"""

from collections.abc import Iterable
from functools import reduce
from operator import add
from typing import Any, NamedTuple

Vector = list[Any]
Matrix = list[Vector]


class Prior(NamedTuple):
    """What the other sites make of this one."""

    location: Vector
    scale: Matrix
    """S, which is lower triangular."""
    factor: Matrix
    """C, by which the model multiplies a site that is non-centred by hand."""
    power: Any
    """That of the likelihood: one over the variance of the data's noise, where that is unknown."""


class Likelihood(NamedTuple):
    """The Gaussian in the effects that has this slope at `centre`, with the rivals at `origin`.

    A rival is a coordinate outside the hierarchy, such as an intercept, that may explain the same data.
    """

    centre: Vector
    slope: Vector
    information: Matrix
    noise: Any
    """The usual variance of the data's noise; 0 until that is known."""
    origin: Any
    coupling: Vector
    """The rate at which each rival changes the slope."""

    def given(self, rivals: Any) -> "Likelihood":
        shifts = [(rivals - self.origin) @ each for each in self.coupling]
        return self._replace(slope=_plus(self.slope, shifts)) if self.origin.size else self


class Form(NamedTuple):
    """x = m + S e, where the posterior of e has precision R R' and R' e has mean `shift`."""

    prior: Prior
    root: Matrix
    shift: Vector

    @classmethod
    def of(cls, prior: Prior, likelihood: Likelihood) -> "Form":
        reach = transposed(product(prior.factor, prior.scale))
        gap = _less(times(prior.factor, prior.location), likelihood.centre)
        powered = product(diagonal([prior.power] * len(gap)), reach)
        pull = times(powered, _less(likelihood.slope, times(likelihood.information, gap)))
        root = _root_with_identity(
            product(powered, product(likelihood.information, transposed(reach)))
        )
        return cls(prior, root, _solved(root, pull))

    def own(self, standard: Vector) -> Vector:
        """The model's coordinates."""
        return _plus(self.prior.location, self.own_step(_plus(standard, self.shift)))

    def own_step(self, step: Vector) -> Vector:
        """How far they move for a step in the standard ones."""
        upper = [row[::-1] for row in transposed(self.root)[::-1]]
        return times(self.prior.scale, _solved(upper, step[::-1])[::-1])

    def standard(self, own: Vector) -> Vector:
        whitened = _solved(self.prior.scale, _less(own, self.prior.location))
        return _less(times(transposed(self.root), whitened), self.shift)


def times(matrix: Matrix, vector: Vector) -> Vector:
    return [_dot(row, vector) for row in matrix]


def product(left: Matrix, right: Matrix) -> Matrix:
    return [times(transposed(right), row) for row in left]


def transposed(matrix: Matrix) -> Matrix:
    return [list(column) for column in zip(*matrix, strict=True)]


def diagonal(vector: Vector) -> Matrix:
    return [[x if i == j else None for j in range(len(vector))] for i, x in enumerate(vector)]


def _dot(first: Iterable[Any], second: Iterable[Any]) -> Any:
    pairs = zip(first, second, strict=False)
    terms = [a * b for a, b in pairs if a is not None and b is not None]
    return reduce(add, terms) if terms else None


def _plus(first: Vector, second: Vector) -> Vector:
    return [a + b for a, b in zip(first, second, strict=True)]


def _less(first: Vector, second: Vector) -> Vector:
    return [a if b is None else a - b for a, b in zip(first, second, strict=True)]


def _solved(lower: Matrix, vector: Vector) -> Vector:
    """Solve a lower triangular system, which may have more rows than are needed."""
    found: Vector = []
    for i, value in enumerate(vector):
        found.append(_less([value], [_dot(lower[i], found)])[0] / lower[i][i])
    return found


def _root_with_identity(matrix: Matrix) -> Matrix:
    """The Cholesky factor of the identity plus a matrix."""
    root: Matrix = []
    for i, row in enumerate(matrix):
        left = _solved(root, row[:i])
        [square] = _less([1 + row[i]], [_dot(left, left)])
        # XLA takes twenty times as long over a power of 0.5.
        last = square.__array_namespace__().sqrt(square)
        root.append([*left, last, *[None] * (len(row) - i - 1)])
    return root
