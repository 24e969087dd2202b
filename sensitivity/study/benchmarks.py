"""The benchmark priors that a study states for the data agreement criterion."""

from collections.abc import Mapping
from dataclasses import replace

from priors.errors import StudyError, unknown
from priors.prior import Prior, override
from sensitivity.study.structures import Structure


def benchmark_structure(base: Structure, stated: Mapping[str, str]) -> Structure | None:
    """The base's model under those priors. It is evaluated, and never fitted."""
    if not stated:
        return None
    sites, binding = base.model.margins(base.base).sites, base.model.binding
    for site in stated.keys() - sites.keys():
        raise unknown("top-level site", site, sites, "in [benchmark]")
    priors = override(binding.priors, tuple(Prior.of(*pair) for pair in stated.items()))
    changed = replace(binding, priors=priors, earlier=None, quantities={}, internal=True)
    structure = base.with_binding(changed, "benchmark")
    structure.fit_at(dict(zip(base.names, base.base, strict=True)))
    structure.inspect()
    for site in stated.keys() - structure.model.margins(base.base).sites.keys():
        raise StudyError(f"The benchmark for '{site}' must be a proper prior with fixed constants.")
    return structure
