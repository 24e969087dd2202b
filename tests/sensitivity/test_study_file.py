"""Any study, however it is mistyped, gives a plan or a message."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensitivity import StudyError
from sensitivity.study.data import Data
from sensitivity.study.spec import Study, read_study
from tests import support
from tests.support import planned


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("title = \u201cTrial\u201d", "line 2.*straight quotes"),
        ('title =\xa0"Trial"', "special space"),
        ('data = "C:\\Users\\trial.csv"', "backslash"),
        ('data = "data\\trial.csv"', "backslash"),
        ("[priors]\nb = Normal(0, s)", r"`b = Normal\(0, s\)`. Put text and expressions in quotes"),
        ('[priors]\nb[2] = "Normal(0, s)"', "Put the name in quotes"),
        ("[vary]\ns = [1, .5]", "digit on each side"),
        ("[run]\nimportance = False", "lower case"),
        ('[run]\nfocus = "mu"', "above the first"),
        ('[data]\ny = 1\nexclude = ["z"]', "above the first"),
    ],
)
def test_a_slip_in_the_study_file_is_named(tmp_path, typed, message):
    (tmp_path / "study.toml").write_text(f'model = "model.py:model"\n{typed}\n', "utf-8")
    with pytest.raises(StudyError, match=message):
        Data(read_study(tmp_path / "study.toml").data, {}, tmp_path, ["y"])


WORDS = st.sampled_from(
    [
        "mu",
        "s",
        "m",
        "y",
        "base",
        "range",
        "n",
        "values",
        "data",
        "model",
        "priors",
        "sobol",
        "Normal(0, s)",
        "mu > 0",
        "mu == s",
        "P(mu > 0) > 0.5",
        "",
        "[",
    ]
)


VALUES = st.recursive(
    WORDS | st.integers(-2, 5) | st.floats() | st.booleans(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=5,
)


@given(
    st.dictionaries(
        st.sampled_from(list(Study.model_fields)),
        VALUES | st.dictionaries(WORDS, VALUES, max_size=2),
        max_size=2,
    )
)
def test_any_study_gives_a_plan_or_a_message(fields):
    with contextlib.suppress(StudyError):
        assert planned(
            **{"model": support.normal_mean, "data": {"y": 1.0}, "vary": {"s": [1, 2]}} | fields
        ).settings
