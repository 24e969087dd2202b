"""Choose what to vary when a study does not say: the constants of its top-level priors."""

import json
from typing import Any

from sensitivity.columns import RESERVED
from sensitivity.study.spec import FULL, Study, Vary
from sensitivity.study.structures import FitKey

SETTINGS_PER_NAME = 32
SETTINGS = (64, 512)


def design_size(names: int) -> int:
    """A power of two that is large enough to rank so many names."""
    return min(max(1 << (SETTINGS_PER_NAME * names - 1).bit_length(), SETTINGS[0]), SETTINGS[1])


def is_wanted(study: Study) -> bool:
    """An explicit, empty `vary` asks for the base alone."""
    return (
        "vary" not in study.model_fields_set
        and not study.scenarios
        and isinstance(study.design, str)
    )


def complete(
    study: Study, fits: dict[str, FitKey], taken: set[str]
) -> tuple[Study, dict[str, Any]]:
    """The study with its priors' constants varied, and an account of that for the reader."""
    full = fits[FULL]
    constants = full.structure.model.name_constants(full.hyper, taken | RESERVED)
    priors = constants.priors
    changes: dict[str, Any] = {"priors": study.priors | priors}
    changes["vary"] = {name: Vary.model_validate(axis) for name, axis in constants.vary.items()}
    design: dict[str, Any] = {}
    if "design" not in study.model_fields_set and len(constants.vary) > 1:
        design = {"design": "sobol", "size": design_size(len(constants.vary))}

    # A rival's own choice of prior must survive, even where its site has the same name.
    ours, hypotheses, kept = full.structure.inspect().priors, dict(study.hypotheses), {}
    for name, hypothesis in study.hypotheses.items():
        theirs = fits[name].structure.inspect().priors
        if hypothesis.model is not None and (
            own := [
                s
                for s in priors
                if s in theirs and theirs[s] != ours.get(s) and s not in study.priors
            ]
        ):
            hypotheses[name], kept[name] = (
                hypothesis.model_copy(update={"keep": [*hypothesis.keep, *own]}),
                own,
            )
    tables = {"": design, "priors": priors, "vary": constants.vary}
    tables |= {f"hypotheses.{name}": {"keep": own} for name, own in kept.items()}
    account = {"block": _toml(tables), "left_out": constants.left_out}
    return study.model_copy(update=changes | design | {"hypotheses": hypotheses}), account


def _toml(tables: dict[str, dict[str, Any]]) -> str:
    def written(value: Any) -> str:
        if isinstance(value, dict):
            return f"{{ {', '.join(f'{key} = {written(each)}' for key, each in value.items())} }}"
        return json.dumps(value)

    blocks = []
    for header, table in tables.items():
        lines = [
            f"{key if key.isidentifier() else json.dumps(key)} = {written(v)}"
            for key, v in table.items()
        ]
        blocks += ["\n".join([f"[{header}]"] * bool(header) + lines)] if lines else []
    return "\n\n".join(blocks)
