"""How values, durations and addresses are worded, on the terminal and on the page."""

from __future__ import annotations

import json
import re
from typing import Any
from urllib.parse import quote

from burr_otel.analysis import Comparison
from burr_otel.analysis.model import App, Operation, Step
from burr_otel.payload.redact import without_credentials

# Control characters, line breaks, marks that reorder text, and lone surrogates.
_UNPRINTABLE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
_dumps = json.JSONEncoder(ensure_ascii=False).encode

SIGNS = {"add": "+", "remove": "-", "replace": "~"}


def printable(text: object) -> str:
    shown = str(text)
    if shown.isprintable():
        return shown
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", shown)


def indented(value: Any) -> list[str]:
    return [printable(line) for line in json.dumps(value, ensure_ascii=False, indent=2).split("\n")]


def value_text(value: Any, limit: int = 160) -> str:
    text = str(value) if type(value) is int else _dumps(value)
    return text if len(text) <= limit else f"{text[:limit]}… ({len(text) - limit} more)"


def change_text(operation: Operation, limit: int = 160) -> str:
    values = [value_text(operation[part], limit) for part in ("old", "value") if part in operation]
    head = f"{SIGNS.get(operation['op'], '?')} {operation['path'] or '(the whole state)'}"
    return f"{head}: {' → '.join(values)}" if values else head


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:.2f} s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def parentage(app: App) -> str:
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

    def trace(self, *trace_ids: str) -> str:
        """One trace, or two compared."""
        return (
            f"{self._base}/trace/{'...'.join(quote(printable(id_), safe='') for id_ in trace_ids)}"
        )

    def step(self, step: Step) -> str:
        return (
            f"{self.trace(step.span.key[0])}?uiFind={quote(printable(step.span.key[1]), safe='')}"
        )
