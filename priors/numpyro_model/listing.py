"""List the sites of a model as it is written."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from priors.binding import Binding
from priors.design import Values
from priors.numpyro_model.interception import is_in_scan
from priors.numpyro_model.notes import Notes
from priors.numpyro_model.running import at_origin, run_model
from priors.numpyro_model.structure import blaming_the_model, numeric_names
from priors.numpyro_model.terms import NEEDS_PRIOR
from priors.sites import Sites


def list_sites(model: Callable[..., Any], constants: Mapping[str, Any], varied: Values) -> Sites:
    binding = Binding(model, {**constants, **varied})
    # Run-time numbers come first: NumPyro refuses a scale of exactly 0 that it can see.
    try:
        return _sites_of(replace(binding, names=numeric_names(varied)))
    except Exception:
        with blaming_the_model(model, constants):
            return _sites_of(binding)


def _sites_of(binding: Binding) -> Sites:
    found = []

    def collect(hyper: jax.Array) -> None:
        trace, replacer = run_model(binding, hyper, at_origin)
        sites = {
            k: site for k, site in trace.items() if site["type"] in ("sample", "deterministic")
        }
        observed = frozenset(k for k, site in sites.items() if site.get("is_observed"))
        found.append(
            Sites(
                shapes={k: jnp.shape(site["value"]) for k, site in sites.items()},
                replaceable=frozenset(sites).intersection(replacer.sampled) - observed,
                observed=observed,
                in_scan=frozenset(k for k, site in sites.items() if is_in_scan(site)),
                without_prior=frozenset(
                    k for k, site in sites.items() if NEEDS_PRIOR in site.get("infer", ())
                ),
                prior_of=Notes.among(replacer.returned).prior_of,
                returned=None if sites else replacer.returned,
            )
        )

    jax.eval_shape(collect, np.zeros(len(binding.names)))
    return found[0]
