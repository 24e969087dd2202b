import os
import subprocess
import sys
from types import SimpleNamespace

import jax
import numpy as np
import numpyro
import pytest

import sensitivity
from runners import cluster, devices
from runners.devices import Hardware
from runners.errors import ClusterError
from sensitivity.engine.programs import Job, _suited
from tests import support
from tests.runners.toy import card, kernels_for


@pytest.mark.parametrize(("platform", "precision"), [("cuda", "float64"), ("tpu", "float32")])
def test_the_sampling_programs_lower_for_accelerators(platform, precision):
    kernels = kernels_for(lambda x, h: -(x**2).sum() / h, 3, card(precision), 16)
    for program in (kernels.hmc, kernels.nuts, kernels.starter.climbing, kernels.starter.drawing):
        with jax.enable_x64(precision == "float64"):
            export = jax.export.export(program.executable.jitted, platforms=[platform])
            exported = export(*program.arguments)
        assert exported.platforms == (platform,)
        assert precision == "float64" or "xf64>" not in exported.mlir_module()


def pretend(monkeypatch, platform, stats, count=1):
    found = (SimpleNamespace(platform=platform, memory_stats=lambda: stats),) * count
    monkeypatch.setattr(devices, "local_devices", lambda: found)
    return Hardware.local()


def test_width_follows_a_cards_memory_and_threads_follow_the_cards(monkeypatch):
    three = pretend(monkeypatch, "gpu", {"bytes_limit": 10**10}, 3)
    assert [three.width(size, 10_000, 8) for size in (10**6, 10**7, 10**12)] == [1024, 256, 1]
    assert three.width(10**7, 7, 8) == 16 and three.threads == 6


@pytest.mark.parametrize("stats", [None, {}])
def test_a_card_that_does_not_tell_its_memory(monkeypatch, stats):
    assert pretend(monkeypatch, "gpu", stats).card_bytes == devices.ASSUMED_CARD_BYTES


def test_a_job_takes_as_much_of_a_card_as_pays(monkeypatch):
    gpu = pretend(monkeypatch, "gpu", None)
    tiny, middling, large = (
        _suited(gpu, Job(None, None, count, None, None, True), 10**5) for count in (3, 500, 10_000)
    )
    assert not tiny.is_card or "cpu" not in (jax.config.jax_platforms or "cpu")
    assert middling.is_card and not middling.holds_draws and large.holds_draws


def test_a_tpu_leaves_statistics_to_the_host_and_is_not_shared(monkeypatch):
    tpu = pretend(monkeypatch, "tpu", None)
    assert tpu.precision == "float32" and not tpu.holds_draws
    with pytest.raises(ClusterError, match="One process owns a TPU"), cluster.start_local(2):
        pass


def test_a_platform_that_cannot_start_is_named():
    done = subprocess.run(
        [sys.executable, "-m", "sensitivity", "check", "configs/trial/study.toml"],
        cwd=support.ROOT,
        env=os.environ | {"JAX_PLATFORMS": "tpu" if jax.default_backend() != "tpu" else "cuda"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and "JAX cannot start with JAX_PLATFORMS=" in done.stderr
    assert "Traceback" not in done.stderr


def test_compilations_do_not_grow_with_the_settings(caplog):
    def compiled(count):
        caplog.clear()
        with caplog.at_level("DEBUG", "jax._src.dispatch"):
            vary = {"s": np.linspace(1, 2, count)}
            scenarios = {"shifted": {"values": {"m": 1.0}}}
            support.quick_sweep(
                support.normal_mean,
                {"y": 1.0},
                vary=vary | {"m": [0]},
                scenarios=scenarios,
                method="sample",
            )
        return [m for m in caplog.messages if m.startswith("Finished XLA compilation")]

    few, many = compiled(2), compiled(40)
    assert len(many) <= len(few)
    assert sum("run_block" in message for message in many) == 1


def test_the_callers_settings_are_left_alone():
    def snapshot():
        validation = numpyro.distributions.Distribution._validate_args
        return (
            dict(jax.config.values),
            validation,
            numpyro.primitives.apply_stack,
            jax.numpy.ones(1).dtype,
        )

    before = snapshot()
    sensitivity.sweep(support.normal_mean, {"y": 1.0}, vary={"s": [1, 2]})
    assert snapshot() == before
