"""Fills in the parts of a model request that its record leaves out, because the spans had them.

The record lists those parts as `repeats`. Each is found in the state before the step, or in the
record of an earlier call. docs/reference/spans.md describes the format.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from burr_core.serde.type_names import UNKNOWN
from burr_otel.history.gaps import SECRET_CAUSES
from burr_otel.history.item_cache import ItemCache
from burr_otel.history.live_values import ClassLookup
from burr_otel.history.recorded_values import RecordedValues
from burr_otel.notation.text import pointer_keys, pointer_step
from burr_otel.notation.trees import value_at
from burr_otel.notation.types import grouped, ungrouped

CallRecord = dict[str, Any]


def with_repeats_filled_in(
    call: CallRecord,
    state: RecordedValues,
    classes: ClassLookup,
    find_call: Callable[[str, int], CallRecord],
    without_media: ItemCache[Any],
) -> CallRecord:
    """Return a call's record with its whole request. If a part is not found, the types say so.

    Args:
        call: The record, with its `repeats`.
        state: The state before the call's step.
        classes: The user's classes, with which a checkpoint's values are rebuilt.
        find_call: Gets the span id of a step and the number of one of its calls, and returns that
            call's whole record. It raises `LookupError` if that is not known.
        without_media: Gives the items of the state as a request's record has them.
    """
    filled = {name: part for name, part in call.items() if name != "repeats"}
    if call["arguments"] is None:
        return filled
    arguments = filled["arguments"] = dict(call["arguments"])
    types = ungrouped(call.get("types", {}))
    for repeat in call["repeats"]:
        try:
            key, *position = pointer_keys(repeat["at"])
            if "state" in repeat:
                value, is_exact = _items_in_state(repeat, state, classes, without_media)
            else:
                earlier = find_call(repeat["step"], repeat["call"])
                value = earlier["arguments"][key]
                if position:
                    value = value[repeat["first"] : repeat["first"] + repeat["count"]]
                is_exact = "/arguments" not in ungrouped(earlier.get("types", {}))
                if earlier.get("has_hidden_text"):
                    filled["has_hidden_text"] = True
            if position:
                if type(value) is not list or len(value) != repeat["count"]:
                    raise LookupError("The list is not the one that the record refers to.")
                items, index = arguments[key], int(position[0])
                value = [*items[:index], *value, *items[index + 1 :]]
            arguments[key] = value
        except (LookupError, TypeError, ValueError):
            is_exact = False
        if not is_exact:
            types.setdefault("/arguments", f"{UNKNOWN} earlier")
    if types:
        filled["types"] = grouped(types)
    return filled


def _items_in_state(
    repeat: dict[str, Any],
    state: RecordedValues,
    classes: ClassLookup,
    without_media: ItemCache[Any],
) -> tuple[Any, bool]:
    """Return the items that a repeat names, and whether they are exact but for their secrets."""
    key, *below = pointer_keys(repeat["state"])
    value = state.values[key]
    plain = value.as_shown_now(classes).plain if value.is_from_checkpoint else value.plain
    first, end = repeat["first"], repeat["first"] + repeat["count"]
    items = value_at(plain, below)[first:end]
    if type(items) is list:
        items = without_media.converted(items)

    list_pointer = "".join(map(pointer_step, below)) + "/"
    for pointer, gap in value.gaps.items():
        is_around = list_pointer.startswith(pointer + "/")
        index = pointer.removeprefix(list_pointer).partition("/")[0]
        is_inside = pointer.startswith(list_pointer) and index.isdecimal()
        is_in_items = is_inside and first <= int(index) < end
        if (is_around or is_in_items) and gap.cause not in SECRET_CAUSES:
            return items, False
    return items, True
