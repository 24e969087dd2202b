"""The model of draws that came without one: a site for each variable, and no likelihood."""

from collections.abc import Callable

import numpyro
import numpyro.distributions as dist

from priors.linear import Shapes


def stand_in(shapes: Shapes) -> Callable[[], None]:
    """Each site is flat until a study states its prior, which may use the sites before it."""

    def draws_alone() -> None:
        for name, shape in shapes.items():
            numpyro.sample(name, dist.ImproperUniform(dist.constraints.real, shape, ()))

    return draws_alone
