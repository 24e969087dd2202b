"""What a decision rule is asked about, and the verdict that it gives."""

from typing import NamedTuple, Protocol

import numpy as np

from sensitivity.columns import FAILS, HOLDS, OK, UNDETERMINED
from sensitivity.stats.averaging import mean_of
from sensitivity.stats.estimate import Estimate
from sensitivity.study.joint import Hypotheses, Joint

# A verdict needs this many Monte Carlo errors between the estimate and the threshold.
CERTAINTY = 3.0


class Source(Protocol):
    """The estimates of one setting. Only a rule that `is_joint` asks for more than the first two."""

    def statistic(self, column: str, quantity: str) -> Estimate: ...

    def log_bayes_factor(self, numerator: str, denominator: str) -> Estimate: ...

    @property
    def hypotheses(self) -> Hypotheses:
        """`Plan.hypotheses` has them by scenario."""

    def log_evidence(self, hypothesis: str) -> Estimate:
        """Up to a constant that all hypotheses share, and with an error independent of theirs."""

    def mean_under(self, hypothesis: str, quantity: str) -> Estimate: ...

    def averaged(self, column: str, quantity: str) -> Estimate:
        """A model-averaged sd or quantile. A quantile that is compared with a number is only shown,
        unless it is the end of an HDI: `mean_under` gives the verdict."""


def joint_of(source: Source) -> Joint:
    hypotheses = source.hypotheses
    return Joint(hypotheses, [list(map(source.log_evidence, hypotheses.possible))])


def averaged_mean(source: Source, quantity: str) -> Estimate:
    joint = joint_of(source)
    parts = [source.mean_under(name, quantity) for name in joint.names]
    if fault := joint.spoiling(0, [part[2:] for part in parts]):
        return Estimate.missing(*fault)
    means, errors = np.array([part[:2] for part in parts]).T
    [mean], [error] = mean_of(joint.weights, means[None], errors[None])
    return Estimate(float(mean), float(error))


class Assessment(NamedTuple):
    """`shown` is the rule's own statistic. The rule holds where `margin` is positive."""

    shown: Estimate
    margin: Estimate
    is_shared: bool = False
    """Whether it rests on given draws, and so has much the same noise as its neighbours."""

    @property
    def verdict(self) -> str:
        if self.margin.status != OK or not abs(self.margin.value) > CERTAINTY * self.margin.error:
            return UNDETERMINED
        return HOLDS if self.margin.value > 0 else FAILS
