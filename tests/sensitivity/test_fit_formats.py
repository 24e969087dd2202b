"""Each form of a finished fit gives the same draws, or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest
from arviz_base import from_dict

from sensitivity import StudyError
from sensitivity.study.given import draws_alone

RNG = np.random.default_rng(0)
DRAWS = {"tau": RNG.gamma(2, size=(2, 100)), "b": RNG.normal(size=(2, 100, 2, 3))}
ELEMENTS = [(i, j) for j in range(3) for i in range(2)]


def cmdstan_files(folder, method="sample", warm_up=7):
    header = ["lp__", "divergent__", "tau", *(f"b.{i + 1}.{j + 1}" for i, j in ELEMENTS)]
    for chain in range(2):
        own = [DRAWS["tau"][chain], *(DRAWS["b"][chain, :, i, j] for i, j in ELEMENTS)]
        rows = np.column_stack([np.zeros(100), np.arange(100) == 50, *own]).tolist()
        lines = [
            f"# method = {method} (Default)",
            "#     save_warmup = true",
            ",".join(header),
            *[",".join(["1"] * len(header))] * warm_up,
            "# Adaptation terminated",
            *(",".join(map(str, row)) for row in rows),
            "#  Elapsed Time: 0.1 seconds (Warm-up)",
        ]
        (folder / f"output_{chain + 1}.csv").write_text("\n".join(lines) + "\n")


def table():
    columns = {f"b[{i + 1},{j + 1}]": DRAWS["b"][..., i, j].ravel() for i, j in ELEMENTS}
    order = {".chain": np.repeat([1, 2], 100), ".iteration": np.tile(np.arange(1, 101), 2)}
    return pd.DataFrame({"tau": DRAWS["tau"].ravel(), **columns, "lp__": 0.0, **order})


def assert_holds_the_draws(given):
    assert (given.chains, set(given.values)) == (2, set(DRAWS))
    for name, array in DRAWS.items():
        np.testing.assert_allclose(given.values[name], np.concatenate(array), rtol=1e-14)


@pytest.mark.parametrize("name", ["output_*.csv", ".", ["output_1.csv", "output_2.csv"]])
def test_cmdstan_files_lose_their_warm_up(tmp_path, name):
    cmdstan_files(tmp_path)
    assert_holds_the_draws(given := draws_alone(name, tmp_path))
    assert given.divergences == 2 and "counted from 0" in given.notes[0]


def test_a_table_of_draws_in_any_order(tmp_path):
    shuffled = table().sample(frac=1, random_state=0)
    shuffled.to_csv(tmp_path / "brms.csv")
    shuffled.to_csv(tmp_path / "european.csv", sep=";", decimal=",", index=False)
    for fit in (shuffled, "brms.csv", "european.csv"):
        assert_holds_the_draws(draws_alone(fit, tmp_path))


def test_a_tree_brings_its_labels_divergences_and_likelihood(tmp_path):
    groups = {
        "posterior": DRAWS,
        "sample_stats": {"diverging": DRAWS["tau"] == DRAWS["tau"].max()},
        "log_likelihood": {"y": -np.ones((2, 100, 5))},
    }
    tree = from_dict(groups, coords={"arm": ["drug", "placebo"]}, dims={"b": ["arm", "week"]})
    tree["posterior"] = tree["posterior"].to_dataset().transpose("draw", "arm", "chain", ...)
    tree.to_netcdf(tmp_path / "fit.nc")
    for fit in (tree, "fit.nc"):
        assert_holds_the_draws(given := draws_alone(fit, tmp_path))
        assert given.labels["b"] == {0: ["drug", "placebo"]} and given.divergences == 1
        assert (given.log_likelihood == -5).all()


def test_faulty_fits_are_refused_by_their_cause(tmp_path):
    cmdstan_files(tmp_path)
    text = (tmp_path / "output_1.csv").read_text()
    (tmp_path / "cut.csv").write_text(text[: len(text) // 2])
    (tmp_path / "text.nc").write_text(text)
    (tmp_path / "vi.csv").write_text(text.replace("= sample", "= variational"))
    faults = {
        "no such file": "fit.nc",
        "as netCDF": "text.nc",
        "as CmdStan wrote it": "cut.csv",
        "not from its sampler": "vi.csv",
        "named twice": ["output_1.csv", "output_*.csv"],
        "differ in length": table()[1:],
        "group_by_chain": {name: np.concatenate(array) for name, array in DRAWS.items()},
        "200 in all": {"tau": DRAWS["tau"][:1]},
        "copies of one another": {"tau": DRAWS["tau"][[0, 0]]},
        "must be a NumPyro MCMC": DRAWS["tau"],
    }
    for message, fit in faults.items():
        with pytest.raises(StudyError, match=message):
            draws_alone(fit, tmp_path)
