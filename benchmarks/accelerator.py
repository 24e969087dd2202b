"""The device tests and the benchmark, on whatever JAX finds, in under ten minutes."""

import os
import subprocess
import sys
import time

# Several processes use the card in turn, and this one must not hold its memory meanwhile.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import numpy as np

from benchmarks.against_peers import time_product
from benchmarks.measuring import ROOT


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


def run(*arguments):
    subprocess.run([sys.executable, "-m", *arguments], cwd=ROOT, check=True)


if __name__ == "__main__":
    is_cpu = jax.default_backend() == "cpu"
    print(
        f"{jax.local_device_count()} x {jax.local_devices()[0].device_kind}, JAX {jax.__version__}"
    )
    time_group_gradient()
    run("pytest", "-q", "tests/runners/test_devices.py", "tests/sensitivity/test_exact_answers.py")
    wide = () if is_cpu else ("--vmap-width", "256")
    run("benchmarks.against_peers", "logistic", "--jobs", "sample", "1k", "--no-full-run", *wide)
    if not is_cpu:
        found = time_product("logistic", 10_000, "--summary-only", "--method", "sample")
        print(
            f"10,000 sampled logistic priors: {found.seconds:.0f} s, {found.passing:.1%} of rows "
            "pass"
        )
