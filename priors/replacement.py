"""Swap a model's priors by name while it runs, leaving its code alone."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.distributions import Distribution

from priors.errors import StudyError
from priors.interception import Message, active, full_name, hidden, send
from priors.prior import Prior, Target
from priors.reshaping import Elements, elementwise, spread_over
from priors.supports import elementary

Shapes = Mapping[str, tuple[int, ...]]

# Marks a helper site, which carries part of a prior and is not reported itself.
PART_OF = "part_of"


class Replacer:
    """Receives the statements of one run of a model, and rewrites those with a new prior.

    A whole site keeps its name and gets another distribution. A site with a replaced element or
    a joint prior becomes deterministic, and is assembled from helper sites.
    """

    def __init__(self, priors: Sequence[Prior], shapes: Shapes, scope: Mapping[str, Any]) -> None:
        self.priors, self.shapes, self.scope = priors, shapes, dict(scope)
        self.swaps: dict[str, tuple[Distribution | None, Distribution]] = {}
        self.sampled: set[str] = set()
        self._drawn: dict[Prior, dict[Target, Any]] = {}

    def __call__(self, message: Message) -> Message:
        if message["type"] not in ("sample", "deterministic"):
            return send(message)
        name = full_name(message)
        if message["type"] == "sample":
            self.sampled.add(name)
        priors = [prior for prior in self.priors if any(t.site == name for t in prior.targets)]
        message = self._replace(message, name, priors) if priors else send(message)
        if not message.get("is_observed"):
            self.scope[name] = message["value"]
        return message

    def _replace(self, message: Message, name: str, priors: list[Prior]) -> Message:
        old, shape = message["fn"], _site_shape(message)
        whole = next((prior for prior in priors if prior.covers_one_site), None)
        parts = [prior for prior in priors if prior is not whole]
        if whole is not None and whole.fixed and not parts:
            value = jnp.asarray(whole.formula.evaluate(self.scope), float)
            return _deterministic(message, jnp.broadcast_to(value, shape))
        fn = old if whole is None else self._distribution(whole, old)
        if parts:
            return _deterministic(message, self._assemble(message, name, fn, parts))
        if fn.event_dim > old.event_dim:
            with hidden(numpyro.plate, handlers.reparam):
                return send(_sample(message, spread_over(fn, shape, name)))
        fn = spread_over(fn, shape, name).to_event(old.event_dim - fn.event_dim)
        try:
            return send(_sample(message, fn))
        except (AssertionError, AttributeError, ValueError, NotImplementedError, TypeError):
            # The model's reparameterisation does not suit this family. It only aids sampling.
            with hidden(handlers.reparam):
                return send(_sample(message, fn))

    def _distribution(self, prior: Prior, old: Distribution) -> Distribution:
        new = prior.distribution(self.scope)
        structure = elementary(old.support)
        if getattr(new, "keeps_site_support", False) and prior.covers_one_site:
            new = dist.ImproperUniform(structure, old.batch_shape, old.event_shape)
        elif structure.event_dim and not elementary(new.support).event_dim:
            raise StudyError(
                f"The site '{prior.label}' is constrained as a whole ({structure}), and "
                f"'{prior.formula.text}' would drop that constraint. Use a prior on that support."
            )
        self.swaps[prior.label] = (old if len(prior.targets) == 1 else None, new)
        return new

    def _assemble(self, message: Message, name: str, fn: Distribution, parts: list[Prior]) -> Any:
        if active(handlers.mask, handlers.scale):
            raise StudyError(f"'{name}' is masked or scaled, so it can only be replaced whole.")
        shape = self.shapes[name]
        value, replaced = jnp.zeros(shape), np.zeros(shape, bool)
        for prior in parts:
            for target, piece in self._pieces(message, prior).items():
                if target.site == name:
                    value, replaced[target.index] = value.at[target.index].set(piece), True
        kept = np.flatnonzero(~replaced)
        if not kept.size:
            return value
        scalar = elementwise(spread_over(fn, shape, name), name)
        rest = _helper(message, f"{message['name']}[others]", Elements(scalar, shape, kept))
        return value.ravel().at[kept].set(rest).reshape(shape)

    def _pieces(self, message: Message, prior: Prior) -> dict[Target, Any]:
        """The values of a prior's targets, drawn when the model reaches the first of them."""
        if prior not in self._drawn:
            shapes = [self.shapes[target.site][len(target.index) :] for target in prior.targets]
            sizes = [math.prod(shape) for shape in shapes]
            shape = shapes[0] if len(shapes) == 1 else (sum(sizes),)
            if prior.fixed:
                value = jnp.broadcast_to(prior.formula.evaluate(self.scope), shape)
            else:
                fn = spread_over(self._distribution(prior, message["fn"]), shape, prior.label)
                value = _helper(message, prior.label, fn)
            pieces = jnp.split(jnp.ravel(value), np.cumsum(sizes)[:-1])
            self._drawn[prior] = dict(
                zip(prior.targets, map(jnp.reshape, pieces, shapes), strict=True)
            )
        return self._drawn[prior]


def _site_shape(message: Message) -> tuple[int, ...]:
    """The shape of the site's value once the enclosing plates have expanded it."""
    fn = message["fn"]
    plates = ((plate.size,) + (1,) * (-plate.dim - 1) for plate in active(numpyro.plate))
    own = tuple(message["kwargs"]["sample_shape"]) + fn.batch_shape
    return (*np.broadcast_shapes(own, *plates), *fn.event_shape)


def _sample(message: Message, fn: Distribution) -> Message:
    kwargs = {"rng_key": None, "sample_shape": ()}
    return {**message, "fn": fn, "kwargs": kwargs, "cond_indep_stack": [], "intermediates": []}


def _helper(message: Message, name: str, fn: Distribution) -> Any:
    with hidden(numpyro.plate, handlers.reparam):
        helper = _sample(message, fn) | {"name": name, "infer": {PART_OF: message["name"]}}
        return send(helper)["value"]


def _deterministic(message: Message, value: Any) -> Message:
    name = message["name"]
    return send({"type": "deterministic", "name": name, "value": value, "cond_indep_stack": []})
