import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from priors.errors import StudyError
from priors.expressions import Expression

ARITHMETIC = st.recursive(
    st.sampled_from(["x", "y", "2", "0.5"]),
    lambda inner: st.tuples(inner, st.sampled_from("+-*"), inner).map(lambda t: f"({' '.join(t)})"),
)
FRAGMENTS = [
    "x",
    "Normal",
    "exp",
    "(",
    ")",
    "[",
    "]",
    ",",
    ".",
    "1",
    "**",
    "=",
    "'",
    "lambda",
    ":",
    "__class__",
    " ",
    "-",
]


@given(ARITHMETIC)
def test_arithmetic_is_pythons(text):
    assert Expression(text)({"x": 1.5, "y": -3.0}) == eval(text, {"x": 1.5, "y": -3.0})


@given(st.one_of(st.text(), st.lists(st.sampled_from(FRAGMENTS)).map("".join)))
def test_any_text_gives_a_value_or_a_message(text):
    with contextlib.suppress(StudyError):
        expression = Expression(text)
        expression({"x": 1.0})
        assert expression.names <= {"x", "pi", "inf"}


@pytest.mark.parametrize(
    "text",
    [
        *("__import__('os')", "x.__class__", "(lambda: 1)()", "[i for i in x]", "open('f')"),
        *("exp(**x)", "x.tofile(1)", "np.load(x)", "(y := 1)", "f'{x}'", "constraints.sys"),
        *("-" * 500 + "1", "1+" * 6000 + "1"),
    ],
    ids=lambda text: text[:20],
)
def test_code_is_refused_when_parsed(text):
    with pytest.raises(StudyError):
        Expression(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("9 ** 9 ** 9", "Overflow"),
        ("x[3]", "out of bounds"),
        ("x ^ 2", r"\*\*"),
        ("Normal(0, sd=1, variance=1)", "only one"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(StudyError, match=message):
        Expression(text)({"x": np.ones(3)})
