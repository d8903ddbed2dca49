"""Holds today's values against recorded ones, in which a secret may stand for any text."""

from __future__ import annotations

import functools
import re
from typing import Any

from burr_otel import OTelHook
from burr_otel.analysis.compare import differences
from burr_otel.history.patches import Operation
from burr_otel.notation import markers
from burr_otel.shown_values import redacted

_ADDRESS = re.compile(r"(?<= at 0x)[0-9a-fA-F]+")


def may_be(recorded: Any, today: Any) -> bool:
    """Whether they are the same, types included, but for what the recorded one hides."""
    kind = type(recorded)
    if kind is str and markers.HIDDEN in recorded:
        if recorded == markers.HIDDEN:
            return today is not None and type(today) is not bool  # those are never hidden
        return type(today) is str and _fits(recorded, today)
    if kind is not type(today):
        return False
    if kind is list:
        return len(recorded) == len(today) and all(map(may_be, recorded, today))
    if kind is dict:
        is_alike = recorded.keys() == today.keys()
        return is_alike and all(may_be(item, today[key]) for key, item in recorded.items())
    return bool(recorded == today)


def _fits(recorded: str, today: str) -> bool:
    """A secret is what our rules hide, or else a few words, so no sentence can pass for one."""
    if _redacted_text(today) == recorded:
        return True
    first, *others = recorded.split(markers.HIDDEN)
    at = len(first) if today.startswith(first) else -1
    for number, part in enumerate(others, 1):
        end = len(today) - len(part) if number == len(others) else today.find(part, at + 1)
        if not 0 <= at < end or not today.startswith(part, end) or today.count(" ", at, end) > 4:
            return False
        at = end + len(part)
    return True


@functools.lru_cache(maxsize=256)
def _redacted_text(text: str) -> Any:
    return redacted(OTelHook().settings, {"text": text})["text"]


def are_one_error(recorded: str, today: str) -> bool | None:
    """None if they agree as far as the span has the message, which is not to its end."""
    recorded, today = _ADDRESS.sub("", recorded), _ADDRESS.sub("", today)
    if found := markers.CUT_TEXT.search(recorded):
        start = recorded[: found.start()].partition(markers.HIDDEN)[0]
        return None if today.startswith(start) else False
    kind, _, message = recorded.partition(": ")
    if message == markers.HIDDEN:
        return None if today.partition(": ")[0] == kind else False
    return may_be(recorded, today)


def changes(recorded: dict[str, Any], today: dict[str, Any]) -> list[Operation]:
    """From one to the other, but for what a secret accounts for."""
    found = differences(recorded, today)
    return [op for op in found if op["op"] != "replace" or not may_be(op["old"], op["value"])]
