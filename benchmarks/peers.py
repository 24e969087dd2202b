"""The peers, as an expert would run them: compiled once, on every core, with no needless output.

As a script, this does one peer's job and prints its timings as JSON. The peers get this project's
batched diagnostics, since ArviZ's would take longer than some of their sampling.
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.measuring import CORES
from benchmarks.workloads import workload
from runners.diagnostics import MAX_R_HAT, MIN_TAIL_ESS, TILE_VALUES, Ranked

CHAINS = 4
# Wider is slower on a CPU, and 8 priors of the multilevel model exhaust 24 GB.
CPU_VMAP_WIDTH = 2


class NumPyro:
    """NUTS in one compiled function of the hyperparameters.

    The layout says what is vmapped: nothing ("map"), the chains, or priors and chains ("vmap").
    """

    def __init__(self, name, warmup, draws, acceptance, dense, layout, width=None):
        import jax
        import numpyro

        numpyro.enable_x64()
        numpyro.enable_validation(False)
        from numpyro.infer.hmc import hmc
        from numpyro.infer.util import constrain_fn, potential_energy

        from benchmarks import models

        job = workload(name)
        model = partial(getattr(models, name), *job.data.values())
        self.width = width or (CPU_VMAP_WIDTH if layout == "vmap" else 1)
        seeded = numpyro.handlers.trace(numpyro.handlers.seed(model, 0))
        shapes = jax.eval_shape(
            lambda: {
                k: s["value"]
                for k, s in seeded.get_trace(1.0, 1.0).items()
                if not s.get("is_observed", True)
            }
        )
        flat, unravel = jax.flatten_util.ravel_pytree(
            {k: np.zeros(s.shape) for k, s in shapes.items()}
        )

        def chain(hyper, key):
            start, step = hmc(lambda x: potential_energy(model, tuple(hyper), {}, unravel(x)))
            position = jax.random.uniform(key, flat.shape, minval=-2, maxval=2)
            state = start(
                position, warmup, dense_mass=dense, target_accept_prob=acceptance, rng_key=key
            )

            def advance(state, _):
                state = step(state)
                return state, (state.z, state.diverging, state.num_steps)

            positions, divergent, steps = jax.lax.scan(advance, state, length=warmup + draws)[1]
            values = jax.vmap(
                lambda x: jax.flatten_util.ravel_pytree(
                    constrain_fn(model, tuple(hyper), {}, unravel(x))
                )[0]
            )
            return values(positions[warmup:]).T, divergent[warmup:], steps

        def setting(hyper, seed):
            keys = jax.random.split(jax.random.key(seed), CHAINS)
            one = partial(chain, hyper)
            return jax.lax.map(one, keys) if layout == "map" else jax.vmap(one)(keys)

        many = (
            jax.vmap(setting)
            if layout == "vmap"
            else lambda *a: jax.lax.map(lambda b: setting(*b), a)
        )
        self._compiled = (
            jax.jit(many).lower(np.ones((self.width, 2)), np.arange(self.width)).compile()
        )

    def __call__(self, hyper, seeds):
        padding = np.minimum(np.arange(self.width), len(hyper) - 1)
        values, divergent, steps = map(np.asarray, self._compiled(hyper[padding], seeds[padding]))
        return list(zip(values.swapaxes(1, 2), divergent, steps, strict=True))[: len(hyper)]


class Nutpie:
    """One PyMC model compiled by Numba; each prior swaps its data."""

    width = 1

    def __init__(self, name, **options):
        import nutpie
        import pymc as pm

        from benchmarks import pymc_models

        job, self.options = workload(name), options
        self._names = list(job.ranges)
        with pm.Model() as model:
            getattr(pymc_models, name)(
                **job.data, **{n: pm.Data(n, np.float64(1)) for n in self._names}
            )
        self._sites = [variable.name for variable in model.free_RVs]
        self._model, self._sample = nutpie.compile_pymc_model(model), nutpie.sample

    def __call__(self, hyper, seeds):
        options, warmup = self.options, self.options["warmup"]
        values, stats = self._sample(
            self._model.with_data(**dict(zip(self._names, hyper[0], strict=True))),
            tune=warmup,
            draws=options["draws"],
            target_accept=options["acceptance"],
            adaptation=options["adaptation"],
            chains=CHAINS,
            cores=1,
            seed=int(seeds[0]),
            progress_bar=False,
            return_raw_trace=True,
        ).get_arrow_trace()

        def column(batches, name):
            import pyarrow as pa

            arrays = [pa.array(batch[name]) for batch in batches]
            flat = [array.flatten() if hasattr(array, "flatten") else array for array in arrays]
            return np.stack(
                [a.to_numpy(zero_copy_only=False).reshape(len(arrays[0]), -1) for a in flat]
            )

        draws = np.concatenate([column(values, site)[:, warmup:] for site in self._sites], -1)
        return [
            (
                np.moveaxis(draws, -1, 0),
                column(stats, "diverging")[:, warmup:, 0],
                column(stats, "n_steps")[..., 0],
            )
        ]


PEERS = {"NumPyro": NumPyro, "nutpie": Nutpie}


def table(draws, divergent):
    """Mean, sd, median, interval, ESS and R-hat for each quantity, and whether its row passes."""
    rows = []
    for tile in np.array_split(
        np.ascontiguousarray(draws), max(1, min(len(draws), round(draws.size / TILE_VALUES)))
    ):
        ranked = Ranked(tile)
        found, quantiles = ranked.convergence(), ranked.quantiles(np.array([0.5, 0.025, 0.975]))
        passes = (
            (found.r_hat <= MAX_R_HAT) & (found.bulk_ess >= 1000) & (found.tail_ess >= MIN_TAIL_ESS)
        )
        passes &= divergent.mean() < 1e-3
        rows.append(
            np.column_stack(
                [
                    tile.mean((1, 2)),
                    tile.std((1, 2)),
                    quantiles,
                    found.bulk_ess,
                    found.r_hat,
                    passes,
                ]
            )
        )
    return np.concatenate(rows)


def run(peer, settings, finish):
    """Apply `finish` to each setting's (draws, divergences, steps), with a thread per core."""

    def chunk(start):
        rows = np.arange(start, min(start + peer.width, len(settings)))
        return [finish(*result) for result in peer(settings[rows], rows + 1)]

    with threadpool_limits(1), ThreadPoolExecutor(CORES) as pool:
        return [
            each
            for results in pool.map(chunk, range(0, len(settings), peer.width))
            for each in results
        ]


def main(peer_name, name, options, subset, out):
    """The job for 5 priors, and then for a subset of the larger designs."""
    import polars as pl

    peer, job, report = PEERS[peer_name](name, **json.loads(options)), workload(name), {}
    report["ready_at"] = time.time()
    for label, settings in (("five", job.settings(5)), ("subset", job.subset(int(subset)))):
        start = time.time()
        tables = np.stack(run(peer, settings, lambda draws, divergent, _: table(draws, divergent)))
        pl.DataFrame(np.concatenate(tables)).write_csv(out)
        report[label] = {
            "seconds": time.time() - start,
            "passing": tables[..., -1].mean(),
            "ess": np.median(tables[..., -3].min(1)),
        }
    print(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
