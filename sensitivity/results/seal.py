"""A page that stands alone vouches for itself, so that no record need be kept beside it.

Its last line holds its run's stamp and a hash of all that comes before. While they match, the page
is as it was written, and may be replaced.
"""

import hashlib
import json
from pathlib import Path

_OPENING, _CLOSING = b"<!-- prior-sensitivity ", b" -->\n"
_START = 64


def _closed(content: bytes) -> bytes:
    return content + b" " + hashlib.sha256(content).hexdigest().encode() + _CLOSING


def sealed(page: str, stamp: dict[str, str]) -> bytes:
    # As hexadecimal, no name in the stamp can end the comment.
    return _closed(page.encode() + _OPENING + json.dumps(stamp).encode().hex().encode())


def stamp_in(path: Path) -> dict[str, str] | None:
    """None unless the file is a sealed page that has not been changed."""
    if path.is_symlink() or not path.is_file():
        return None
    with path.open("rb") as file:
        # Any other file may be large.
        if (content := file.read(_START)).lstrip()[:14] != b"<!doctype html":
            return None
        content += file.read()
    start = content.removesuffix(_CLOSING).rpartition(b" ")[0]
    if _closed(start) != content:
        return None
    return dict(json.loads(bytes.fromhex(start.rpartition(_OPENING)[2].decode())))
