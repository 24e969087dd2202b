"""Operating characteristics, against closed forms and exact sums."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from distributed import Client
from scipy import stats
from scipy.special import betaln, softmax

import sensitivity
from runners import devices
from runners.cache import programs_on_disk
from runners.devices import Hardware
from runners.mapping import backend_for
from sensitivity.analyses import operating
from sensitivity.analyses.analysis import Options, solving
from sensitivity.engine.checkpoint import Checkpoint
from sensitivity.results import sharing
from sensitivity.results.folder import Folder
from sensitivity.simulation import tasks
from sensitivity.simulation.rounds import Rounds
from tests.support import (
    all_ok,
    assert_calibrated,
    assert_close,
    binomial,
    normal_evidence,
    normal_mean,
    normal_posterior,
    quick_sweep,
    simulation_of,
)


def tables_of(simulation, client=None, checkpoint=None):
    """The two tables and the counts of fits, without a fit of the study's own data."""
    plan, hardware = simulation.plan, Hardware.local()
    with (
        programs_on_disk(),
        solving(plan, Options(checkpoint=checkpoint), []) as scheduler,
        backend_for(hardware, client) as backend,
    ):
        tables, about = operating.operating_tables(scheduler, simulation, backend, hardware, False)
    return *(plan.table().merge(table) for table in tables.values()), about


RULES = {
    "P(mu > 0) > 0.975": lambda post, _: post.sf(0) > 0.975,
    "mean(mu) > 0.5 and sd(mu) < 0.8": lambda post, _: (post.mean() > 0.5) & (post.std() < 0.8),
    "median(mu) > 1 or upper(mu) < 1": lambda post, _: (post.median() > 1) | (post.ppf(0.975) < 1),
    "ROPE(mu) == reject": lambda post, _: (post.ppf(0.025) > 0.1) | (post.ppf(0.975) < -0.1),
    "BF(full, null) > 3": lambda _, log_bf: log_bf > np.log(3),
}


@pytest.fixture(scope="module")
def normal():
    return quick_sweep(
        normal_mean,
        {"y": 0.0},
        vary={"s": [1, 0.5, 4]},
        hypotheses={"null": "mu == 0"},
        decisions={rule: rule for rule in RULES},
        rope={"mu": [-0.1, 0.1]},
        tipping_points=False,
        simulate={"truths": {"mu": [0, 2.5]}, "replicates": 250},
    )


def test_every_kind_of_decision_has_its_exact_rate(normal):
    rows = all_ok(normal.operating())
    assert list(rows.columns[:7]) == [
        "setting",
        "scenario",
        "s",
        "true_mu",
        "decision",
        "rate",
        "mcse",
    ]
    assert list(rows.columns[-2:]) == ["status", "reason"]
    noise, exact = stats.norm.ppf((np.arange(4000) + 0.5) / 4000), []
    for row in rows.itertuples():
        y = row.true_mu + noise
        log_bf = normal_evidence(y, 1, 0, row.s) - stats.norm.logpdf(y)
        exact.append(RULES[row.decision](normal_posterior(y, 1, 0, row.s), log_bf).mean())
    assert len(rows) == 3 * 2 * len(RULES)
    assert_close(rows["rate"], rows["mcse"], exact)


def test_bias_and_coverage_are_those_of_a_shrunk_mean(normal):
    rows = all_ok(normal.recovery())
    share = rows["s"] ** 2 / (1 + rows["s"] ** 2)
    bias, reach = (share - 1) * rows["true_mu"], stats.norm.isf(0.025) * share**0.5
    assert_close(rows["bias"], rows["bias_mcse"], bias)
    assert_close(rows["rmse"], rows["rmse_mcse"], np.hypot(bias, share))
    coverage = stats.norm.cdf(reach, bias, share) - stats.norm.cdf(-reach, bias, share)
    assert_close(rows["coverage"], rows["coverage_mcse"], coverage)


def test_the_tables_are_saved_shared_plotted_and_told(normal, tmp_path):
    normal.save(tmp_path)
    loaded = sensitivity.load(tmp_path)
    shared = sensitivity.Result(*sharing.without_observations(loaded))
    for other in (loaded, shared):
        pd.testing.assert_frame_equal(other.operating(), normal.operating())
        pd.testing.assert_frame_equal(other.recovery(), normal.recovery())
    assert len(pd.read_csv(tmp_path / "operating.csv")) == len(normal.operating())
    assert "holds in 250 simulated data sets (new y)" in repr(loaded)
    assert loaded.plot_operating(against="true_mu").get_xlabel() == "True mu"
    [*_, curve] = loaded.plot_operating(against="s").lines
    rows = normal.operating().query("true_mu == 2.5").groupby("s").first()
    np.testing.assert_array_equal(curve.get_ydata(), rows["rate"])


@pytest.mark.slow
def test_decisions_over_all_the_models_have_their_exact_rates():
    def means(y, s):
        a, b = (numpyro.sample(name, dist.Normal(0, s)) for name in "ab")
        numpyro.sample("y", dist.Normal(jnp.stack([a, b]), 1), obs=y)

    rules = {
        "inclusion": "inclusion(a) > 3",
        "model": "probability(only_a) > 0.4",
        "mean": "averaged(mean(a)) > 0.5",
        "median": "averaged(median(a)) > 0",
        "sd": "averaged(sd(a)) > 0.5",
    }
    simulation = simulation_of(
        means,
        {"y": [0.0, 0.0]},
        {"truths": {"a": 1.5, "b": 0}, "replicates": 150},
        vary={"s": [2, 1]},
        hypotheses={"only_a": "b == 0", "only_b": "a == 0", "neither": "a == 0 and b == 0"},
        decisions=rules,
    )
    rows, y = tables_of(simulation)[0], simulation.worlds[0].data.observed
    assert set(rows.query("decision == 'sd'")["status"]) == {"withheld"}
    for row in all_ok(rows.query("decision != 'sd'")).itertuples():
        bf = np.exp(normal_evidence(y, 1, 0, row.s) - stats.norm.logpdf(y))
        (a, b), free = (bf / (1 + bf)).T, normal_posterior(y[:, 0], 1, 0, row.s)
        holds = {
            "inclusion": bf[:, 0] > 3,
            "model": a * (1 - b) > 0.4,
            "mean": a * free.mean() > 0.5,
            "median": a * free.sf(0) > 0.5,
        }
        # On the same data sets, only an undetermined verdict can differ.
        assert abs(row.rate - holds[row.decision].mean()) <= row.undetermined / 150 + 1e-12
        assert row.undetermined < 20


def mixture_posterior(k, n, weight):
    """The shares and the parts, for a robust mixture of Beta(30, 70) and Beta(1, 1)."""
    a, b = np.array([[30, 1], [70, 1]])
    parts = a + k[:, None], b + n - k[:, None]
    return softmax(np.log([weight, 1 - weight]) + betaln(*parts) - betaln(a, b), 1), parts


ROBUST = "RobustMixture(Beta(30, 70), Beta(1, 1), w)"


def one_arm(**run):
    return simulation_of(
        binomial,
        {"k": 0, "n": 12},
        {"truths": {"p": [0.3, 0.7]}, "replicates": 2000},
        priors={"p": ROBUST},
        vary={"w": [0.8, 0.2]},
        decisions={"go": "P(p > 0.35) > 0.8"},
        run=run,
    )


def assert_exact_for_one_arm(rows, recovered):
    k, exact, bias = np.arange(13), [], []
    for row in all_ok(rows).itertuples():
        chances, (shares, (a, b)) = (
            stats.binom.pmf(k, 12, row.true_p),
            mixture_posterior(k, 12, row.w),
        )
        exact.append(chances @ ((shares * stats.beta.sf(0.35, a, b)).sum(1) > 0.8))
        bias.append(chances @ (shares * a / (a + b)).sum(1) - row.true_p)
    assert_close(rows["rate"], rows["mcse"], exact)
    assert_close(all_ok(recovered)["bias"], recovered["bias_mcse"], bias)


@pytest.fixture(scope="module")
def weighted(tmp_path_factory):
    folder, simulation = tmp_path_factory.mktemp("one_arm"), one_arm()
    with Folder(folder) as opened:
        return simulation, folder, tables_of(simulation, checkpoint=Checkpoint(opened, False))


@pytest.mark.slow
def test_one_arm_with_a_robust_mixture(weighted):
    rows, recovered, about = weighted[2]
    assert_exact_for_one_arm(rows, recovered)
    assert not about["sampled"] and about["weighted"] <= 2 * 13


@pytest.mark.slow
def test_a_run_goes_on_from_its_checkpoint(weighted, monkeypatch):
    simulation, folder, (rows, *_) = weighted
    monkeypatch.setattr(tasks.Fitter, "group", None)
    monkeypatch.setattr(tasks.tasks, "sample", None)
    with Folder(folder) as opened:
        again = tables_of(simulation, checkpoint=Checkpoint(opened, False))[0]
    pd.testing.assert_frame_equal(again, rows, check_exact=True)


@pytest.mark.slow
def test_dask_gives_the_same_tables(weighted):
    with Client(
        processes=False, n_workers=2, threads_per_worker=1, dashboard_address=None
    ) as client:
        found = tables_of(weighted[0], client)
    for ours, theirs in zip(found[:2], weighted[2], strict=False):
        pd.testing.assert_frame_equal(ours, theirs, check_exact=True)


@pytest.mark.slow
def test_chains_take_over_from_weights_that_they_contradict(weighted, monkeypatch):
    def missing_a_mode(*arguments, weigh=tasks.weigh):
        found = weigh(*arguments)
        found.numbers[..., -1, 0] -= np.log(2)
        return found

    monkeypatch.setattr(tasks, "weigh", missing_a_mode)
    rows, recovered, about = tables_of(weighted[0])
    assert not about["weighted"]
    assert_exact_for_one_arm(rows, recovered)


@pytest.mark.slow
def test_failed_fits_widen_the_error_and_stay_counted(weighted, monkeypatch):
    def failing(task):
        def run(*arguments):
            if any(item.observed[0] == 7 for item in arguments[-1]):
                raise MemoryError("no room")
            return task(*arguments)

        return run

    for name in ("weigh", "sample"):
        monkeypatch.setattr(tasks, name, failing(getattr(tasks, name)))
    simulation, _, (whole, *_) = weighted
    with pytest.warns(RuntimeWarning, match="Sampling instead"):
        rows, data = tables_of(simulation)[0], simulation.worlds[0].data
    assert list(rows["failed"]) == 2 * list((data.observed[data.which, 0] == 7).sum(1))
    assert (rows["mcse"] > rows["failed"] / 2000 / 2).all()
    assert (abs(rows["rate"] - whole["rate"]) <= rows["mcse"]).all()
    assert list(rows["status"]) == 2 * ["ok", "unreliable"]
    assert rows["reason"].str.contains("no room").all()


@pytest.mark.slow
def test_chains_that_keep_failing_are_not_tried_on_every_data_set(monkeypatch):
    tried = set()

    def failing(*arguments):
        tried.update(item.number for item in arguments[-1])
        raise MemoryError("no room")

    monkeypatch.setattr(tasks, "sample", failing)
    study = {"decisions": {"go": "mean(mu) > 0"}, "run": {"method": "sample"}}
    for rows in tables_of(simulation_of(normal_mean, {"y": 0.0}, {"replicates": 99}, **study))[:2]:
        assert (rows["status"][0], rows["failed"][0], len(tried)) == ("failed", 99, 16)


def two_arms(events, patients):
    control = numpyro.sample("control", dist.Beta(1, 1))
    treated = numpyro.sample("treated", dist.Beta(1, 1))
    numpyro.sample("events", dist.Binomial(patients, jnp.stack([control, treated])), obs=events)


@pytest.mark.slow
def test_two_arms_with_a_borrowed_control():
    truths = {"control": [0.3, 0.6], "treated": ["control", "control + 0.3"]}
    simulation = simulation_of(
        two_arms,
        {"events": [0, 0], "patients": [8, 12]},
        {"truths": truths, "replicates": 300},
        priors={"control": ROBUST},
        vary={"w": [0.5, 0.9]},
        decisions={"go": "P(treated > control) > 0.9"},
    )
    rows, exact = all_ok(tables_of(simulation)[0]), []
    grid, k, j = (np.arange(2000) + 0.5) / 2000, np.arange(9), np.arange(13)
    above = stats.beta.sf(grid[:, None], 1 + j, 13 - j)
    for row in rows.itertuples():
        shares, (a, b) = mixture_posterior(k, 8, row.w)
        density = (shares * stats.beta.pdf(grid[:, None, None], a, b)).sum(2)
        treated = row.true_control + 0.3 * ("+" in row.true_treated)
        holds = density.T @ above / len(grid) > 0.9
        exact.append(
            stats.binom.pmf(k, 8, row.true_control) @ holds @ stats.binom.pmf(j, 12, treated)
        )
    assert_close(rows["rate"], rows["mcse"], exact)


@pytest.mark.slow
def test_each_weighted_fit_has_calibrated_errors_on_a_card(monkeypatch):
    monkeypatch.setenv(devices.SIMULATION, "10")
    simulation = simulation_of(normal_mean, {"y": 0.0}, {"replicates": 256}, vary={"s": [1, 0.5]})
    hardware = Hardware.local()
    with backend_for(hardware, None) as backend:
        [family] = Rounds(None, simulation, backend, hardware, False, False).families
    [task] = family.tasks()
    found = dict(
        zip(family.columns, task.function(*task.shared, task.items).numbers.T, strict=True)
    )
    y = family.data.observed[:, 0]
    for column, s in enumerate(family.hyper[:, 0]):
        own, exact = {k: x[0, column] for k, x in found.items()}, normal_posterior(y, 1, 0, s)
        assert_calibrated(own["mean"], own["mcse"], exact.mean())
        assert_calibrated(own["sd"], own["sd_mcse"], exact.std())
        assert_calibrated(own["lower"], own["lower_mcse"], exact.ppf(0.025))
        evidence = found["mean"][1, column], found["mcse"][1, column]
        assert_calibrated(*evidence, normal_evidence(y, 1, 0, s))
