import numpyro
import numpyro.distributions as dist
import pytest

from tests.audit.calibration import complaints


class Mislabelled(dist.Normal):
    """Its density is that of a narrower normal than it draws from."""

    def sample(self, key, sample_shape=()):
        return 2 * super().sample(key, sample_shape)


@pytest.mark.slow
def test_a_density_that_is_not_the_samplers_is_caught():
    def model(y):
        right = numpyro.sample("right", dist.Normal(0, 1))
        wrong = numpyro.sample("wrong", Mislabelled(0, 1))
        numpyro.sample("first", dist.Normal(right, 1), obs=y[0])
        numpyro.sample("second", dist.Normal(wrong, 1), obs=y[1])

    found = complaints(model, {"y": [0.0, 0.0]}, 300)
    assert any(text.startswith("the ranks of wrong") for text in found)
    assert not any("right" in text for text in found)
