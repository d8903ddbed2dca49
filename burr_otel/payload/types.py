"""Finds the types that rendering made plain, so that a replay can rebuild them or know it can't."""

from __future__ import annotations

import collections
import datetime
import decimal
import fractions
import functools
import math
import pathlib
import types as builtin_types
import uuid
from typing import Any

from burr_core import serde
from burr_core.errors import SerdeError
from burr_core.serde.kinds import field_names, kind_of
from burr_core.serde.naming import class_name
from burr_otel.notation.markers import HIDDEN
from burr_otel.notation.text import pointer_step
from burr_otel.notation.types import FIELD, STORED, UNKNOWN, TypeName, Types
from burr_otel.payload.secrets.containers import CONCEALED, is_concealed
from burr_otel.payload.stored import StoredField
from burr_otel.payload.view import view

_PLAIN = str, int, bool, type(None)
_WHOLLY_SHOWN = {
    *(tuple, set, frozenset, bytes, bytearray, complex, builtin_types.SimpleNamespace),
    *(datetime.date, datetime.timedelta, decimal.Decimal, fractions.Fraction, uuid.UUID),
    *(type(pathlib.Path()), pathlib.PurePosixPath, pathlib.PureWindowsPath),
}
_MAPPINGS = dict, collections.OrderedDict, collections.Counter
_FACTORIES = list, dict, set, int, float, str
_CLIENTS = "openai.", "anthropic."  # their private attributes hold only a request's id


def types_in(value: Any, tree: Any) -> Types:
    """Those of a value that was rendered as `tree`. Only places that the tree shows are named."""
    found: Types = {}
    pending = [(value, tree, "")]
    while pending:
        value, tree, pointer = pending.pop()
        value = value[CONCEALED] if is_concealed(value) else value
        kind = type(value)
        if kind in _PLAIN or (kind is float and math.isfinite(value)) or tree is HIDDEN:
            continue
        seen = value
        if kind is not list and not (kind is dict and all(type(key) is str for key in value)):
            seen = value if kind is float else view(value)
            found[pointer] = str(name := _name(value, seen))
            if name.kind in (STORED, FIELD, UNKNOWN):
                continue
        if type(seen) is type(tree) is list:
            items = enumerate(zip(seen, tree, strict=False))
            pending += [(*pair, f"{pointer}/{index}") for index, pair in items][::-1]
        elif type(seen) is type(tree) is dict:
            shown = [key for key in reversed(seen) if key in tree]
            pending += [(seen[key], tree[key], pointer + pointer_step(key)) for key in shown]
    return found


def _name(value: Any, seen: Any) -> TypeName:
    kind: type = type(value)
    if kind is StoredField:
        return TypeName(FIELD)
    if kind in _WHOLLY_SHOWN or kind is float:
        return TypeName(kind.__name__)
    if (detail := _detail(value)) is not None:
        return TypeName(kind.__name__, detail)
    if type(seen) is dict and serde.KEY in seen and kind_of(kind) != "mapping":
        return TypeName(STORED, "", kind.__name__)
    match kind_of(kind):
        case "enum":
            return TypeName("enum", "", _class_name(kind))
        case "model" if not _has_no_private_values(value):
            return TypeName(UNKNOWN, "", "private")
        case "model":
            unset = [
                name for name in value.__pydantic_fields__ if name not in value.model_fields_set
            ]
            return TypeName("model", ",".join(unset), _class_name(kind))
        case "named tuple" if not getattr(value, "__dict__", None):
            return TypeName("namedtuple", "", _class_name(kind))
        case "dataclass" | "record" if getattr(value, "__dict__", {}).keys() <= {
            *field_names(kind)
        }:
            return TypeName("record", "", _class_name(kind))
    return TypeName(UNKNOWN, "", kind.__name__[:64])


def _detail(value: Any) -> str | None:
    """What else there is to a value of the standard library. None if that cannot be said."""
    kind = type(value)
    if kind is collections.deque:
        return "" if value.maxlen is None else str(value.maxlen)
    if kind is datetime.datetime or kind is datetime.time:
        if value.tzinfo is None or type(value.tzinfo).__name__ in ("timezone", "TzInfo"):
            return ""
        return getattr(value.tzinfo, "key", None)
    if kind in _MAPPINGS or (
        kind is collections.defaultdict and value.default_factory in _FACTORIES
    ):
        keys = {type(key) for key in value} or {str}
        factory = "" if kind in _MAPPINGS else f",{value.default_factory.__name__}"
        return keys.pop().__name__ + factory if keys in ({str}, {int}) else None
    return None


def _has_no_private_values(model: Any) -> bool:
    private = (model.__pydantic_private__ or {}).values()
    return all(item is None for item in private) or type(model).__module__.startswith(_CLIENTS)


@functools.lru_cache(maxsize=1024)
def _class_name(kind: Any) -> str:
    """As a checkpoint names it. A replay finds any other class by an annotation."""
    kind = getattr(kind, "__pydantic_generic_metadata__", {}).get("origin") or kind
    try:
        return class_name(kind)
    except SerdeError:
        return f"{kind.__module__}:{kind.__qualname__}"


def error_class_name(error: BaseException) -> str:
    kind: type = type(error)
    return _class_name(kind)
