"""Text becomes the codes that its author meant, or is refused. Nothing here samples."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

from sensitivity import StudyError
from tests.sensitivity.coding import TOWNS, Y, arriving, frame, observe, slope, vector
from tests.support import planned

DOSES = ["low", "high", "medium", "low"]


def rate(y):
    numpyro.sample("y", dist.Bernoulli(numpyro.sample("p", dist.Beta(1, 1))), obs=y)


def rate_as_factor(y):
    numpyro.factor("f", dist.Bernoulli(numpyro.sample("p", dist.Beta(1, 1))).log_prob(y).sum())


def likert(y):
    numpyro.sample("y", dist.Categorical(numpyro.sample("p", dist.Dirichlet(np.ones(3)))), obs=y)


def groups(g, y, count=3):
    observe(vector(count)[g], y)


def counted_groups(g, y):
    groups(g, y, len(np.unique(g)))


@pytest.mark.parametrize(
    ("model", "y", "levels", "codes"),
    [
        (rate, ["yes"] * 2, {}, [1, 1]),
        (rate, ["Yes", "no"], {}, [1, 0]),
        (rate, ["case", "control"], {"y": ["control", "case"]}, [1, 0]),
        (rate, [1, 2], {"y": [2, 1]}, [1, 0]),
        (rate, pd.Categorical(["case"] * 2, ["control", "case"]), {}, [1, 1]),
        (likert, pd.Categorical(["mid", "high"], ["low", "mid", "high"], True), {}, [1, 2]),
        (likert, ["M", "m"], {"y": ["m", "-", "M"]}, [2, 0]),
    ],
)
def test_an_outcome_has_the_levels_that_were_meant(model, y, levels, codes):
    for data in (frame(y=y), {"y": pd.Series(y)}):
        assert arriving(planned(model, data, levels=levels), "y") == codes


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (
            rate,
            frame(y=["case", "control"]),
            r'Bernoulli.*y = \["case", "control"\] under \[levels',
        ),
        (rate, frame(y=["case", "control"]).astype("category"), "outcome of Bernoulli"),
        (rate, {"y": np.array(["case", "control"], object)}, "outcome of Bernoulli"),
        (lambda y: rate(1 - y), frame(y=["case", "control"]), "outcome of Bernoulli"),
        (rate_as_factor, frame(y=["case", "control"]), "outcome"),
        (
            lambda y: numpyro.factor("f", y * (a := vector(1)) - jax.nn.softplus(a)),
            frame(y=["case", "control"]),
            "outcome of the likelihood",
        ),
        (likert, frame(y=DOSES), "outcome of Categorical"),
        (slope, frame(x=DOSES, y=Y), "'x' is text and is used as a number"),
        (slope, frame(x=["treated"] * 4, y=Y), "used as a number"),
        (lambda x, y: slope(np.log1p(x) * y, y), frame(x=DOSES, y=Y), "used as a number"),
        (lambda x, y: slope(np.asarray(x) - 0.5, y), frame(x=DOSES, y=Y), "used as a number"),
        (lambda x, y: slope(x > 0, y), frame(x=DOSES, y=Y), "used as a number"),
        (slope, frame(x=["72.5 kg", "100 kg"] * 2, y=Y), "'100 kg'.*no units"),
        (slope, frame(x=["05jan2024", "01feb2024"] * 2, y=Y), "'01feb2024'.*count of days"),
        (
            lambda x, y: slope(x == "low", y),
            frame(x=DOSES, y=Y),
            "compares 'x' with the text 'low'",
        ),
        (slope, frame(x=["M", "m", "F", "F"], y=Y), "'m' and 'M' would be two groups"),
    ],
)
def test_a_guess_is_refused(model, data, message):
    with pytest.raises(StudyError, match=message):
        planned(model, data)


@pytest.mark.parametrize(
    ("levels", "message"),
    [
        ({"g": ["Hull", "Leeds"]}, "Unknown level 'York' of 'g'"),
        ({"g": ["Hull", "Hull"]}, "listed twice"),
        ({"gg": ["Hull"]}, r"in \[levels\]. Did you mean 'g'"),
    ],
)
def test_stated_levels_must_fit(levels, message):
    with pytest.raises(StudyError, match=message):
        planned(groups, frame(g=TOWNS, y=Y), levels=levels)


@pytest.mark.parametrize(
    "mean",
    [
        lambda g: vector(3)[g],
        lambda g: jax.nn.one_hot(g, 3) @ vector(3),
        lambda g: np.eye(3)[g] @ vector(3),
        lambda g: vector(1) * (g == 1) + vector(1, "b") * (jnp.asarray(g) != 2),
        lambda g: jnp.where(g >= 0, vector(6)[2 * g + 1], 0),
        lambda g: jax.lax.scan(lambda a, i: (a, a[i]), vector(3), g)[1],
    ],
)
def test_labels_that_only_select_need_no_order(mean):
    made = planned(lambda g, y: observe(mean(g), y), frame(g=["5 mg", "10 mg", "1 g", "5 mg"], y=Y))
    assert arriving(made, "g") == [2, 1, 0, 2]


def test_scenarios_earlier_data_and_predictions_share_levels():
    made = planned(
        groups,
        {"file": frame(g=["York", "Leeds"], y=Y[:2]), "count": {"levels": "g"}},
        earlier={"data": frame(g=["Hull", "York"], y=Y[:2])},
        scenarios={
            "one": {"data": frame(g=["York"], y=[1.0])},
            "typed": {"data": {"g": TOWNS[:2]}},
        },
        predictions={"new": {"data": {"g": ["Leeds"]}}},
    )
    assert [arriving(made, "g", name) for name in made.scenarios] == [[2, 1], [2], [2, 0]]
    assert [arriving(made, "count", name) for name in made.scenarios] == [3, 3, 3]
    binding = made.structures[0].model.binding
    assert binding.earlier[0]["g"].tolist() == [0, 2]
    assert binding.predictions["new"].inputs["g"].tolist() == [1]
    assert all(s.shown[:3] == ["a[Hull]", "a[Leeds]", "a[York]"] for s in made.structures)


def test_two_levels_in_a_matrix_are_shared_too():
    data = frame(arm=["drug", "placebo"], age=[3.0, 4.0], y=Y[:2])
    made = planned(
        lambda x, y: observe(x @ vector(2), y),
        data,
        columns={"x": ["arm", "age"]},
        scenarios={"second": {"data": data[1:]}},
    )
    assert arriving(made, "x") == [[0, 3], [1, 4]] and arriving(made, "x", "second") == [[1, 4]]


def test_a_predictor_of_two_levels_needs_no_order():
    def as_factor(x, y):
        numpyro.factor("f", -((y - vector(1) * x) ** 2))

    for model in (slope, as_factor):
        assert arriving(planned(model, frame(x=list("mffm"), y=Y)), "x") == [1, 0, 0, 1]


def test_an_intercept_takes_no_label_where_one_level_is_left():
    def model(x, y):
        b = vector(2)
        observe(b[0] + b[1] * x, y)

    data = frame(x=list("mffm"), y=Y)
    made = planned(model, data, scenarios={"women": {"data": data[1:3]}})
    assert made.structures[1].shown == ["a[0]", "a[1]"]


def test_a_scenario_may_group_by_something_else():
    data = {"file": frame(g=TOWNS, sex=list("fmfm"), y=Y)}
    made = planned(counted_groups, data, scenarios={"by_sex": {"columns": {"g": "sex"}}})
    assert made.structures[1].shown == ["a[f]", "a[m]"]


def test_a_model_may_count_the_levels_that_are_present():
    data = frame(g=pd.Categorical(TOWNS, ["Bath", "York", "Leeds", "Hull"]), y=Y)
    assert planned(counted_groups, data).structures[0].shown == ["a[York]", "a[Leeds]", "a[Hull]"]
    fewer = {"fewer": {"data": frame(g=["York", "Leeds"], y=Y[:2])}}
    made = planned(counted_groups, frame(g=TOWNS, y=Y), scenarios=fewer)
    assert made.structures[1].shown == ["a[Leeds]", "a[York]"]
    # Then a[1] would be Leeds in one scenario, and York in the other.
    with pytest.raises(StudyError, match=r'count = \{ levels = "g" \}'):
        planned(counted_groups, frame(g=TOWNS, y=Y), scenarios=fewer, quantities={"q": "a[1]"})


@pytest.mark.parametrize(
    "margin",
    [
        lambda a, home, away: a[home] - a[away],
        lambda a, home, away: a[home] - vector(3, "b")[away],
        lambda a, home, away: (2 * a)[home] - (2 * a)[away],
        lambda a, home, away: (np.eye(len(a))[home] - np.eye(len(a))[away]) @ a,
        lambda a, home, away: jax.nn.one_hot(home, len(a)) @ a - jax.nn.one_hot(away, len(a)) @ a,
    ],
)
def test_columns_that_index_one_vector_share_levels(margin):
    games = frame(home=["Hull", "Hull", "Leeds"], away=["Leeds", "York", "York"], y=Y[:3])
    made = planned(lambda home, away, y: observe(margin(vector(3), home, away), y), games)
    assert (arriving(made, "home"), arriving(made, "away")) == ([0, 0, 1], [1, 2, 2])
    assert made.structures[0].shown[:3] == ["a[Hull]", "a[Leeds]", "a[York]"]


@pytest.mark.parametrize("array", [np.asanyarray, jnp.asarray])
def test_columns_that_are_compared_share_levels(array):
    def model(home, winner):
        rate(array(home) == array(winner))

    games = frame(home=["Hull", "Leeds"], winner=["York", "Leeds"])
    assert arriving(planned(model, games), "winner") == [2, 1]
    with pytest.raises(StudyError, match="'home' and 'winner' as one variable"):
        planned(model, games, levels={"home": TOWNS[:3], "winner": TOWNS[2::-1]})


def test_a_count_covers_the_columns_that_index_one_vector_and_no_others():
    def shared(home, away, n, y):
        a = vector(n)
        observe(a[home] - a[away], y)

    def apart(home, away, n, y):
        observe(vector(n)[home] - vector(n, "b")[away], y)

    games = frame(home=["Hull", "Hull", "Leeds"], away=["Leeds", "York", "York"], y=Y[:3])
    data = {"file": games, "n": {"levels": "home"}}
    assert arriving(planned(shared, data), "n") == 3
    assert planned(apart, data).structures[0].shown == [
        "a[Hull]",
        "a[Leeds]",
        "b[Leeds]",
        "b[York]",
    ]


def test_text_given_outright_is_left_to_a_model_that_takes_it():
    def model(g, arm, y):
        observe(vector(3)[g] + vector(1, "b") * (arm == "drug"), y)

    made = planned(model, {"g": TOWNS, "arm": np.array(["drug", "none"] * 2), "y": Y})
    assert arriving(made, "g") == [2, 0, 1, 0] and arriving(made, "arm") == ["drug", "none"] * 2


def grouped(town, y, count=2):
    effect = numpyro.deterministic(
        "effect", 2 * numpyro.sample("z", dist.Normal(0, 1).expand([count]))
    )
    b = numpyro.sample("b", dist.Normal(0, 1).expand([2]))
    numpyro.sample("y", dist.Normal(effect[town] + b[0] + b[1] * town, 1), obs=y)


def test_labels_name_only_the_vector_that_they_index():
    frame = pd.DataFrame({"town": ["York", "Leeds", "York"], "y": [1.0, 2.0, 3.0]})
    data = {"file": frame, "count": {"levels": "town"}}
    plan = planned(grouped, data, focus="effect[York]")
    assert plan.structures[0].shown == [
        "z[Leeds]",
        "z[York]",
        "effect[Leeds]",
        "effect[York]",
        "b[0]",
        "b[1]",
    ]
    assert plan.notes() == ["The text in 'town' is coded Leeds = 0, York = 1."]


def test_codes_that_start_at_1_are_refused():
    with pytest.raises(StudyError, match=r"'town' holds the index 2.*subtract 1"):
        planned(grouped, {"town": [1, 2, 2], "y": np.ones(3)}, vary=None)
