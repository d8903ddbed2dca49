"""Makes a value again from what a span shows of it and the types that it names.

Records go through the checkpoints' own deserializer. So no constructor runs, a class may have
gained a field, and a name in a trace picks only among the data classes that are loaded.
"""

from __future__ import annotations

import ast
import datetime
import decimal
import fractions
import pathlib
import re
import types
import typing
import uuid
import zoneinfo
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from burr_core import serde
from burr_core.errors import SerdeError
from burr_core.serde.kinds import kind_of
from burr_core.serde.naming import ClassNotLoadedError, loaded_class
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.unknown_values import Inexact, UnknownValue
from burr_otel.notation.text import pointer_step
from burr_otel.notation.types import FIELD, STORED, TypeName, Types

Classes = Mapping[str, type]
"""By their own names, those that the agent's annotations mention."""

annotated = types.SimpleNamespace()
"""Gives the deserializer a name for a class that has none, as one made inside a function."""

_KINDS = {
    "model": ("model",),
    "record": ("dataclass", "record"),
    "namedtuple": ("named tuple",),
    "enum": ("enum",),
}


def _timedelta(text: str) -> datetime.timedelta:
    found: Any = re.fullmatch(r"(?:(-?\d+) days?, )?(\d+):(\d+):(\d+)(?:\.(\d{6}))?", text)
    days, hours, minutes, seconds, micro = map(int, found.groups("0"))
    return datetime.timedelta(days, seconds, micro, minutes=minutes, hours=hours)


_FROM_TEXT: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "complex": complex,
    "bytes": lambda text: bytes(ast.literal_eval(text)),
    "bytearray": lambda text: bytearray(ast.literal_eval(text)),
    "date": datetime.date.fromisoformat,
    "timedelta": _timedelta,
    "Decimal": decimal.Decimal,
    "Fraction": fractions.Fraction,
    "UUID": uuid.UUID,
    "PosixPath": pathlib.Path,
    "WindowsPath": pathlib.Path,
    "PurePosixPath": pathlib.PurePosixPath,
    "PureWindowsPath": pathlib.PureWindowsPath,
}


def classes_in(annotations: Iterable[Any]) -> dict[str, type]:
    """The data classes in these annotations, and in those of their fields."""
    found: dict[str, type] = {}
    for one in (pending := list(annotations)):
        pending += typing.get_args(one)
        kind = typing.get_origin(one) or one
        is_data = isinstance(kind, type) and any(kind_of(kind) in k for k in _KINDS.values())
        if is_data and kind.__name__ not in found:
            found[kind.__name__] = kind
            fields = getattr(kind, "__pydantic_fields__", None)
            pending += (
                [f.annotation for f in fields.values()] if fields else hints_of(kind).values()
            )
    return found


def hints_of(thing: Any) -> dict[str, Any]:
    try:
        return typing.get_type_hints(thing)
    except Exception:  # a name that is imported only for type checkers
        return dict(getattr(thing, "__annotations__", {}))


def rebuilt(
    plain: Any, known: Types, classes: Classes, gaps: Mapping[str, Gap] = {}, key: str = ""
) -> Any:
    """The value, with an `UnknownValue` at each pointer in `gaps`. It may share parts with `plain`.

    Raises:
        Inexact: A class is not loaded, or no longer takes the value.
    """
    if not known and not gaps:
        return plain
    if "" in gaps:
        return UnknownValue(gaps[""])
    try:
        if known.get("") == FIELD:
            return serde.deserialize_field(key, plain)
        return serde.deserialize(_Tagger(known, classes, gaps).tagged(plain, ""))
    except ClassNotLoadedError as error:
        raise Inexact(Gap(GapKind.CLASS_NOT_LOADED, name=error.class_name)) from None
    except SerdeError as error:
        raise Inexact(Gap(GapKind.NOT_DESERIALIZED, detail=str(error))) from None
    except Exception as error:  # a user's deserializer, or a record that was changed
        raise Inexact(Gap(GapKind.TYPE_MISMATCH, detail=repr(error))) from None


def _tag(tag: str, value: Any, **parts: Any) -> dict[str, Any]:
    """Write a tagged value. Its fields are not checked against their types: some may be unknown."""
    return {serde.KEY: tag, "value": value, "types": None, **parts}


class _Tagger:
    """Writes a value as a checkpoint would hold it. A leaf is made at once, and passes as it is."""

    def __init__(self, known: Types, classes: Classes, gaps: Mapping[str, Gap]) -> None:
        self._known, self._classes, self._gaps = known, classes, gaps

    def tagged(self, value: Any, pointer: str) -> Any:
        if pointer in self._gaps:
            return UnknownValue(self._gaps[pointer])
        name = TypeName.parse(self._known[pointer]) if pointer in self._known else None
        if name is not None and name.kind == STORED:
            return value
        if type(value) is list:
            value = [self.tagged(item, f"{pointer}/{n}") for n, item in enumerate(value)]
        elif type(value) is dict:
            value = {k: self.tagged(item, pointer + pointer_step(k)) for k, item in value.items()}
            if name is None and serde.KEY in value:
                name = TypeName("dict")
        return value if name is None else self._typed(value, name)

    def _typed(self, value: Any, name: TypeName) -> Any:
        match name.kind:
            case "tuple" | "set" | "frozenset" | "SimpleNamespace":
                return _tag(f"py.{name.kind}", value)
            case "deque":
                return _tag("py.deque", [value, int(name.detail) if name.detail else None])
            case "dict" | "OrderedDict" | "Counter" | "defaultdict":
                keys, _, factory = name.detail.partition(",")
                pairs = [[int(k) if keys == "int" else k, item] for k, item in value.items()]
                return _tag(f"py.{name.kind}", [factory, pairs] if factory else pairs)
            case "time":
                return _in_zone(datetime.time.fromisoformat(value), name.detail)
            case "datetime":
                return _in_zone(datetime.datetime.fromisoformat(value), name.detail)
            case "enum":
                kind = self._class(name)
                by_name = {f"{kind.__name__}.{member.name}": member for member in kind}
                return by_name[value] if value in by_name else kind(value)
            case "model":
                return _model(self._class(name), value, name.detail.split(","))
            case "record":
                return _tag("py.record", value, cls=_name_for(self._class(name)), others=[])
            case "namedtuple":
                return _tag("py.namedtuple", value, cls=_name_for(self._class(name)))
        return _FROM_TEXT[name.kind](value)

    def _class(self, name: TypeName) -> Any:
        """An annotation finds one that was moved, or that cannot be found by name."""

        def fits(kind: type) -> bool:
            return kind_of(kind) in _KINDS[name.kind]

        try:
            return loaded_class(name.cls, fits)
        except SerdeError:
            if (kind := self._classes.get(name.short)) is None or not fits(kind):
                raise
            return kind


def _in_zone(moment: Any, zone: str) -> Any:
    if not zone:
        return moment
    if type(moment) is datetime.time:
        return moment.replace(tzinfo=zoneinfo.ZoneInfo(zone))
    return moment.astimezone(zoneinfo.ZoneInfo(zone))


def _model(kind: Any, values: dict[str, Any], unset: list[str]) -> dict[str, Any]:
    fields = kind.__pydantic_fields__
    takes_extra = kind.model_config.get("extra") == "allow"
    extra = {name: item for name, item in values.items() if takes_extra and name not in fields}
    # A field that was unset when the model was first shown may have been set since.
    still_unset = {n for n in unset if n in fields and _is_default(fields[n], values.get(n))}
    parts = {
        "fields": {name: item for name, item in values.items() if name not in extra},
        "set": [name for name in values if name not in still_unset],
        "extra": extra,
        "private": None,
        "removed": {},
    }
    return _tag("pydantic.model", parts, cls=_name_for(kind))


def _is_default(field: Any, value: Any) -> bool:
    """What a factory makes cannot be told, so a field with one stays unset."""
    if field.is_required():  # a client leaves it None if the server sent none
        return value is None
    is_comparable = field.default_factory is None and type(value) not in (dict, UnknownValue)
    return not is_comparable or bool(field.default == value)


def _name_for(kind: type) -> str:
    setattr(annotated, name := f"{kind.__name__}_{id(kind)}".replace(".", "_"), kind)
    return f"{__name__}:annotated.{name}"
