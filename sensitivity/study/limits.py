"""Refuse a study that would not fit in memory, and say how much disk one may need."""

from priors.errors import StudyError
from runners.draws import first_draws
from runners.target import CHAINS
from sensitivity.study.structures import Structure

MAX_ROWS = 20_000_000
MAX_VALUES_PER_SETTING = 100_000_000


def values_per_setting(structure: Structure, ess: int) -> int:
    """The numbers in one setting's first round of draws: its positions and its quantities."""
    return CHAINS * first_draws(ess) * (structure.model.size + len(structure.quantities))


def refuse_oversized(structures: list[Structure], ess: int) -> None:
    """`structures` has one entry for each setting."""
    if (rows := sum(len(structure.summarised) for structure in structures)) > MAX_ROWS:
        raise StudyError(
            f"The summary would have {rows:,} rows, and the limit is {MAX_ROWS:,}. Use fewer "
            "settings, or leave large sites out with exclude."
        )
    if (
        values := max(values_per_setting(s, ess) for s in set(structures))
    ) > MAX_VALUES_PER_SETTING:
        raise StudyError(
            f"One setting's draws would hold {values:,} numbers, and the limit is "
            f"{MAX_VALUES_PER_SETTING:,}. Ask for a lower ess, or leave large sites out with "
            "exclude."
        )
