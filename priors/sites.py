"""List the sites of a model as it is written, and refuse priors that do not fit them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from priors.binding import Binding, at_origin
from priors.design import Values
from priors.errors import StudyError, unknown
from priors.prior import Bound, Prior, Target
from priors.structure import blaming_the_model, numeric_names
from priors.terms import NEEDS_PRIOR


class Sites:
    def __init__(
        self, model: Callable[..., Any], constants: Mapping[str, Any], varied: Values
    ) -> None:
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.replaceable: set[str] = set()
        self.observed: set[str] = set()
        self.in_scan: set[str] = set()
        self.without_prior: set[str] = set()
        binding, names = Binding(model, {**constants, **varied}), numeric_names(varied)
        # Run-time numbers come first: NumPyro refuses a scale of exactly 0 that it can see.
        try:
            jax.eval_shape(
                lambda hyper: self._collect(replace(binding, names=names), hyper),
                np.zeros(len(names)),
            )
        except Exception:
            with blaming_the_model(model, constants):
                jax.eval_shape(lambda: self._collect(binding, ()))

    def _collect(self, binding: Binding, hyper: Any) -> None:
        trace, replacer = binding.run(hyper, at_origin)
        for name, site in trace.items():
            if site["type"] not in ("sample", "deterministic"):
                continue
            self.shapes[name] = jnp.shape(site["value"])
            if site.get("is_observed"):
                self.observed.add(name)
            elif name in replacer.sampled:
                self.replaceable.add(name)
            if site.get("_control_flow_done"):
                self.in_scan.add(name)
            if NEEDS_PRIOR in site.get("infer", ()):
                self.without_prior.add(name)

    def has(self, prior: Prior) -> bool:
        return any(target.site in self.shapes for target in prior.targets)

    def check(self, priors: Collection[Prior], bounds: Collection[Bound] = ()) -> None:
        """Refuse priors that name no sample site, reach outside one, or overlap."""
        for bound in bounds:
            self._check_index(bound.target)
        claimed: dict[tuple[str, bool], np.ndarray] = {}
        for prior in priors:
            for target in prior.targets:
                self._check_target(prior, target)
                # An element's prior may refine a whole site's, so the two kinds are kept apart.
                key = target.site, prior.covers_one_site
                taken = claimed.setdefault(key, np.zeros(self.shapes[target.site], bool))
                if taken[target.index].any():
                    raise StudyError(
                        f"'{target}' is covered by two priors or hypotheses at once. A site "
                        "under a joint prior can only be changed together with the others."
                    )
                taken[target.index] = True
        for name in sorted(self.without_prior):
            if (name, True) not in claimed and not np.all(claimed.get((name, False), False)):
                raise StudyError(f"The parameter '{name}' has no prior. Give it one in priors.")

    def _check_target(self, prior: Prior, target: Target) -> None:
        name, verb = target.site, "fixed by a hypothesis" if prior.fixed else "given a prior"
        if name not in self.shapes:
            where = "in [hypotheses]" if prior.fixed else "in [priors]"
            raise unknown("site", name, self.replaceable, where)
        if name not in self.replaceable:
            kind = "observed" if name in self.observed else "derived from other sites"
            raise StudyError(
                f"'{name}' is {kind}, so it cannot be {verb}. "
                f"The sample sites are: {', '.join(sorted(self.replaceable))}."
            )
        if name in self.in_scan and not prior.covers_one_site:
            raise StudyError(f"'{name}' lies inside a scan, so it can only be {verb} as a whole.")
        self._check_index(target)

    def _check_index(self, target: Target) -> None:
        name = target.site
        try:
            np.broadcast_to(0, self.shapes[name])[target.index]
        except IndexError:
            raise StudyError(
                f"'{target}' does not exist: '{name}' has shape {self.shapes[name]}, and "
                "elements are counted from 0."
            ) from None
