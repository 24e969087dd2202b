"""The exact-answer tests and the aims for a card, on whatever JAX finds."""

import os
import subprocess
import sys
import tempfile
import time
from unittest.mock import patch

# Several processes use the card in turn, and this one must not hold its memory meanwhile.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import numpy as np

from benchmarks.measuring import ROOT, markdown
from benchmarks.operating import time_operating
from benchmarks.timing import JOBS, peer_runs, time_product


def time_group_gradient():
    """The gradient of effect[group] is a scatter, which some jaxlib releases run very slowly on GPUs."""
    group, effects = np.sort(np.random.default_rng(0).integers(85, size=919)), np.ones((1024, 85))
    forms = {
        "effect[group]": lambda e: e[group],
        "one-hot product": lambda e: np.eye(85)[group] @ e,
    }
    with jax.enable_x64(jax.default_backend() != "tpu"):
        for name, form in forms.items():
            gradient = jax.jit(jax.vmap(jax.grad(lambda e, form=form: (form(e) ** 2).sum())))
            placed, start = jax.block_until_ready(gradient(effects)), time.perf_counter()
            jax.block_until_ready([gradient(placed) for _ in range(20)])
            print(
                f"Gradient of {name}: {(time.perf_counter() - start) / 20 * 1e3:.2f} ms for 1,024 "
                "chains"
            )


def time_aims(count, width):
    """Each job, what was measured, and the aim."""
    flags = "--summary-only", "--method", "sample"
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (time_product("logistic", count, *flags, cache=cache) for _ in range(2))
    for kind, run in (("cold", cold), ("warm", warm)):
        rate = f"{60 * count / run.seconds:,.0f} a minute; {run.passing:.1%} of rows pass"
        yield f"{count:,} sampled logistic priors, {kind}", rate, "100,000 a minute"

    peer = peer_runs("NumPyro", "logistic", ["1k", "16k"], vmap_chains=True, width=width)
    times = [peer[job].seconds for job in ("1k", "16k")]
    each = (times[1] - times[0]) / (JOBS["16k"] - JOBS["1k"])
    ratio = (times[0] + each * (count - JOBS["1k"])) / cold.seconds
    yield f"Cold, against NumPyro vmapped {width} wide", f"{ratio:.1f}x", "10x"

    here = time_product("schools", 5, "--summary-only")
    with patch.dict(os.environ, JAX_PLATFORMS="cpu"):
        on_cpu = time_product("schools", 5, "--summary-only")
    yield "5 schools priors, over the CPU's time", f"{here.seconds / on_cpu.seconds:.2f}", "1"


if __name__ == "__main__":
    devices, is_cpu = jax.local_devices(), jax.default_backend() == "cpu"
    print(f"{len(devices)} x {devices[0].device_kind}, JAX {jax.__version__}", flush=True)
    time_group_gradient()
    aims = time_aims(*((100, 4) if is_cpu else (10_000, 256)))
    markdown(["Job", "Measured", "Aim"], [*aims, *time_operating(100 if is_cpu else 1000)])
    tests = (f"tests/sensitivity/test_{name}.py" for name in ("exact_answers", "card"))
    quick = "not (float32 or two_cards or skewed)"
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *tests, "-k", quick], cwd=ROOT, check=True
    )
