"""A wrapped model shows its real arguments, its source and the line at which it fails."""

import functools
import inspect

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers
from numpyro.infer.reparam import LocScaleReparam

import sensitivity
from priors.numpyro_model.listing import list_sites
from priors.signatures import named_parameters, takes_any_keyword, written_function
from tests.support import assert_matches, normal_posterior

REQUIRED = inspect.Parameter.empty


def model(y, s=2.0):
    mu = numpyro.sample("mu", dist.Normal(0, s))
    numpyro.sample("y", dist.Normal(mu + np.zeros(np.shape(y)).item(), 1), obs=y)


def bare(function):
    def wrapper(*args, **kwargs):
        print("called with", args, kwargs)
        with handlers.scale(scale=1.0):
            return function(*args, **kwargs)

    return wrapper


def seeding(function):
    return lambda *args, **kwargs: handlers.seed(function, rng_seed=0)(*args, **kwargs)


def by_position(function):
    return functools.wraps(function)(lambda *args: function(*args))


class Forwarder:
    def __init__(self, function):
        self.function = function

    def __call__(self, *args, **kwargs):
        return self.function(*args, **kwargs)


class Methods:
    def __call__(self, y, s=2.0):
        model(y, s)

    @bare
    def decorated(self, y, s=2.0):
        model(y, s)


WRAPPERS = {
    "reparam": lambda f: handlers.reparam(config={"mu": LocScaleReparam(0)})(f),
    "seed": lambda f: handlers.seed(rng_seed=0)(f),
    "stacked": lambda f: handlers.scope(handlers.mask(mask=True)(handlers.scale(scale=2)(f)), "a"),
    "partial": lambda f: functools.partial(handlers.condition(data={})(f), s=2.0),
    "bare": bare,
    "bare over a handler": lambda f: bare(handlers.scale(scale=2)(f)),
    "wraps": lambda f: functools.wraps(f)(bare(f)),
    "seeding": seeding,
    "by position": by_position,
    "keywords": lambda f: lambda **data: f(**data),
    "object": Forwarder,
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_wrapper_is_seen_through(name):
    wrapped = WRAPPERS[name](model)
    assert named_parameters(wrapped) == {"y": REQUIRED, "s": 2.0}
    assert not takes_any_keyword(wrapped) and written_function(wrapped) is model
    assert list_sites(wrapped, {"y": 1.0, "unused": 0}, {}).observed
    line = model.__code__.co_firstlineno + 2
    with pytest.raises(sensitivity.StudyError, match=f"line {line} of .*test_signatures"):
        list_sites(wrapped, {"y": np.ones(2)}, {})


@pytest.mark.parametrize("method", [Methods(), Methods().__call__, Methods().decorated])
def test_a_method_does_not_ask_for_its_object(method):
    assert named_parameters(method) == {"y": REQUIRED, "s": 2.0}
    assert "model(y, s)" in inspect.getsource(written_function(method))


def test_a_function_that_changes_the_arguments_keeps_its_own():
    def popping(**data):
        data.pop("label")
        return model(**data)

    for wrapper in (popping, lambda **data: model(y=1.0, **data), lambda **data: model(data["z"])):
        assert named_parameters(wrapper) == {} and takes_any_keyword(wrapper)
    assert list(named_parameters(functools.wraps(model)(lambda z: model(z)))) == ["z"]
    assert list(named_parameters(jax.jit(lambda mu, s: mu / s))) == ["mu", "s"]


def test_a_decorated_model_in_a_file_ignores_an_unused_column(tmp_path):
    (tmp_path / "model.py").write_text(
        "import numpyro, numpyro.distributions as dist\n"
        "from numpyro.infer.reparam import LocScaleReparam\n"
        "@numpyro.handlers.seed(rng_seed=0)\n"
        "@numpyro.handlers.reparam(config={'mu': LocScaleReparam(0)})\n"
        "def model(y, s=2.0):\n"
        "    numpyro.sample('y', dist.Normal(numpyro.sample('mu', dist.Normal(0, s))), obs=y)\n"
    )
    data = pd.DataFrame({"study": ["a"], "y": [3.0]})
    result = sensitivity.sweep(f"{tmp_path / 'model.py'}:model", data, vary={}, summary_only=True)
    assert_matches(result.rows("mu"), normal_posterior(3, 1, 0, 2))
    assert "def model(y, s=2.0)" in result.about["sources"][0]
