"""Swap a model's priors by name while it runs, leaving its code alone."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.distributions import Distribution

from priors.binding import Binding
from priors.errors import StudyError
from priors.linear import from_front
from priors.numpyro_model.discrete.spans import span_of
from priors.numpyro_model.distributions.hierarchies import Hierarchy, Ordered, rising
from priors.numpyro_model.distributions.mending import mended
from priors.numpyro_model.distributions.reshaping import (
    Bounded,
    Elements,
    elementwise,
    is_improper,
    layers,
    spread_over,
)
from priors.numpyro_model.distributions.supports import elementary, interval, is_circular
from priors.numpyro_model.distributions.switching import Switched
from priors.numpyro_model.interception import Message, active, full_name, hidden, send
from priors.numpyro_model.reparameterising import only_where_suited
from priors.prior import WHEN_FREE, Bound, Prior, Target

# Marks a helper site, which carries part of a prior and is not reported itself.
PART_OF = "part_of"
# Marks a factor that belongs to the prior.
IS_PRIOR = "is_prior"
# Marks an observed site whose probability a hypothesis fixes.
FIXED_PROBABILITY = "fixed_probability"


class Replacer:
    """Receives the statements of one run of a model, and rewrites those with a new prior.

    A whole site keeps its name and gets another distribution. A site with a changed element or
    a joint prior becomes deterministic, and is assembled from helper sites.
    """

    def __init__(self, binding: Binding, scope: Mapping[str, Any]) -> None:
        self.priors, self.bounds, self.shapes = binding.priors, binding.bounds, binding.shapes
        self.given, self.scope, self._as_stated = scope, dict(scope), binding.as_stated
        self.swaps: dict[str, tuple[Distribution | None, Distribution]] = {}
        self.sampled: dict[str, Distribution] = {}
        """Each sample statement's distribution, after replacement and before `reparam`."""
        self.stands_for: dict[str, str] = {}
        """For each site that `reparam` made, the model's own that it was made for."""
        self.returned: Any = None
        """What the model's function returned."""
        self._drawn: dict[Prior, dict[Target, Any]] = {}
        self._open: list[str] = []

    def __call__(self, message: Message) -> Message:
        if message["type"] not in ("sample", "deterministic"):
            return send(message)
        name = full_name(message)
        if message["type"] == "sample":
            self.sampled[name] = message["fn"] = mended(message["fn"])
            self.stands_for |= {name: self._open[0]} if self._open else {}
            fixed = (self.scope.get(t.site) for p in self.priors if p.fixed for t in p.targets)
            probs = vars(layers(message["fn"])[-1]).get("probs", ())
            if any(value is probs for value in fixed):
                message["infer"] = message["infer"] | {FIXED_PROBABILITY: True}
        priors = [prior for prior in self.priors if any(t.site == name for t in prior.targets)]
        bounds = [bound for bound in self.bounds if bound.target.site == name]
        self._open.append(name)
        with hidden(*[handlers.reparam] * (name in self._as_stated)):
            is_changed = priors or bounds
            message = self._replace(message, name, priors, bounds) if is_changed else _send(message)
        self._open.pop()
        if not message.get("is_observed"):
            self.scope[name] = message["value"]
        for prior in priors:
            if prior.borrowed is not None:
                log_value = prior.borrowed.evaluate(self.scope)
                with hidden(numpyro.plate):
                    send(factor(f"{prior.label} (earlier data)", log_value))
        return message

    def _replace(
        self, message: Message, name: str, priors: list[Prior], bounds: list[Bound]
    ) -> Message:
        if any(prior.switch for prior in priors):
            return _deterministic(message, self._switched(message, name, priors))
        old, shape = message["fn"], _site_shape(message)
        whole = next((prior for prior in priors if prior.covers_one_site), None)
        parts = [prior for prior in priors if prior is not whole]
        on_whole = [bound for bound in bounds if not bound.target.index]
        if (parts or bounds) and active(handlers.mask, handlers.scale):
            raise StudyError(f"'{name}' is masked or scaled, so it can only be replaced whole.")
        if (on_whole and (parts or on_whole != bounds)) or (bounds and whole and whole.fixed):
            raise StudyError(f"'{name}' cannot be bounded as a whole and changed in part.")
        if old.support.is_discrete and (parts or bounds):
            raise StudyError(
                f"'{name}' is discrete, so it can only be replaced or fixed whole. In a hypothesis, "
                f"state an element's value by inequalities, as in '{name}[0] > 0'."
            )
        if whole is not None and whole.fixed and old.support.is_discrete:
            return _deterministic(message, jnp.full(shape, self._fixed_code(whole, name, old)))
        if whole is not None and whole.fixed:
            return _deterministic(message, self._fixed_value(whole, shape))
        fn = old if whole is None else self._distribution(whole, old)
        if isinstance(fn, Hierarchy):
            return _deterministic(message, self._build(message, name, fn, parts, bounds))
        self.sampled[name] = fn
        if fn.support.is_discrete and (parts or bounds):
            raise StudyError(f"The new prior of '{name}' is discrete, so it must cover it whole.")
        if on_whole:
            fn = self._bounded(spread_over(elementwise(fn, name), shape, name), on_whole)
        elif parts or bounds:
            return _deterministic(message, self._assemble(message, name, fn, parts, bounds))
        if on_whole or fn.event_dim > old.event_dim:
            with hidden(numpyro.plate, handlers.reparam):
                return send(_sample(message, spread_over(fn, shape, name)))
        fn = spread_over(fn, shape, name).to_event(old.event_dim - fn.event_dim)
        message = _sample(message, fn)
        with only_where_suited(message, old):
            return _send(message)

    def _switched(self, message: Message, name: str, priors: list[Prior]) -> Any:
        """The site's value: a null's where its switch is on, and elsewhere a latent one."""
        fn, shape = message["fn"], _site_shape(message)
        switches = [prior for prior in priors if prior.switch]
        for prior in (prior for prior in priors if not prior.switch):
            is_plain = prior.covers_one_site and prior.borrowed is None
            fn = self._distribution(prior, fn) if is_plain else None
            if not isinstance(fn, Distribution):
                raise StudyError(f"The prior of '{name}' is not one that a switch can set aside.")
        if active(handlers.mask, handlers.scale):
            raise StudyError(f"A switch cannot fix '{name}', which is masked or scaled.")
        is_whole = all(prior.covers_one_site for prior in switches)
        is_idle, fixed = jnp.zeros(() if is_whole else shape, bool), jnp.zeros(shape)
        for prior in switches:
            is_on = self.given[prior.switch] == 1
            if not is_whole:
                covered = np.zeros(shape, bool)
                covered[prior.targets[0].index] = True
                is_on &= covered
            is_idle, fixed = is_idle | is_on, jnp.where(is_on, self._fixed_value(prior, ()), fixed)
        fn = spread_over(fn if is_whole else elementwise(fn, name), shape, name)
        free = _helper(message, message["name"] + WHEN_FREE, Switched(fn, is_idle))
        return jax.lax.select(jnp.broadcast_to(is_idle, shape), fixed.astype(free.dtype), free)

    def _build(
        self,
        message: Message,
        name: str,
        hierarchy: Hierarchy,
        parts: list[Prior],
        bounds: list[Bound],
    ) -> Any:
        """Run a hierarchy. Where an element is changed, its own part of the hierarchy sums out."""
        if bounds or active(handlers.mask, handlers.scale):
            raise StudyError(
                f"The prior of '{name}' has sites of its own, so it cannot be bounded or masked."
            )
        del self.sampled[name]
        value, extras = hierarchy.build(
            lambda part, fn: _helper(message, f"{message['name']} ({part})", fn),
            _site_shape(message),
        )
        for prior in parts:
            self.scope[name] = value
            if prior.fixed:
                pieces = {prior.targets[0]: self._fixed_value(prior, ())}
            else:
                pieces = self._pieces(message, prior)
            for target in filter(lambda target: target.site == name, pieces):
                value = value.at[target.index].set(pieces[target])
        for label, extra in extras.items():
            _deterministic({"name": f"{message['name']}_{label}"}, extra)
            self.scope[f"{name}_{label}"] = extra
        return value

    def _fixed_value(self, prior: Prior, shape: tuple[int, ...]) -> Any:
        return jnp.broadcast_to(jnp.asarray(prior.formula.evaluate(self.scope), float), shape)

    def _fixed_code(self, prior: Prior, name: str, fn: Distribution) -> Any:
        """The value that a hypothesis gives to a discrete site."""
        with jax.ensure_compile_time_eval():
            value = prior.formula.evaluate(self.scope)
        low, size = span_of(name, fn)
        if isinstance(value, jax.core.Tracer) or not np.isin(value, range(low, low + size)).all():
            raise StudyError(
                f"'{name}' is discrete, so a hypothesis can only fix it at a whole number from "
                f"{low} to {low + size - 1}, and not at {prior.formula.text}."
            )
        return np.asarray(value).astype(int)

    def _bounded(self, fn: Distribution, bounds: list[Bound]) -> Distribution:
        ends = [(bound.formula.evaluate(self.scope), bound.is_upper) for bound in bounds]
        if np.broadcast_shapes(fn.shape(), *(jnp.shape(end) for end, _ in ends)) != fn.shape():
            raise StudyError(f"'{bounds[0].target}' has fewer elements than its bound.")
        return Bounded(
            fn, [interval(None, end) if is_upper else interval(end, None) for end, is_upper in ends]
        )

    def _distribution(self, prior: Prior, old: Distribution) -> Distribution:
        new = mended(_distribution(prior, self.scope))
        if isinstance(new, Hierarchy):
            return new
        structure = elementary(old.support)
        is_plain = not (new.event_shape or is_improper(new)) and rising(new.support) is not None
        if isinstance(layers(old)[-1], Ordered) and is_plain and prior.covers_one_site:
            new = Ordered(new, old.event_shape[-1])
        if getattr(new, "keeps_site_support", False) and prior.covers_one_site:
            new = dist.ImproperUniform(structure, old.batch_shape, old.event_shape)
        elif structure.event_dim and type(elementary(new.support)) is not type(structure):
            raise StudyError(
                f"The site '{prior.label}' is constrained as a whole ({structure}), and "
                f"'{prior.formula.text}' has another support. Use a prior on that support."
            )
        self.swaps[prior.label] = (old if len(prior.targets) == 1 else None, new)
        return new

    def _assemble(
        self, message: Message, name: str, fn: Distribution, parts: list[Prior], bounds: list[Bound]
    ) -> Any:
        """Join the replaced elements, then the untouched ones, then those that a hypothesis
        fixes or bounds, since these may refer to the others."""
        shape = self.shapes[name]
        places = np.arange(math.prod(shape)).reshape(shape)
        own = {from_front(p.targets[0], shape): p for p in parts if len(p.targets) == 1}
        late = {bound.target for bound in bounds} | {t for t, prior in own.items() if prior.fixed}
        pieces = {
            target: piece
            for prior in parts
            if prior not in map(own.get, late)
            for target, piece in self._pieces(message, prior).items()
            if target.site == name
        }
        if any(from_front(a, shape).overlaps(from_front(b, shape)) for a in late for b in pieces):
            raise StudyError(f"An element of '{name}' has a joint prior, so it cannot be bounded.")

        def untouched(kept: np.ndarray) -> Distribution:
            return Elements(elementwise(spread_over(fn, shape, name), name), shape, kept.ravel())

        value, kept = jnp.zeros(shape), np.ones(shape, bool)
        for target in (*pieces, *late):
            kept[target.index] = False
        for target, piece in pieces.items():
            value = value.at[target.index].set(piece)
        if kept.any():
            rest = _helper(message, f"{message['name']}[others]", untouched(places[kept]))
            value = value.ravel().at[places[kept]].set(rest).reshape(shape)
        for target in sorted(late, key=lambda target: places[target.index].min()):
            self.scope[name] = value
            part_shape, prior = places[target.index].shape, own.get(target)
            if prior is not None and prior.fixed:
                piece = self._fixed_value(prior, part_shape)
            else:
                if prior is None:
                    free = untouched(places[target.index])
                else:
                    scalar = elementwise(self._distribution(prior, fn), name)
                    free = spread_over(scalar, part_shape, name)
                limits = [bound for bound in bounds if bound.target == target]
                piece = _helper(message, str(target), self._bounded(free, limits))
            value = value.at[target.index].set(jnp.reshape(piece, part_shape))
        return value

    def _pieces(self, message: Message, prior: Prior) -> dict[Target, Any]:
        """The values of a prior's targets, drawn when the model reaches the first of them."""
        if prior not in self._drawn:
            shapes = [self.shapes[target.site][len(target.index) :] for target in prior.targets]
            sizes = [math.prod(shape) for shape in shapes]
            shape = shapes[0] if len(shapes) == 1 else (sum(sizes),)
            fn = spread_over(self._distribution(prior, message["fn"]), shape, prior.label)
            value = _helper(message, prior.label, fn)
            pieces = jnp.split(jnp.ravel(value), np.cumsum(sizes)[:-1])
            self._drawn[prior] = dict(
                zip(prior.targets, map(jnp.reshape, pieces, shapes), strict=True)
            )
        return self._drawn[prior]


def _send(message: Message) -> Message:
    """An angle is sampled on the circle. `CircularReparam` would unroll it, to endless modes."""
    support = getattr(message.get("fn"), "support", None)
    with hidden(*[handlers.reparam] * is_circular(support)):
        return send(message)


def _site_shape(message: Message) -> tuple[int, ...]:
    """The shape of the site's value once the enclosing plates have expanded it."""
    fn = message["fn"]
    plates = ((plate.size,) + (1,) * (-plate.dim - 1) for plate in active(numpyro.plate))
    own = tuple(message["kwargs"]["sample_shape"]) + fn.batch_shape
    return (*np.broadcast_shapes(own, *plates), *fn.event_shape)


def _sample(message: Message, fn: Distribution) -> Message:
    kwargs = {"rng_key": None, "sample_shape": ()}
    return {**message, "fn": fn, "kwargs": kwargs, "cond_indep_stack": [], "intermediates": []}


def factor(name: str, log_value: Any) -> Message:
    """A statement that multiplies the prior by a factor."""
    statement = {"type": "sample", "name": name, "args": (), "value": jnp.empty(0), "scale": None}
    return _sample(statement, dist.Unit(log_value)) | {
        "is_observed": True,
        "infer": {IS_PRIOR: True},
    }


def _helper(message: Message, name: str, fn: Distribution) -> Any:
    with hidden(numpyro.plate, handlers.reparam):
        helper = _sample(message, fn) | {"name": name, "infer": {PART_OF: message["name"]}}
        return send(helper)["value"]


def _deterministic(message: Message, value: Any) -> Message:
    name = message["name"]
    return send({"type": "deterministic", "name": name, "value": value, "cond_indep_stack": []})


def _distribution(prior: Prior, scope: Mapping[str, Any]) -> Distribution | Hierarchy:
    built = prior.formula.evaluate(scope)
    if isinstance(built, Hierarchy) and not prior.covers_one_site:
        raise StudyError(
            f"'{prior.formula.text}' must be the prior of one whole site, not of '{prior.label}'."
        )
    if not isinstance(built, Distribution | Hierarchy):
        raise StudyError(
            f"The prior for '{prior.label}' is '{prior.formula.text}', which is not a "
            "distribution. Write one such as 'Normal(0, 1)'."
        )
    return built
