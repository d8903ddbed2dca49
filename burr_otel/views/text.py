"""Formats values, changes, durations and costs as short texts, for the terminal and the pages.

A change is one operation of a JSON patch: a dict with `op`, `path` and usually `value`. Ours may
also have the `old` value, the names of both types (`old_type`, `type`), and, if the value was
`truncated` for export, a `preview` of it or a description of the `edit`.
"""

from __future__ import annotations

import json
import re
from datetime import datetime
from typing import Any
from urllib.parse import quote

from burr_otel import names
from burr_otel.analysis import Comparison, Row, Spending, Summary
from burr_otel.history.apps import App, ParentStep, Step
from burr_otel.history.patches import Operation
from burr_otel.notation import markers
from burr_otel.notation.splices import describe_splices, find_splices
from burr_otel.notation.text import without_credentials
from burr_otel.notation.trees import transform

VALUE_LENGTH = 160
"""Roughly how many characters a value gets on one line, by default."""

# Control characters, line breaks, marks that reorder text, and lone surrogates.
_UNPRINTABLE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}
_SIGNS = {"add": "+", "remove": "-", "replace": "~"}
_dumps = json.JSONEncoder(ensure_ascii=False).encode

_MIN_TEXT_LENGTH = 32
_TEXT_LENGTH_IN_STATE = 400
_MARKER_LENGTH = 24  # Roughly the length of "…[123 more characters]".
_MIN_ITEMS = 6
_MAX_KEYS = 24
_MAX_LEVELS = 4


def printable(value: object) -> str:
    """Return `str(value)` with escapes for the characters that could disturb a display."""
    text = str(value)
    if text.isprintable():
        return text
    return _UNPRINTABLE.sub(_escape, text)


def _escape(match: re.Match[str]) -> str:
    character = match[0]
    return _ESCAPES.get(character) or f"\\u{ord(character):04x}"


def json_lines(value: Any) -> list[str]:
    """Return `value` as printable lines of indented JSON."""
    return [printable(line) for line in json.dumps(value, ensure_ascii=False, indent=2).split("\n")]


def shorten_texts(state: dict[str, Any]) -> Any:
    """Return a copy of `state` that has only the start of each long text."""
    return transform(state, lambda leaf: _shorten(leaf, _TEXT_LENGTH_IN_STATE, levels=0))


def _shorten(value: Any, length: int, levels: int) -> Any:
    """Truncate the texts, lists and dicts in `value`, with a marker for what each one lost.

    Texts keep `length` characters. Containers that are nested below `levels` keep no entries.
    """
    if type(value) is str and len(value) > length + _MARKER_LENGTH:
        return _shorten_text(value, length)
    if type(value) is list:
        count = _MIN_ITEMS + length // 8 if levels else 0
        items = [_shorten(item, length, levels - 1) for item in value[:count]]
        if len(value) > count:
            items.append(markers.more(len(value) - count))
        return items
    if type(value) is dict:
        count = _MAX_KEYS if levels else 0
        first_entries = list(value.items())[:count]
        entries = {key: _shorten(item, length, levels - 1) for key, item in first_entries}
        if len(value) > count:
            entries[markers.MORE_KEY] = markers.more(len(value) - count)
        return entries
    return value


def _shorten_text(text: str, length: int) -> str:
    already_missing = 0
    if markers.TRUNCATED_TEXT.search(
        text
    ):  # It was truncated for export too, so add up both losses.
        text, _, marker = text.rpartition("…[")
        already_missing = int(marker.split()[0])
    return markers.truncated_text(text[:length], already_missing + len(text[length:]))


def value_text(value: Any, limit: int = VALUE_LENGTH) -> str:
    """Return `value` as one line of JSON, of about `limit` characters.

    The texts inside the value are shortened evenly, so that all of its keys stay visible. The line
    itself is truncated only if it is still eight times too long after that.
    """
    line = str(value) if type(value) is int else _dumps(value)
    text_length = limit
    while len(line) > limit + 40 and text_length >= _MIN_TEXT_LENGTH:
        line = _dumps(_shorten(value, text_length, _MAX_LEVELS))
        text_length = text_length * 2 // 3
    hard_limit = 8 * limit
    if len(line) > hard_limit:
        return f"{line[:hard_limit]}… ({len(line) - hard_limit} more)"
    return line


def change_text(operation: Operation, limit: int = VALUE_LENGTH) -> str:
    """Return an operation on one line, such as `~ /count: 1 → 2`."""
    sign = _SIGNS.get(operation["op"], "?")
    place = operation["path"] or "(the whole state)"
    values = changed_values_text(operation, limit)
    return f"{sign} {place}: {values}" if values else f"{sign} {place}"


def changed_values_text(operation: Operation, limit: int = VALUE_LENGTH) -> str:
    """Return an operation's old and new values on one line, without its path."""
    if edit := _describe_text_edit(operation, limit):
        return _dumps(edit)[1:-1]  # JSON's escapes, without its quotes
    # Where there is a preview, `value` is only a checksum, which tells a reader less.
    new_key = "preview" if "preview" in operation else "value"
    sides = []
    for value_key, type_key in (("old", "old_type"), (new_key, "type")):
        if value_key in operation:
            type_note = f" ({operation[type_key]})" if type_key in operation else ""
            sides.append(value_text(operation[value_key], limit) + type_note)
    return " → ".join(sides)


def _describe_text_edit(operation: Operation, limit: int) -> str | None:
    """Return the words that changed if `operation` edits a long text, and otherwise None."""
    old, new = operation.get("old"), operation.get("value")
    if type(old) is not str or type(new) is not str:
        return None
    is_truncated = operation.get("truncated") or markers.TRUNCATED_TEXT.search(old[-64:])
    is_short = max(len(old), len(new)) <= VALUE_LENGTH
    if is_truncated or is_short:
        return str(operation["edit"]) if "edit" in operation else None
    splices = find_splices(old, new)
    return describe_splices(old, splices, limit) if splices else None


def duration(seconds: float) -> str:
    """Return a duration in milliseconds, seconds or minutes, whichever suits its size."""
    if seconds < 1:
        return f"{seconds * 1000:.1f} ms"
    if seconds >= 120:
        return f"{seconds / 60:.1f} min"
    return f"{seconds:.2f} s"


def timestamp(local: datetime) -> str:
    """Return a date and time to the second, such as `2025-03-01 14:05:09`."""
    return local.isoformat(" ")[:19]


def cost(spending: Spending | Row) -> str:
    """Return a cost in dollars. It has `≥` if some prices are unknown, and is empty if all are."""
    if spending.cost is None:
        return ""
    amount = f"{spending.cost:,.2f}" if spending.cost >= 1 else f"{spending.cost:.4f}"
    if spending.unpriced_tokens:
        return f"≥ ${amount}"
    if 0 < spending.cost < 0.0001:
        return "< $0.0001"
    return f"${amount}"


def failed_turns(row: Row) -> str:
    """Return how many of a row's turns failed, and their share, such as `3 (1.5%)`, or ""."""
    if not row.turns or not row.failed_turns:
        return ""
    return f"{row.failed_turns:,} ({row.failed_turns / row.turns:.1%})"


def steps_per_turn(row: Row) -> str:
    """Return the mean number of steps in a row's turns, or "" if it has no turn."""
    return f"{row.steps / row.turns:,.1f}" if row.turns else ""


def cost_per_turn(row: Row) -> str:
    """Return the mean cost of a row's turns, or "" if it has no turn or no price."""
    if not row.turns or row.cost is None:
        return ""
    mean = row.cost / row.turns
    digits = 6 if mean < 0.01 else 4  # A turn often costs a small fraction of a cent.
    return f"{'≥ ' if row.unpriced_tokens else ''}${mean:,.{digits}f}"


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 step" or "1,200 steps"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def parentage(app: App | Summary) -> str:
    """Return the step that `app` was forked from or spawned by, or "" if it has no parent."""
    if app.forked_from is not None and app.experiment_id is not None:
        return f"new run of {app.forked_from.app_id}"
    if app.forked_from is not None and app.forked_from.sequence_id is None:
        return f"fork of {app.forked_from.app_id} at its start"
    if app.forked_from is not None:
        return f"fork of {app.forked_from.app_id} at step {app.forked_from.sequence_id}"
    if app.spawned_by is not None:
        return f"child of {app.spawned_by.app_id} at step {app.spawned_by.sequence_id}"
    return ""


def divergence(comparison: Comparison) -> str:
    """Return a sentence that names the last step that two compared apps share."""
    if not comparison.is_parting_known:
        return "Steps are missing, so the traces cannot tell where they diverge."
    if comparison.parted_after is not None:
        return f"They diverge after {comparison.parted_after}."
    a, b = comparison.a.app, comparison.b.app
    if _starts_again(b, a):
        return "B runs the conversation of A again from its start."
    if _starts_again(a, b):
        return "A runs the conversation of B again from its start."
    if a.experiment_id and b.experiment_id and a.forked_from and a.forked_from == b.forked_from:
        return f"Both run the conversation {a.forked_from.app_id} again from its start."
    return "They share no step."


def _starts_again(fork: App, original: App) -> bool:
    """Return whether `fork` was forked from `original` before any step."""
    return fork.forked_from == ParentStep(original.partition_key, original.app_id, None)


def pause(comparison: Comparison) -> str:
    """Return the sentences that say which side is paused behind the other, or "" if neither is."""
    if comparison.pause is None:
        return ""
    paused, other = "AB" if comparison.pause.app is comparison.a.app else "BA"
    return (
        f"{paused} is paused before {comparison.pause.next_action}, and they are compared up to "
        f"that point. {other} has {counted(len(comparison.pause.later_steps), 'later step')}."
    )


def first_difference(comparison: Comparison) -> str:
    """Return the sentence for a comparison that has no first differing step to show."""
    if not comparison.is_first_difference_known:
        return "The traces cannot tell at which step they first differ."
    if comparison.first_other_ids:
        return "Their steps make the same changes, apart from ids and times."
    return "Their steps make the same changes."


def other_ids(comparison: Comparison) -> str:
    """Return the sentence that names the first step with other random ids or times, or ""."""
    step = comparison.first_other_ids
    if step is None:
        return ""
    return f"Random ids or times first differ at step {step.sequence_id} ({step.action}) of B."


class JaegerUrls:
    """Builds links into the Jaeger UI at `base`, without any credentials that `base` contains.

    `is_configured` is False if `base` is only a default, at which no Jaeger may be running.
    """

    def __init__(self, base: str, is_configured: bool = True) -> None:
        self.is_configured = is_configured
        self._base = without_credentials(base).rstrip("/")

    def trace(self, trace_id: str) -> str:
        """Return the URL of a trace."""
        return f"{self._base}/trace/{quote(printable(trace_id), safe='')}"

    def step(self, step: Step) -> str:
        """Return the URL of a step's trace, with the step's span highlighted."""
        # Jaeger also searches attributes, so it would highlight a step that links to this one as
        # well. The minus excludes the attribute that has that link.
        search = quote(f"{printable(step.span_id)} -{names.ORIGIN_SPAN_ID}", safe="")
        return f"{self.trace(step.trace_id)}?uiFind={search}"
