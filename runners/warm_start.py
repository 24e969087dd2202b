"""Start chains from what an earlier fit of a neighbouring posterior has found."""

from typing import NamedTuple

import numpy as np

from runners.arrays import namespace
from runners.ensemble import Chains
from runners.kernels import HMCState
from runners.metric import Metric
from runners.programs import portable
from runners.starts import Starter, Summits
from runners.target import CHAINS


class Start(NamedTuple):
    """One of that fit's draws, and its metric as a batch of one."""

    place: Summits
    metric: Metric


def warmed(starter: Starter, chains: Chains, start: Start) -> Chains:
    """Give every setting the metric, and its first chain the place. The others stay apart, so that
    R-hat can still see a second mode."""
    states = starter.climb(starter.carried(start.place, chains.hyper), chains.hyper)[0]
    return _placed(chains, states, Metric(*(x.repeat(len(chains.keys), 0) for x in start.metric)))


@portable
def _placed(chains: Chains, offered: HMCState, metric: Metric) -> Chains:
    xp = namespace(chains.length)
    is_moved = xp.isfinite(offered.logdensity) & (np.arange(CHAINS) == 0)
    flags = is_moved[..., None], is_moved, is_moved[..., None]
    states = HMCState(*map(xp.where, flags, offered, chains.states))
    return chains._replace(states=states, metric=metric)
