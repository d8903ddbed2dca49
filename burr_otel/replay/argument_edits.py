"""Repeats what a recorded call did to its arguments, such as appending to a list."""

from __future__ import annotations

import contextlib
from typing import Any

from burr_core.errors import SerdeError
from burr_core.serde.attributes import data_attributes_of, set_attributes
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.unknown_values import CannotRebuildError
from burr_otel.replay.call_matcher import Claim
from burr_otel.replay.matchers import ValueMatcher
from burr_otel.shown_values import shown


def repeat_edits(claim: Claim, values: ValueMatcher, may_edit: bool) -> None:
    """Give each argument the value that it had when the recorded call ended.

    Args:
        claim: The call and its record.
        values: Tells whether an argument has that value already.
        may_edit: False if other code ran during the call. The edits may then be that code's, and
            repeating them could hide that it has changed.

    Raises:
        UnknownValueUsed: An edit is not known exactly, or cannot be repeated.
    """
    arguments, answer = claim.call.arguments or {}, claim.recorded_answer()
    for name, recorded in claim.record.get("edited", {}).items():
        if name not in arguments:
            continue
        if name == "self":
            # An attribute that is not known is mostly a token, which only the method itself needs.
            with contextlib.suppress(CannotRebuildError, SerdeError):
                set_attributes(arguments[name], answer.edited_argument(name))
            continue
        with contextlib.suppress(CannotRebuildError, SerdeError):
            edited = answer.edited_argument(name)
            if values.matches(recorded, shown(arguments[name]).plain):
                continue
            if may_edit and _edit_in_place(arguments[name], edited):
                continue
        raise claim.unknown(Gap(GapKind.EDIT_NOT_REPEATED, detail=name))


def _edit_in_place(target: Any, edited: Any) -> bool:
    """Make `target` equal to `edited`, and return False if it is of a kind that cannot be edited.

    The parts of `target` are kept where possible, since the action may hold them too.
    """
    if type(target) is not type(edited):
        return False
    if shown(target) == shown(edited):
        return True
    if isinstance(target, list):
        kept = [_edited_part(old, new) for old, new in zip(target, edited, strict=False)]
        target[:] = kept + edited[len(kept) :]
    elif isinstance(target, dict):
        items = _edited_items(target, edited)
        target.clear()
        for key, item in items.items():
            target[key] = item
    elif isinstance(target, set):
        target.intersection_update(edited)
        target.update(edited)
    elif isinstance(target, tuple):  # This is how `*args` arrive.
        return len(target) == len(edited) and all(map(_edit_in_place, target, edited))
    else:
        attributes = data_attributes_of(target) if _is_mutable_record(target) else {}
        if attributes:
            set_attributes(target, _edited_items(attributes, data_attributes_of(edited)))
    return shown(target) == shown(edited)


def _edited_items(old: dict[Any, Any], new: dict[Any, Any]) -> dict[Any, Any]:
    return {key: _edited_part(old[key], item) if key in old else item for key, item in new.items()}


def _edited_part(old: Any, new: Any) -> Any:
    """Return `old` if it is unchanged, or is a list that `new` extends. Otherwise return `new`.

    Any other part may have been replaced or moved, and editing it would affect its other holders.
    """
    if shown(old) == shown(new):
        return old
    if type(old) is type(new) is list and shown(old) == shown(new[: len(old)]):
        old.extend(new[len(old) :])
        return old
    return new


def _is_mutable_record(value: Any) -> bool:
    return type(value).__hash__ is None  # A value that has a hash may be shared, as an enum is.
