"""Codecs for the standard library's value types. Each serves its exact type."""

from __future__ import annotations

import array
import base64
import contextlib
import datetime as dt
import ipaddress
import json
import pathlib
import re
import time
from collections import (
    ChainMap,
    Counter,
    OrderedDict,
    UserDict,
    UserList,
    UserString,
    defaultdict,
    deque,
)
from collections.abc import Callable, Iterable
from decimal import Decimal
from fractions import Fraction
from types import MappingProxyType, SimpleNamespace
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from burr_core.errors import SerdeError
from burr_core.serde.dispatch import Encoder, deserialize, serialize, tagged

_ENCODERS: dict[type, Encoder] = {}
DECODERS: dict[str, Callable[..., Any]] = {}
encoder_for = _ENCODERS.get

_FACTORIES = {kind.__name__: kind for kind in (list, dict, set, int, float, str, Counter, deque)}


def _codec(kind: type, to_parts: Callable[[Any], Any], build: Callable[[Any], Any]) -> None:
    """Store `kind` as the simpler value that `to_parts` gives."""
    tag = f"py.{kind.__name__}"

    def encode(value: Any, **kwargs: Any) -> dict[str, Any]:
        parts = serialize(to_parts(value), **kwargs)
        if isinstance(value, set | frozenset):
            parts.sort(key=json.dumps)  # the same text in every process
        return tagged(tag, value=parts)

    _ENCODERS[kind] = encode
    DECODERS[tag] = lambda stored, **kwargs: build(deserialize(stored["value"], **kwargs))


def _pairs(mapping: dict[Any, Any]) -> list[list[Any]]:
    return [[key, item] for key, item in mapping.items()]


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _clock_parts(value: dt.datetime | dt.time) -> list[Any]:
    zone = value.tzinfo
    if zone is not None and type(zone) not in (dt.timezone, ZoneInfo):
        value = _in_a_standard_zone(value, zone)
    return [value.replace(tzinfo=None).isoformat(), value.tzinfo, value.fold]


def _in_a_standard_zone(value: dt.datetime | dt.time, zone: dt.tzinfo) -> dt.datetime | dt.time:
    """Return the same time in a `timezone` or a `ZoneInfo` that has the rules of its own zone."""
    # pytz keeps a zone's name, and dateutil the path of its file.
    name = getattr(zone, "zone", None) or getattr(zone, "_filename", "")
    name = str(name).rpartition("zoneinfo/")[2]
    with contextlib.suppress(NotImplementedError, AttributeError):  # It needs a date.
        if (fixed_offset := zone.utcoffset(None)) is not None:
            return value.replace(tzinfo=dt.timezone(fixed_offset))
    with contextlib.suppress(LookupError, ValueError, OSError):  # No zone has that name.
        for fold in (value.fold, 1 - value.fold):  # pytz tells a repeated hour by its offset.
            standard = value.replace(tzinfo=ZoneInfo(name), fold=fold)
            if standard.utcoffset() == value.utcoffset():
                return standard
    raise SerdeError(
        f"the daylight-saving rules of its {type(zone).__name__} zone cannot be stored; convert it "
        "with astimezone() to a zoneinfo.ZoneInfo or to UTC"
    )


def _clock(kind: Any) -> Callable[[list[Any]], Any]:
    return lambda parts: kind.fromisoformat(parts[0]).replace(tzinfo=parts[1], fold=parts[2])


def _timezone(parts: list[Any]) -> dt.timezone:
    unnamed = dt.timezone(parts[0])
    return unnamed if unnamed.tzname(None) == parts[1] else dt.timezone(*parts)


def _zone_key(zone: ZoneInfo) -> str:
    if zone.key is None:
        raise SerdeError("a ZoneInfo read from a file has no name to find it by")
    return zone.key


def _defaultdict_parts(value: defaultdict[Any, Any]) -> list[Any]:
    factory = value.default_factory
    if factory is not None and factory not in _FACTORIES.values():
        raise SerdeError(f"a defaultdict's factory must be one of {', '.join(_FACTORIES)}")
    return [factory and factory.__name__, _pairs(value)]


def _spread(kind: Callable[..., Any]) -> Callable[[Iterable[Any]], Any]:
    return lambda parts: kind(*parts)


for _collection in (tuple, set, frozenset):
    _codec(_collection, list, _collection)
for _textual in (Decimal, UUID, pathlib.PurePosixPath, pathlib.PureWindowsPath):
    _codec(_textual, str, _textual)
_codec(type(pathlib.Path()), str, pathlib.Path)
_codec(dict, _pairs, dict)
_codec(OrderedDict, _pairs, OrderedDict)
_codec(Counter, _pairs, lambda pairs: Counter(dict(pairs)))
_codec(defaultdict, _defaultdict_parts, lambda p: defaultdict(p[0] and _FACTORIES[p[0]], p[1]))
_codec(deque, lambda value: [list(value), value.maxlen], _spread(deque))
_codec(range, lambda value: [value.start, value.stop, value.step], _spread(range))
_codec(bytes, _base64, base64.b64decode)
_codec(bytearray, _base64, lambda text: bytearray(base64.b64decode(text)))
_codec(
    str,
    lambda text: text.encode(errors="surrogatepass"),
    lambda b: b.decode(errors="surrogatepass"),
)
_codec(int, hex, lambda text: int(text, 16))
_codec(float, repr, float)
_codec(complex, lambda value: [value.real, value.imag], _spread(complex))
_codec(Fraction, lambda value: [value.numerator, value.denominator], _spread(Fraction))
_codec(dt.date, dt.date.isoformat, dt.date.fromisoformat)
_codec(dt.datetime, _clock_parts, _clock(dt.datetime))
_codec(dt.time, _clock_parts, _clock(dt.time))
_codec(
    dt.timedelta, lambda span: [span.days, span.seconds, span.microseconds], _spread(dt.timedelta)
)
_codec(dt.timezone, lambda zone: [zone.utcoffset(None), zone.tzname(None)], _timezone)
_codec(ZoneInfo, _zone_key, ZoneInfo)
for _version in "46":
    for _name in ("Address", "Network", "Interface"):
        _address = getattr(ipaddress, f"IPv{_version}{_name}")
        _codec(_address, str, _address)
for _wrapper in (UserDict, UserList, UserString):
    _codec(_wrapper, lambda value: value.data, _wrapper)
_codec(SimpleNamespace, vars, lambda fields: SimpleNamespace(**fields))
_codec(MappingProxyType, dict, MappingProxyType)
_codec(ChainMap, lambda value: value.maps, _spread(ChainMap))
_codec(slice, lambda value: [value.start, value.stop, value.step], _spread(slice))
_codec(array.array, lambda value: [value.typecode, value.tolist()], _spread(array.array))
_codec(re.Pattern, lambda value: [value.pattern, int(value.flags)], _spread(re.compile))
_codec(
    time.struct_time,
    lambda value: [*value, value.tm_zone, value.tm_gmtoff],
    lambda parts: time.struct_time(tuple(parts)),
)
