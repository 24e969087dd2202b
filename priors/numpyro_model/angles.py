"""An angle's position is a point in the plane, of which a fit from elsewhere holds only the direction."""

import numpy as np
from jaxtyping import Float

from priors.model import Model
from priors.numpyro_model.charts import RING
from priors.parts import coordinates_of

_CENTRE = np.array([-1.0, 0.0])

Points = Float[np.ndarray, "point coordinate"]


def with_radii(model: Model, positions: Points, rng: np.random.Generator) -> Points:
    """Draw the radius of each angle, which `position_of` leaves at 1. It is independent of all else."""
    angles = [
        k for k, shape in model.value_shapes.items() if model.latent_shapes.get(k) == (*shape, 2)
    ]
    own, positions = coordinates_of(model.latent_shapes, angles), positions.copy()
    directions = positions[:, own].reshape(-1, 2) - _CENTRE
    radii = np.sqrt(rng.gamma(RING, 1 / RING, (len(directions), 1)))
    positions[:, own] = (_CENTRE + radii * directions).reshape(len(positions), -1)
    return positions
