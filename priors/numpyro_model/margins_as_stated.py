"""The `Margins` of a model whose `reparam` samples some top-level sites through auxiliary ones.

They are those of the same model without that `reparam`. Only the draws are in the auxiliary sites'
coordinates, which are as good as any other free ones.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from jax.tree_util import Partial

from priors.numpyro_model.audit import Audit
from priors.numpyro_model.charts import chart_of
from priors.numpyro_model.density import Density
from priors.numpyro_model.margins import NumPyroMargins
from priors.numpyro_model.running import Trace
from priors.numpyro_model.structure import build_density
from priors.numpyro_model.terms import FREE
from priors.numpyro_model.top_level import TopLevel
from priors.standardising.levels import Level

# How NumPyro's reparameterisers that work element by element end the name of their site.
_ENDINGS = ("_decentered", "_base")


def margins_of(
    audit: Audit,
    top: TopLevel,
    levels: tuple[Level, ...],
    hyper: np.ndarray,
    hoist: Callable[..., Partial],
) -> NumPyroMargins:
    density = audit.density
    stated = {
        name + ending: name
        for name, fn in top.chosen.items()
        for ending in _ENDINGS
        if name + ending in density.latent_shapes
        and name not in density.latent_shapes
        and not fn.event_shape
    }
    if not stated:
        return NumPyroMargins(audit, top, levels, hoist)
    plain = build_density(replace(density.binding, as_stated=frozenset(stated.values())), hyper)
    renamed = [(stated.get(name, name), shape) for name, shape in density.latent_shapes.items()]
    if renamed != list(plain.latent_shapes.items()):
        return NumPyroMargins(audit, top, levels, hoist)
    levels = tuple(
        level._replace(
            site=stated.get(level.site, level.site),
            scales=frozenset(stated.get(name, name) for name in level.scales),
        )
        for level in levels
    )
    return _AsStated(density, stated, Audit(plain), TopLevel(plain, hyper), levels, hoist)


class _AsStated(NumPyroMargins):
    """`stated` has, for each auxiliary site of `sampled`, the site that it stands for."""

    def __init__(self, sampled: Density, stated: dict[str, str], *plain: Any) -> None:
        super().__init__(*plain)
        self._sampled, self._stated = sampled, stated

    def _sampled_trace(self, position: Any, hyper: Any) -> tuple[Trace, Trace]:
        trace, replacer = self._sampled.run(position, hyper)
        sampled = dict(trace)
        for auxiliary, name in self._stated.items():
            # A site that is not appraised holds, in a point, the free coordinates of its own chart.
            free = chart_of(replacer.sampled[name]).free
            is_appraised = name in self.sites
            sampled[name] = trace[auxiliary] if is_appraised else {FREE: free(trace[name]["value"])}
        return trace, sampled

    def _reported(self, point: Any, hyper: Any) -> dict[str, Any]:
        """In the layout of the sampled model, whose auxiliary sites have no value here."""
        found, shapes = super()._reported(point, hyper), self._sampled.reported_shapes
        return {name: found.get(name, np.full(shape, np.nan)) for name, shape in shapes.items()}
