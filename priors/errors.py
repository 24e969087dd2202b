"""The one error for bad input, and the wording that its messages share."""

import difflib
from collections.abc import Iterable

LISTED_NAMES = 12
# The key, in a frame's `attrs`, of the reason for each column that was left out of it.
UNREAD = "unread"


class StudyError(ValueError):
    """The study cannot run as written. The message names the cause and the way out."""


class DiscreteLatentError(StudyError):
    """A discrete site has no observed value, and cannot be summed out."""


def unknown(kind: str, name: str, known: Iterable[str], where: str = "") -> StudyError:
    """Build the error for a name that does not exist, pointing to the nearest one that does."""
    options = sorted({str(option) for option in known})
    message = f"Unknown {kind} '{name}'{f' {where}' if where else ''}."
    by_lower_case = {option.lower(): option for option in options}
    if nearest := difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.4):
        message += f" Did you mean '{by_lower_case[nearest[0]]}'?"
    if 0 < len(options) <= LISTED_NAMES:
        message += f" Valid names: {', '.join(options)}."
    return StudyError(message)


def first_line(error: BaseException) -> str:
    """Shorten somebody else's exception to its kind and first line."""
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
