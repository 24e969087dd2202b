"""A long run of NumPyro's own NUTS under a model's own priors."""

import hashlib
import inspect
import json

import jax
import numpy as np
import numpyro
from arviz_stats.base import array_stats
from numpyro.infer import MCMC, NUTS
from numpyro.infer.reparam import LocScaleReparam

from tests.support import ROOT

FOLDER = ROOT / "out" / "references"
ELEMENTS = 4


def reference(idiom):
    """The mean and sd, each with its error, of the first few elements of each site. It is kept."""
    source = repr((inspect.getsource(idiom.model), idiom.decentred, idiom.data))
    path = FOLDER / f"{hashlib.sha256(source.encode()).hexdigest()[:16]}.json"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(dict(_summaries(_draws(idiom)))))
    return json.loads(path.read_text())


def _draws(idiom):
    def config(site):
        if site["name"] in idiom.decentred:
            family = getattr(site["fn"], "base_dist", site["fn"])
            return LocScaleReparam(0, shape_params=["df"] * hasattr(family, "df"))
        return None

    kernel = NUTS(numpyro.handlers.reparam(idiom.model, config), target_accept_prob=0.95)
    options = {"num_chains": 4, "chain_method": "vectorized", "progress_bar": False}
    chains = MCMC(kernel, num_warmup=700, num_samples=3000, **options)
    with jax.enable_x64(True):
        chains.run(jax.random.key(0), **idiom.data)
        return jax.tree.map(np.asarray, chains.get_samples(group_by_chain=True))


def _summaries(sites):
    for site, values in sites.items():
        for index in list(np.ndindex(values.shape[2:]))[:ELEMENTS]:
            draws = values[:, :, *index]
            if draws.std() > 1e-9:
                errors = (float(array_stats.mcse(draws, 0, 1, method=m)) for m in ("mean", "sd"))
                label = f"{site}[{', '.join(map(str, index))}]" if index else site
                yield label, (draws.mean(), draws.std(), *errors)
