import os
import subprocess
import sys

import jax
import numpy as np
import numpyro
import pandas as pd
import pytest

import sensitivity
from runners.devices import Hardware
from runners.ensemble import Programs
from runners.target import Target
from tests import support

ON_FOUR_DEVICES = """
import sys, jax
from tests import support
assert jax.local_device_count() == 4
result = support.quick_sweep(support.normal_mean, {"y": 3.0}, vary={"s": [1, 2, 3, 4, 5, 6, 7]})
result.save(sys.argv[1])
"""


def test_four_devices_agree_with_one(tmp_path):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    subprocess.run(
        [sys.executable, "-c", ON_FOUR_DEVICES, tmp_path],
        cwd=support.ROOT,
        env=environment,
        check=True,
    )
    four = pd.read_csv(tmp_path / "summary.csv")
    one = support.quick_sweep(support.normal_mean, {"y": 3.0}, vary={"s": four["s"]}).summary()
    support.assert_close(four["mean"], np.hypot(four["mcse"], one["mcse"]), one["mean"])
    support.assert_matches(four, support.normal_posterior(3, 1, 0, four["s"]))


@pytest.mark.parametrize(("platform", "precision"), [("cuda", "float64"), ("tpu", "float32")])
def test_the_sampling_programs_lower_for_accelerators(platform, precision):
    target = Target(
        3,
        np.ones(1),
        lambda x, h: (-(x**2).sum() / h[0], x[0]),
        lambda key, x, h: jax.random.normal(key, (3,)),
    )
    hardware = Hardware(tuple(jax.local_devices()[:1]), precision)
    programs = Programs(target, 8, hardware)
    for program in (
        programs.hmc,
        programs.nuts,
        programs.starter.climbing,
        programs.starter.drawing,
    ):
        with hardware.active():
            exported = jax.export.export(program.jitted, platforms=[platform])(*program.arguments)
        assert exported.platforms == (platform,)
        assert precision == "float64" or "xf64>" not in exported.mlir_module()


def test_width_follows_an_accelerators_memory():
    class Card:
        platform = "gpu"

        def memory_stats(self):
            return {"bytes_limit": 10**10}

    two_cards = Hardware((Card(), Card()))
    assert two_cards.width(10**7, 10_000, cpu_limit=8) == 200
    assert two_cards.width(10**7, 7, cpu_limit=8) == 8
    assert two_cards.width(10**12, 10_000, cpu_limit=8) == 2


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
