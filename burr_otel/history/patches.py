"""Reads the patches on a step, and finds the places in them that are not exact."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from burr_otel.history.gaps import Cause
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
    loss: Cause | None = None
    """Why the rest was lost on the way, if this is only a preview."""
    is_continued: bool = False


class Flaw(NamedTuple):
    """A place that is not exact."""

    below: Path
    """Within the operation's value."""
    cause: Cause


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


def flaws(operation: Operation, loss: Cause | None = None) -> Iterator[Flaw]:
    """Its markers say where it is not exact. If none is found, that is all of it.

    `loss` says why the rest of a truncated value is missing, if a continuation should have had it.
    """
    too_large, value = loss or Cause.TOO_LARGE, operation.get("value")
    keys = pointer_keys(operation["path"])
    if operation.get("only_gave_way"):
        places = [*_given_way(value, ())] or [()]
        yield from (Flaw(place, too_large) for place in places)
    elif operation.get("truncated"):
        cause = _cause_in_key(max(keys, key=len, default=""), too_large)
        yield from [*_cuts(value, (), too_large)] or [Flaw((), cause)]
    if operation.get("rewritten"):
        yield Flaw((), Cause.REWRITTEN)
    elif operation.get("redacted"):
        cause = Cause.REDACTED_KEY if markers.HIDDEN in operation["path"] else Cause.REDACTED
        yield from [*_hidden(value, ())] or [Flaw((), cause)]
    elif "value" not in operation and operation["op"] != "remove":
        yield Flaw((), Cause.KEYS_ONLY)


def has_cuts(value: Any) -> bool:
    """Whether a marker in it says that something is left out."""
    return any(True for _ in _cuts(value, (), Cause.TOO_LARGE))


def is_excluded(text: str) -> bool:
    """Return whether `text` is the marker of a value that is named in `exclude`."""
    return text.startswith(markers.EXCLUDED[:-1]) and text.endswith(">")


def _entries(value: Any) -> Any:
    return value.items() if type(value) is dict else enumerate(value) if type(value) is list else ()


def _given_way(value: Any, place: Path) -> Iterator[Path]:
    if type(value) is str and markers.GAVE_WAY.fullmatch(value):
        yield place
    for key, item in _entries(value):
        yield from _given_way(item, (*place, key))


def _cause_in_key(key: str, too_large: Cause) -> Cause:
    if not markers.INEXACT_KEY.search(key):
        return too_large
    if size(key) > markers.MAX_KEY_LENGTH // 2:  # a preview cuts a key far shorter
        return Cause.LONG_KEY
    return Cause.NO_VIEW if "<" in key else too_large


def _cuts(value: Any, place: Path, too_large: Cause) -> Iterator[Flaw]:
    if value == UNKNOWN_EDIT:
        yield Flaw(place, Cause.UNKNOWN_BASE)
    elif type(value) is str:
        is_cut = markers.CUT_TEXT.search(value[-64:]) or markers.MORE.fullmatch(value)
        if is_cut or markers.GAVE_WAY.fullmatch(value):
            yield Flaw(place, too_large)
        elif markers.TOO_MANY_ITEMS.fullmatch(value):
            yield Flaw(place, Cause.TOO_MANY_ITEMS)
        elif markers.DESCRIBED.fullmatch(value):
            yield Flaw(place, Cause.NO_VIEW)
    for key, item in _entries(value):
        if type(item) is str and markers.MORE.fullmatch(item):
            yield Flaw(place, too_large)
        elif type(key) is str and markers.INEXACT_KEY.search(key):
            yield Flaw(place, _cause_in_key(key, too_large))
        else:
            yield from _cuts(item, (*place, key), too_large)


def _hidden(value: Any, place: Path) -> Iterator[Flaw]:
    if type(value) is str and markers.HIDDEN in value:
        yield Flaw(place, Cause.REDACTED)
    for key, item in _entries(value):
        if markers.HIDDEN in str(key):
            yield Flaw(place, Cause.REDACTED_KEY)
        else:
            yield from _hidden(item, (*place, key))
