"""The study as the user states it. A file and a Python call both end up as one `Study`."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import pydantic
from pydantic import BeforeValidator, Field, model_validator

from priors.design import MAX_SETTINGS, Value
from priors.errors import StudyError, unknown
from sensitivity.study.front_ends import is_foreign

BASE = "base"
FULL = "full"
SAMPLED_DESIGNS = ("sobol", "latin")
DESIGNS = ("grid", *SAMPLED_DESIGNS, "one-at-a-time")
TOP_KEYS = ("title", "model", "data", "posterior", "design", "size", "focus", "exclude", "subsets")
_SLIPS = {
    r"[\u2018\u2019\u201c\u201d\u201e]": "Use straight quotes.",
    r"[\xa0\u2000-\u200b\u202f\u3000]": "It holds a special space, as pasted text may. Type it again.",
    r"\\": "Write paths with / in place of each backslash.",
    r"^[^=\"'\[]+[\[,][^=]*=": 'Put the name in quotes, as in "b[2]" = ...',
    r"=\s*(True|False|TRUE|FALSE)\b": "Write true and false in lower case.",
    r"[=\[,]\s*-?\.\d|\d\.\s*([,\]}]|$)": "A decimal point needs a digit on each side, as in 0.5.",
    r"=\s*(?!true|false|inf|nan)[A-Za-z]": "Put text and expressions in quotes.",
}


def misplaced(key: str) -> str:
    return f"If '{key}' is meant for the whole study, move it above the first [table] of the file."


def _plain_value(value: Any) -> Any:
    value = value.item() if hasattr(value, "item") and np.ndim(value) == 0 else value
    if not isinstance(value, bool | int | float | str):
        raise ValueError(f"each value must be one number or word, not {value!r}")
    if isinstance(value, float) and not np.isfinite(value):
        raise ValueError(f"each value must be finite, not {value}")
    return value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


PlainValue = Annotated[Value, BeforeValidator(_plain_value)]
Names = Annotated[list[str], BeforeValidator(_as_list)]
Finite = Annotated[float, Field(allow_inf_nan=False)]


class Section(pydantic.BaseModel):
    """A table of the study. It refuses unknown keys by naming the nearest known one."""

    model_config = pydantic.ConfigDict(frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        given = cls._expand(given)
        for key in given if isinstance(given, Mapping) else ():
            if key not in cls.model_fields:
                error = unknown("key", str(key), cls.model_fields)
                raise StudyError(f"{error} {misplaced(key)}") if key in TOP_KEYS else error
        return given

    @classmethod
    def _expand(cls, given: Any) -> Any:
        """Turn a short form into the full table."""
        return given


class Vary(Section):
    """Listed `values`, or `n` points over a `range`."""

    base: PlainValue | None = None
    values: Annotated[list[PlainValue], Field(min_length=1)] | None = None
    range: tuple[Finite, Finite] | None = None
    log: bool = False
    n: Annotated[int, Field(ge=2, le=MAX_SETTINGS)] = 9

    @classmethod
    def _expand(cls, given: Any) -> Any:
        if isinstance(given, Mapping | Vary):
            return given
        return {
            "values": list(given) if np.iterable(given) and not isinstance(given, str) else [given]
        }

    @model_validator(mode="after")
    def _is_one_axis(self) -> Self:
        if self.values is not None and (
            self.range is not None or {"n", "log"} & self.model_fields_set
        ):
            raise ValueError("give either values, or a range with n and log")
        if self.range is not None:
            if not self.range[0] < self.range[1]:
                raise ValueError("a range goes from low to high")
            if self.log and self.range[0] <= 0:
                raise ValueError("a range on a log scale must lie above 0")
            if isinstance(self.base, str | bool):
                raise ValueError("the base of a range must be a number")
        elif self.values is None and self.base is None:
            raise ValueError("give values or a range")
        return self


class Earlier(Section):
    """Earlier or representative `data`, whose posterior is the prior. A `power` below 1 discounts it."""

    data: Any
    power: float | str = 1.0

    @model_validator(mode="after")
    def _is_a_weight(self) -> Self:
        if not isinstance(self.power, str) and not 0 <= self.power < np.inf:
            raise ValueError("the power must be a finite number, at least 0")
        return self


class Prediction(Section):
    data: dict[str, Any]
    site: str | None = None
    noise: bool = False


def _as_settings(given: Any) -> list[Any]:
    is_one = isinstance(given, str | Mapping) or not np.iterable(given)
    found = [_plain_value(x) if np.isscalar(x) else x for x in ([given] if is_one else given)]
    for each in found:
        if not (isinstance(each, str | Mapping) or (type(each) is int and each >= 0)):
            raise ValueError(
                "give a setting's number from 0, a scenario's name, or values such as "
                f"{{ tau_scale = 25 }}, not {each!r:.60}"
            )
    return found


class Checks(Section):
    statistics: Names = ["mean", "sd"]
    settings: Annotated[list[Any], BeforeValidator(_as_settings)] = []


class AuthorsText(Section):
    """What only the author can say, for the report."""

    why_bayesian: str = ""
    goals: str = ""
    data: str = ""
    likelihood: str = ""
    priors: str = ""
    decisions: str = ""


class Shown(Section):
    """The `name` and `unit` under which readers meet something."""

    name: str = ""
    unit: str = ""

    @classmethod
    def _expand(cls, given: Any) -> Any:
        return given if isinstance(given, Mapping | Shown) else {"name": given}


class Scenario(Section):
    """A named change of priors, values, model or data."""

    priors: dict[str, Any] = {}
    values: dict[str, PlainValue] = {}
    model: Any = None
    data: Any = None
    columns: dict[str, str | list[str]] = {}
    earlier: Earlier | None = None


class Hypothesis(Section):
    """A `condition` on the model's sites, a rival `model`, or both."""

    condition: str | None = None
    model: Any = None
    priors: dict[str, Any] = {}
    keep: Names = []

    @classmethod
    def _expand(cls, given: Any) -> Any:
        if isinstance(given, str):
            return {"condition": given}
        return {"model": given} if callable(given) or is_foreign(given) else given

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.condition is None and self.model is None and not self.priors:
            raise ValueError("give a condition, a model or priors")
        return self


def _as_truths(value: Any) -> Any:
    values = list(value) if np.iterable(value) and not isinstance(value, str) else [value]
    return [np.asarray(each).tolist() if np.ndim(each) else each for each in values]


class Simulate(Section):
    """Data sets to draw from the model at some `truths`. The observations in `keep` stay."""

    truths: dict[str, Annotated[list[Any], BeforeValidator(_as_truths), Field(min_length=1)]] = {}
    replicates: Annotated[int, Field(ge=1)] = 1000
    keep: Names = []


class RunOptions(Section):
    seed: Annotated[int, Field(ge=0)] = 1
    ess: Annotated[int, Field(ge=1, le=1_000_000)] = 1000
    method: Literal["auto", "sample", "reweight"] = "auto"
    sampler: Literal["mcmc", "vi"] = "mcmc"
    interval: Literal["eti", "hdi"] = "eti"
    mass: Annotated[float, Field(gt=0, lt=1)] = 0.95
    precision: Literal["float64", "float32"] | None = None
    threshold: Annotated[float, Field(gt=0, lt=1)] = 0.95
    tipping_points: bool = True
    importance: bool = True
    power_scaling: bool = True
    predictive_checks: bool = True
    conflict: bool = True
    prior_ess: bool = True


class Study(Section):
    title: str = ""
    model: Any
    data: Any = None
    posterior: Any = None
    columns: dict[str, str | list[str]] = {}
    levels: dict[str, Annotated[list[PlainValue], Field(min_length=1)]] = {}
    design: Any = "grid"
    size: Annotated[int, Field(ge=1)] | None = None
    focus: Names = []
    exclude: Names = []
    priors: dict[str, Any] = {}
    vary: dict[str, Vary] = {}
    scenarios: dict[str, Scenario] = {}
    quantities: dict[str, Any] = {}
    hypotheses: dict[str, Hypothesis] = {}
    subsets: dict[str, Names] | Names = []
    prior_probabilities: dict[str, Annotated[Finite, Field(ge=0)]] = {}
    factors: dict[str, Literal["prior", "likelihood"]] = {}
    decisions: dict[str, str] = {}
    rope: dict[str, tuple[Finite, Finite]] = {}
    benchmark: dict[str, str] = {}
    earlier: Earlier | None = None
    predictions: dict[str, Prediction] = {}
    simulate: Simulate | None = None
    checks: Checks = Field(default_factory=Checks)
    display: dict[str, Shown] = {}
    report: AuthorsText = Field(default_factory=AuthorsText)
    run: RunOptions = Field(default_factory=RunOptions)
    _folder: Path | None = None
    _command: str = ""

    @property
    def command(self) -> str:
        """The command line that ran the study, if one did."""
        return self._command

    @property
    def folder(self) -> Path | None:
        """Where the study file lies; None for a study made in Python."""
        return self._folder

    @property
    def parts(self) -> list[Any]:
        """All that can have a model and priors: the study, its scenarios and its hypotheses."""
        return [self, *self.scenarios.values(), *self.hypotheses.values()]

    @classmethod
    def _expand(cls, given: Any) -> Any:
        return {"model": None, **given} if "posterior" in given else given

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.run.method == "reweight" and self.posterior is None:
            raise ValueError("The method \"reweight\" needs draws to reweight, under 'posterior'")
        if isinstance(self.design, str):
            if self.design not in DESIGNS:
                raise unknown("design", self.design, DESIGNS)
            if (self.design in SAMPLED_DESIGNS) != (self.size is not None):
                raise ValueError(
                    'The designs "sobol" and "latin" need a size, and no other takes one'
                )
        if not all(low < high for low, high in self.rope.values()):
            raise ValueError("Each region under [rope] goes from low to high")
        if BASE in self.scenarios:
            raise ValueError(f"'{BASE}' is the study as written. Give that scenario another name")
        if FULL in self.hypotheses:
            raise ValueError(
                f"'{FULL}' is the model as it stands. Give that hypothesis another name"
            )
        return self


def make_study(fields: Mapping[str, Any], folder: Path | None = None) -> Study:
    """Validate a study, turning the first complaint into one plain message."""
    try:
        study = Study.model_validate(fields)
    except pydantic.ValidationError as invalid:
        error = invalid.errors()[0]
        place = ".".join(str(part) for part in error["loc"] if "[" not in str(part))
        if error["type"] == "missing":
            raise StudyError(f"The study needs '{place}'.") from None
        cause = error.get("ctx", {}).get("error") or f"{error['msg']}, not {error['input']!r:.80}"
        message = f"In '{place}': {cause}" if place else str(cause)
        raise StudyError(message if message.endswith((".", "?")) else f"{message}.") from None
    study._folder = folder
    return study


def _slip(text: str, error: ValueError) -> str:
    """Quote the line that TOML rejects, and name the usual slip in it: the parser names none."""
    if not (where := re.search(r"at line (\d+)", str(error))):
        return ""
    line = text.split("\n")[int(where[1]) - 1].strip(" \t")
    causes = _SLIPS.items() if re.match("Invalid|Expected|Unescaped|Unclosed", str(error)) else ()
    advice = next((f" {cure}" for slip, cure in causes if re.search(slip, line)), "")
    return f" The line is `{line:.100}`.{advice}"


def read_study(
    path: Path, data: Path | None = None, method: str | None = None, command: str = ""
) -> Study:
    """Read a study file. `data` replaces its data file, and `method` its method."""
    try:
        text = path.read_text("utf-8-sig")
        fields = tomllib.loads(text)
    except OSError as error:
        raise StudyError(f"Cannot read the study {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise StudyError(f"The study {path} is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:
        raise StudyError(f"Cannot read the study {path}: {error}.{_slip(text, error)}") from None
    if data is not None:
        table, file = fields.get("data"), str(data.absolute())
        fields["data"] = table | {"file": file} if isinstance(table, dict) else file
    if method is not None and isinstance(run := fields.setdefault("run", {}), dict):
        run["method"] = method
    study = make_study(fields, path.parent)
    study._command = command
    return study
