"""Reads the patches on a step, and finds the places in them that are not exact."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from burr_otel.history import remedies
from burr_otel.notation import markers
from burr_otel.notation.text import pointer_keys, size

Operation = dict[str, Any]
Path = tuple[str | int, ...]

UNKNOWN_EDIT = "<an edited text>"
_decode = json.JSONDecoder().raw_decode


class Recorded(NamedTuple):
    """A patch as the spans give it."""

    operations: list[Operation] | None
    """None if it is unreadable."""
    loss: str | None = None
    """The remedy, if this is only a preview because the rest was lost on the way."""
    is_continued: bool = False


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
    keys = pointer_keys(operation["path"])
    if operation.get("only_gave_way"):
        places = [*_given_way(value, ())] or [()]
        yield from (Flaw(place, "truncated", too_large) for place in places)
    elif operation.get("truncated"):
        remedy = _key_remedy(max(keys, key=len, default=""), too_large)
        yield from [*_cuts(value, (), too_large)] or [Flaw((), "truncated", remedy)]
    if operation.get("rewritten"):
        yield Flaw((), "redacted", remedies.REWRITTEN)
    elif operation.get("redacted"):
        remedy = remedies.REDACTED_KEY if markers.HIDDEN in operation["path"] else remedies.REDACTED
        yield from [*_hidden(value, ())] or [Flaw((), "redacted", remedy)]
    elif "value" not in operation and operation["op"] != "remove":
        yield Flaw((), "redacted", remedies.KEYS_ONLY)


def has_cuts(value: Any) -> bool:
    """Whether a marker in it says that something is left out."""
    return any(True for _ in _cuts(value, (), ""))


def _entries(value: Any) -> Any:
    return value.items() if type(value) is dict else enumerate(value) if type(value) is list else ()


def _given_way(value: Any, place: Path) -> Iterator[Path]:
    if type(value) is str and markers.GAVE_WAY.fullmatch(value):
        yield place
    for key, item in _entries(value):
        yield from _given_way(item, (*place, key))


def _key_remedy(key: str, too_large: str) -> str:
    if not markers.INEXACT_KEY.search(key):
        return too_large
    if size(key) > markers.MAX_KEY_LENGTH // 2:  # a preview cuts a key far shorter
        return remedies.LONG_KEY
    return remedies.NO_VIEW if "<" in key else too_large


def _cuts(value: Any, place: Path, too_large: str) -> Iterator[Flaw]:
    if value == UNKNOWN_EDIT:
        yield Flaw(place, "truncated", remedies.UNKNOWN_BASE)
    elif type(value) is str:
        is_cut = markers.CUT_TEXT.search(value[-64:]) or markers.MORE.fullmatch(value)
        if is_cut or markers.GAVE_WAY.fullmatch(value):
            yield Flaw(place, "truncated", too_large)
        elif markers.TOO_MANY_ITEMS.fullmatch(value):
            yield Flaw(place, "truncated", remedies.TOO_MANY_ITEMS)
        elif markers.DESCRIBED.fullmatch(value):
            yield Flaw(place, "truncated", remedies.NO_VIEW)
    for key, item in _entries(value):
        if type(item) is str and markers.MORE.fullmatch(item):
            yield Flaw(place, "truncated", too_large)
        elif type(key) is str and markers.INEXACT_KEY.search(key):
            yield Flaw(place, "truncated", _key_remedy(key, too_large))
        else:
            yield from _cuts(item, (*place, key), too_large)


def _hidden(value: Any, place: Path) -> Iterator[Flaw]:
    if type(value) is str and markers.HIDDEN in value:
        yield Flaw(place, "redacted", remedies.REDACTED)
    for key, item in _entries(value):
        if markers.HIDDEN in str(key):
            yield Flaw(place, "redacted", remedies.REDACTED_KEY)
        else:
            yield from _hidden(item, (*place, key))
