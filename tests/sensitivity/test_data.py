"""Files as people save them."""

import contextlib

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from sensitivity import StudyError
from sensitivity.study.data import Data
from sensitivity.study.plan import Plan
from sensitivity.study.spec import Study, make_study
from tests import support

CLEAN = {"y": [1.5, -2.25, 0.123456789012], "n": [3, 4, 5]}


def read(source, names=("y", "n")):
    return {
        name: value.tolist() for name, value in Data(source, {}, None, names).select(names).items()
    }


@pytest.mark.parametrize(
    "text",
    [
        "y,n\n1.5,3\n-2.25,4\n0.123456789012,5",
        "\ufeff Y ;N;note\r\n1,5;3;a, b\r\n\r\n-2,25;4;\r\n0,123456789012;5;=1\r\n;;\r\n",
        "My data, 2020\n\ny\tn\tn b\n1.5\t3\tNA\n-2.25\t4\n0.123456789012\t5\n",
        'sep=,\n"y","n"\n"1,5","3"\n"-2,25","4"\n"0,123456789012","5"\n',
    ],
)
def test_text_files(tmp_path, text):
    (tmp_path / "data.csv").write_bytes(text.encode())
    found = read(tmp_path / "data.csv")
    assert found == CLEAN and isinstance(found["n"][0], int)


def test_workbooks_parquet_and_frames(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "data.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(
            [["A title"], [], ["Y", "n"], *zip(*CLEAN.values(), strict=True)]
        ):
            sheet.write_row(number, 0, row)
    pl.DataFrame(CLEAN).write_parquet(tmp_path / "data.parquet")
    for source in (
        tmp_path / "data.xlsx",
        tmp_path / "data.parquet",
        pd.DataFrame(CLEAN),
        pl.DataFrame(CLEAN),
    ):
        found = read(source)
        assert found == CLEAN and isinstance(found["n"][0], int)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"y,n\n1,2\n,3\n", "column 'y', row 3.*missing"),
        (b"y,n\n1,2\n\n<5,3\n", "column 'y', row 4.*'<5'"),
        (b"y;n\n1,234;2\n5;3\n", "column 'y', row 2.*ambiguous"),
        (b"y;n\n1.234;2\n5,5;3\n", "column 'y', row 2.*ambiguous"),
        (b"y,n\n1,5,2\n", "row 2, has 3 cells"),
        (b"y,n,place\n1,2,Z\xfcrich\n", "not UTF-8.*line 2"),
        (b"y,n\nLeeds,1\nleeds,2\n", "'leeds' and 'Leeds'"),
        (b"town,y,n\nYork,1,2\nTotal,1,2\n", "row 3.*totals"),
        (b"y,y,n\n1,2,3\n", "two columns"),
    ],
)
def test_a_bad_cell_is_located(tmp_path, content, message):
    (tmp_path / "data.csv").write_bytes(content)
    with pytest.raises(StudyError, match=f"data.csv.*{message}"):
        read(tmp_path / "data.csv")


def grouped(town, y, count=2):
    effect = numpyro.deterministic(
        "effect", 2 * numpyro.sample("z", dist.Normal(0, 1).expand([count]))
    )
    b = numpyro.sample("b", dist.Normal(0, 1).expand([2]))
    numpyro.sample("y", dist.Normal(effect[town] + b[0] + b[1] * town, 1), obs=y)


def test_labels_name_only_the_vector_that_they_index():
    frame = pd.DataFrame({"town": ["York", "Leeds", "York"], "y": [1.0, 2.0, 3.0]})
    data = {"file": frame, "count": {"levels": "town"}}
    plan = Plan(make_study({"model": grouped, "data": data, "vary": {}, "focus": "effect[York]"}))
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
        Plan(make_study({"model": grouped, "data": {"town": [1, 2, 2], "y": np.ones(3)}}))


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
        plan = Plan(
            make_study(
                {"model": support.normal_mean, "data": {"y": 1.0}, "vary": {"s": [1, 2]}} | fields
            )
        )
        assert plan.settings
