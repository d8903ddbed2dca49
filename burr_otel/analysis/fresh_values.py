"""This module masks the values that differ in any two runs of a step: new ids, and the time.

Without that, two branches would always seem to differ first where one of them calls `uuid4()`.
"""

from __future__ import annotations

import re
from datetime import datetime, timezone
from typing import Any

from burr_otel import names
from burr_otel.history.apps import Step
from burr_otel.notation.trees import transform

_RANDOM_UUID = re.compile(r"\b(?:lc_)?[0-9a-f]{8}-[0-9a-f]{4}-[47][0-9a-f]{3}(?:-[0-9a-f]+){2}\b")
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d{6})?(?:[+-]\d\d:\d\d)?")
_TOLERANCE_SECONDS = 1


class FreshValues:
    """Masks the values of one branch, step by step.

    Args:
        known_text: The state from which both branches start, as text. An id in it is not new.
    """

    def __init__(self, known_text: str) -> None:
        self._masks: dict[str, str] = {known: known for known in _RANDOM_UUID.findall(known_text)}
        self._count = 0

    def masked(self, value: Any, step: Step) -> Any:
        """Return a copy of a value that `step` wrote, with a mask for each new id and each time."""
        # An id that the step was given, or that a call returned, is data and not chance.
        given = [step.inputs, step.edits, _answers_of(step)]
        for known in _RANDOM_UUID.findall(str(given)):
            self._masks.setdefault(known, known)
        start, end = step.span.start / 1e9, step.span.end / 1e9

        def is_now(seconds: float) -> bool:
            return start - _TOLERANCE_SECONDS <= seconds <= end + _TOLERANCE_SECONDS

        def mask_time(match: re.Match[str]) -> str:
            return "<now>" if any(map(is_now, _as_unix_times(match[0]))) else match[0]

        def mask(leaf: Any) -> Any:
            if type(leaf) is str:
                return _ISO_TIME.sub(mask_time, _RANDOM_UUID.sub(self._mask_id, leaf))
            return "<now>" if type(leaf) in (int, float) and is_now(leaf) else leaf

        return transform(value, mask)

    def _mask_id(self, match: re.Match[str]) -> str:
        if match[0] not in self._masks:
            self._count += 1
            self._masks[match[0]] = f"<new id {self._count}>"
        return self._masks[match[0]]


def _answers_of(step: Step) -> list[Any]:
    record, _ = step.json_attribute(names.CALLS)
    entries = record.get("calls") if type(record) is dict else None
    if type(entries) is not list:
        return []
    return [entry.get("returned") for entry in entries if type(entry) is dict]


def _as_unix_times(text: str) -> list[float]:
    """Return the moments that a time may stand for. One with no zone may be local, or in UTC."""
    try:
        time = datetime.fromisoformat(text)
        return [time.timestamp(), time.replace(tzinfo=time.tzinfo or timezone.utc).timestamp()]
    except (ValueError, OverflowError, OSError):
        return []
