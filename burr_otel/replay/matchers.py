"""Compares the values of the current code with recorded ones. All values are plain JSON.

Three kinds of value may differ and still match, also inside a text or a dict's key:

- `[REDACTED]` in the record matches whatever scalar could have been a secret.
- A new id matches a new id, as `new_ids.py` describes.
- A time that was read from the clock matches another, as `clock.py` describes.
"""

from __future__ import annotations

import contextlib
import functools
import json
import marshal
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from burr_otel import OTelHook
from burr_otel.analysis.compare import differences
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.patches import Operation
from burr_otel.history.recordings import Period
from burr_otel.notation import markers
from burr_otel.notation.text import pointer_step
from burr_otel.replay.clock import TIME_PATTERN, TimeMatch, TimeMatcher
from burr_otel.replay.new_ids import ID_PATTERN, NewIds, drawn_so_far, id_digits
from burr_otel.shown_values import redacted

_ID_OR_TIME = re.compile(f"({TIME_PATTERN}|{ID_PATTERN})")
_MEMORY_ADDRESS = re.compile(r"(?<= at 0x)[0-9a-fA-F]{1,16}\b(?=[^<>]{0,80}>)")
_SMALLEST_TIME = 10**9  # This is the year 2001, in seconds.


class ValueMatcher:
    """Compares the values of one run of the current code with those of the recorded run.

    Make it just before the code runs, and use it for every comparison of that run, so that ids are
    paired consistently.

    Args:
        given: Returns the JSON data that the code starts with: its state and its inputs. An id or a
            time in that data is not new. The function is called only if two values differ.
        recorded_run: When the recorded run took place. If None, times must be equal.
    """

    def __init__(
        self, given: Callable[[], Iterable[Any]] = tuple, recorded_run: Period | None = None
    ) -> None:
        self.gaps: list[Gap] = []
        """Why some values that were said to match could not be compared in full."""
        self.ids = NewIds(self._given_at, self.gaps)
        self.times = TimeMatcher(recorded_run) if recorded_run else None
        self._paired_times: list[tuple[Any, Any]] = []
        self._unread_sources = [(given, 0)]
        self._given_texts: list[tuple[str, int]] = []

    def add_given(self, plain: Any) -> None:
        """Note more data that the code was given, such as a turn's inputs."""
        self._unread_sources.append((lambda: [plain], 0))

    def add_answer(self, plain: Any) -> None:
        """Note a recorded answer. It may repeat an id that the code made before the call."""
        self._unread_sources.append((lambda: [plain], drawn_so_far()))

    @contextlib.contextmanager
    def timing(self) -> Iterator[None]:
        """Take the end of the block as the end of the run, for comparisons that are made later."""
        try:
            yield
        finally:
            if self.times is not None:
                self.times.stop()

    def matches(self, recorded: Any, current: Any) -> bool:
        """Return whether two values match. The order of a dict's keys is ignored."""
        with self.trial() as keep:
            is_match = self._matches(recorded, current)
            if is_match:
                keep()
        return is_match

    @contextlib.contextmanager
    def trial(self) -> Iterator[Callable[[], None]]:
        """Undo the block's pairs and its gaps, unless it calls the function that it gets."""
        id_count, time_count, gap_count = len(self.ids), len(self._paired_times), len(self.gaps)
        kept: list[None] = []
        try:
            yield lambda: kept.append(None)
        finally:
            if not kept:
                self.ids.forget_pairs_after(id_count)
                del self._paired_times[time_count:]
                del self.gaps[gap_count:]

    def differences(self, recorded: dict[str, Any], current: dict[str, Any]) -> list[Operation]:
        """Return the operations that turn `recorded` into `current`, except where they match."""
        return differences(recorded, self.aligned(recorded, current))

    def aligned(self, recorded: Any, current: Any) -> Any:
        """Return `current`, with each scalar or key that matches replaced by the recorded one."""
        if is_identical(recorded, current):
            return current
        if type(recorded) is type(current) is list:
            shared = list(map(self.aligned, recorded, current))
            return shared + current[len(shared) :]
        if type(recorded) is type(current) is dict:
            return {
                key: self.aligned(recorded[key], item) if key in recorded else item
                for key, item in self._with_recorded_keys(recorded, current).items()
            }
        return recorded if self.matches(recorded, current) else current

    def with_current_values(self, plain: Any) -> Any:
        """Return JSON data with the current id or time in the place of each one that has a pair.

        A recorded answer may repeat an id or a time that the call was given.
        """
        if not self.ids and not self._paired_times:
            return plain
        times = {str(recorded): current for recorded, current in self._paired_times}

        def replace_in_text(found: re.Match[str]) -> str:
            return str(times.get(found[0]) or self.ids.current_id(found[0]))

        def replace(value: Any) -> Any:
            if type(value) is str:
                return _ID_OR_TIME.sub(replace_in_text, value)
            if type(value) is list:
                return list(map(replace, value))
            if type(value) is dict:
                return {replace(key): replace(item) for key, item in value.items()}
            if type(value) in (int, float):
                return type(value)(times.get(str(value), value))
            return value

        return replace(plain)

    def errors_match(self, recorded: str, current: str) -> bool | None:
        """Return whether two errors, each given as `class: message`, are the same.

        The answer is None if they agree as far as can be seen, but the recorded message is
        truncated or wholly redacted. Memory addresses are ignored.
        """
        recorded, current = _without_addresses(recorded), _without_addresses(current)
        truncation = markers.TRUNCATED_TEXT.search(recorded)
        if truncation:
            visible_start = recorded[: truncation.start()].partition(markers.HIDDEN)[0]
            # The text may have been cut in the middle of an id or a time.
            visible_start = visible_start.rstrip("0123456789abcdef-:.T")
            return None if self.matches(visible_start, current[: len(visible_start)]) else False
        class_name, _, message = recorded.partition(": ")
        if message == markers.HIDDEN:
            return None if current.partition(": ")[0] == class_name else False
        return self.matches(recorded, current)

    def _matches(self, recorded: Any, current: Any) -> bool:
        recorded_type = type(recorded)
        if recorded_type is str and recorded == markers.HIDDEN:
            if type(current) in (list, dict):
                self.gaps.append(Gap(GapKind.CONTAINER_REDACTED))
            # Redaction leaves None, True and False as they are, so the secret was none of them.
            return current is not None and type(current) is not bool
        if recorded_type is not type(current):
            return False
        if is_identical(recorded, current):
            return True
        if recorded_type is str:
            return self._texts_match(recorded, current)
        if recorded_type is list:
            return len(recorded) == len(current) and all(map(self._matches, recorded, current))
        if recorded_type is dict:
            current = self._with_recorded_keys(recorded, current)
            if recorded.keys() != current.keys():
                return False
            return all(self._matches(item, current[key]) for key, item in recorded.items())
        if self.times is None or recorded_type is bool:
            return False
        if recorded_type is float and self.times.may_be_durations(recorded, current):
            self.gaps.append(Gap(GapKind.DURATIONS_NOT_COMPARABLE))
            return True
        if recorded < _SMALLEST_TIME:
            return False
        return self._accept_times(self.times.compare_numbers(recorded, current), recorded, current)

    def _with_recorded_keys(
        self, recorded: dict[str, Any], current: dict[str, Any]
    ) -> dict[str, Any]:
        """Return `current` with each key that matches a recorded key replaced by that key."""
        if recorded.keys() == current.keys():
            return current
        unpaired = [key for key in recorded if key not in current]
        renamed = {}
        for key, item in current.items():
            if key not in recorded and (_ID_OR_TIME.search(key) or _has_secret(unpaired)):
                recorded_key = next((old for old in unpaired if self.matches(old, key)), key)
                if recorded_key != key:
                    unpaired.remove(recorded_key)
                key = recorded_key
            renamed[key] = item
        return renamed

    def _texts_match(self, recorded: str, current: str) -> bool:
        recorded, current = _without_addresses(recorded), _without_addresses(current)
        if markers.HIDDEN not in recorded:
            return self._ids_and_times_match(recorded, current)
        for hidden in _with_secrets_hidden(recorded, current):
            with self.trial() as keep:
                if hidden == recorded or self._ids_and_times_match(recorded, hidden):
                    keep()
                    return True
        return False

    def _ids_and_times_match(self, recorded: str, current: str) -> bool:
        """Return whether two texts differ only in ids and times that match."""
        old_parts, new_parts = _ID_OR_TIME.split(recorded), _ID_OR_TIME.split(current)
        if old_parts[::2] != new_parts[::2]:  # These are the words between the ids and times.
            return False
        for old, new in zip(old_parts[1::2], new_parts[1::2], strict=True):
            if old == new or self.ids.match(old, new):
                continue
            if self.times is None:
                return False
            if not self._accept_times(self.times.compare_texts(old, new), old, new):
                return False
        return True

    def _accept_times(self, match: TimeMatch, recorded: Any, current: Any) -> bool:
        """Return whether two times count as equal, given what the `TimeMatcher` says of them."""
        if match is TimeMatch.NONE:
            return False
        # If the code was given both, it may have chosen another, and not have read the clock.
        is_choice = match is TimeMatch.SAME_OFFSET and all(
            self._given_at(id_digits(str(time))) is not None for time in (recorded, current)
        )
        if is_choice or match is TimeMatch.UNCERTAIN:
            self.gaps.append(Gap(GapKind.TIMES_NOT_COMPARABLE))
        elif match is TimeMatch.MAY_BE_DURATIONS:
            self.gaps.append(Gap(GapKind.DURATIONS_NOT_COMPARABLE))
        self._paired_times.append((recorded, current))
        return True

    def _given_at(self, digits: str) -> int | None:
        while self._unread_sources:
            source, moment = self._unread_sources.pop()
            self._given_texts.append((id_digits(json.dumps(list(source()), default=repr)), moment))
        return min((moment for text, moment in self._given_texts if digits in text), default=None)


def is_identical(recorded: Any, current: Any) -> bool:
    """Return whether two JSON values are equal, even in their types and the order of their keys."""
    if recorded != current or type(recorded) is not type(current):
        return False
    if type(recorded) not in (list, dict):
        return True
    # `==` takes 1 for 1.0 and for True. Version 2 of `marshal` does not, is quicker than JSON, and
    # does not depend on which objects are shared.
    try:
        return marshal.dumps(recorded, 2) == marshal.dumps(current, 2)
    except ValueError:  # A marker may be of a subclass of `str`.
        return json.dumps(recorded) == json.dumps(current)


def reordered_dicts(recorded: Any, aligned: Any, pointer: str = "") -> Iterator[str]:
    """Yield the pointer of each dict whose keys have another order, in two equal values."""
    if type(recorded) not in (list, dict) or is_identical(recorded, aligned):
        return
    if type(recorded) is dict and list(recorded) != list(aligned):
        yield pointer
    for key in recorded if type(recorded) is dict else range(len(recorded)):
        yield from reordered_dicts(recorded[key], aligned[key], pointer + pointer_step(str(key)))


def _without_addresses(text: str) -> str:
    """Return a text without the memory addresses that Python's default `repr` has put in it."""
    return _MEMORY_ADDRESS.sub("", text)


def _has_secret(keys: list[str]) -> bool:
    return any(markers.HIDDEN in key for key in keys)


def _with_secrets_hidden(recorded: str, current: str) -> Iterator[str]:
    """Yield the forms of `current` that have a marker where `recorded` may have hidden a secret.

    A secret is whatever the default rules redact, or else at most a few words. That limit keeps a
    whole new sentence from passing as a secret.
    """
    if _find_secrets(recorded, current) is not None:
        yield recorded
    yield _redact_by_default_rules(current)
    secrets = _find_secrets(_blank_ids_and_times(recorded), _blank_ids_and_times(current))
    if secrets is not None:
        for start, end in reversed(secrets):
            current = current[:start] + markers.HIDDEN + current[end:]
        yield current


def _blank_ids_and_times(text: str) -> str:
    return _ID_OR_TIME.sub(lambda found: "\0" * len(found[0]), text)


def _find_secrets(recorded: str, current: str) -> list[tuple[int, int]] | None:
    """Return the ranges of `current` for which `recorded` has markers, if all else is equal."""
    prefix, *parts = recorded.split(markers.HIDDEN)
    if not current.startswith(prefix):
        return None
    secrets = []
    start = len(prefix)
    for number, part in enumerate(parts, 1):
        end = len(current) - len(part) if number == len(parts) else current.find(part, start + 1)
        if end <= start or not current.startswith(part, end):
            return None
        if current.count(" ", start, end) > markers.MAX_SPACES_IN_SECRET:
            return None
        secrets.append((start, end))
        start = end + len(part)
    return secrets


@functools.lru_cache(maxsize=256)
def _redact_by_default_rules(text: str) -> str:
    return str(redacted(OTelHook().settings, {"text": text})["text"])
