"""Protects the values that PostgreSQL's JSONB type would reject or change.

Our own tables use the JSON type, which keeps the text as it is. But a table that Apache Burr
created has a JSONB column for the state, and `PostgreSQLPersister` can write to such a table.
"""

from __future__ import annotations

import re
from typing import Any

from burr_core.persistence.compact import dumps
from burr_core.serde import KEY
from burr_core.serde.fields import VERBATIM

# JSONB rejects text that contains NUL or a lone surrogate.
_REJECTED_CHARACTERS = re.compile("[\0\ud800-\udfff]")


def _is_unsafe_in_jsonb(data: Any) -> bool:
    """Return whether JSONB would reject or change a string or a number anywhere in `data`."""
    if isinstance(data, dict):
        return any(map(_is_unsafe_in_jsonb, [*data, *data.values()]))
    if isinstance(data, list):
        return any(map(_is_unsafe_in_jsonb, data))
    if isinstance(data, float):
        # A float from 1e16 up would be read back as an int, and -0.0 would lose its sign.
        return abs(data) >= 1e16 or repr(data) == "-0.0"
    return isinstance(data, str) and bool(_REJECTED_CHARACTERS.search(data))


def escape_unsafe_values(document: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of a serialized state that JSONB can store without loss.

    If a top-level key holds anything unsafe, its whole value is replaced by a tagged string of
    JSON. Deserializing the state recognizes the tag and parses the string.
    """
    escaped = {}
    for key, data in document.items():
        if _is_unsafe_in_jsonb(data):
            escaped[key] = {KEY: VERBATIM, "value": dumps(data)}
        else:
            escaped[key] = data
    return escaped
