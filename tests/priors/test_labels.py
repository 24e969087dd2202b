"""Which axes take a column's labels. A wrong label is a wrong result."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import deterministic, handlers, sample
from numpyro.contrib.control_flow import scan
from numpyro.infer.reparam import LocScaleReparam
from numpyro.ops.indexing import Vindex

from sensitivity.study.plan import Plan
from sensitivity.study.spec import make_study

ROWS = np.arange(24)
COUNTIES, WEEKS = ["aitkin", "anoka", "becker", "benton"], ["w", "x", "y", "z"]
COUNTY, WEEK = np.array(COUNTIES)[ROWS % 4], np.array(WEEKS)[ROWS // 6]
# The last county has no home with a first floor.
FLOOR = ((ROWS % 3 == 0) & (ROWS % 4 != 3)) * 1.0
Y = np.random.default_rng(0).normal(size=24)


def axes_of(model, **data):
    """The column that each labelled axis runs over, whose levels must be the labels."""
    plan = Plan(make_study({"model": model, "data": data | {"y": Y}, "vary": {}}))
    found = plan.structures[0].model
    for site, axes in found.axis_names.items():
        for axis, name in axes.items():
            assert list(found.labels[site][axis]) == sorted(set(data[name.split(" or ")[0]]))
    assert found.labels.keys() == found.axis_names.keys()
    return found.axis_names


def vector(name, *shape):
    return sample(name, dist.Normal().expand(shape))


def observe(mean, y):
    sample("y", dist.Normal(mean, 1), obs=y)


def test_slopes_twins_and_the_rest_of_a_plate_are_labelled():
    @handlers.reparam(config={"a": LocScaleReparam(0), "b": LocScaleReparam(0)})
    def model(county, floor, y):
        scale, coefs = sample("scale", dist.HalfNormal(1)), vector("coefs", 4)
        with numpyro.plate("counties", 4):
            a, b = sample("a", dist.Normal(0, scale)), sample("b", dist.Normal(1, scale))
            sample("new", dist.Normal(0, scale))
        deterministic("upstairs", jnp.exp(a + b))
        deterministic("sorted", jnp.sort(a))
        deterministic("summed", jnp.cumsum(a))
        observe(deterministic("fitted", a[county] + b[county] * floor + coefs.sum()), y)

    labelled = ["a_decentered", "a", "b_decentered", "b", "new", "upstairs"]
    assert axes_of(model, county=COUNTY, floor=FLOOR) == {k: {0: "county"} for k in labelled}


def test_each_axis_of_a_matrix_takes_its_own_column_however_it_is_indexed():
    def model(county, week, floor, y):
        both, grid = vector("both", 4, 2), vector("grid", 4, 4)
        root = sample("root", dist.Normal().expand([4, 4]).to_event(2))
        effects = deterministic("effects", (root @ vector("z", 4, 4)).T)
        mean = both[county, 0] + both[county, 1] * floor + Vindex(grid)[week, county]
        observe(mean + effects[county, week] + jnp.take(vector("taken", 4), week) * floor, y)

    assert axes_of(model, county=COUNTY, week=WEEK, floor=FLOOR) == {
        "both": {0: "county"},
        "grid": {0: "week", 1: "county"},
        "root": {0: "week"},
        "z": {1: "county"},
        "effects": {0: "county", 1: "week"},
        "taken": {0: "week"},
    }


def test_vectors_that_are_mixed_before_they_are_indexed_keep_their_labels_apart():
    def model(county, week, y):
        raw = vector("raw", 4)
        centred = deterministic("centred", raw - raw.mean())
        balanced = sample("balanced", dist.ZeroSumNormal(1.0, (4,)))
        walk = scan(lambda x, _: (sample("walk", dist.Normal(x, 1)),) * 2, 0.0, None, length=4)[1]
        observe(centred[county] + balanced[county] + walk[week], y)

    assert axes_of(model, county=COUNTY, week=WEEK) == {
        "centred": {0: "county"},
        "balanced": {0: "county"},
        "walk": {0: "week"},
    }


def test_a_plate_that_serves_several_groupings_passes_no_labels_on():
    def model(county, week, batch, y):
        with numpyro.plate("four", 4):
            a, b, c, _ = (sample(name, dist.Normal()) for name in "abcd")
        deterministic("total", a + b)
        observe(a[county] + b[week] + c[batch], y)

    found = axes_of(model, county=COUNTY, week=WEEK, batch=ROWS // 2 % 4)
    assert found == {"a": {0: "county"}, "b": {0: "week"}}


def test_columns_with_equal_codes_label_only_what_each_indexes():
    def model(county, week, y):
        observe(vector("a", 4)[county] + vector("b", 4)[week], y)

    found = axes_of(model, county=COUNTY, week=np.array(WEEKS)[ROWS % 4])
    assert found == {"a": {0: "county"}, "b": {0: "week"}}


def test_coefficients_that_happen_to_act_within_levels_are_not_labelled():
    def model(sex, x, y):
        observe(vector("a", 2)[sex] + x @ vector("coefs", 2), y)

    x = np.column_stack([ROWS < 3, ROWS > 20]) * 1.0
    assert axes_of(model, sex=np.where(ROWS < 12, "female", "male"), x=x) == {"a": {0: "sex"}}


def test_an_upper_level_and_a_pair_of_columns():
    def model(home, away, region, y):
        means = vector("means", 2)
        skill = sample("skill", dist.Normal(means[region], 1))
        observe(skill[home] - skill[away], y)

    away, region = np.array(COUNTIES)[(ROWS + 1 + ROWS % 3) % 4], np.array(list("nssn"))
    assert axes_of(model, home=COUNTY, away=away, region=region) == {
        "means": {0: "region"},
        "skill": {0: "away or home"},
    }


def test_a_labelled_element_can_still_be_put_in_focus_by_its_number():
    def model(county, floor, y):
        observe(vector("b", 4)[county] * floor, y)

    data = {"county": COUNTY, "floor": FLOOR, "y": Y}
    plan = Plan(make_study({"model": model, "data": data, "vary": {}, "focus": ["b[2]"]}))
    assert plan.focus == ["b[becker]"]
