"""The location and scale of each site that has them, for `priors.standardising`."""

from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist

from priors.numpyro_model.audit import Audit
from priors.numpyro_model.density import Density
from priors.numpyro_model.distributions.reshaping import is_improper, layers
from priors.numpyro_model.distributions.switching import Switched
from priors.numpyro_model.interception import is_in_scan
from priors.numpyro_model.terms import log_term, observed_sites
from priors.standardising.description import Description, LocationScale

# A likelihood is fitted to what a normal prior leaves over, so each family counts as the normal with
# the same Fisher information. The free coordinate of a log-normal site is its logarithm.
_WIDENING = {
    dist.Normal: 1,
    dist.LogNormal: 1,
    dist.Laplace: 1,
    dist.Cauchy: 2**0.5,
    dist.Logistic: 3**0.5,
}
_MULTIVARIATE = (dist.MultivariateNormal, dist.MultivariateStudentT)


def may_have_levels(audit: Audit) -> bool:
    """Sites under a prior's factors share their coordinates with the model that normalises them, so
    those models stay as they are."""
    is_shared = audit.density.binding.only is not None or audit.unnormalised_sites()
    return len(audit.density.latent_shapes) > 1 and not is_shared


def described(density: Density, pieces: list[Any], hyper: list[Any]) -> Description:
    trace, families, idle = density.run(pieces, hyper)[0], {}, {}
    for site in density.latent_shapes:
        if is_improper(fn := trace[site]["fn"]):
            continue
        if isinstance(fn, Switched):
            idle[site], fn = fn.is_idle, fn.base_dist
        if type(family := layers(fn)[-1]) in _WIDENING:
            families[site] = LocationScale(family.loc, family.scale * _WIDENING[type(family)])
        elif isinstance(family, dist.StudentT):
            widening = ((family.df + 3) / (family.df + 1)) ** 0.5
            families[site] = LocationScale(family.loc, family.scale * widening)
        elif isinstance(family, dist.ZeroSumNormal) and jnp.size(family.scale) == 1:
            families[site] = LocationScale(0.0, family.scale)
        elif isinstance(family, dist.GaussianRandomWalk):
            families[site] = LocationScale(0.0, step=jnp.expand_dims(family.scale, -1))
        elif isinstance(family, _MULTIVARIATE):
            families[site] = LocationScale(family.loc, root=family.scale_tril)
    families = {site: each._replace(is_idle=idle.get(site)) for site, each in families.items()}
    noisy = [
        (log_term(site), jnp.ravel(family.scale)[0])
        for site in observed_sites(density.binding, trace).values()
        if type(family := layers(site["fn"])[-1]) in (*_WIDENING, dist.StudentT)
        # A loop stacks a copy of the scale for each step.
        and (jnp.size(family.scale) == 1 or is_in_scan(site))
    ]
    return Description(sum(density.parts_of(trace, pieces, hyper)), families, noisy)
