"""How values, durations and addresses are worded, on the terminal and on the page."""

from __future__ import annotations

import json
import re
from datetime import datetime
from typing import Any
from urllib.parse import quote

from burr_otel import names
from burr_otel.analysis import Comparison, Row, Spending, Summary
from burr_otel.history.apps import App, Step
from burr_otel.history.patches import Operation
from burr_otel.notation import markers
from burr_otel.notation.splices import describe_splices, find_splices
from burr_otel.notation.text import without_credentials

# Control characters, line breaks, marks that reorder text, and lone surrogates.
_UNPRINTABLE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}
_dumps = json.JSONEncoder(ensure_ascii=False).encode

_SHORTEST_TEXT = 32
_LONGEST_IN_A_STATE = 400
_ITEMS_SHOWN = 6
_KEYS_SHOWN = 24
_LEVELS_SHOWN = 4

SIGNS = {"add": "+", "remove": "-", "replace": "~"}


def printable(text: object) -> str:
    shown = str(text)
    if shown.isprintable():
        return shown
    return _UNPRINTABLE.sub(_escape, shown)


def _escape(found: re.Match[str]) -> str:
    return _ESCAPES.get(found[0]) or f"\\u{ord(found[0]):04x}"


def indented(value: Any) -> list[str]:
    return [printable(line) for line in json.dumps(value, ensure_ascii=False, indent=2).split("\n")]


def with_texts_folded(value: Any) -> Any:
    """The same value, with only the start of each long text."""
    if type(value) is dict:
        return {key: with_texts_folded(item) for key, item in value.items()}
    if type(value) is list:
        return list(map(with_texts_folded, value))
    return _shortened(value, _LONGEST_IN_A_STATE, 0)


def _shortened(value: Any, length: int, levels: int) -> Any:
    if type(value) is str and len(value) > length + 24:
        kept, is_cut, note = (
            value.rpartition("…[") if markers.CUT_TEXT.search(value) else (value, "", "")
        )
        missing = int(note.split()[0]) if is_cut else 0
        return markers.cut_text(kept[:length], missing + len(kept[length:]))
    if type(value) is list:
        count = _ITEMS_SHOWN + length // 8 if levels else 0
        items = [_shortened(item, length, levels - 1) for item in value[:count]]
        return [*items, markers.more(len(value) - count)] if value[count:] else items
    if type(value) is dict:
        pairs = list(value.items())[: _KEYS_SHOWN if levels else 0]
        shown = {key: _shortened(item, length, levels - 1) for key, item in pairs}
        missing = len(value) - len(shown)
        return shown | {markers.MORE_KEY: markers.more(missing)} if missing else shown
    return value


def value_text(value: Any, limit: int = 160) -> str:
    """About `limit` characters. The texts in it share those, so that its keys all show."""
    text, length = str(value) if type(value) is int else _dumps(value), limit
    while len(text) > limit + 40 and length >= _SHORTEST_TEXT:
        text, length = _dumps(_shortened(value, length, _LEVELS_SHOWN)), length * 2 // 3
    most = 8 * limit
    return text if len(text) <= most else f"{text[:most]}… ({len(text) - most} more)"


def _edit_text(operation: Operation, limit: int) -> str | None:
    """The words that changed, if a long text was edited."""
    old, new = operation.get("old"), operation.get("value")
    if type(old) is not str or type(new) is not str:
        return None
    is_cut = operation.get("truncated") or markers.CUT_TEXT.search(old[-64:])
    if is_cut or max(len(old), len(new)) <= 160:
        return str(operation["edit"]) if "edit" in operation else None
    splices = find_splices(old, new)
    return describe_splices(old, splices, limit) if splices else None


def change_text(operation: Operation, limit: int = 160) -> str:
    """One operation on one line."""
    head = f"{SIGNS.get(operation['op'], '?')} {operation['path'] or '(the whole state)'}"
    values = changed_values_text(operation, limit)
    return f"{head}: {values}" if values else head


def changed_values_text(operation: Operation, limit: int = 160) -> str:
    """Return an operation's old and new values on one line, without its path."""
    if edit := _edit_text(operation, limit):
        return _dumps(edit)[1:-1]
    new = "preview" if "preview" in operation else "value"  # The start says more than a checksum.
    sides = []
    for value_key, type_key in (("old", "old_type"), (new, "type")):
        if value_key in operation:
            type_note = f" ({operation[type_key]})" if type_key in operation else ""
            sides.append(value_text(operation[value_key], limit) + type_note)
    return " → ".join(sides)


def duration(seconds: float) -> str:
    if seconds >= 120:
        return f"{seconds / 60:.1f} min"
    return f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:.2f} s"


def moment(local: datetime) -> str:
    return local.isoformat(" ")[:19]


def cost(spent: Spending | Row) -> str:
    """Empty if no price is known. With `≥` if only some are."""
    if spent.cost is None:
        return ""
    amount = f"{spent.cost:,.2f}" if spent.cost >= 1 else f"{spent.cost:.4f}"
    if spent.unpriced_tokens:
        return f"≥ ${amount}"
    return "< $0.0001" if 0 < spent.cost < 0.0001 else f"${amount}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def attempts(steps: list[Step]) -> str:
    """One action's attempts, as in "3 attempts, 1.5 s waiting, then apologize"."""
    first, last, waited = steps[0], steps[-1], sum(step.waited for step in steps)
    parts = [f"{last.attempt} attempts"]
    if first.attempt > 1:
        parts[0] += f" ({first.attempt - 1} earlier)"
    if waited:
        parts.append(f"{f'{waited:.1f} s' if waited >= 0.1 else duration(waited)} waiting")
    if last.fallback is not None:
        parts.append(f"then {last.fallback}")
    return ", ".join(parts)


def parentage(app: App | Summary) -> str:
    if app.forked_from is not None:
        return f"fork of {app.forked_from.app_id} at step {app.forked_from.sequence_id}"
    if app.spawned_by is not None:
        return f"child of {app.spawned_by.app_id} at step {app.spawned_by.sequence_id}"
    return ""


def parting(found: Comparison) -> str:
    if not found.is_parting_known:
        return "Steps are missing, so the traces cannot tell where they part."
    return f"They part after {found.parted_after}." if found.parted_after else "They share no step."


class JaegerUrls:
    def __init__(self, base: str) -> None:
        self._base = without_credentials(base).rstrip("/")

    def trace(self, trace_id: str) -> str:
        return f"{self._base}/trace/{quote(printable(trace_id), safe='')}"

    def step(self, step: Step) -> str:
        # Jaeger also looks for the id in attributes, and would find the step that links to it.
        search = quote(f"{printable(step.span_id)} -{names.ORIGIN_SPAN_ID}", safe="")
        return f"{self.trace(step.trace_id)}?uiFind={search}"
