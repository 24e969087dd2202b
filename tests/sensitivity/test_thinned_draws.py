"""Few float32 draws beside many in float64: storing, sharing and plotting them."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sensitivity
from sensitivity.results import draws, sharing, storage
from sensitivity.results.draws import DrawWriter
from tests import support

KEPT = 50


def exact_result(means, thinned_from=1):
    """Posteriors Normal(mean, 1) with exact tables, and KEPT draws a chain for most."""
    rng, writer, count = np.random.default_rng(0), DrawWriter(), len(means)
    settings = pd.DataFrame({"setting": range(count), "scenario": "base", "m": range(count)})
    summary = settings[["setting"]].assign(
        quantity=pd.Categorical(["mu"] * count), mean=means, sd=1.0, median=means,
        lower=means - 1.96, upper=means + 1.96, cjs=0.0, method="sampled", status="ok", reason="",
    )  # fmt: skip
    slots = {
        i: writer.add(
            rng.normal(mean, 1, (1, 4, 1000))
            if i < thinned_from
            else rng.normal(mean, 1, (1, 4, KEPT)).astype(np.float32)
        )
        for i, mean in enumerate(means)
    }
    about = {"rope": {}, "axes": {"m": {"base": 0, "log": False}}}
    return sensitivity.Result(settings, {"summary": summary}, about, writer, {"posterior": slots})


@pytest.fixture(scope="module")
def thinned(schools_result):
    """Every setting but the base keeps KEPT draws of each chain."""
    source, writer = schools_result.stored_draws, DrawWriter()
    slots = {
        group: {
            setting: writer.add(
                source.read(slot)[..., :KEPT].astype(np.float32)
                if setting and group == "posterior"
                else source.block(slot)
            )
            for setting, slot in each.items()
        }
        for group, each in schools_result.slots.items()
    }
    return sensitivity.Result(*schools_result.contents[:3], writer, slots)


def test_blocks_of_either_width_come_back_as_they_went_in(monkeypatch):
    monkeypatch.setattr(draws, "COPIED_AT_ONCE", 500)
    rng, writer, stored = np.random.default_rng(0), DrawWriter(), []
    for rows in (3, 1, 2000, 7, 600, 600, 2):
        for dtype in (np.float32, np.float64):
            values, picks = rng.normal(size=(rows, 4, KEPT)).astype(dtype), rng.permutation(40)
            slot = writer.add(values)
            picked = values.reshape(rows, -1)[:, picks].reshape(rows, 4, -1)
            stored += [(slot, values), (writer.add_picks(slot, picks), picked)]
        np.testing.assert_array_equal(writer.read(stored[0][0]), stored[0][1])
    for slot, values in reversed(stored):
        assert writer.read(slot).dtype == np.float64
        np.testing.assert_array_equal(writer.read(slot), values)
        np.testing.assert_array_equal(writer.read(slot, len(values) - 1), values[-1])


def test_a_float32_value_takes_four_bytes(tmp_path):
    sizes = []
    for thinned_from in (1, 500):
        exact_result(np.zeros(500), thinned_from).save(tmp_path / str(thinned_from))
        sizes.append((tmp_path / str(thinned_from) / "result.nc").stat().st_size)
    assert sizes[1] - sizes[0] == pytest.approx(499 * (4000 * 8 - 4 * KEPT * 4), abs=2000)


@pytest.mark.parametrize("most_in_memory", [0, storage.MOST_BYTES_IN_MEMORY])
def test_a_mix_is_saved_shared_and_opened(thinned, most_in_memory, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "MOST_BYTES_IN_MEMORY", most_in_memory)
    monkeypatch.setattr(draws, "COPIED_AT_ONCE", 1000)
    thinned.save(tmp_path)
    loaded = sensitivity.load(tmp_path)
    shared = sensitivity.Result(*sharing.without_observations(loaded))
    for result in (loaded, shared):
        assert [slot.bits for slot in result.slots["posterior"].values()] == [64] + [32] * 5
        for setting in range(6):
            expected = thinned.draws("z[7]", setting)
            np.testing.assert_array_equal(result.draws("z[7]", setting), expected)
        assert result.to_arviz(2)["posterior"]["z"].shape == (4, KEPT, 8)
    withheld = shared.summary().query("reason == @sharing.CONSTANT")
    assert set(withheld["quantity"]) == {"two"} and np.isnan(shared.draws("two", 3)).all()


def test_sharing_does_not_take_a_rare_event_for_a_constant():
    result = exact_result(np.zeros(2))
    result.slots["posterior"][1] = result.stored_draws.add(np.full((1, 4, KEPT), 2, np.float32))
    _, slots, constants = sharing._draws(result)
    assert not constants.any() and slots["posterior"].keys() == {0, 1}


def test_saving_and_sharing_hold_little_of_a_large_block(tmp_path):
    result = exact_result(np.zeros(1))
    result.slots["posterior"][0] = result.stored_draws.add(np.zeros((5000, 4, 1000)))
    tracemalloc.start()
    result.save(tmp_path)
    sharing._draws(result)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5000 * 4000 * 8 / 2


@pytest.mark.slow
def test_the_report_and_its_plots_take_a_mix(thinned, tmp_path):
    assert "data:image/png" in thinned.report(tmp_path).read_text("utf-8")
    assert len(thinned.plot_ranks("mu", 1).patches[0].get_data().values) == 5


def test_the_noise_of_few_draws_does_not_widen_the_band():
    ax = exact_result(np.zeros(1000)).plot_cdf("mu")
    x, y = ax.collections[0].get_paths()[0].vertices.T
    # Kolmogorov's bound for 2,000 draws; most curves of 200 exceed it.
    assert np.abs(y - stats.norm.cdf(x)).max() < stats.kstwo.isf(0.0005 / 300, 2000) + 0.01


def test_a_setting_like_no_other_keeps_its_own_few_draws_and_the_plot_says_so():
    result = exact_result(np.r_[np.zeros(99), 3])
    ax = result.plot_cdf("mu")
    farthest = max((line.get_xdata() for line in ax.lines), key=np.median)
    assert set(farthest) == set(result.draws("mu", 99).ravel())
    assert "rest on 200 draws" in ax.get_legend().get_texts()[-1].get_text()


def test_large_float32_values_are_not_drawn_as_counts():
    result = exact_result(np.zeros(2), 2)
    large = np.random.default_rng(0).normal(1e9, 1e7, (1, 4, KEPT)).astype(np.float32)
    result.slots["posterior"][1] = result.stored_draws.add(large)
    x, y = result.plot_density("mu").lines[1].get_data()
    assert np.trapezoid(y, x) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(("version", "bits"), [(1, {64}), (2, {32, 64})])
def test_a_result_of_each_format_opens_whole(version, bits, tmp_path):
    stored = sensitivity.load(support.ROOT / "tests" / "stored" / f"version_{version}")
    stored.save(tmp_path)
    again = sensitivity.load(tmp_path)
    support.assert_same_tables(stored, again)
    assert {slot.bits for slot in stored.slots["posterior"].values()} == bits
    assert again.slots == stored.slots and str(again) == str(stored)
    for row in stored.rows("mu").itertuples():
        values = stored.draws("mu", row.setting)
        np.testing.assert_array_equal(again.draws("mu", row.setting), values)
        support.assert_close(values.mean(), row.mcse + row.sd / values.size**0.5, row.mean)
