"""This module reads the patches on a step's span, and finds the places in them that are not exact.

A patch is a list of JSON Patch operations on the state, such as
`{"op": "add", "path": "/history/-", "value": "hi"}`. Each step has two: the edits, which were made
between the previous step and this one, and the diff, which the action made.

An operation is not exact if the hook truncated or redacted part of it. The operation then has the
flag `truncated` or `redacted`, and a marker such as `[REDACTED]` stands where the data was.
docs/reference/spans.md describes the flags and the markers.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from burr_otel import names
from burr_otel.history.attributes import parse_json, whole_text
from burr_otel.history.gaps import GapCause
from burr_otel.notation import markers
from burr_otel.notation.text import pointer_keys, size
from burr_otel.notation.trees import Path, walk
from burr_otel.reading.continuations import Pieces
from burr_otel.reading.spans import Span

Operation = dict[str, Any]

UNKNOWN_EDIT = "<an edited text>"
"""The marker for a text that cannot be rebuilt, because the text before its edit is unknown."""


class RecordedPatch(NamedTuple):
    """A patch as the spans give it, before it is applied to a state."""

    operations: list[Operation] | None
    """The operations, or None if the patch is missing or unreadable."""
    loss: GapCause | None = None
    """Why the patch is unreadable, or why only its preview arrived."""
    is_continued: bool = False
    """Whether the operations come from continuations, and not from the step's own span."""


class InexactPlace(NamedTuple):
    """A place in an operation that is not exact."""

    below: Path
    """The path within the operation's value. It is empty for the whole value."""
    cause: GapCause


def read_patch(span: Span, pieces: Mapping[str, Pieces] | None, name: str) -> RecordedPatch:
    """Return the patch in the attribute `name` of a step's span.

    Args:
        span: The step's span.
        pieces: The pieces that have arrived in the span's continuations, by attribute name.
        name: `names.EDITS` or `names.DIFF`.
    """
    own_text = span.attributes.get(name)
    text, loss = own_text, None
    if span.attributes.get(names.TRUNCATED):
        text, loss = whole_text(span, pieces, name)
    if text is None:
        # A step with no edits has no such attribute, but every step should have a diff.
        if name == names.EDITS:
            return RecordedPatch([], loss)
        return RecordedPatch(None, GapCause.NOT_RECORDED)
    operations = _parse_patch(text)
    if operations is None:
        return RecordedPatch(None, GapCause.DAMAGED)
    is_continued = text is not own_text
    if is_continued:
        _add_previews(operations, _parse_patch(own_text) or [])
    return RecordedPatch(operations, loss, is_continued)


def _parse_patch(text: Any) -> list[Operation] | None:
    """Return the operations in `text`, or None if it is not a patch."""
    operations = parse_json(text)
    if type(operations) is not list:
        return None
    for operation in operations:
        if (
            type(operation) is not dict
            or type(operation.get("path")) is not str
            or type(operation.get("op")) is not str
        ):
            return None
    return operations


def _add_previews(operations: list[Operation], previews: list[Operation]) -> None:
    """Copy into each continued operation what only its preview on the step's span shows.

    A continuation leaves out old values, since the state before the step has them. Where that
    state is unknown, the preview is all that can be shown.
    """
    for operation, preview in zip(operations, previews, strict=False):
        if operation["path"] != preview["path"]:
            continue
        for part in ("old", "edit"):
            if part in preview:
                operation[part] = preview[part]
        if operation.get("truncated") and "value" in preview:
            operation["preview"] = preview["value"]


def top_level_key(operation: Operation) -> str | None:
    """Return the state key that `operation` changes, or None if it replaces the whole state."""
    return next(iter(pointer_keys(operation["path"])), None)


def is_exact(operation: Operation) -> bool:
    """Return whether nothing in the operation's path or new value is truncated or redacted."""
    has_value = "value" in operation or operation["op"] == "remove"
    return has_value and not (operation.get("truncated") or operation.get("redacted"))


def inexact_key_depth(operation: Operation) -> int | None:
    """Return the index of the first truncated or redacted key in the operation's path, if any."""
    for depth, key in enumerate(pointer_keys(operation["path"])):
        is_truncated = operation.get("truncated") and markers.INEXACT_KEY.search(key)
        if is_truncated or (operation.get("redacted") and markers.HIDDEN in key):
            return depth
    return None


def inexact_places(operation: Operation, loss: GapCause | None = None) -> Iterator[InexactPlace]:
    """Yield the places in `operation` that are not exact.

    The markers in its value show the places. If the operation is flagged but its value has no
    marker, the whole value counts as not exact.

    Args:
        operation: An operation of a recorded patch.
        loss: The `loss` of that patch. If there is one, it is the cause of what is truncated.
    """
    value = operation.get("value")
    size_cause = loss or GapCause.TOO_LARGE
    if operation.get("only_gave_way"):
        # Only `max_step_bytes` truncated this value, so any other marker is the user's own text.
        for place in _dropped_places(value) or [()]:
            yield InexactPlace(place, size_cause)
    elif operation.get("truncated"):
        longest_key = max(pointer_keys(operation["path"]), key=len, default="")
        whole_value = InexactPlace((), _cause_in_key(longest_key, size_cause))
        yield from list(_truncations(value, (), size_cause)) or [whole_value]

    if operation.get("rewritten"):
        yield InexactPlace((), GapCause.REWRITTEN)
    elif operation.get("redacted"):
        cause = GapCause.REDACTED_KEY if markers.HIDDEN in operation["path"] else GapCause.REDACTED
        yield from list(_redactions(value, ())) or [InexactPlace((), cause)]
    elif "value" not in operation and operation["op"] != "remove":
        yield InexactPlace((), GapCause.KEYS_ONLY)


def has_truncations(value: Any) -> bool:
    """Return whether a marker in `value` says that something is truncated."""
    return any(True for _ in _truncations(value, (), GapCause.TOO_LARGE))


def is_exclusion_marker(text: str) -> bool:
    """Return whether `text` is the marker of a value that is named in `exclude`."""
    # The marker may go on with a length and a checksum before its closing bracket.
    return text.startswith(markers.EXCLUDED[:-1]) and text.endswith(">")


def _dropped_places(value: Any) -> list[Path]:
    """Return the places in `value` of which only a length and a checksum are left."""
    return [
        path for path, item in walk(value) if type(item) is str and markers.DROPPED.fullmatch(item)
    ]


def _cause_in_key(key: str, size_cause: GapCause) -> GapCause:
    """Return the cause that a marker in `key` points to, or else `size_cause`."""
    if not markers.INEXACT_KEY.search(key):
        return size_cause
    if size(key) > markers.MAX_KEY_LENGTH // 2:  # A preview truncates a key to far less than this.
        return GapCause.LONG_KEY
    if "<" in key:  # The key is an object that is only described, such as `<Lock>`.
        return GapCause.ONLY_DESCRIBED
    return size_cause


def _truncations(value: Any, place: Path, size_cause: GapCause) -> Iterator[InexactPlace]:
    """Yield the truncated places in `value`, which is itself at `place`."""
    if value == UNKNOWN_EDIT:
        yield InexactPlace(place, GapCause.OLD_TEXT_UNKNOWN)
    elif type(value) is str:
        if is_truncation_marker(value):
            yield InexactPlace(place, size_cause)
        elif markers.TOO_MANY_ITEMS.fullmatch(value):
            yield InexactPlace(place, GapCause.TOO_MANY_ITEMS)
        elif markers.DESCRIBED.fullmatch(value):
            yield InexactPlace(place, GapCause.ONLY_DESCRIBED)
    for key, item in _entries(value):
        # A missing entry or an inexact key is a flaw of the container, and not of one item.
        if type(item) is str and markers.MORE.fullmatch(item):
            yield InexactPlace(place, size_cause)
        elif type(key) is str and markers.INEXACT_KEY.search(key):
            yield InexactPlace(place, _cause_in_key(key, size_cause))
        else:
            yield from _truncations(item, (*place, key), size_cause)


def is_truncation_marker(text: str) -> bool:
    """Return whether `text` is, or ends with, a marker for data that was too large to export."""
    return bool(
        markers.MORE.fullmatch(text)
        or markers.DROPPED.fullmatch(text)
        or markers.TRUNCATED_TEXT.search(
            text[-64:]
        )  # Only the end is searched, since texts can be long.
    )


def _redactions(value: Any, place: Path) -> Iterator[InexactPlace]:
    """Yield the redacted places in `value`, which is itself at `place`."""
    if type(value) is str and markers.HIDDEN in value:
        yield InexactPlace(place, GapCause.REDACTED)
    for key, item in _entries(value):
        if markers.HIDDEN in str(key):
            yield InexactPlace(place, GapCause.REDACTED_KEY)
        else:
            yield from _redactions(item, (*place, key))


def _entries(value: Any) -> Iterable[tuple[Any, Any]]:
    if type(value) is dict:
        return value.items()
    if type(value) is list:
        return enumerate(value)
    return ()
