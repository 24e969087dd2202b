"""One setting's draws as the DataTree that ArviZ works on."""

from typing import TYPE_CHECKING

import numpy as np

from priors.errors import StudyError
from sensitivity.results.record import Record

if TYPE_CHECKING:
    from xarray import DataTree


def to_arviz(record: Record, setting: int) -> "DataTree":
    from arviz_base import from_dict

    record.quantities_of(setting)
    row = record.tables["diagnostics"].iloc[setting]
    if setting not in record.slots["posterior"]:
        raise StudyError(f"Setting {setting} has no draws: {row['reason']}.")
    groups = {}
    for group in ("posterior", "prior"):
        if (slot := record.slots.get(group, {}).get(setting)) is not None:
            values, sites, start = np.moveaxis(record.stored_draws.read(slot), 0, -1), {}, 0
            for name, shape in record.about["layouts"][record.about["layout_of"][setting]].items():
                size = int(np.prod(shape))
                # A DataTree reads "/" as a path.
                sites[name.replace("/", ".")] = values[..., start : start + size].reshape(
                    *values.shape[:2], *shape
                )
                start += size
            groups[group] = sites
    tree = from_dict(groups, sample_dims=["chain", "draw"])
    tree.attrs |= {
        "setting": record.label(setting),
        "method": row["method"],
        "status": row["status"],
    }
    return tree
