"""Repeats what the app's caller did to the state between two turns.

A caller may give an approval with `update_state` or `override_state_values`, and not as an input.
The new run's state may differ from the recorded one by then, so only the change is carried over.
"""

from __future__ import annotations

from collections.abc import Collection
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from burr_core import State
from burr_core.state.copies import own_copy
from burr_otel.history.recorded_values import WHOLLY_UNKNOWN, RecordedValue, RecordedValues
from burr_otel.history.unknown_values import UnknownValueUsed
from burr_otel.notation.text import dumps
from burr_otel.replay.agent import Agent
from burr_otel.replay.upgrades import upgraded_state
from burr_otel.shown_values import shown

_ABSENT = object()


class RecordedEdits(NamedTuple):
    """The recorded state before the caller's edits, and after them."""

    old: RecordedValues
    new: RecordedValues

    def changes(self) -> RecordedEdits:
        """Return only the edited keys, and only the new items of a list that was appended to."""
        old, new = dict(self.old.values), dict(self.new.values)
        for key in old.keys() & new.keys():
            if _is_unchanged(old[key], new[key]):
                del old[key], new[key]
            elif _is_plain_extension(old[key], new[key]):
                new[key] = RecordedValue(key, new[key].plain[len(old[key].plain) :])
                old[key] = RecordedValue(key, [])
        return RecordedEdits(RecordedValues(old), RecordedValues(new))

    def within(self, state: RecordedValues) -> RecordedEdits:
        """Return these `changes` with the other keys of `state`, since `migrate` may need them."""
        edited_keys = self.old.values.keys() | self.new.values.keys()
        others = {key: value for key, value in state.values.items() if key not in edited_keys}
        return RecordedEdits(*(RecordedValues(others | side.values) for side in self))

    def apply(self, agent: Agent, state: State[Any], except_keys: Collection[str]) -> State[Any]:
        """Return `state` with the same edits. This runs the user's `migrate`.

        Raises:
            UnknownValueUsed: The caller set a value that is not known exactly.
        """
        # What an earlier `migrate` did is recorded as edits too. It cancels out here.
        old, new = upgraded_state(agent, self.old).values, upgraded_state(agent, self.new).values
        state = state.wipe(delete=list(old.keys() - new.keys() - set(except_keys)))
        for key, value in new.items():
            if key in except_keys or (key in old and _is_unchanged(old[key], value)):
                continue
            if gap := value.first_gap(agent.classes):
                raise UnknownValueUsed(gap)
            old_value = _ABSENT
            if key in old and not old[key].first_gap(agent.classes):
                old_value = old[key].live(agent.classes)
            merged = _merged(old_value, value.live(agent.classes), state.get(key, _ABSENT))
            state = state.update(**own_copy({key: merged}, stored=True))
        return state


def _is_unchanged(old: RecordedValue, new: RecordedValue) -> bool:
    if old is new or old.plain is WHOLLY_UNKNOWN or new.plain is WHOLLY_UNKNOWN:
        return old.plain is new.plain
    return dumps([old.plain, old.types]) == dumps([new.plain, new.types])


def _is_plain_extension(old: RecordedValue, new: RecordedValue) -> bool:
    if old.types or old.gaps or new.types or new.gaps:
        return False
    are_lists = type(old.plain) is type(new.plain) is list
    return are_lists and dumps(new.plain[: len(old.plain)]) == dumps(old.plain)


def _merged(old: Any, new: Any, current: Any) -> Any:
    """Return `current` with the change that led from `old` to `new`."""
    if old is _ABSENT or current is _ABSENT:
        return new
    if _are_equal(old, new):
        return current
    types = {type(old), type(new), type(current)}
    if types == {list} and _are_equal(old, new[: len(old)]):
        return current + new[len(old) :]
    if types == {list}:
        return _merged_list(old, new, current)
    if types != {dict}:
        return new
    merged = {key: item for key, item in current.items() if key in new or key not in old}
    for key, item in new.items():
        if key not in old or not _are_equal(old[key], item):
            merged[key] = _merged(old.get(key, _ABSENT), item, current.get(key, _ABSENT))
    return merged


def _merged_list(old: list[Any], new: list[Any], current: list[Any]) -> list[Any]:
    """Return `new`, with the items of `current` in the place of those that it kept from `old`.

    A caller may keep the start of a history and its latest messages. So kept items are counted from
    the start of the list if they were its first ones, and otherwise from its end.
    """
    old_items, new_items = ([dumps(shown(item)) for item in items] for items in (old, new))
    merged: list[Any] = []
    shift, used = len(current) - len(old), 0
    edits = SequenceMatcher(None, old_items, new_items, autojunk=False).get_opcodes()
    for kind, start, end, new_start, new_end in edits:
        if kind != "equal":
            merged += new[new_start:new_end]
            continue
        if start > 0:
            start, end = start + shift, end + shift
        elif end == len(old):
            end = len(current)
        merged += current[max(start, used) : max(end, used)]
        used = max(end, used)
    return merged


def _are_equal(a: Any, b: Any) -> bool:
    # The JSON texts are compared because `==` takes 1 for True, and fails on arrays.
    return dumps(shown(a)) == dumps(shown(b))
