"""This module masks the values that differ in any two runs of a step: new ids, and the time.

Without that, two branches would always seem to differ first where one of them calls `uuid4()`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import datetime, timezone

from burr_otel.history.apps import App, Step
from burr_otel.history.calls import Calls, calls, may_have_calls
from burr_otel.history.children import turns_within

_RANDOM_UUID = re.compile(
    r"(?<![0-9a-f])[0-9a-f]{8}-?[0-9a-f]{4}-?[47][0-9a-f]{3}-?[89ab][0-9a-f]{3}-?[0-9a-f]{12}"
    r"(?![0-9a-f])",
    re.IGNORECASE,
)
_ISO_TIME = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d{6}|\.\d{3})?(?:[+-]\d\d:\d\d)?", re.ASCII
)
# The seconds since 1970, perhaps with a fraction, or as milli-, micro- or nanoseconds.
_UNIX_TIME = re.compile(r"(?<![\w.-])(\d{10})(?:\d{3}){0,3}(?:\.\d+)?(?![\w-])", re.ASCII)
_TOLERANCE_SECONDS = 1


class FreshValues:
    """Masks the values of one branch, step by step.

    Args:
        known_text: The state from which both branches start, as text. An id in it is not new.
    """

    def __init__(self, known_text: str) -> None:
        self._masks: dict[str, str] = {}
        self._count = 0
        self._calls_by_app: dict[App, Calls] = {}
        self._note_known_ids(known_text)

    def masked(self, changes: str, step: Step) -> str:
        """Return the JSON of what `step` wrote, with a mask for each new id and each time."""
        # An id that the step was given, or that a call returned, is data and not chance.
        self._note_known_ids(str([step.inputs, step.edits]))
        if any(_canonical(found) not in self._masks for found in _RANDOM_UUID.findall(changes)):
            self._note_known_ids(" ".join(self._answers_within(step)))
        start, end = step.span.start / 1e9, step.span.end / 1e9

        def mask_if_now(text: str, moments: list[float]) -> str:
            is_now = any(
                start - _TOLERANCE_SECONDS <= at <= end + _TOLERANCE_SECONDS for at in moments
            )
            return "<now>" if is_now else text

        changes = _RANDOM_UUID.sub(self._mask_id, changes)
        changes = _ISO_TIME.sub(lambda time: mask_if_now(time[0], _as_unix_times(time[0])), changes)
        return _UNIX_TIME.sub(lambda time: mask_if_now(time[0], [int(time[1])]), changes)

    def _note_known_ids(self, text: str) -> None:
        for known in map(_canonical, _RANDOM_UUID.findall(text)):
            self._masks.setdefault(known, known)

    def _mask_id(self, match: re.Match[str]) -> str:
        found = _canonical(match[0])
        if found not in self._masks:
            self._count += 1
            self._masks[found] = f"<new id {self._count}>"
        return match[0] if self._masks[found] == found else self._masks[found]

    def _answers_within(self, step: Step) -> Iterator[str]:
        """Yield the answers of the step's calls and of its children's calls, as text."""
        for one in (step, *(inner for turn in turns_within(step) for inner in turn.steps)):
            if not may_have_calls(one):
                continue
            if one.app not in self._calls_by_app:
                self._calls_by_app[one.app] = calls(one.app)
            for call in self._calls_by_app[one.app].by_step.get(one, ()):
                yield str([call.returned, call.entry.get("yielded"), call.answer])


def _canonical(uuid: str) -> str:
    return uuid.replace("-", "").lower()


def _as_unix_times(text: str) -> list[float]:
    """Return the moments that a time may stand for. One with no zone may be local, or in UTC."""
    try:
        time = datetime.fromisoformat(text)
        return [time.timestamp(), time.replace(tzinfo=time.tzinfo or timezone.utc).timestamp()]
    except (ValueError, OverflowError, OSError):
        return []
