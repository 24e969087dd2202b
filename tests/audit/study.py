"""One generated study: a description that both the product and the reference are given."""

import itertools
import re
from dataclasses import dataclass, field

import numpy as np

from tests.audit.laws import Family, Law
from tests.audit.points import Point


@dataclass(frozen=True)
class Site:
    """A scalar, or a vector of `size` independent elements."""

    name: str
    law: Law
    size: int = 0
    in_code: bool = True
    """Whether the model holds the prior. If not, it holds a stand-in and `priors` has the law."""
    elements: tuple[Law, ...] = ()
    """Each element's law, where they differ."""

    @property
    def coordinates(self):
        """What is integrated over, with its laws."""
        if not self.size:
            return {self.name: self.law}
        laws = self.elements or [self.law] * self.size
        return {f"{self.name}[{i}]": law for i, law in enumerate(laws)}

    def value(self, points):
        values = [points[name].x for name in self.coordinates]
        return values if self.size else values[0]

    def points(self, value):
        """The inverse of `value`, for one row of `value` a draw, and its log Jacobian."""
        columns = value.reshape(len(value), -1).T
        return dict(zip(self.coordinates, map(Point, columns), strict=True)), 0.0

    def statement(self, as_given):
        law = self.law.code if self.in_code or not as_given else None
        expand = f".expand([{self.size}])" if self.size else ""
        return f'{self.name} = sample("{self.name}", {law or self._stand_in}{expand})'

    @property
    def _stand_in(self):
        return "Normal(0, 1)"


@dataclass(frozen=True)
class Simplex(Site):
    """A Dirichlet site, whose `elements` are the independent Beta laws of a broken stick."""

    @classmethod
    def of(cls, name, concentrations, in_code):
        texts = list(map(str, concentrations))
        sticks = (Family("Beta", a, " + ".join(texts[i + 1 :])) for i, a in enumerate(texts[:-1]))
        law = Family("Dirichlet", f"array([{', '.join(texts)}])")
        return cls(name, law, len(texts), in_code, tuple(sticks))

    def value(self, points):
        shares, log_left = [], 0.0
        for name in self.coordinates:
            shares.append(np.exp(log_left + points[name].log_from(0)))
            log_left = log_left + points[name].log_from(1)
        return [*shares, np.exp(log_left)]

    def points(self, value):
        left = np.cumsum(value[:, ::-1], 1)[:, :0:-1]
        return super().points(value[:, :-1] / left)[0], -np.log(left).sum(1)

    @property
    def _stand_in(self):
        return f"Dirichlet(array({[1.0] * self.size}))"

    def statement(self, as_given):
        return super().statement(as_given).replace(f".expand([{self.size}])", "")


@dataclass(frozen=True)
class Hypothesis:
    """low < groups[0] < groups[1] < ... < high, where the names within a group are tied."""

    groups: tuple[tuple[str, ...], ...]
    low: float = -np.inf
    high: float = np.inf

    @property
    def is_point(self):
        return self.low == self.high

    def text(self, respelt=False):
        step = -1 if respelt else 1
        if self.is_point:
            return " == ".join([*self.groups[0], str(self.low)][::step])
        low, high = ([(str(end),)] * bool(np.isfinite(end)) for end in (self.low, self.high))
        links = [*low, *self.groups, *high]
        if not respelt:
            return " < ".join(" == ".join(group) for group in links)
        ties = [" == ".join(group[::-1]) for group in links if len(group) > 1]
        orders = [f"{upper[-1]} > {lower[0]}" for lower, upper in itertools.pairwise(links)]
        return " and ".join(orders[::-1] + ties)


@dataclass(frozen=True)
class Quantity:
    text: str
    is_bounded: bool = False
    exact: str = ""
    """For the reference, where rounding would spoil `text`. `at[name]` is a site's `Point`."""


@dataclass(frozen=True)
class Study:
    sites: tuple[Site, ...]
    likelihood: Law
    """The law of each row of `y`."""
    data: dict[str, np.ndarray]
    """Columns of one length. The column `g` holds codes, which `levels` may name."""
    vary: dict[str, list[float]] = field(default_factory=dict)
    hypotheses: dict[str, Hypothesis] = field(default_factory=dict)
    quantities: dict[str, Quantity] = field(default_factory=dict)
    levels: tuple[str, ...] = ()
    marks: tuple[float, ...] = ()
    """Values of any site near which the likelihood has a mode."""
    kind: str = ""
    relation: str = ""
    seed: int = 1

    @property
    def coordinates(self):
        return {name: law for site in self.sites for name, law in site.coordinates.items()}

    @property
    def settings(self):
        return [
            dict(zip(self.vary, v, strict=True)) for v in itertools.product(*self.vary.values())
        ]

    def source(self, as_given=True):
        """The model's code. Unless `as_given`, it holds every prior that NumPyro has."""
        lines = [site.statement(as_given) for site in self.sites]
        lines.append(f'sample("y", {self.likelihood.code}, obs=y)')
        words = set(re.findall(r"\w+", " ".join(lines)))
        arguments = [*self.data, *(name for name in self.vary if name in words or not as_given)]
        return "\n    ".join([f"def model({', '.join(arguments)}):", *lines]) + "\n"

    def keywords(self, respelt=False):
        """What `sweep` takes besides the model and the data."""
        return {
            "priors": {site.name: site.law.text for site in self.sites if not site.in_code},
            "vary": self.vary,
            "hypotheses": {name: each.text(respelt) for name, each in self.hypotheses.items()},
            "quantities": {name: each.text for name, each in self.quantities.items()},
            "seed": self.seed,
        }

    def columns(self):
        """The data as the product gets them."""
        return self.data | ({"g": np.array(self.levels)[self.data["g"]]} if self.levels else {})

    def __str__(self):
        given = {"data": {k: v.tolist() for k, v in self.columns().items()}} | self.keywords()
        heading = f"# {self.kind}" + f"; also run {self.relation}" * bool(self.relation)
        lines = (f"{key} = {value}" for key, value in given.items() if value != {})
        return "\n".join([heading, self.source(), *lines])
