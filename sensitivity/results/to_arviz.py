"""One setting's draws as the DataTree that ArviZ works on."""

from typing import TYPE_CHECKING

from priors.errors import StudyError
from sensitivity.results.draws import STORED_CHAINS, evenly
from sensitivity.results.record import Record

if TYPE_CHECKING:
    from xarray import DataTree

GROUPS = ("posterior", "prior", "log_prior", "log_likelihood")


def to_arviz(record: Record, setting: int) -> "DataTree":
    from arviz_base import from_dict

    row = record.tables["diagnostics"].iloc[setting]
    if setting not in record.slots["posterior"]:
        raise StudyError(f"Setting {setting} has no draws: {row['reason']}.")
    drawn = {group: arrays for group in GROUPS if (arrays := record.group(group, setting))}
    count = record.slots["posterior"][setting].draw_count
    # A file may have fewer of the posterior's draws than of these terms.
    for group in drawn.keys() & {"log_prior", "log_likelihood"}:
        drawn[group] = {name: a[evenly(len(a), count)] for name, a in drawn[group].items()}
    groups = {
        # A DataTree reads "/" as a path.
        group: {
            name.replace("/", "."): a.reshape(STORED_CHAINS, -1, *a.shape[1:])
            for name, a in arrays.items()
        }
        for group, arrays in drawn.items()
    }
    labels = record.about["labels"][record.about["layout_of"][setting]]
    coords = {
        f"{site}_dim_{axis}": names for site, axes in labels.items() for axis, names in axes.items()
    }
    tree = from_dict(groups, sample_dims=["chain", "draw"], coords=coords)
    tree.attrs |= {
        "setting": record.label(setting),
        "method": row["method"],
        "status": row["status"],
    }
    return tree
