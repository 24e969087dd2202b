"""The simple way to pool: weight the base's draws, and refit where the weights will not do.

As a script, this times each stage on a subset of the larger designs, and prints JSON.
"""

import json
import sys
import time

import jax
import numpy as np
from blackjax.diagnostics import psis_weights

from benchmarks.peers import build
from benchmarks.peers.compiled import Density, compile_for
from benchmarks.peers.fitting import fit_all, fit_together, on_every_core
from benchmarks.peers.summary import LEVELS, passing_share
from benchmarks.workloads import workload

MAX_K = 0.7
# Weights cost effective draws, so the base needs many more than the rule asks.
BASE_MULTIPLE = 8
WEIGHTED_SETTINGS = 256


class Reweighting:
    """Tables for other priors from one fit, by Pareto-smoothed importance sampling."""

    def __init__(self, name, form, base_hyper, base):
        self._base_table = base.table
        values = base.values.reshape(len(base.values), -1)
        self._centred = values - base.table.mean[:, None]
        self._squares, self._order = self._centred**2, values.argsort(1)
        self._sorted = np.take_along_axis(values, self._order, 1)
        log_prior = jax.vmap(Density(name, **form).log_prior, (None, 1))
        self._values = jax.device_put(values)
        self._base_prior = compile_for(log_prior, base_hyper, values)(base_hyper, values)
        self._smoothed = compile_for(
            lambda hyper, values, base: psis_weights(log_prior(hyper, values) - base),
            base_hyper,
            self._values,
            self._base_prior,
        )

    def table(self, hyper):
        """None if k is high, or if the weighted ESS misses the rule."""
        log_weights, k = jax.device_get(self._smoothed(hyper, self._values, self._base_prior))
        weights, base = np.exp(log_weights), self._base_table
        efficiency = 1 / (len(weights) * weights @ weights)
        table = base._replace(
            bulk_ess=efficiency * base.bulk_ess, tail_ess=efficiency * base.tail_ess
        )
        if not (k <= MAX_K and table.passes.all()):
            return None
        shift = self._centred @ weights
        median, lower, upper = np.transpose(
            [
                values[weights[order].cumsum().searchsorted(LEVELS)]
                for values, order in zip(self._sorted, self._order, strict=True)
            ]
        )
        sd = np.sqrt(self._squares @ weights - shift**2)
        return table._replace(
            mean=base.mean + shift, sd=sd, median=median, lower=lower, upper=upper
        )


def main(peer_name, name, options, most_refits):
    peer, job = build(peer_name, name, json.loads(options)), workload(name)
    base_hyper, settings = job.settings(5)[0], job.subset(WEIGHTED_SETTINGS)
    [base] = fit_together(peer, [base_hyper], 0, BASE_MULTIPLE * peer.draws)
    form = {key: value for key, value in json.loads(options).items() if key == "centred"}
    reweighting = Reweighting(name, form, base_hyper, base)
    report = {"ready_at": time.time(), "passing": 1.0}
    tables, seconds = on_every_core(reweighting.table, settings)
    refused = settings[[table is None for table in tables]]
    share = len(refused) / len(settings)
    report |= {"seconds_each": seconds / len(settings), "refitted": share}
    if share:
        # A Latin hypercube's order is random, so its first few are a fair sample.
        tables, seconds_each = fit_all(peer, refused[: int(most_refits)])
        report["seconds_each"] += share * seconds_each
        report["passing"] -= share * (1 - passing_share(tables))
    print(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
