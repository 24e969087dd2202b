"""A replacement prior: which sites or elements it covers, and how to build its distribution."""

import ast
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from priors.errors import StudyError, unknown
from priors.expressions import Expression, Scope
from priors.isolation import own_traces
from priors.numpyro_model.distributions.families import is_distribution
from priors.numpyro_model.distributions.precision import in_a_precision_that_works, in_precision
from priors.quoting import unquoted
from priors.signatures import call_by_name, named_parameters, signature_of

# A name from a formula may hold anything within parentheses, as "poly(x, 2)" does.
_NAME = r"(?:\((?:[^()]|\([^()]*\))*\)|[^\[\],])+?"
_TARGET = re.compile(rf"\s*({_NAME})\s*(?:\[(\s*-?\d+\s*(?:,\s*-?\d+\s*)*)\])?\s*")
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[]*\])(?!(?:[^()]|\([^()]*\))*\))")
# Ends the name of the latent site behind one that a switch can fix.
WHEN_FREE = " (when free)"


@dataclass(frozen=True)
class Target:
    """A whole site, or the part of it at `index`."""

    site: str
    index: tuple[int, ...] = ()

    def __str__(self) -> str:
        return f"{self.site}[{', '.join(map(str, self.index))}]" if self.index else self.site

    def overlaps(self, other: "Target | None") -> bool:
        """Whether the two share an element. Neither may have a negative index."""
        if other is None or other.site != self.site:
            return False
        return all(i == j for i, j in zip(self.index, other.index, strict=False))


def parse_targets(key: str) -> tuple[Target, ...]:
    """Read "tau", "b[2]" or "a, b"."""
    targets = []
    for part in _COMMA_OUTSIDE_BRACKETS.split(key):
        match = _TARGET.fullmatch(unquoted(part))
        if match is None:
            raise StudyError(f"Cannot read '{key}' as a site. Write it like 'b', 'b[2]' or 'a, b'.")
        index = tuple(int(number) for number in match[2].split(",")) if match[2] else ()
        targets.append(Target(match[1], index))
    return tuple(targets)


class _Function:
    """A Python function that takes what it needs from the scope, by argument name."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.text = f"{getattr(function, '__name__', 'function')}{signature_of(function)}"
        self.parameters = named_parameters(function)

    def __call__(self, scope: Scope) -> Any:
        for name, default in self.parameters.items():
            if name not in scope and default is inspect.Parameter.empty:
                raise unknown("name", name, scope, f"in the arguments of {self.text}")
        values = {name: scope[name] for name in self.parameters if name in scope}
        with own_traces():
            return in_a_precision_that_works(
                lambda: call_by_name(self.function, in_precision(values))
            )


class Formula:
    """Something computed from named values, given as text, a function or a ready object."""

    def __init__(self, source: Any) -> None:
        self.evaluate: Callable[[Scope], Any]
        if isinstance(source, str):
            self.evaluate = expression = Expression(source)
            self.text, self.names = expression.text, expression.names
        elif callable(source) and not is_distribution(source):
            self.evaluate = function = _Function(source)
            self.text, self.names = function.text, set(function.parameters)
        else:
            self.evaluate = lambda _: source
            self.text, self.names = type(source).__name__, set()

    @property
    def is_text(self) -> bool:
        return isinstance(self.evaluate, Expression)


@dataclass(frozen=True)
class Prior:
    """A distribution for its targets or, when `fixed`, the value that a point null gives them."""

    targets: tuple[Target, ...]
    formula: Formula
    fixed: bool = False
    borrowed: Formula | None = None
    """The discounted log likelihood of earlier data, which multiplies the distribution."""
    switch: str = ""
    """If given, the value is fixed only where the run-time number of this name is 1."""

    @classmethod
    def of(cls, key: str, source: Any) -> "Prior":
        targets, formula = parse_targets(key), Formula(source)
        match getattr(formula.evaluate, "tree", None):
            case ast.Call(func=ast.Name(id="PowerPrior"), args=[_, _, _, _] as arguments) if (
                len(targets) == 1
            ):
                initial, likelihood, data, power = map(ast.unparse, arguments)
                formula.evaluate = Expression(initial)
                borrowed = Formula(f"({power}) * sum(log_prob({likelihood}, {data}))")
                return cls(targets, formula, borrowed=borrowed)
        return cls(targets, formula)

    @property
    def label(self) -> str:
        return ", ".join(map(str, self.targets))

    @property
    def covers_one_site(self) -> bool:
        return len(self.targets) == 1 and not self.targets[0].index

    @property
    def is_compound(self) -> bool:
        return bool(re.match(r"(\w*Horseshoe|SpikeAndSlab|LKJCovariance)\b", self.formula.text))


@dataclass(frozen=True)
class Bound:
    """A limit that a hypothesis puts on a site or an element. It may depend on earlier sites."""

    target: Target
    formula: Formula
    is_upper: bool


def override(earlier: tuple[Prior, ...], later: tuple[Prior, ...]) -> tuple[Prior, ...]:
    """Combine priors. A later one displaces those whose targets it covers completely."""
    covered = {target for prior in later for target in prior.targets}

    def displaced(prior: Prior) -> bool:
        return all(target in covered or Target(target.site) in covered for target in prior.targets)

    return (*(prior for prior in earlier if not displaced(prior)), *later)
