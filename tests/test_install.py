"""What a new user gets: the wheel, a quick --help, and room for their own priors.py."""

import os
import pickle
import shutil
import subprocess
import sys
import zipfile

import cloudpickle
import pytest

import sensitivity
from sensitivity.study.models import ModelLoader
from tests.support import ROOT

PACKAGES = ("priors", "runners", "sensitivity")


def python(*arguments, folder, path=()):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [*path, ROOT]))}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_the_wheel_holds_the_packages_and_examples_and_nothing_else(tmp_path):
    builders = pytest.importorskip("hatchling.builders.wheel")
    source = tmp_path / "source"
    for name in (*PACKAGES, "configs"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    expected = {
        file.relative_to(source).as_posix().replace("configs/", "sensitivity/examples/")
        for pattern in (*(f"{name}/**/*" for name in PACKAGES), "configs/*/*")
        for file in source.glob(pattern)
        if file.is_file()
    }
    for junk in ("priors/__pycache__/prior.pyc", "configs/trial/out/summary.csv", "out/result.nc"):
        (source / junk).parent.mkdir(exist_ok=True)
        (source / junk).touch()

    [wheel] = builders.WheelBuilder(str(source)).build(directory=tmp_path, versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected
        archive.extractall(tmp_path / "site")
    assert {f"{name}/py.typed" for name in PACKAGES} <= expected
    arguments = ("-m", "sensitivity", "init", "study", "--example", "trial")
    assert python(*arguments, folder=tmp_path, path=[tmp_path / "site"]).returncode == 0
    assert {file.name for file in (tmp_path / "study").iterdir()} == {"model.py", "study.toml"}


def test_help_needs_only_the_standard_library(tmp_path):
    # Without the site folders, any other import fails.
    done = python("-S", "-m", "sensitivity", "--help", folder=tmp_path)
    assert done.returncode == 0 and "COMMAND" in done.stdout, done.stderr


@pytest.mark.parametrize("name", ["priors", "runners"])
def test_a_script_is_told_which_file_hides_our_package(tmp_path, name):
    (tmp_path / f"{name}.py").touch()
    (tmp_path / "script.py").write_text("from sensitivity import sweep")
    assert f"{name}.py hides the package '{name}'" in python("script.py", folder=tmp_path).stderr


def test_the_command_starts_beside_such_files(tmp_path):
    (tmp_path / "library").mkdir()
    for folder in (tmp_path, tmp_path / "library"):
        (folder / "priors.py").touch()
    done = python("-m", "sensitivity", "--help", folder=tmp_path, path=[tmp_path / "library"])
    assert done.returncode == 0, done.stderr


def test_a_model_keeps_its_own_modules_on_a_worker(tmp_path):
    (tmp_path / "priors.py").write_text("SCALE = 2")
    (tmp_path / "runners.py").write_text("def count(): return 3")
    (tmp_path / "model.py").write_text(
        "import runners\ndef model():\n    import priors\n    return priors.SCALE, runners.count()"
    )
    model = ModelLoader(tmp_path)("model.py:model")
    assert model() == (2, 3)
    assert pickle.loads(cloudpickle.dumps(model))() == (2, 3)


def test_a_model_may_use_this_library_beside_its_own_priors(tmp_path, monkeypatch):
    monkeypatch.delitem(vars(sensitivity), "from_log_likelihood", raising=False)
    (tmp_path / "priors.py").write_text("SHAPES = {'theta': ()}")
    (tmp_path / "model.py").write_text(
        "import priors, sensitivity\nmodel = sensitivity.from_log_likelihood(abs, priors.SHAPES)"
    )
    assert callable(ModelLoader(tmp_path)("model.py:model"))


@pytest.mark.slow
def test_a_summary_loads_nothing_that_only_plots_or_storage_need(tmp_path):
    script = (
        "import sys; from sensitivity.cli import main\n"
        "assert main(['run', sys.argv[1], '--out', 'out', '--summary-only']) == 0\n"
        "print(*sys.modules, file=sys.stderr)\n"
        "import numpy.testing; numpy.testing.assert_equal(1, 1)"
    )
    done = python("-c", script, str(ROOT / "configs" / "trial" / "study.toml"), folder=tmp_path)
    assert done.returncode == 0, done.stderr
    unneeded = {"matplotlib", "xarray", "h5py", "jinja2", "polars", "distributed", "pytest"}
    assert "jax" in done.stderr.split() and not unneeded.intersection(done.stderr.split())
