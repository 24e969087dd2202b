"""Every spelling of a hypothesis resolves to the same changes. Nothing here samples."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from priors.conditions import Condition
from priors.errors import StudyError
from priors.prior import Formula

SHAPES = {"a": (), "b": (), "derived": (), "m": (3,)}
QUANTITIES = {"gap": Formula("b - a"), "opaque": Formula(lambda a: a)}


def resolved(text):
    found = Condition(text).resolve(SHAPES, {"a", "b", "m"}, QUANTITIES)
    return (
        {prior.label: prior.formula.text for prior in found.fixed},
        {(str(bound.target), "><"[bound.is_upper], bound.formula.text) for bound in found.bounds},
        found.counted and found.counted.text,
    )


@pytest.mark.parametrize(
    "spellings",
    [
        ["m[1] == m[2] > m[0]", "m[2] == m[1] > m[0]", "m[0] < m[-1] and m[1] - m[2] == 0"],
        ["a == b == m[0]", "a == m[0] and b == m[0]", "(m[0] == b and b == a) and a == m[0]"],
        ["a == b == 0", "a == 0 and b == 0", "0 == b and gap == 0", "a + b == 0 and a == b"],
        ["a == 2 * b", "b == a / 2", "a - 2 * b == 0"],
        ["-1 < a < 1", "abs(a) < 1", "1 > abs(-a)", "2 * a < 2 and a + 1 > 0"],
        ["a < b", "b - a > 0", "gap > 0", "-b <= -a"],
    ],
)
def test_spellings_agree(spellings):
    first, *others = map(resolved, spellings)
    assert first[2] is None and all(other == first for other in others)


@given(st.permutations(["m[0] < m[2]", "m[1] > m[2]", "a == b", "m[0] > b"]))
def test_a_site_between_two_others_puts_them_in_order(links):
    fixed, bounds, counted = resolved(" and ".join(links))
    assert fixed == {"b": "1.0 * (a)"} and counted is None
    assert bounds == {
        ("m[2]", ">", "1.0 * (m[0])"),
        ("m[2]", "<", "1.0 * (m[1])"),
        ("m[1]", ">", "1.0 * (m[0])"),
        ("m[0]", ">", "1.0 * (a)"),
    }


@pytest.mark.parametrize(
    "text", ["m[0] > mean(m)", "a > exp(b)", "a * b > 0", "derived > 0", "opaque > a", "b > b ** 2"]
)
def test_what_cannot_be_solved_for_the_last_site_is_counted(text):
    assert resolved(text) == ({}, set(), f"all({text})")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a < b < a", "contradicts"),
        ("a == b and a > b", "contradicts"),
        ("a == 0 and a == 1", "contradicts"),
        ("a == exp(b)", "reaches before it"),
        ("m == a and m[0] == 1", "whole and in part"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(StudyError, match=message):
        resolved(text)
