"""Apache Burr's column on PostgreSQL is JSONB, which refuses some JSON and changes some more."""

from __future__ import annotations

import re
from typing import Any

from burr_core.persistence.compact import dumps
from burr_core.serde import KEY
from burr_core.serde.fields import VERBATIM

_REFUSED = re.compile("[\0\ud800-\udfff]")


def _is_at_risk(data: Any) -> bool:
    if isinstance(data, dict):
        return any(map(_is_at_risk, [*data, *data.values()]))
    if isinstance(data, list):
        return any(map(_is_at_risk, data))
    if isinstance(data, float):  # 1e16 would come back an int, and -0.0 without its sign
        return abs(data) >= 1e16 or repr(data) == "-0.0"
    return isinstance(data, str) and bool(_REFUSED.search(data))


def protected(document: dict[str, Any]) -> dict[str, Any]:
    """A serialized state, with each key that JSONB would not give back kept as text."""
    return {
        key: {KEY: VERBATIM, "value": dumps(data)} if _is_at_risk(data) else data
        for key, data in document.items()
    }
