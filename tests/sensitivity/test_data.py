"""Files as people save them."""

import datetime
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from sensitivity import StudyError
from sensitivity.study import files, grid
from sensitivity.study.codebook import Codebook, Findings
from sensitivity.study.data import Data
from tests import support

CLEAN = {"y": [1.5, -2.25, 0.123456789012], "n": [3, 4, 5]}


def values(source, names):
    data = Data(source, {}, None, names)
    return Codebook({data: data.requests(names)}, {}, Findings()).data[data].select(names)


def read(source, names=("y", "n")):
    return {name: value.tolist() for name, value in values(source, names).items()}


@pytest.mark.parametrize(
    "text",
    [
        "y,n\n1.5,3\n-2.25,4\n0.123456789012,5",
        "\ufeff Y ;N;note\r\n1,5;3;a, b\r\n\r\n-2,25;4;\r\n0,123456789012;5;=1\r\n;;\r\n",
        "My data, 2020\n\ny\tn\tn b\n1.5\t3\tNA\n-2.25\t4\n0.123456789012\t5\n",
        '"y" "n"\n"1" 1.5 3\n"2" -2.25 4\n"3" 0.123456789012 5\n',
        "y\tn\n1\t1.5\t3\n2\t-2.25\t4\n3\t0.123456789012\t5\n",
        "y,n\n1.5,3,\n-2.25,4,\n0.123456789012,5,\n",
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
    pl.DataFrame(CLEAN).write_ipc(tmp_path / "data.feather")
    for source in (
        tmp_path / "data.feather",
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
        (b"y;n\n1.234;2\n950;3\n12.500;4\n", "column 'y', row 2.*ambiguous"),
        (b"y\n950\n1.234\n12.500\n", "column 'y', row 3.*ambiguous"),
        (b'"y","n","note"\n"1",5,3,\n"2",7,4,\n', "row names"),
        (b"town,y,n\nYork,1,2\nHull,3,2\nMean,2,2\nSD,1.4,0\n", "row 4 .'Mean'.*means"),
        (b"id,y,n\n1,10,2\n2,21,3\n3,35,4\nSumme,66,9\n", "row 5.*totals"),
        (b"town,y,n\nA,10,2\nB,21,3\nC,35,4\n,22,3\n", "row 5.*means"),
        (b"town,y,n\nA,1,2\nTotal,1,2\nB,3,4\nTotal,3,4\n", "row 3.*totals"),
        (b"y,n\nA,1\ny,n\nB,2\n", "row 3, repeats the header"),
        (b"y\n1\n\n3\n4\n", "row 3.*missing"),
        (b"y,n\nM,1\nm,2\n", "'m' and 'M'"),
        (b"PK\x03\x04\x00\xff", "binary"),
        (b"y,n\n1,5,2\n", "row 2, has 3 cells"),
        (b"y,n,place\n1,2,Z\xfcrich\n", "not UTF-8.*line 2"),
        (b"y,n\nLeeds,1\nleeds,2\n", "'leeds' and 'Leeds'"),
        (b"town,y,n\nYork,1,2\nTotal,1,2\n", "row 3.*totals"),
        (b"y,y,n\n1,2,3\n", "two columns"),
        (b'y,n,note\n1,2,"about\n3,4,\n5,6,\n', "row 2.*stray quote"),
        (b'y,n,note\n1,2,"about\n3,4,"or so\n5,6,\n', "row 2.*stray quote"),
        (b'y,n,note\n1,2,"two\nlines"\nx,4,\n', "column 'y', row 4.*'x'"),
        (b'y\n1\n""\n3\n', "column 'y', row 3.*missing"),
        (b"y,n\nLeeds,1\nYork,2\n0,3\n", "row 4: '0' is a number in a column of text"),
    ],
)
def test_a_bad_cell_is_located(tmp_path, content, message):
    (tmp_path / "data.csv").write_bytes(content)
    with pytest.raises(StudyError, match=f"data.csv.*{message}"):
        read(tmp_path / "data.csv")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y\n1.234\n2\n5.678\n\n", [1.234, 2, 5.678]),
        ("y,x\n1.234,1\n950,2\n", [1.234, 950]),
        ("y;x\n1.234;0.5\n950;2\n", [1.234, 950]),
        ("rating,y\naverage,1\ngood,3\naverage,2\n", [1, 3, 2]),
        ("rating,y\npoor,1\naverage,3\ngood,2\n", [1, 3, 2]),
        ("town,y\nBath,2\nYork,3\nHull,1\nLeeds,2\n", [2, 3, 1, 2]),
    ],
)
def test_what_only_resembles_a_slip_is_read(tmp_path, text, expected):
    (tmp_path / "data.csv").write_text(text)
    assert read(tmp_path / "data.csv", ["y"]) == {"y": expected}


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.dta", "Stata"), ("a.SAV", "SPSS"), ("a.RData", "write.csv"), ("a.csv.gz", "Unpack")],
)
def test_a_binary_format_is_named(tmp_path, name, message):
    (tmp_path / name).write_bytes(b"\x1f\x8b\x00")
    for data in (name, {"y": name}):
        with pytest.raises(StudyError, match=message):
            Data(data, {}, tmp_path, ["y"]).requests(["y"])


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path) as book:
        book.add_chartsheet().set_chart(chart := book.add_chart({"type": "line"}))
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            sheet.hide() if name == "hidden" else sheet.activate()
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
        chart.add_series({"values": [name, 1, 0, 2, 0]})
    return path


@pytest.mark.filterwarnings("error")
def test_a_workbook_is_read_from_the_first_visible_sheet_with_the_columns(tmp_path):
    path = workbook(
        tmp_path / "data.xlsx",
        hidden=[["y", "n"], [0, 0]],
        notes=[["Collected in 2020"]],
        trial=[list(CLEAN), *zip(*CLEAN.values(), strict=True)],
        pilot=[["y", "n"], [9, 9]],
    )
    assert read(path) == CLEAN


def test_a_bad_cell_has_the_row_that_the_sheet_shows(tmp_path):
    path = workbook(tmp_path / "data.xlsx", trial=[["y", "note"], [1, "two\nlines"], [], ["x"]])
    with pytest.raises(StudyError, match="sheet 'trial', column 'y', row 4"):
        read(path)


def typed_file(folder, suffix, columns):
    path = folder / f"data.{suffix}"
    if suffix == "json":
        path.write_text(json.dumps(columns))
    else:
        pl.DataFrame(columns).write_parquet(path)
    return path


@pytest.mark.parametrize("suffix", ["parquet", "json"])
def test_text_in_a_typed_file_is_read_as_in_a_csv_file(tmp_path, suffix):
    columns = {name: list(map(str, values)) for name, values in CLEAN.items()}
    columns["town"] = ["Z\u00fcrich", " 1st ward", "Zu\u0308rich "]
    found = read(typed_file(tmp_path, suffix, columns), list(columns))
    assert found == CLEAN | {"town": [1, 0, 1]} and isinstance(found["n"][0], int)


@pytest.mark.parametrize(
    ("suffix", "cells", "message"),
    [
        ("parquet", ["10", "<5"], "row 2: '<5'"),
        ("parquet", ["Leeds", ""], "row 2.*missing"),
        ("parquet", [1.0, None], "row 2.*missing"),
        ("parquet", [datetime.time(12)], "row 1.*not a plain number"),
        ("parquet", [[1.0, 2.0], [3.0]], "lists of one length"),
        ("json", [1.5, "n/a"], "value 2.*missing"),
        ("json", ["Leeds", None], "value 2.*missing"),
    ],
)
def test_a_bad_cell_of_a_typed_file_is_located(tmp_path, suffix, cells, message):
    with pytest.raises(StudyError, match=f"data.{suffix}.*'y'.*{message}"):
        read(typed_file(tmp_path, suffix, {"y": cells}))


def test_typed_columns_keep_their_meaning(tmp_path):
    columns = {
        "age": pl.Series([20, 90], dtype=pl.Int8),
        "dose": pl.Series(["low", "high"], dtype=pl.Enum(["none", "low", "high"])),
        "site": pl.Series(["20", "10"], dtype=pl.Categorical),
        "x": pl.Series([[1.0, 2.0], [3.0, 4.0]]),
    }
    for source in (typed_file(tmp_path, "parquet", columns), pl.DataFrame(columns)):
        found = values(source, columns)
        assert (found["age"] ** 2).tolist() == [400, 8100]
        assert found["dose"].tolist() == [1, 2] and found["site"].tolist() == [1, 0]
        assert found["x"].tolist() == [[1, 2], [3, 4]]


def test_files_are_read_and_written_without_polars(tmp_path):
    script = (
        "import sys, pathlib, pandas; sys.modules['polars'] = None\n"
        "from sensitivity.results.csv_files import write_csv\n"
        "from sensitivity.study.sources import open_source\n"
        "path = pathlib.Path(sys.argv[1])\n"
        "y = open_source(path, None, ['y']).get('y').values\n"
        "write_csv(pandas.DataFrame({'y': y}), path.with_suffix('.csv'))"
    )
    path = typed_file(tmp_path, "parquet", CLEAN)
    subprocess.run([sys.executable, "-c", script, path], cwd=support.ROOT, check=True)
    assert read(path.with_suffix(".csv"), ["y"]) == {"y": CLEAN["y"]}


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_a_damaged_or_empty_typed_file_is_refused(tmp_path, suffix):
    path = tmp_path / f"data.{suffix}"
    getattr(pd.DataFrame(CLEAN).head(0), f"to_{suffix}")(path)
    with pytest.raises(StudyError, match="has no rows"):
        read(path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(StudyError, match="Cannot read the data file"):
        read(path)


def test_a_long_file_is_read_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(grid, "_CELLS_AT_ONCE", 30)
    monkeypatch.setattr(files, "_CHECKED_AT_ONCE", 50)
    path, rows = tmp_path / "data.csv", [f'{i / 2},{i},"a\nb"'.encode() for i in range(200)]
    path.write_bytes(b"\n".join([b"y,n,note", *rows]))
    assert read(path) == {"y": [i / 2 for i in range(200)], "n": list(range(200))}
    for last, message in ((b"x,1", "row 402: 'x'"), (b"1,1,\xfc", "see line 402")):
        path.write_bytes(b"\n".join([b"y,n,note", *rows, last]))
        with pytest.raises(StudyError, match=message):
            read(path)


def test_gaps_in_a_frame_become_nan():
    frame = pd.DataFrame({"y": pd.array([True, None], "boolean"), "n": pd.array([1, None], "Int8")})
    np.testing.assert_equal(read(frame), {"y": [1, np.nan], "n": [1, np.nan]})


def test_later_changes_in_place_do_not_reach_the_study():
    y, frame = np.ones(2), pd.DataFrame({"flag": [True, True]})
    given = {"y": y, "nested": {"parts": [y]}, "series": pd.Series(y, copy=False), "frame": frame}
    found = values(given, list(given)) | values(frame, ["flag"])
    y[0], frame.loc[0, "flag"] = 0, False
    assert found["y"].all() and found["nested"]["parts"][0].all() and found["series"].all()
    assert found["frame"]["flag"].all() and found["flag"].all()
