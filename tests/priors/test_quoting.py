"""Names in backticks, such as those that Bambi gives its sites."""

import ast

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

from priors.errors import StudyError
from priors.expressions import Expression
from priors.quoting import parse
from sensitivity.study.plan import Plan
from sensitivity.study.references import references
from sensitivity.study.spec import FULL, make_study


def test_quoted_names_are_read_and_written():
    text = "`1|länd_sigma` ** 2 / (`a:b`[1] +\n`x` + `lambda`)"
    scope = {"1|länd_sigma": 3.0, "a:b": np.arange(3.0), "x": 2.0, "lambda": 6.0}
    for each in (text, ast.unparse(parse(text))):
        assert Expression(each).names == scope.keys()
        assert Expression(each)(scope) == 1


@pytest.mark.parametrize("text", ["1|county_sigma > 0", "a:b + 1", "a`b`", "`a`b", "x.`a`"])
def test_a_name_that_is_badly_quoted_is_refused(text):
    with pytest.raises(StudyError, match="backticks"):
        Expression(text)


def grouped(y):
    scale = numpyro.sample("1|county_sigma", dist.HalfNormal(1))
    slope = numpyro.sample("x", dist.Normal(0, 1))
    both = numpyro.sample("x:floor", dist.Normal(0, 1).expand([2]))
    numpyro.sample("y", dist.Normal(slope + both, scale), obs=y)


def test_a_study_takes_them_wherever_it_takes_an_expression():
    study = {
        "priors": {"x": "Normal(0, 2 * `1|county_sigma`)"},
        "quantities": {"variance": "`1|county_sigma` ** 2"},
        "hypotheses": {"tied": "`x:floor`[0] == `1|county_sigma`", "small": "`1|county_sigma` < 2"},
        "rope": {"`1|county_sigma`": (0, 0.1)},
        "decisions": {
            "varies": "P(`1|county_sigma` > 0.5) > 0.9",
            "none": "ROPE(`1|county_sigma`) == accept",
            "needed": "inclusion(`x:floor`[0]) > 3",
        },
    }
    plan = Plan(make_study({"model": grouped, "data": {"y": np.ones(2)}, "vary": {}, **study}))
    assert references(plan) == {"1|county_sigma": [0.5, 2.0]}

    def at(hypothesis, position):
        structure = plan.settings[0].fits[hypothesis].structure
        with jax.enable_x64(True):
            values = structure.model.quantities(np.array(position), structure.base)
        return dict(zip(structure.quantities, values.tolist(), strict=True))

    full = at(FULL, [np.log(3), 0, 0, 0])
    assert (full["variance"], full["(`1|county_sigma` > 0.5)"]) == pytest.approx((9, 1))
    assert at("tied", [np.log(3), 0, 0])["x:floor[0]"] == pytest.approx(3)
    assert (
        at("small", [0.0, 0, 0, 0])["1|county_sigma"]
        < at("small", [30.0, 0, 0, 0])["1|county_sigma"]
        < 2
    )
