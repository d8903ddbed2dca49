"""A readable view, one level deep, of the values that JSON lacks."""

from __future__ import annotations

import enum
import functools
import re
import zlib
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from burr_core.serde.kinds import Kind, field_names, kind_of
from burr_core.state.diff import MAX_NODES, OPAQUE, Summary
from burr_otel.payload import stored
from burr_otel.payload.secrets.names import Grade, grade_of

NOT_SHOWN = Summary("<not shown>")
"""What stands for a private field."""

_MAX_CELLS = 4096
_MAX_BYTES_SHOWN = 256
_MAX_BYTES_HASHED = 1 << 20
_MAX_GROUP_DEPTH = 8
_MAX_GROUPED = 100
# Classes whose `str` is their whole value, by package. Naming them needs no import.
_TEXT_TYPES = re.compile(
    r"(pydantic|pydantic_core|httpx\d*|yarl|starlette|furl|hyperlink)\b.*\.\w*(URL|Url|furl)|"
    r"ipaddress\.IPv[46]\w+|zoneinfo\.ZoneInfo|datetime\.timezone"
)


def view(value: Any) -> Any:
    """A JSON leaf, a list or a dict with text keys. Or OPAQUE: iterators are never advanced."""
    kind: type = type(value)
    try:
        return _viewer(kind)(value)
    except Exception:
        return OPAQUE


def _items(base: Any) -> Callable[[Any], Any]:
    """Read through the base class, so that no override of the user's runs."""
    return lambda value: OPAQUE if base.__len__(value) > MAX_NODES else list(base.__iter__(value))


def _members(value: Any) -> Any:
    if len(value) > _MAX_CELLS:  # sorting it at every step would be slow
        return OPAQUE
    if set(map(type, value)) in ({str}, {int}):
        return sorted(value)
    return sorted(value, key=lambda item: (type(item).__name__, _key_text(item)))


def _mapping(value: Any) -> Any:
    if len(value) > MAX_NODES:
        return OPAQUE
    pairs = list(dict.items(value) if isinstance(value, dict) else value.items())
    taken, seen = {key for key, _ in pairs if type(key) is str}, {}
    for number, (key, item) in enumerate(pairs):
        name = key
        if type(key) is not str:
            text = name = _key_text(key)
            if name in taken:
                name += f" ({type(key).__name__})"
            while name in taken:
                name += f" {number}"
            taken.add(name)
            name = Summary(name) if type(text) is Summary else name
        seen[name] = item
    return seen


def _key_text(key: Any, depth: int = 0) -> str:
    if type(key) is tuple and depth < 4:
        parts = [_key_text(item, depth + 1) for item in key]
        text = f"({', '.join(parts)})"
        return Summary(text) if Summary in map(type, parts) else text
    shown = key if type(key) in (int, float, bool, type(None)) else view(key)
    is_huge = type(shown) is int and shown.bit_length() > 1000
    if shown is OPAQUE or is_huge or isinstance(shown, list | dict):
        return Summary(describe(key))
    return shown if type(shown) is Summary else str(shown)


def _bytes(value: Any) -> Any:
    if len(value) <= _MAX_BYTES_SHOWN:
        return repr(bytes(value))
    if len(value) > _MAX_BYTES_HASHED:
        return OPAQUE
    return Summary(f"<{len(value)} bytes, crc32 {zlib.crc32(value):08x}>")


def _enum(member: enum.Enum) -> Any:
    return (
        member.value
        if type(member.value) in (str, int)
        else f"{type(member).__name__}.{member.name}"
    )


@functools.lru_cache(maxsize=1024)
def private_fields(kind: type) -> frozenset[str]:
    """The fields that a model or a dataclass keeps out of its `repr` or out of its dumps."""
    fields = [
        *getattr(kind, "__dataclass_fields__", {}).items(),
        *getattr(kind, "__pydantic_fields__", {}).items(),
        *((field.name, field) for field in getattr(kind, "__attrs_attrs__", ())),
    ]
    return frozenset(name for name, f in fields if not f.repr or getattr(f, "exclude", False))


def _model(model: Any) -> Any:
    kind: type = type(model)
    values = vars(model)
    if not values.keys() <= model.__pydantic_fields__.keys():  # caches and clients land there too
        values = {name: value for name, value in values.items() if not name.startswith("_")}
    if private := private_fields(kind):
        values = values | {name: NOT_SHOWN for name in values if name in private}
    return values | model.__pydantic_extra__ if model.__pydantic_extra__ else values


def _under_any_secret_name(names: Iterable[Any], cells: Any) -> Any:
    """The name of a series or of an index is left out, unless it is what hides the cells."""
    secret = [name for name in map(str, names) if grade_of(name, ()) >= Grade.LIKELY]
    return {secret[0]: cells} if secret else cells


def _array(value: Any) -> Any:
    if type(value).__module__.partition(".")[0] not in ("numpy", "pandas"):
        return stored.by_type(value)  # reading another library's could compute or load it
    if value.size > _MAX_CELLS:
        return OPAQUE
    if hasattr(type(value), "to_dict"):
        index = list(value.index)
        labels = _under_any_secret_name(value.index.names, index)
        is_numbered = index == list(range(len(index)))
        if value.ndim == 1:
            cells = value.tolist() if is_numbered else {"index": labels, "data": value.tolist()}
            return _under_any_secret_name([value.name], cells)
        if is_numbered and value.columns.is_unique:
            return _mapping(value.to_dict("list"))
        return {
            "index": labels,
            "columns": list(value.columns),
            "data": value.to_numpy(object).tolist(),
        }
    plain = value.tolist()
    if columns := value.dtype.names:
        return {"columns": list(columns), "data": plain}
    return plain if type(plain) in (list, str, int, float, bool) else str(plain)


def errors_in(error: BaseException, depth: int = 0) -> list[BaseException]:
    """The errors at the ends of an exception group, such as a `TaskGroup` raises. Else none."""
    is_group = any(base.__name__ == "BaseExceptionGroup" for base in type(error).__mro__)
    if not is_group or depth > _MAX_GROUP_DEPTH:
        return []
    members = getattr(error, "exceptions", ())[:_MAX_GROUPED]
    return [inner for member in members for inner in errors_in(member, depth + 1) or [member]]


def message_of(error: BaseException) -> str:
    """Its own message, followed by those of the errors in it."""
    try:
        message = str(error)[:]
    except Exception:
        message = "<its __str__ raised>"
    inner = "; ".join(map(_error, errors_in(error)))
    return f"{message}: {inner}" if inner else message


def _error(error: BaseException) -> str:
    name, message = type(error).__qualname__, message_of(error)
    return f"{name}: {message}" if message else name


def _fields(value: Any) -> Any:
    kind: type = type(value)
    private = private_fields(kind)
    return {
        name: NOT_SHOWN if name in private else getattr(value, name, None)
        for name in field_names(kind)
    }


def _record(value: Any) -> Any:
    return _fields(value) if (data := stored.by_type(value)) is OPAQUE else data


# A subclass of str, int or float is made plain by its base's method, so that no override runs.
_VIEWERS: dict[Kind, Callable[[Any], Any]] = {
    "enum": _enum,
    "text": lambda value: value if type(value) is Summary else str.__str__(value),
    "int": int.__int__,
    "float": float.__float__,
    "bytes": _bytes,
    "time": lambda value: value.isoformat(),
    "scalar": str,
    "mapping": _mapping,
    "list": _items(list),
    "tuple": _items(tuple),
    "named tuple": lambda value: dict(zip(value._fields, value, strict=True)),
    "deque": _items(deque),
    "set": _members,
    "namespace": vars,
    "dataclass": _fields,
    "record": _record,
    "model": _model,
    "array": _array,
    "error": _error,
}


@functools.lru_cache(maxsize=1024)
def _viewer(kind: type) -> Callable[[Any], Any]:
    is_text = any(_TEXT_TYPES.fullmatch(f"{b.__module__}.{b.__name__}") for b in kind.__mro__)
    return _VIEWERS.get(kind_of(kind), str if is_text else stored.by_type)


def describe(value: Any) -> str:
    """What stands for an object that has no view."""
    name = type(value).__name__[:64]
    try:
        if isinstance(value, bytes | bytearray | list | tuple | dict | set | frozenset | deque):
            return f"<{name} of length {len(value)}>"
        if hasattr(type(value), "shape"):
            return f"<{name} of shape {tuple(value.shape)}>"
    except Exception:
        pass
    return f"<{name}>"  # never its repr, which may be slow, do I/O or show a secret
