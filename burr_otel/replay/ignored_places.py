"""Implements `--ignore POINTER`, which names places where a step's outcome may differ.

Differences are not filtered out afterwards, because one that is ignored could hide another. In each
ignored place, today's outcome is given the recorded value instead. The rest is compared as usual.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from burr_otel.history.live_values import ClassLookup
from burr_otel.history.recorded_values import RecordedValue
from burr_otel.history.recordings import Recording
from burr_otel.notation.text import pointer_keys
from burr_otel.reading import TraceError
from burr_otel.replay.step_runner import ActionOutcome
from burr_otel.shown_values import Shown, shown


class IgnoredPlaces:
    """The places in the state and in the result whose differences do not count.

    Args:
        pointers: Keys or JSON pointers, in which `*` stands for any one key or index.

    Raises:
        TraceError: A pointer is empty.
    """

    def __init__(self, pointers: str | Iterable[str] = ()) -> None:
        self._patterns: list[list[str]] = []
        for pointer in [pointers] if isinstance(pointers, str) else pointers:
            if not pointer.strip("/ "):
                raise TraceError("--ignore takes a key or a JSON pointer, such as /order/created.")
            if pointer.startswith("/"):
                self._patterns.append(pointer_keys(pointer.rstrip("/")))
            else:
                self._patterns.append([pointer])

    def align(self, recording: Recording, outcome: ActionOutcome, classes: ClassLookup) -> None:
        """Edit `recording` and `outcome` so that they agree in every ignored place."""
        if not self._patterns:
            return
        before, after = dict(recording.before.values), dict(recording.after.values)
        for key in {**before, **after, **outcome.written}:
            if self._has_ignored_part([key]):
                outcome.show_whole_list(key)
            if self._is_ignored([key]):
                for values in (before, after, outcome.written):
                    values.pop(key, None)
            elif key in after and self._has_ignored_part([key]):
                current = outcome.written.get(key)
                if key in before and key not in outcome.written and before[key] is not after[key]:
                    current = before[key].as_shown_now(classes)
                if current is not None:
                    after[key] = self._without_ignored_gaps(after[key], [key])
                    recorded = after[key].as_shown_now(classes)
                    outcome.written[key] = self._aligned_value(key, recorded, current)
        recording.before = recording.before._replace(values=before)
        recording.after = recording.after._replace(values=after)

        recorded_result = {}
        if recording.result is not None:
            recording.result = self._without_ignored_gaps(recording.result, [])
            recorded_result = recording.result.plain
        outcome.result = self._aligned([], recorded_result, shown(outcome.result or {}).plain)

    def align_key(
        self, key: str, value: RecordedValue | None, current: Shown | None, classes: ClassLookup
    ) -> tuple[RecordedValue | None, Shown | None] | None:
        """Return a key's two values, equal where they are ignored, or None if the key is."""
        if self._is_ignored([key]):
            return None
        if value is None or current is None or not self._has_ignored_part([key]):
            return value, current
        value = self._without_ignored_gaps(value, [key])
        return value, self._aligned_value(key, value.as_shown_now(classes), current)

    def _is_ignored(self, keys: list[str]) -> bool:
        return any(len(one) <= len(keys) and _agree(one, keys) for one in self._patterns)

    def _has_ignored_part(self, keys: list[str]) -> bool:
        return any(_agree(pattern, keys) for pattern in self._patterns)

    def _without_ignored_gaps(self, value: RecordedValue, keys: list[str]) -> RecordedValue:
        gaps = {
            pointer: gap
            for pointer, gap in value.gaps.items()
            if not self._is_ignored(keys + pointer_keys(pointer))
        }
        return value.with_gaps(gaps)

    def _aligned_value(self, key: str, recorded: Shown, current: Shown) -> Shown:
        types = {}
        for pointer in {**current.types, **recorded.types}:
            source = recorded if self._is_ignored([key, *pointer_keys(pointer)]) else current
            if pointer in source.types:
                types[pointer] = source.types[pointer]
        plain = self._aligned([key], recorded.plain, current.plain)
        return current._replace(plain=plain, types=types)

    def _aligned(self, keys: list[str], recorded: Any, current: Any) -> Any:
        """Return the JSON data `current`, with the parts of `recorded` in the ignored places."""
        if type(recorded) is not type(current) or type(current) not in (dict, list):
            return current
        if not self._has_ignored_part(keys):
            return current
        recorded_parts, parts = _parts_by_key(recorded), []
        for key, part in _parts_by_key(current).items():
            if not self._is_ignored([*keys, key]):
                parts.append((key, self._aligned([*keys, key], recorded_parts.get(key), part)))
        for position, (key, part) in enumerate(recorded_parts.items()):
            if self._is_ignored([*keys, key]):
                parts.insert(position, (key, part))
        if type(current) is dict:
            return dict(parts)
        return [part for _, part in parts]


def _agree(pattern: list[str], keys: list[str]) -> bool:
    """Return whether `pattern` matches `keys`, as far as the shorter of the two goes."""
    return all(wanted in ("*", key) for wanted, key in zip(pattern, keys, strict=False))


def _parts_by_key(container: Any) -> dict[str, Any]:
    if type(container) is dict:
        return container
    return {str(index): part for index, part in enumerate(container)}
