"""Reads the patches on a step, and finds the places in them that are not exact."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from burr_otel.analysis import remedies
from burr_otel.notation import markers
from burr_otel.notation.text import pointer_keys

Operation = dict[str, Any]
Path = tuple[str | int, ...]

UNKNOWN_EDIT = "<an edited text>"
_decode = json.JSONDecoder().raw_decode


class Flaw(NamedTuple):
    """A place that is not exact."""

    below: Path
    """Within the operation's value."""
    word: str
    """`truncated` or `redacted`."""
    remedy: str


def parsed(value: Any) -> Any:
    """A JSON attribute, or None if it is absent or was cut on its way."""
    try:
        return _decode(value)[0] if type(value) is str else value
    except (ValueError, RecursionError):
        return None


def texts(value: Any) -> list[str]:
    """An array attribute. Jaeger may return one as JSON."""
    items = parsed(value)
    return list(map(str, items)) if isinstance(items, list) else []


def parsed_patch(text: Any) -> list[Operation] | None:
    """The operations, or None if the text is not a patch."""
    found = parsed(text)
    if type(found) is not list:
        return None
    for operation in found:
        if (
            type(operation) is not dict
            or type(operation.get("path")) is not str
            or type(operation.get("op")) is not str
        ):
            return None
    return found


def top_level_key(operation: Operation) -> str | None:
    """None if the operation is on the whole state."""
    return next(iter(pointer_keys(operation["path"])), None)


def is_exact(operation: Operation) -> bool:
    """Whether nothing in its path or its new value is cut or hidden."""
    has_value = "value" in operation or operation["op"] == "remove"
    return has_value and not (operation.get("truncated") or operation.get("redacted"))


def inexact_step(operation: Operation) -> int | None:
    """How many steps of its path come before one that is cut or hidden, if one is."""
    for depth, key in enumerate(pointer_keys(operation["path"])):
        is_cut = operation.get("truncated") and markers.INEXACT_KEY.search(key)
        if is_cut or (operation.get("redacted") and markers.HIDDEN in key):
            return depth
    return None


def flaws(operation: Operation, loss: str | None = None) -> Iterator[Flaw]:
    """Its markers say where it is not exact. If none is found, that is all of it.

    `loss` is the remedy for what its span cut, if a continuation should have had the rest.
    """
    too_large, value = loss or remedies.TOO_LARGE, operation.get("value")
    if operation.get("truncated"):
        yield from [*_cuts(value, (), too_large)] or [Flaw((), "truncated", too_large)]
    if operation.get("redacted"):
        places = [] if operation.get("rewritten") else [*_hidden(value, ())]
        yield from (Flaw(place, "redacted", remedies.REDACTED) for place in places or [()])
    elif "value" not in operation and operation["op"] != "remove":
        yield Flaw((), "redacted", remedies.KEYS_ONLY)


def _entries(value: Any) -> Any:
    return value.items() if type(value) is dict else enumerate(value) if type(value) is list else ()


def _cuts(value: Any, place: Path, too_large: str) -> Iterator[Flaw]:
    if value == UNKNOWN_EDIT:
        yield Flaw(place, "truncated", remedies.UNKNOWN_BASE)
    elif type(value) is str:
        is_cut = markers.CUT_TEXT.search(value[-64:]) or markers.MORE.fullmatch(value)
        if is_cut or markers.GAVE_WAY.fullmatch(value):
            yield Flaw(place, "truncated", too_large)
        elif markers.DESCRIBED.fullmatch(value):
            yield Flaw(place, "truncated", remedies.NO_VIEW)
    for key, item in _entries(value):
        if type(item) is str and markers.MORE.fullmatch(item):
            yield Flaw(place, "truncated", too_large)
        elif type(key) is str and markers.INEXACT_KEY.search(key):
            yield Flaw(place, "truncated", remedies.NO_VIEW if "<" in key else too_large)
        else:
            yield from _cuts(item, (*place, key), too_large)


def _hidden(value: Any, place: Path) -> Iterator[Path]:
    if type(value) is str and markers.HIDDEN in value:
        yield place
    for key, item in _entries(value):
        yield from [place] if markers.HIDDEN in str(key) else _hidden(item, (*place, key))
