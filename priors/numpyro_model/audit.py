"""What a bound model does with its varied names and sites, found by tracing it once."""

from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from priors.numpyro_model.density import Density
from priors.numpyro_model.dependence import POSITION, Traced
from priors.numpyro_model.distributions import describing
from priors.numpyro_model.distributions.reshaping import (
    Bounded,
    is_improper,
    lacks_constant,
    layers,
)
from priors.numpyro_model.distributions.supports import bounds
from priors.numpyro_model.interception import Message, is_in_scan
from priors.numpyro_model.replacement import IS_PRIOR, PART_OF, Replacer
from priors.numpyro_model.running import SEED, Trace, is_latent
from priors.numpyro_model.terms import (
    IS_LIKELIHOOD,
    counted,
    imputed,
    in_support,
    is_factor,
    is_prior,
    log_term,
)
from priors.parts import merged

Outputs = dict[tuple[Any, ...], Any]

PRIOR, LIKELIHOOD, ORIGINAL = "prior of", "likelihood of", "original prior of"
IN_SUPPORT = "the observed values must lie in its support"


class Audit:
    """Each output of `traced` has a key that starts with its kind, such as ("term", site).

    The facts that a `priors.model.Model` has too are explained there.
    """

    def __init__(self, density: Density) -> None:
        self.density = density
        self.improper: dict[str, str] = {}
        self.factors: list[str] = []
        self.prior_factors: set[str] = set()
        self.bounded: list[str] = []
        self.lacking_constant: set[str] = set()
        self.helpers: set[str] = set()
        self.multivariate: set[str] = set()
        self.has_likelihood = False
        self.forms: dict[tuple[str, str], tuple[str, int]] = {}
        """By role and site, in the model's order: a text such as "Normal({}, {})", and how many
        outputs fill it."""
        self.stands_for: dict[str, str] = {}
        self.masked: set[str] = set()
        self.widened: dict[str, str] = {}
        self.traced = Traced(self._outputs, density)
        reach = self.traced.reach
        terms, quantities = self._of_kind("term"), self._of_kind("quantity")
        beyond_prior = reach["likelihood",].union(reach["values",], *quantities.values())
        self.used = (reach["prior",] | beyond_prior) - {POSITION}
        self.prior_only = self.used - beyond_prior
        self.varied_priors = {
            site: names & self.prior_only
            for site, names in terms.items()
            if names & self.prior_only
        }
        self.moves_supports = bool(reach["values",] - {POSITION})
        self.random_sites = {site for site, names in quantities.items() if POSITION in names}
        behind, latent = self.traced.sites, [*density.latent_shapes, *density.discrete]
        self.sites_behind = {site: frozenset(behind["quantity", site]) for site in quantities}
        self.drawn_sites = {
            s for s, own in self.sites_behind.items() if own & set(density.discrete)
        }
        tied = (behind["term", site] | {site}.intersection(latent) for site in terms)
        self.parts = merged([*([site] for site in latent), *tied])

    @property
    def undefined_evidence(self) -> str:
        """Why the evidence may lack a normalising constant that differs between settings."""
        for site in self._of_kind("scaled"):
            return f"the prior of '{site}' is scaled, so it is not normalised"
        switches = {prior.switch for prior in self.density.binding.priors}
        for site, inputs in self._of_kind("unclassified").items():
            for name in sorted(inputs - {POSITION} - switches):
                return (
                    f"'{name}' reaches the site '{site}', which may be prior or likelihood: "
                    f'say which, with factors = {{ {site} = "prior" }} or "likelihood"'
                )
        return ""

    @property
    def has_fixed_region(self) -> bool:
        """Whether no other site moves a bounded site's bounds or prior."""
        return all(self.traced.sites["term", site] <= {site} for site in self.bounded)

    def unnormalised_sites(self) -> frozenset[str]:
        """The prior's factors and unnormalised families, with all the sites that must be integrated
        to normalise them."""
        needed = self._ancestry(self.prior_factors | self.lacking_constant)
        restricted = self._ancestry(self.bounded)
        return frozenset(needed | restricted if needed & restricted else needed)

    def _ancestry(self, sites: Collection[str]) -> set[str]:
        found, waiting = set(), list(sites)
        while waiting:
            found.add(site := waiting.pop())
            waiting += self.traced.sites["term", site] - found
        return found

    def _of_kind(self, kind: str) -> dict[str, frozenset[str]]:
        return {key[1]: names for key, names in self.traced.reach.items() if key[0] == kind}

    def _outputs(self, position: Any, hyper: Any) -> Outputs:
        trace, replacer = self.density.run(position, hyper)
        prior, likelihood = self.density.parts_of(trace, position, hyper)
        out: Outputs = {("prior",): prior, ("likelihood",): likelihood}
        out |= {("observed",): jnp.zeros(3), ("flat",): 0.0, ("values",): 0.0}
        for name, value in self.density.reported(trace, replacer).items():
            out["quantity", name] = value
        self._describe(trace, replacer, out)
        for name, site in trace.items():
            if site["type"] != "sample" or name == SEED:
                continue
            out["term", name] = log_term(site)
            if is_latent(site):
                self._latent(site, out)
            else:
                self._observed(site, trace, out)
            if not is_factor(site):
                self.masked.update([name] if np.ndim(counted(site)) else [])
                for text, met in describing.requirements(site["fn"]):
                    out["check", name, text] = met & out.get(("check", name, text), True)
        return out

    def _describe(self, trace: Trace, replacer: Replacer, out: Outputs) -> None:
        """Record each site's value, and the parameters of its distribution as the user states it."""

        def record(role: str, label: str, template: describing.Template) -> None:
            self.forms[role, label] = template[0], len(template[1])
            out.update({(role, label, i): array for i, array in enumerate(template[1])})

        # What `reparam` made is a site like any other once the study gives it a prior.
        self.stands_for = {k: v for k, v in replacer.stands_for.items() if k not in replacer.swaps}
        for name, site in trace.items():
            if site["type"] not in ("sample", "deterministic") or name in self.stands_for:
                continue
            if not site.get("is_observed"):
                if isinstance(site["value"], jax.core.Tracer):
                    out["site", name] = site["value"]
                if template := self._prior_of(site, replacer):
                    record(PRIOR, name, template)
            elif IS_PRIOR not in site["infer"]:
                role = PRIOR if is_prior(site, self.density.binding.factors) else LIKELIHOOD
                template = ("a factor", []) if is_factor(site) else describing.template(site["fn"])
                record(role, name, template)
        for label, (old, new) in replacer.swaps.items():
            old = None if is_in_scan(trace.get(label, {})) else old
            if (PRIOR, label) in self.forms:
                record(
                    ORIGINAL, label, ("another", []) if old is None else describing.template(old)
                )
            was_bounded = old is not None and bounds(old.support)[0] is not None
            if was_bounded and bounds(new.support)[0] is None:
                self.widened[label] = type(layers(new)[-1]).__name__

    def _prior_of(self, site: Message, replacer: Replacer) -> describing.Template | None:
        """None for a site that has no prior of its own."""
        name = site["name"]
        is_reparameterised = name in self.stands_for.values()
        # A distribution made inside a scan cannot be looked at outside; its stacked copy can.
        if is_in_scan(site) and is_reparameterised:
            return f"{describing.family_name(replacer.sampled[name])}(…)", []
        if name in replacer.swaps and not is_in_scan(site):
            return describing.template(replacer.swaps[name][1])
        if is_reparameterised:
            return describing.template(replacer.sampled[name])
        if is_latent(site) and not _is_helper(site):
            return describing.template(site["fn"])
        is_stated = any(prior.label == name and not prior.fixed for prior in replacer.priors)
        return ("a replacement", []) if is_stated else None

    def _latent(self, site: Message, out: Outputs) -> None:
        name, fn = site["name"], site["fn"]
        out["values",] += jnp.sum(site["value"])
        self.helpers.update([name] if _is_helper(site) else [])
        self.multivariate.update(
            [name] if layers(fn)[-1].event_shape and not is_improper(fn) else []
        )
        self.bounded += [name] if isinstance(fn, Bounded) else []
        self.lacking_constant.update([name] if lacks_constant(fn) else [])
        if site["scale"] is not None:
            out["scaled", name] = site["scale"]
        if is_improper(fn):
            ends, kept = bounds(fn.support), np.asarray(getattr(fn, "kept", ())).tolist()
            out["flat",] += sum(jnp.sum(end) for end in ends if end is not None)
            self.improper[name] = f"{jnp.shape(site['value'])} {[e is None for e in ends]} {kept}"

    def _observed(self, site: Message, trace: Trace, out: Outputs) -> None:
        name, role = site["name"], self.density.binding.factors.get(site["name"])
        role = "prior" if IS_PRIOR in site["infer"] else role
        self.has_likelihood |= role != "prior"
        self.prior_factors.update([name] if role == "prior" else [])
        unclassified = role is None and IS_LIKELIHOOD not in site["infer"]
        if is_factor(site):
            self.factors.append(name)
            if unclassified:
                out["unclassified", name] = out["term", name]
            return
        out["check", name, IN_SUPPORT] = in_support(site)
        is_data = counted(site) & jnp.logical_not(imputed(site, trace))
        value, shown = jnp.broadcast_arrays(jnp.asarray(site["value"], float), is_data)
        value = jnp.where(shown, value, 0.0)
        totals = jnp.stack([shown.sum(), value.sum(), (value**2).sum()])
        if role != "prior":
            out["observed",] += totals
        if unclassified:
            scale = 1 if site["scale"] is None else site["scale"]
            out["unclassified", name] = totals + jnp.sum(scale)


def _is_helper(site: Message) -> bool:
    return PART_OF in site["infer"] and site["name"].endswith(")")
