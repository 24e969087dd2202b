"""A report is the same whichever process draws its plots."""

import shutil

import matplotlib
import pytest

import sensitivity
from sensitivity.report import files, pictures
from sensitivity.report.second_core import SecondCore
from sensitivity.results.edition import Edition
from sensitivity.results.folder import Folder
from tests.support import ROOT

STORED = ROOT / "tests" / "stored" / "version_2"


def report(folder, helper=None):
    shutil.copytree(STORED, folder)
    with Folder(folder) as opened, matplotlib.rc_context({"axes.facecolor": "ivory"}):
        edition = Edition(sensitivity.load(folder), opened)
        files.write_report(edition, ["png"], False, helper)
        edition.publish()
    return {
        file.name: file.read_bytes() for file in [folder / "report.html", *folder.glob("plots/*")]
    }


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return report(tmp_path_factory.mktemp("alone") / "out")


def test_the_second_process_draws_the_same_pictures(alone, tmp_path, monkeypatch):
    helper = SecondCore(tmp_path)
    # This process waits until the other has drawn everything.
    monkeypatch.setattr(files, "Renderer", helper.process.wait)
    assert report(tmp_path / "out", helper) == alone
    assert helper.process.returncode == 0


def test_a_report_does_not_need_the_second_process(alone, tmp_path):
    helper = SecondCore(tmp_path)
    helper.process.kill()
    helper.process.wait()
    assert report(tmp_path / "out", helper) == alone


def test_plots_whose_names_differ_in_case_get_their_own_files():
    plots = [pictures.Plot("density", name, "", print) for name in ("b", "B", "b[]")]
    assert list(pictures.by_stem(plots)) == ["density_b", "density_B_", "density_b__"]
