"""nutpie's NUTS, on one PyMC model compiled by Numba; each prior swaps its data."""

from typing import Any, NamedTuple

import numpy as np
import nutpie
import pyarrow as pa
import pymc as pm

from benchmarks.peers import Piece, pymc_models
from benchmarks.workloads import workload

CHAINS = 4


class State(NamedTuple):
    model: Any
    rng: np.random.Generator
    acceptance: float | None = None


class Sampler:
    """nutpie cannot resume a finished run, so further draws come from a new one and are appended."""

    width = 1

    def __init__(self, name, warmup, draws, acceptance, adaptation, **form):
        self.draws, self.acceptance = draws // CHAINS, acceptance
        self._warmup, self._adaptation = warmup, adaptation
        job = workload(name)
        self._names = list(job.ranges)
        with pm.Model() as model:
            varied = {each: pm.Data(each, np.float64(1)) for each in self._names}
            getattr(pymc_models, name)(**job.data, **varied, **form)
        self._sites = sorted(variable.name for variable in model.free_RVs)
        self._model = nutpie.compile_pymc_model(model)

    def start(self, hyper, rng):
        return State(self._model.with_data(**dict(zip(self._names, hyper, strict=True))), rng)

    def advance(self, states, count, acceptance=None):
        [state] = states
        state = state._replace(acceptance=acceptance or state.acceptance)
        values, stats = nutpie.sample(
            state.model,
            tune=self._warmup,
            draws=count,
            target_accept=state.acceptance,
            adaptation=self._adaptation,
            chains=CHAINS,
            cores=1,
            seed=int(state.rng.integers(1, 2**31)),
            progress_bar=False,
            return_raw_trace=True,
        ).get_arrow_trace()
        draws = np.concatenate([self._column(values, site) for site in self._sites], -1)
        return [Piece(state, np.moveaxis(draws, -1, 0), self._column(stats, "diverging").sum())]

    def _column(self, batches, name):
        """Axes (chain, draw, element), without the warm-up."""
        arrays = [pa.array(batch[name]) for batch in batches]
        flat = [array.flatten() if hasattr(array, "flatten") else array for array in arrays]
        chains = [a.to_numpy(zero_copy_only=False).reshape(len(arrays[0]), -1) for a in flat]
        return np.stack(chains)[:, self._warmup :]
