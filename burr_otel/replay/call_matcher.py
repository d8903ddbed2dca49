"""Finds the recorded call that an external call of the current code repeats, and gives its answer.

An external call is a call of a `@trace(external=True)` function, a model call, or another recorded
HTTP request. This module gives no verdict. `recorded_answers.py` does that for a replay.
"""

from __future__ import annotations

import inspect
import re
import threading
from collections import Counter
from collections.abc import Generator
from typing import Any, NamedTuple

from burr_core.serde.type_names import UNKNOWN
from burr_core.visibility.external import ExternalCall
from burr_otel.history.call_answers import CallAnswer, CallRecord, has_excluded_value
from burr_otel.history.gaps import Gap, GapCause, GapKind
from burr_otel.history.live_values import ClassLookup
from burr_otel.history.unknown_values import (
    CannotRebuildError,
    UnknownValueUsed,
    shows_unknown_value,
)
from burr_otel.notation import markers
from burr_otel.notation.text import dumps, pointer_keys
from burr_otel.notation.types import Types, grouped, ungrouped
from burr_otel.replay.call_order import must_be_made
from burr_otel.replay.matchers import ValueMatcher, reordered_dicts
from burr_otel.replay.privacy import LazySettings
from burr_otel.replay.verdicts import Difference, without_indexes
from burr_otel.shown_values import (
    Shown,
    redacted,
    shown_arguments,
    shown_arguments_like,
    shown_arguments_with_types,
)

_ANSWER_FIELDS = "returned", "yielded", "raised", "stored", "edited", "types"


class Claim(NamedTuple):
    """A record that has been taken to answer one call."""

    position: int
    """The record's index in the list that the `CallMatcher` was given."""
    record: CallRecord
    """The record, with the current ids and times wherever its answer repeats new ones."""
    call: ExternalCall
    classes: ClassLookup

    def recorded_answer(self) -> CallAnswer:
        return CallAnswer(self.record, self.call.function, self.classes)

    def result(self) -> Any:
        """Return what the recorded call returned, or raise what it raised."""
        answer = self.recorded_answer()
        try:
            if answer.has_returned:
                return answer.return_value()
            error = answer.error()
        except CannotRebuildError as inexact:
            raise self.unknown(inexact.gap) from None
        raise error

    def items(self) -> Generator[Any, Any, None]:
        """Yield the items that the recorded call yielded."""
        answer = self.recorded_answer()
        for position in range(answer.item_count):
            try:
                item = answer.item(position)
            except CannotRebuildError as inexact:
                raise self.unknown(inexact.gap) from None
            if (yield item) is not None:
                raise self.unknown(Gap(GapKind.VALUE_SENT_TO_GENERATOR))

    def record_for_case(self) -> CallRecord:
        """Return the record with the call's arguments, their types and its host, not redacted."""
        call, record = self.call, self.record
        arguments = shown_arguments_with_types(call.arguments or {})
        plain = arguments.plain
        if type(plain.get("self")) is dict:
            varying = record.get("varying", ())
            plain["self"] = {key: item for key, item in plain["self"].items() if key not in varying}
        types = {
            pointer: name
            for pointer, name in ungrouped(record.get("types", {})).items()
            if not pointer.startswith("/arguments")
        }
        types |= {"/arguments" + pointer: name for pointer, name in arguments.types.items()}
        record = record | {"arguments": plain, "types": grouped(types)}
        if not types:
            del record["types"]
        if call.host is not None:
            record["host"] = call.host
        return record

    def unknown(self, gap: Gap) -> UnknownValueUsed:
        """Return the error to raise for a gap in this record."""
        return UnknownValueUsed(gap._replace(name=self.record["function"]))


class CallMatcher:
    """Hands out each of some recorded calls once, to the current call that matches it.

    Run the code inside `new_ids.watch_random_bytes()`, without which only whole UUIDs count as ids.

    Args:
        records: The recorded calls. Those that were made inside a marked function answer nothing.
        classes: How to find the user's classes when an answer is rebuilt.
        values: Compares the arguments. Its `gaps` say what a match could not compare.
        get_settings: Gives the rules of the app's hook, for a record in which it hid long texts.
    """

    def __init__(
        self,
        records: list[CallRecord],
        classes: ClassLookup,
        values: ValueMatcher,
        get_settings: LazySettings,
    ) -> None:
        self.unused = {
            position: record for position, record in enumerate(records) if "inside" not in record
        }
        """The records that have not been claimed, by their index."""
        self.values = values
        self.lock = threading.RLock()
        self._classes = classes
        self._get_settings = get_settings

    def claim(self, call: ExternalCall) -> Claim | None:
        """Take the first unused record that matches `call`, or return None if there is none.

        A record whose arguments are not fully known matches nothing.
        """
        arguments = shown_arguments_with_types(call.arguments or {})
        with self.lock:
            candidates = self.candidates(call)
            # A match that leaves something uncompared is taken only if there is no better one.
            for allows_gaps in (False, True):
                for position, record in candidates.items():
                    if self._matches(record, call, arguments, allows_gaps):
                        return self.take(position, call)
        return None

    def has_different_matches(self, call: ExternalCall) -> bool:
        """Return whether `call` matches two unused records that cannot stand in for each other."""
        candidates = self.candidates(call)
        if len(candidates) < 2:
            return False
        arguments = shown_arguments_with_types(call.arguments or {})
        matching = []
        for record in candidates.values():
            with self.values.trial():
                if self._matches(record, call, arguments, allows_gaps=True):
                    matching.append([record.get(name) for name in ("arguments", *_ANSWER_FIELDS)])
        return any(parts != matching[0] for parts in matching)

    def candidates(self, call: ExternalCall) -> dict[int, CallRecord]:
        """Return the unused records of the function that `call` calls, by their index."""
        return {
            position: record
            for position, record in self.unused.items()
            if record["function"] == call.name and record.get("kind", "function") == call.kind
        }

    def take(self, position: int, call: ExternalCall) -> Claim:
        """Take the record at `position` for `call`, whether it matches or not."""
        record = self.unused.pop(position)
        answer = {name: record[name] for name in _ANSWER_FIELDS if name in record}
        self.values.add_answer(answer)
        record = record | self.values.with_current_values(answer)
        return Claim(position, record, call, self._classes)

    def differences(self, record: CallRecord, call: ExternalCall) -> list[Difference]:
        """Return how `call` differs from a record of the same function."""
        arguments = shown_arguments_with_types(call.arguments or {})
        plain = arguments.plain
        if record.get("has_hidden_text"):
            plain = redacted(self._get_settings(), plain)
        with self.lock, self.values.trial():
            current = self._comparable(record, plain)
            operations = self.values.differences(record["arguments"], current)
            if not operations:
                return self._unseen_differences(record, call, current, arguments.types)
        return [Difference("call", change["path"], change, call.name) for change in operations]

    def most_similar(self, call: ExternalCall) -> tuple[int | None, list[Difference]]:
        """Return the index of the unused record that is most like `call`, and how they differ.

        The index is None if there is no such record, or if calls that ran at the same time fit
        equally well. Of calls that ran one after another, the first is taken.
        """
        candidates = self.candidates(call)
        if not candidates:
            subject = f"makes a call of {call.name}() that was not recorded"
            return None, [Difference("call", subject, function=call.name)]
        words = _words_in(shown_arguments(call.arguments or {}))
        distances = {}
        for position, record in candidates.items():
            recorded_words = _words_in(record["arguments"])
            distances[position] = ((words - recorded_words) + (recorded_words - words)).total()
        least = min(distances.values())
        nearest, *rivals = (position for position in candidates if distances[position] == least)
        record = candidates[nearest]
        subject = f"{call.name}() is called with other arguments"
        differences = self.differences(record, call)
        differences = differences or [Difference("call", subject, function=call.name)]
        if any(_could_be_mistaken(record, candidates[rival]) for rival in rivals):
            return None, differences
        return nearest, differences

    def missing_calls(self) -> list[Difference]:
        """Return a difference for each function that has a record which should have been used."""
        unused = filter(must_be_made, self.unused.values())
        return [
            Difference("call", f"makes fewer calls of {name}()", function=name)
            for name in dict.fromkeys(record["function"] for record in unused)
        ]

    def reason_not_to_compare(
        self, call: ExternalCall, record_calls: str, calls_gap: Gap | None
    ) -> Gap | None:
        """Return why it proves nothing that `call` matches no record, if that is so.

        Args:
            call: The call that matches no record.
            record_calls: Which HTTP calls the hook recorded.
            calls_gap: Why some records may be missing.
        """
        name = call.name
        if call.kind == "model" and record_calls == "none":
            return Gap(GapKind.MODEL_CALLS_NOT_RECORDED, name=name)
        if calls_gap:
            return calls_gap
        for record in self.candidates(call).values():
            if has_excluded_value(record["arguments"]):
                return Gap(GapKind.ARGUMENT_UNKNOWN, cause=GapCause.EXCLUDED, name=name)
            if gap := unknown_argument(record):
                return gap
            if record.get("has_hidden_text") and not self._hides_as_recorded(record, call):
                return Gap(GapKind.PROMPT_HAS_HIDDEN_TEXT, name=name)
        if shows_unknown_value(shown_arguments(call.arguments or {})):
            return Gap(GapKind.CALL_GIVEN_UNKNOWN_VALUE, name=name)
        return None

    def _hides_as_recorded(self, record: CallRecord, call: ExternalCall) -> bool:
        """Return whether today's rules hide as many texts in `call` as `record` has hidden.

        Otherwise a difference may be only in what is hidden, and showing it might reveal that.
        """
        current = redacted(self._get_settings(), shown_arguments(call.arguments or {}))
        old_count, new_count = (
            dumps(arguments).count(markers.HIDDEN) for arguments in (record["arguments"], current)
        )
        return old_count == new_count

    def _matches(
        self, record: CallRecord, call: ExternalCall, arguments: Shown, allows_gaps: bool
    ) -> bool:
        if unknown_argument(record):
            return False
        gap_count = len(self.values.gaps)
        for form in self._forms(record, call, arguments.plain):
            with self.values.trial() as keep:
                if form is not arguments.plain and "began" not in record:
                    self.values.gaps.append(_older_record_gap(call.name))
                current = self._comparable(record, form)
                if not self.values.matches(record["arguments"], current):
                    continue
                if self._unseen_differences(record, call, current, arguments.types):
                    continue
                if record.get("has_hidden_container"):
                    self.values.gaps.append(Gap(GapKind.CONTAINER_REDACTED))
                if allows_gaps or len(self.values.gaps) == gap_count:
                    keep()
                    return True
        return False

    def _forms(
        self, record: CallRecord, call: ExternalCall, plain: dict[str, Any]
    ) -> Generator[dict[str, Any], None, None]:
        """Yield the forms in which the record may have the arguments that show as `plain`."""
        yield plain
        if record.get("has_hidden_text"):
            yield redacted(self._get_settings(), plain)
        if "began" not in record:  # An older release only described an object that we show now.
            yield shown_arguments_like(record["arguments"], call.arguments or {})

    def _comparable(self, record: CallRecord, current: dict[str, Any]) -> dict[str, Any]:
        """Return the current arguments without the parts of `self` that the record cannot check."""
        recorded, name = record["arguments"], record["function"]
        if "kind" in record or not current.keys() & {"self", "cls"}:
            return current
        current = dict(current)
        if "began" not in record:
            if "self" not in recorded and current.pop("self", None):
                self.values.gaps.append(_older_record_gap(name))
            if "cls" not in recorded:
                current.pop("cls", None)
        old, new = recorded.get("self"), current.get("self")
        if type(old) is dict and type(new) is dict:
            # The record leaves out the attributes that marked methods change.
            for key in sorted(new.keys() - old.keys() - set(record.get("varying", ()))):
                self.values.gaps.append(Gap(GapKind.NEW_ATTRIBUTE_IN_SELF, name=name, detail=key))
            current["self"] = {key: new[key] for key in old if key in new}
            for key, value in current["self"].items():
                is_number = type(value) is type(old[key]) and type(value) in (int, float)
                if is_number and not self.values.matches(old[key], value):
                    # Other code may count in it, or it may be the time when the process started.
                    self.values.gaps.append(Gap(GapKind.NUMBER_IN_SELF, name=name, detail=key))
                    current["self"][key] = old[key]
        return current

    def _unseen_differences(
        self, record: CallRecord, call: ExternalCall, current: dict[str, Any], types: Types
    ) -> list[Difference]:
        """Compare what the JSON of two calls with matching arguments does not show."""
        name = call.name
        if call.kind == "request" and record.get("host") != call.host:
            subject = f"{name}() goes to {call.host}, where it went to {record.get('host')}"
            return [Difference("call", subject, function=name)]
        if call.kind != "function" or "began" not in record:
            return []

        recorded = record["arguments"]
        old_types = _argument_types(record, recorded)
        new_types = self.values.aligned(old_types, _known_types(types, recorded))
        for pointer in old_types | new_types:
            old, new = old_types.get(pointer), new_types.get(pointer)
            if old != new:
                new_words, old_words = (f"a {kind}" if kind else "plain" for kind in (new, old))
                words = f"as {new_words}, where it was {old_words}"
                return [_argument_difference(name, pointer, words)]
        for pointer in reordered_dicts(recorded, self.values.aligned(recorded, current)):
            if _is_order_significant(call, pointer, old_types):
                return [_argument_difference(name, pointer, "in another order")]
        return []


def _words_in(arguments: Any) -> Counter[str]:
    return Counter(re.findall(r"\w+", dumps(arguments)))


def _could_be_mistaken(one: CallRecord, other: CallRecord) -> bool:
    """Return whether two records have other arguments, and their order was only chance."""
    is_same_step = one.get("sequence_id") == other.get("sequence_id")
    is_other_branch = any(one.get(name) != other.get(name) for name in ("step", "task"))
    return is_same_step and is_other_branch and one["arguments"] != other["arguments"]


def unknown_argument(record: CallRecord) -> Gap | None:
    """Return why the record's arguments are not fully known, or None if they are."""
    for type_name, pointers in record.get("types", {}).items():
        if "/arguments" in pointers:
            gap = Gap(GapKind.ARGUMENT_UNKNOWN, name=record["function"])
            return gap.for_unknown_type(type_name)
    return None


def gaps_in_record(record: CallRecord) -> list[Gap]:
    """Return why the record could not answer a call, as far as that shows without today's code."""
    gaps = [unknown_argument(record)]
    for pointer, type_name in ungrouped(record.get("types", {})).items():
        if type_name.startswith(UNKNOWN) and pointer.startswith(("/returned", "/yielded")):
            gap = Gap(GapKind.ANSWER_UNKNOWN, name=record["function"])
            gaps.append(gap.for_unknown_type(type_name))
    return list(filter(None, gaps))


def _older_record_gap(name: str) -> Gap:
    return Gap(GapKind.ARGUMENT_UNKNOWN, cause=GapCause.OLDER_RECORD, name=name)


def _argument_types(record: CallRecord, arguments: dict[str, Any]) -> Types:
    types = {
        pointer.removeprefix("/arguments"): name
        for pointer, name in ungrouped(record.get("types", {})).items()
        if pointer.startswith("/arguments/")
    }
    return _known_types(types, arguments)


def _known_types(types: Types, recorded: dict[str, Any]) -> Types:
    """Return the types, except where the record has a secret or lacks an attribute of `self`."""
    return {pointer: name for pointer, name in types.items() if _is_shown(pointer, recorded)}


def _is_shown(pointer: str, recorded: Any) -> bool:
    keys = pointer_keys(pointer)
    if keys[0] == "self" and len(keys) > 1 and keys[1] not in recorded.get("self", ()):
        return False
    parts = [recorded]
    for key in keys:
        inner = []
        for part in parts:
            if type(part) is dict and key in part:
                inner.append(part[key])
            elif type(part) is list:
                inner += part[int(key) : int(key) + 1] if key.isdecimal() else part
        parts = inner
        if markers.HIDDEN in parts:
            return False
    return True


def _is_order_significant(call: ExternalCall, pointer: str, types: Types) -> bool:
    """Return False for the dict of all arguments or of `**kwargs`, and for an object's fields."""
    keys = pointer_keys(pointer)
    if not keys:
        return False
    if len(keys) == 1:
        parameter = inspect.signature(call.function).parameters.get(keys[0])
        if parameter is not None and parameter.kind is parameter.VAR_KEYWORD:
            return False
    blanked = without_indexes(pointer)
    return all(
        name.lower().endswith(("dict", "counter"))
        for place, name in types.items()
        if without_indexes(place.replace("/*", "/0")) == blanked
    )


def _argument_difference(name: str, pointer: str, words: str) -> Difference:
    subject = f"{name}() is called with {pointer[1:]} {words}"
    return Difference("call", subject, None, name, f"{name} {without_indexes(pointer)} {words}")
