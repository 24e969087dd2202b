"""`position_of` undoes the charts, so that a user's own draws can be positions."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan

from priors.binding import Binding
from priors.isolation import isolated
from priors.numpyro_model import front_end
from priors.standardising.model import Standardised

HYPER = np.array([1.5])


def many_supports(y, s):
    tau = numpyro.sample("tau", dist.HalfNormal(s))
    theta = numpyro.sample("theta", dist.Normal(1, tau).expand([3]))
    numpyro.sample("below", dist.Uniform(0, s * tau))
    numpyro.sample("p", dist.Beta(2, s))
    shares = numpyro.sample("shares", dist.Dirichlet(np.ones(3)))
    numpyro.sample("root", dist.LKJCholesky(3, 2.0))
    rising = dist.transforms.OrderedTransform()
    numpyro.sample("cuts", dist.TransformedDistribution(dist.Normal(0, s).expand([2]), rising))
    scan(lambda last, _: (numpyro.sample("walk", dist.Normal(last, 1)), None), 0.0, None, length=2)
    kind = numpyro.sample("kind", dist.Categorical(shares))
    numpyro.sample("y", dist.Normal(jnp.asarray(theta)[kind], 1), obs=y)


@pytest.mark.parametrize("standardised", [False, True])
def test_the_values_of_a_position_give_it_back(standardised):
    model = front_end.build(Binding(many_supports, {"y": 0.3}, ("s",)), HYPER, {})
    assert (model.latent_shapes["shares"], model.value_shapes["shares"]) == ((2,), (3,))
    if standardised:
        assert [level.site for level in model.levels] == ["theta"]
        model = Standardised.non_centred(model, HYPER)
    positions = np.random.default_rng(0).normal(size=(5, model.size))
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in model.reported_shapes.values()])

    def there_and_back(position, quantities, position_of):
        pieces = jnp.split(quantities(position, HYPER), ends[:-1])
        shapes = model.reported_shapes
        values = dict(zip(shapes, map(jnp.reshape, pieces, shapes.values()), strict=True))
        return position_of(values, HYPER)

    with jax.enable_x64(True), isolated():
        mapped = jax.jit(jax.vmap(there_and_back, (0, None, None)))
        found = mapped(positions, model.quantities, model.position_of)
    np.testing.assert_allclose(found, positions, atol=1e-9)
