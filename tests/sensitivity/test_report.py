import os
import re
import shutil
import subprocess
import sys

import numpyro
import numpyro.distributions as dist
import pytest

import sensitivity
from sensitivity.report import checklists, estimates, latex, markdown, paper
from sensitivity.report.cells import Table
from tests import support
from tests.support import unweighed_modes


@pytest.fixture(scope="module")
def page(schools_result, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    schools_result.save(folder)
    subprocess.run([sys.executable, "-m", "sensitivity", "report", folder], check=True)
    return folder / "report.html"


def conflict(location_of_the_prior=0.0, τ=0.5):
    mu = numpyro.sample("μ", dist.StudentT(5, location_of_the_prior, τ))
    numpyro.sample("y", dist.StudentT(5, mu, 0.5), obs=0.0)


def renamed(τ=0.5):
    numpyro.sample("y", dist.Normal(numpyro.sample("b", dist.Normal(1, τ)), 1), obs=0.0)


@pytest.fixture(scope="module")
@unweighed_modes()
def ragged():
    """One corner of the grid has two modes, and a scenario has a site that the base lacks."""
    return sensitivity.sweep(
        conflict,
        vary={"location_of_the_prior": [0, 40], "τ": [0.5, 30]},
        scenarios={"another_likelihood": {"model": renamed}},
        decisions={"small": "mean(μ) < 100"},
        summary_only=True,
    )


def test_a_grid_with_an_unreliable_corner_still_gets_its_report(ragged, tmp_path):
    assert ragged.rows("μ")["status"].tolist() == ["ok", "ok", "unreliable", "ok"]
    text = ragged.report(tmp_path).read_text("utf-8")
    assert "against two prior constants" in text
    assert "The decisions were not computed." in text and "Where the decisions change" not in text


def test_nothing_stands_in_for_a_base_that_lacks_the_quantity(ragged):
    _, of_b = estimates.by_prior(ragged)
    assert [row[of_b.header.index("Change")] for row in of_b.rows] == ["", ""]
    assert estimates.convergence(ragged).rows[1][:3] == ["b", "", ""]


def test_the_page_opens_with_the_answer_and_needs_no_network(page):
    text = page.read_text("utf-8")
    headings = re.findall("<h2>(.*?)</h2>", text)
    assert headings[0] == "The answer" and [heading[0] for heading in headings[1:7]] == list(
        "123456"
    )
    assert all(
        link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="(.{6})', text)
    )
    answer = text.partition("</section>")[0].partition("<h2>")[2]
    assert re.findall(r"<(p|table|img)\b", answer) == ["p", "table", "img"]
    assert "<script" not in text and "&lt;script&gt;" in text
    assert "def schools(" in text and "ess = 10000" in text


def test_only_what_was_checked_is_ticked(schools_result):
    points = checklists.barg(schools_result, []) + checklists.wambs(schools_result, ["trace"])
    marks = {point.label.split(".")[0]: point.mark for point in points}
    assert [marks[label] for label in ("1D", "2", "5")] == ["met", "met", "not met"]
    assert [marks[label] for label in ("Preamble A", "Preamble B", "2B", "2C", "6C", "6", "9")] == [
        "for the author", "met", "met", "not met", "for the author", "for the author", "not met",
    ]  # fmt: skip


def test_text_stays_text_in_markdown_and_latex():
    assert latex.text(r"\input{x} 5% a_b") == r"\textbackslash{}input\{x\} 5\% a\_b"
    assert markdown.text("a|b\n<i>[c](d)") == r"a\|b \<i\>\[c\](d)"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdfLaTeX is not installed")
def test_the_latex_compiles_and_stays_within_the_margins(schools_result, ragged, tmp_path):
    packages = latex.NEEDS.removeprefix("% Needs ").removesuffix(".")
    # Without leave to spread into the margins, a table that is too wide shows as overfull.
    body = [
        paper.Paper(schools_result).as_latex().replace(" minus 1fil", ""),
        paper.Paper(ragged).as_latex(),
        latex.table(Table("Banded.", list("abcd"), [["long " * 30, "1\n(0 to 2)", "2", "3"]])),
    ]
    lines = [r"\documentclass{article}", packages, r"\begin{document}", *body, r"\end{document}"]
    (tmp_path / "paper.tex").write_text("\n".join(lines), "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120, check=True)
    assert not re.search(rb"Overfull .* in alignment", run.stdout)


def test_a_notebook_shows_the_answer(schools_result):
    shown = schools_result._repr_html_()
    assert "benefit (P(mu &gt; 0) &gt; 0.95)" in shown and shown.count("<img") == 1


def test_a_page_stands_alone_and_is_known_again(ragged, tmp_path):
    for _ in range(2):
        page = ragged.report(tmp_path)
    assert list(tmp_path.iterdir()) == [page]
    ragged.save(tmp_path)
    assert page.exists() and not (tmp_path / "superseded").exists()
    (tmp_path / "own").mkdir()
    (edited := tmp_path / "own" / "page.html").write_bytes(
        page.read_bytes().replace(b"The", b"Our")
    )
    with pytest.raises(sensitivity.StudyError, match="changed since"):
        ragged.report(edited)


def test_display_names_are_used_everywhere(schools_result):
    names = {"mu": "mean gain", "tau_scale": "spread", "no_effect": "nil", "benefit": "it helps"}
    display = {key: {"name": name, "unit": "points" * (key == "mu")} for key, name in names.items()}
    settings, tables, about, *draws = schools_result.contents
    named = sensitivity.Result(settings, tables, about | {"display": display}, *draws)
    for text in (str(named), paper.Paper(named).as_markdown().replace("\\", "")):
        assert not re.search(rf"\b({'|'.join(names)})\b", text) and "mean gain (points)" in text
    ax = named.plot_estimate("mu", "tau_scale")
    assert "mean gain (points)" in ax.get_ylabel() and ax.get_xlabel().startswith("spread")
    with pytest.raises(sensitivity.StudyError, match="'mu'"):
        sensitivity.sweep(support.normal_mean, {"y": 1.0}, vary={}, display={"muu": "mean"})


def test_a_users_own_file_is_not_replaced(schools_result, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(sensitivity.StudyError, match="not written by this program"):
        schools_result.report(tmp_path)
    assert (tmp_path / "report.html").read_text() == "mine"


def test_a_later_run_keeps_a_page_that_the_user_named(tmp_path):
    study = {"data": {"y": 1.0}, "vary": {}, "summary_only": True, "out": tmp_path}
    result = sensitivity.sweep(support.normal_mean, **study)
    for name in ("draft.html", "draft.html", "report.html"):
        result.report(tmp_path / name)
    sensitivity.sweep(support.normal_mean, **study)
    assert {file.name for file in tmp_path.glob("*.html")} == {"draft.html", "report.html"}
    sensitivity.sweep(support.normal_mean, **study | {"title": "Another study"})
    assert [file.name for file in tmp_path.glob("*.html")] == ["draft.html"]


def test_saving_leaves_no_table_of_another_result(schools_result, ragged, tmp_path):
    schools_result.save(tmp_path)
    ragged.save(tmp_path)
    assert {file.stem for file in tmp_path.glob("*.csv")} == ragged.tables.keys()


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
@pytest.mark.parametrize("width", [375, 1280])
def test_in_a_browser_images_load_and_nothing_overflows(page, tmp_path, width):
    # The report allows no script, so a page around it does the measuring.
    (tmp_path / "frame.html").write_text(
        f"""<iframe src="{page.as_uri()}" width="{width}" onload="const d = this.contentDocument;
        document.title = [d.documentElement.scrollWidth <= {width}, d.images.length > 10,
        [...d.images].every(i => i.naturalWidth > 0)]"></iframe>"""
    )
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-background-networking",
        "--disable-component-update",
        "--no-first-run",
    ]
    flags += [
        "--allow-file-access-from-files",
        f"--user-data-dir={tmp_path / 'profile'}",
        "--dump-dom",
    ]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    shown = subprocess.run(
        ["chromium", *flags, (tmp_path / "frame.html").as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
        check=True,
    )
    assert "<title>true,true,true</title>" in shown.stdout
