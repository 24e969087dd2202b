import jax
import pytest

from runners.cache import programs_on_disk


@pytest.fixture(autouse=True)
def shared_programs():
    """As in a sweep. Every model is traced anew, and would compile the same small steps again."""
    with programs_on_disk():
        yield


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield
