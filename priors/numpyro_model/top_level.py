"""Which of a model's priors are the analyst's choices: those that depend on no other site."""

from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution

from priors.checking import run_once
from priors.margins import shown_site
from priors.model import NamedConstants
from priors.numpyro_model.density import Density
from priors.numpyro_model.dependence import POSITION, Traced
from priors.numpyro_model.distributions.constants import Constants, UnsupportedError
from priors.numpyro_model.distributions.reshaping import Elements, is_improper, layers
from priors.numpyro_model.interception import is_in_scan, unvalidated
from priors.numpyro_model.replacement import PART_OF, Replacer
from priors.numpyro_model.running import SEED, Trace, is_latent
from priors.numpyro_model.terms import counted, is_prior, log_term

STANDARDISES = "it only standardises another site"


class TopLevel:
    """`chosen` has each top-level prior, with its parameters at `hyper`; `left_out` has the
    reason for each other latent site."""

    def __init__(self, density: Density, hyper: np.ndarray) -> None:
        self.density = density
        self.left_out: dict[str, str] = {}
        self._discrete: list[str] = []
        self._trees: dict[str, Any] = {}
        self._vectors: set[str] = set()
        with jax.enable_x64(True):
            traced = Traced(self._parameters, density)
            parameters = traced.only(set(traced.keys))
            flat = run_once(
                lambda *at: list(parameters(*at).values()), np.zeros(density.size), hyper
            )
        values = dict(zip(traced.keys, flat, strict=True))
        self.scaled, self.chosen = traced.scaled_sites(), {}
        for name, tree in self._trees.items():
            keys = [(name, i) for i in range(tree.num_leaves)]
            fn = tree.unflatten([values[key] for key in keys])
            if any(POSITION in traced.reach[key] for key in keys):
                self.left_out[name] = "its prior depends on other sites"
            elif name in density.discrete:
                self.left_out[name] = "it is discrete"
                self._discrete.append(name)
            elif name in self.scaled & self._vectors and is_standard(fn):
                self.left_out[name] = STANDARDISES
            else:
                self.chosen[name] = fn

    def log_priors(self, position: Any, hyper: Any) -> dict[str, Any]:
        """The log density of each top-level prior, in constrained space."""
        trace, replacer = self._run(position, hyper)
        terms = {}
        for name, site in trace.items():
            is_plain = site["type"] == "sample" and is_prior(site, self.density.binding.factors)
            if is_plain and (name in self.chosen or not is_latent(site)):
                terms[name] = log_term(site)
            elif name in self.chosen:
                with unvalidated():
                    terms[name] = jnp.sum(replacer.sampled[name].log_prob(site["value"]))
        return terms

    def log_jacobians(self, position: Any, hyper: Any) -> dict[str, Any]:
        """For each prior that is stated on another scale, such as the log: what turns its term in
        `log_priors` into the log density on that scale."""
        (trace, replacer), terms = self._run(position, hyper), {}
        for name in self.chosen:
            # Under `reparam` the trace has only the value.
            site = {"fn": replacer.sampled.get(name), "scale": None} | trace[name]
            value, slopes = site["value"], []
            for transform in _stated_through(site["fn"]):
                value, outer = transform.inv(value), value
                slopes.append(transform.log_abs_det_jacobian(value, outer))
            if slopes:
                scale = 1 if site["scale"] is None else site["scale"]
                terms[name] = jnp.sum(scale * jnp.where(counted(site), sum(slopes), 0))
        return terms

    def given_draw(self, position: Any, hyper: Any) -> tuple[Any, Any]:
        """At the reported values of the discrete sites: the log probability of the top-level ones,
        and the log likelihood."""
        trace, factors = self._run(position, hyper)[0], self.density.binding.factors
        data = (s for s in trace.values() if s["type"] == "sample" and not is_prior(s, factors))
        chosen = (trace[name] for name in self._discrete)
        return sum(map(log_term, chosen), jnp.zeros(())), sum(map(log_term, data), jnp.zeros(()))

    def _run(self, position: Any, hyper: Any) -> tuple[Trace, Replacer]:
        return self.density.run(position, hyper, self.density.draw_codes(position, hyper))

    def name_constants(self, taken: set[str], helpers: Collection[str]) -> NamedConstants:
        constants, priors, left_out = Constants(taken), {}, dict(self.left_out)
        borrowing = {prior.label for prior in self.density.binding.priors if prior.borrowed}
        for site, fn in self.chosen.items():
            label = shown_site(site)
            try:
                if site in helpers or label in borrowing:
                    raise UnsupportedError("it is part of a compound prior")
                priors[label] = constants.write(label, fn)
            except UnsupportedError as reason:
                left_out[label] = str(reason)
        return NamedConstants(priors, constants.vary, left_out)

    def _parameters(self, position: Any, hyper: Any) -> dict[Any, Any]:
        trace, replacer = self.density.run(position, hyper)
        outputs: dict[Any, Any] = {}
        for name, fn in self._priors(trace, replacer).items():
            leaves, self._trees[name] = jax.tree.flatten(fn)
            outputs |= {(name, i): leaf for i, leaf in enumerate(leaves)}
        return outputs

    def _priors(self, trace: Trace, replacer: Replacer) -> dict[str, Distribution]:
        assembled = {
            t.site for prior in replacer.priors if not prior.covers_one_site for t in prior.targets
        }
        priors = {}
        for name, site in trace.items():
            is_helper = PART_OF in site.get("infer", ())
            if (
                site.get("is_observed")
                or name in (*assembled, SEED)
                or not (is_helper or name in replacer.sampled)
            ):
                continue
            # A distribution made inside a scan cannot be looked at outside; its stacked copy can.
            fn = site.get("fn") if is_helper or is_in_scan(site) else replacer.sampled[name]
            if name in replacer.stands_for or fn is None:
                self.left_out[name] = STANDARDISES
            elif is_improper(fn):
                self.left_out[name] = "its prior is flat"
            else:
                priors[name] = layers(fn.base_dist if isinstance(fn, Elements) else fn)[-1]
                self._vectors.update([name] if jnp.size(site["value"]) > 1 else [])
        return priors


def _stated_through(fn: Distribution) -> list[Any]:
    """The elementwise transforms, outermost first, of a prior that is written as a transformed one.
    Families such as InverseGamma are only built that way."""
    while type(fn).__name__ not in ("LogNormal", "LogUniform", "TransformedDistribution"):
        if isinstance(fn, dist.TransformedDistribution) or not hasattr(fn, "base_dist"):
            return []
        fn = fn.base_dist
    is_elementwise = not any(each.domain.event_dim for each in fn.transforms)
    return fn.transforms[::-1] if is_elementwise else []


def is_standard(fn: Distribution) -> bool:
    return (
        isinstance(fn, dist.Normal | dist.StudentT)
        and not np.any(fn.loc)
        and bool(np.all(fn.scale == 1))
    )
