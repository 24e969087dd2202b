"""Operating characteristics: how often each decision holds, and how well each quantity is
recovered, in data sets that are drawn from the model."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from runners.devices import Hardware
from runners.mapping import Backend
from sensitivity.analyses.parts import COUNTED, LACKING
from sensitivity.analyses.reading import Reading, fits_for, flagged
from sensitivity.columns import FAILED, OK, STATUSES, UNRELIABLE, WITHHELD, Flag
from sensitivity.engine.fit import Fit
from sensitivity.engine.marginals import Fits, Marginals
from sensitivity.engine.scheduler import Scheduler
from sensitivity.results.about import Simulated
from sensitivity.simulation.rounds import Rounds
from sensitivity.simulation.weighted import DECILES
from sensitivity.stats import rates
from sensitivity.stats.estimate import Estimate
from sensitivity.study.assessment import CERTAINTY
from sensitivity.study.plan import Setting
from sensitivity.study.simulate import Simulation, World
from sensitivity.study.spec import FULL
from sensitivity.study.structures import FitKey

# A row is unreliable if fits that failed, or that tie with the threshold, could move it this far.
MOST_DOUBT = 0.05
# An error that all data sets share is tried at this multiple, either way.
SHAKE = 2.0
OTHER_DATA = "the two sides explain different data"
OWN_DATA = "this setting changes the likelihood, so it has data sets of its own"
NO_MEAN = "the posterior's tail is too heavy for a mean"
NOT_AVERAGED = (
    "simulated data sets give averaged means and probabilities, and compare an averaged median or "
    "equal-tailed end with a number, but give no other averaged estimate"
)
OPERATING = ("decision", "rate", "mcse", "undetermined", "failed")
RECOVERY = (
    *("quantity", "bias", "bias_mcse", "rmse", "rmse_mcse"),
    *("coverage", "coverage_mcse", "rank_p_value", "failed"),
)


def operating_tables(
    scheduler: Scheduler,
    simulation: Simulation,
    backend: Backend,
    hardware: Hardware,
    progress: bool | None = None,
    keep_going: bool = False,
) -> tuple[dict[str, pd.DataFrame], Simulated]:
    plan, marginals = scheduler.plan, Marginals(scheduler)
    rounds = Rounds(scheduler, simulation, backend, hardware, progress, keep_going)
    trials = {
        number: _Trial(simulation, setting, world, rounds, scheduler.store.fits, marginals)
        for number, setting, world in simulation.tried
    }
    while rounds.advance():
        for trial in trials.values():
            trial.assess()

    data = [world.data if isinstance(world, World) else None for world in simulation.worlds]

    def table(columns: tuple[str, ...], names: list[str], method: Any) -> pd.DataFrame:
        rows = []
        for number, world in list(enumerate(simulation.worlds))[simulation.first :]:
            for truth in range(len(simulation.truths)):
                for name in names:
                    own = method(trials[number], truth, name) if number in trials else {}
                    own = own or {"status": WITHHELD, "reason": world}
                    own["reason"] = own["reason"] or OWN_DATA * (data[number] is not data[0])
                    rows.append({"setting": number, "truth": truth, columns[0]: name, **own})
        found = pd.DataFrame(rows, columns=["setting", "truth", *columns, "status", "reason"])
        truths = simulation.table().take(found.pop("truth")).reset_index(drop=True)
        return pd.concat([found.iloc[:, :1].astype(int), truths, found.iloc[:, 1:]], axis=1)

    tables = {
        "operating": table(OPERATING, list(plan.decisions), _Trial.rate),
        "recovery": table(RECOVERY, simulation.focus, _Trial.recovery),
    }
    sampled = sum(int(family.is_sampled.sum()) for family in rounds.families)
    return tables, {
        "replicates": simulation.asked.replicates,
        "drawn": list(simulation.outcomes(plan.settings[0].fits[FULL])),
        "kept": list(simulation.asked.keep),
        "weighted": sum(family.is_sampled.size for family in rounds.families) - sampled,
        "sampled": sampled,
    }


class _OfDataSet(dict[FitKey, Fit]):
    """One data set's fits. Those that normalise a prior have no data, and are the study's own."""

    def __init__(self, trial: "_Trial", number: int) -> None:
        self._trial, self._number = trial, number

    def __missing__(self, key: FitKey) -> Fit:
        trial = self._trial
        if key not in trial.places:
            return trial.study_fits[key]
        if (place := trial.places[key]) is None:
            withheld = Estimate.missing(WITHHELD, OTHER_DATA)
            return Fit.without_draws(len(key.structure.quantities), withheld)
        return self.setdefault(key, place[0].fit(self._number, place[1]))


class _SimulatedReading(Reading):
    """These fits keep no sketch of their draws, so only means can be averaged."""

    def mean_under(self, hypothesis: str, quantity: str) -> Estimate:
        key = self.setting.fits[hypothesis]
        if key.structure.is_counted:
            return Estimate.missing(WITHHELD, COUNTED)
        if (place := key.structure.quantities.get(quantity)) is None:
            return Estimate.missing(WITHHELD, LACKING)
        fit = self.fits[key]
        return flagged(fit["mean"][place], fit["mcse"][place], *fit.flags.get(place, (OK, "")))

    def averaged(self, column: str, quantity: str) -> Estimate:
        return Estimate.missing(WITHHELD, NOT_AVERAGED)


class _Trial:
    """One setting on all of its data sets."""

    def __init__(
        self,
        simulation: Simulation,
        setting: Setting,
        world: World,
        rounds: Rounds,
        study_fits: Fits,
        marginals: Marginals,
    ) -> None:
        self._plan, self._setting, self._world = simulation.plan, setting, world
        self.study_fits, self._marginals = study_fits, marginals
        self.places = {k: rounds.places.get((world.data, k)) for k in simulation.needs(setting)}
        self._quantities = simulation.quantities(setting.fits[FULL].structure)
        # The last place stands for the replicates that have no data.
        count = len(world.data.observed) + 1
        self._margins = {name: np.full(count, np.nan) for name in self._plan.decisions}
        self._flags = {name: {-1: (FAILED, world.broken)} for name in self._plan.decisions}

    def assess(self) -> None:
        """Judge the data sets that have new fits, and ask for more draws where that is unclear."""
        plan, places = self._plan, list(filter(None, self.places.values()))
        is_new = np.any([family.is_new[:, column] for family, column in places], 0)
        numbers = np.flatnonzero(is_new & bool(plan.decisions))
        for number in numbers.tolist():
            fits = _OfDataSet(self, number)
            reading = _SimulatedReading(self._setting, plan, fits, self._marginals)
            for name, decision in plan.decisions.items():
                margin = decision.assess(reading).margin
                self._margins[name][number] = size = _in_errors(margin)
                if math.isnan(size):
                    status = WITHHELD if margin.status == OK else margin.status
                    self._flags[name][number] = status, margin.reason or NO_MEAN
        for name, decision in plan.decisions.items():
            unclear = numbers[np.abs(self._margins[name][numbers]) <= CERTAINTY]
            keys = self.places if decision.hypotheses else fits_for(decision, self._setting)
            for family, column in filter(None, map(self.places.get, keys)):
                family.look_again(unclear, column)

    def rate(self, truth: int, decision: str) -> dict[str, Any]:
        which = self._world.data.which[truth]
        margins = self._margins[decision][which]
        found = rates.rate(margins, which, CERTAINTY)
        row: dict[str, Any] = {"undetermined": found.unclear, "failed": found.unknown}
        if found.unknown < len(which):
            row |= {
                "rate": found.value,
                "mcse": math.hypot(found.error, *self._shared_errors(which, decision)),
            }
        flags = (self._flags[decision][number] for number in which[np.isnan(margins)].tolist())
        return row | _trust(found, len(which), flags)

    def _shared_errors(self, which: np.ndarray, name: str) -> Iterator[float]:
        """What a rate owes to each region whose prior probability was simulated. That error is the
        same in every data set, so it moves the rate as a change of the threshold would."""
        decision, near = self._plan.decisions[name], np.abs(self._margins[name][which]) <= SHAKE
        numbers, repeats = np.unique(which[near], return_counts=True)
        fits = [_OfDataSet(self, number) for number in numbers.tolist()]

        def holding(marginals: Marginals) -> int:
            readings = (_SimulatedReading(self._setting, self._plan, f, marginals) for f in fits)
            return int(repeats @ [decision.assess(each).margin.value > 0 for each in readings])

        for key in self.places if decision.hypotheses else ():
            if twins := self._marginals.shaken(key, SHAKE):
                yield (holding(twins[0]) - holding(twins[1])) / (2 * SHAKE * len(which))

    def recovery(self, truth: int, quantity: str) -> dict[str, Any]:
        world, place = self._world, self.places[self._setting.fits[FULL]]
        if quantity not in world.true or place is None:
            return {"status": WITHHELD, "reason": f"this scenario's model has no {quantity}"}
        (family, column), index = place, self._quantities.index(quantity)
        which, true = world.data.which[truth], world.true[quantity][truth]
        flags = {-1: (FAILED, world.broken)} | {
            number: flag
            for number in np.flatnonzero(family.is_sampled[:, column]).tolist()
            if (flag := family.flags.get((number, column), {}).get(index)) and flag[0] != OK
        }
        is_lost = np.isin(which, list(flags)) | ~np.isfinite(true)
        numbers = np.where(is_lost[:, None], np.nan, family.numbers[which, column, index])
        own = dict(zip(family.columns, numbers.T, strict=True))
        with np.errstate(all="ignore"):
            inside = [
                np.where(gap == 0, np.inf, gap / own[f"{end}_mcse"])
                for end, gap in (("lower", true - own["lower"]), ("upper", own["upper"] - true))
            ]
        covered = rates.rate(margins := np.minimum(*inside), which, CERTAINTY)
        undefined = WITHHELD, "the quantity is not finite"
        reasons = (flags.get(number, undefined) for number in which[np.isnan(margins)].tolist())
        row = {"failed": covered.unknown, **_trust(covered, len(which), reasons)}
        if covered.unknown == len(which):
            return row
        row |= {"coverage": covered.value, "coverage_mcse": covered.error}
        if DECILES.keys() <= own.keys():
            row["rank_p_value"] = rates.uniformity(true, np.column_stack([*map(own.get, DECILES)]))
        if (heavy := np.isnan(own["mean"]).sum() - covered.unknown) > MOST_DOUBT * len(which):
            remark = f"no bias: {NO_MEAN} in {heavy:,} of {len(which):,} replicates"
            return row | {"reason": row["reason"] or remark}
        return row | _errors_of_means(own["mean"] - true, own["mcse"], which)


def _in_errors(margin: Estimate) -> float:
    if margin.status != OK or math.isnan(margin.value + margin.error):
        return math.nan
    return margin.value / max(margin.error, 1e-100)


@np.errstate(all="ignore")
def _errors_of_means(gaps: np.ndarray, errors: np.ndarray, which: np.ndarray) -> dict[str, float]:
    bias = rates.mean(gaps, errors, which)
    square, error = rates.mean(gaps**2, 2 * gaps * errors, which)
    rmse = math.sqrt(square), error / (2 * math.sqrt(square)) if square else 0.0
    return dict(zip(("bias", "bias_mcse", "rmse", "rmse_mcse"), (*bias, *rmse), strict=True))


def _trust(found: rates.Rate, count: int, flags: Iterator[Flag]) -> dict[str, str]:
    """`flags` has the status and reason of each unknown replicate."""
    status, why = max(flags, key=lambda flag: STATUSES.index(flag[0]), default=(OK, ""))
    if found.unknown == count:
        return {"status": status, "reason": why}
    reason = ""
    if found.unknown:
        reason = (
            f"{found.unknown:,} of {count:,} replicates have no sound fit, which widens the error; "
            f"for example, {why}"
        )
    if found.doubt > MOST_DOUBT and found.unknown < found.doubt * count:
        reason = (
            f"{found.unclear:,} of {count:,} replicates are within Monte Carlo error of the "
            "threshold; raise ess"
        )
    return {"status": UNRELIABLE if found.doubt > MOST_DOUBT else OK, "reason": reason}
