"""Compares the values of the current code with recorded ones, in which secrets are redacted.

A recorded value has `[REDACTED]` where it had a secret. That marker matches whatever could have
been a secret, so a step does not count as changed merely because its record hides something. All
values are plain JSON.
"""

from __future__ import annotations

import functools
import re
from typing import Any

from burr_otel import OTelHook
from burr_otel.analysis.compare import differences
from burr_otel.history.patches import Operation
from burr_otel.notation import markers
from burr_otel.shown_values import redacted

_MEMORY_ADDRESS = re.compile(r"(?<= at 0x)[0-9a-fA-F]+")
_MAX_SPACES_IN_SECRET = 4


def matches(recorded: Any, current: Any) -> bool:
    """Return whether two values are equal, types included, apart from what `recorded` hides."""
    recorded_type = type(recorded)
    if recorded_type is str and markers.HIDDEN in recorded:
        if recorded == markers.HIDDEN:
            # Redaction leaves None, True and False as they are, so the secret was none of them.
            return current is not None and type(current) is not bool
        return type(current) is str and _text_matches(recorded, current)
    if recorded_type is not type(current):
        return False
    if recorded_type is list:
        return len(recorded) == len(current) and all(map(matches, recorded, current))
    if recorded_type is dict:
        if recorded.keys() != current.keys():
            return False
        return all(matches(item, current[key]) for key, item in recorded.items())
    return bool(recorded == current)


def _text_matches(recorded: str, current: str) -> bool:
    """Return whether `current` is `recorded` with a secret in place of each marker.

    A secret is whatever the default rules redact, or else at most a few words. That limit keeps a
    whole new sentence from passing as a secret.
    """
    if _redact_by_default_rules(current) == recorded:
        return True
    prefix, *parts = recorded.split(markers.HIDDEN)
    if not current.startswith(prefix):
        return False
    secret_start = len(prefix)
    for number, part in enumerate(parts, 1):
        if number == len(parts):
            secret_end = len(current) - len(part)
        else:
            secret_end = current.find(part, secret_start + 1)
        if secret_end <= secret_start or not current.startswith(part, secret_end):
            return False
        if current.count(" ", secret_start, secret_end) > _MAX_SPACES_IN_SECRET:
            return False
        secret_start = secret_end + len(part)
    return True


@functools.lru_cache(maxsize=256)
def _redact_by_default_rules(text: str) -> Any:
    return redacted(OTelHook().settings, {"text": text})["text"]


def errors_match(recorded: str, current: str) -> bool | None:
    """Return whether two errors, each given as `class: message`, are the same.

    The answer is None if they agree as far as can be seen, but the recorded message is truncated or
    wholly redacted. Memory addresses are ignored.
    """
    recorded = _MEMORY_ADDRESS.sub("", recorded)
    current = _MEMORY_ADDRESS.sub("", current)
    truncation = markers.TRUNCATED_TEXT.search(recorded)
    if truncation:
        visible_start = recorded[: truncation.start()].partition(markers.HIDDEN)[0]
        return None if current.startswith(visible_start) else False
    class_name, _, message = recorded.partition(": ")
    if message == markers.HIDDEN:
        return None if current.partition(": ")[0] == class_name else False
    return matches(recorded, current)


def differences_beyond_secrets(
    recorded: dict[str, Any], current: dict[str, Any]
) -> list[Operation]:
    """Return the operations that turn `recorded` into `current`, except those a secret explains."""
    return [
        operation
        for operation in differences(recorded, current)
        if operation["op"] != "replace" or not matches(operation["old"], operation["value"])
    ]
