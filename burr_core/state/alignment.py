"""Lines up the old and the new items of a list or a dict, so that its patch stays small."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

from burr_core.state.mirror import Viewed

Same = Callable[[Any, Any], bool]
"""A function that returns whether a mirror still matches a live value."""

MAX_EDITS = 64
"""A container that needs more edits than this may be replaced whole."""

_BYTES_PER_EDIT = 32  # This is about what a patch spends on one operation, besides its value.
_SHIFTS_TRIED = 4


def is_cheaper_to_replace(edits: int, unchanged: Iterable[Any]) -> bool:
    """Return whether so many edits take more bytes than repeating these unchanged mirrors."""
    if edits <= MAX_EDITS:
        return False
    bytes_left, pending = edits * _BYTES_PER_EDIT, list(unchanged)
    while pending and bytes_left >= 0:
        item = pending.pop()
        if type(item) is Viewed:
            item = item.mirror
        bytes_left -= len(item) if type(item) is str else 8
        if type(item) is list:
            pending += item
        elif type(item) is dict:
            pending += item.values()
    return bytes_left >= 0


def moved_keys(mirror: dict[str, Any], live: Mapping[str, Any]) -> list[str]:
    """Return the keys that a patch must remove and add again to give them their new order.

    A patch can only add a key at the end. So once a key is new or out of order, each old key after
    it has to move.
    """
    later_old_keys = iter(mirror)
    for position, key in enumerate(live):
        if key not in later_old_keys:  # This advances the iterator past `key`.
            return [moved for moved in islice(live, position, None) if moved in mirror]
    return []


def matching_prefix(same: Same, mirror: list[Any], live: list[Any]) -> int:
    """Return how many leading items match. Whole slices are compared, which is quicker."""
    matched, step, limit = 0, 1, min(len(mirror), len(live))
    while step and matched < limit:
        end = min(matched + step, limit)
        if same(mirror[matched:end], live[matched:end]):
            matched, step = end, step * 2
        else:
            limit, step = end - 1, step // 2
    return matched


def best_shift(same: Same, mirror: list[Any], live: list[Any]) -> int:
    """Return how many items left the front of a list, as in a sliding window.

    The number is negative if items were inserted at the front.
    """
    if not mirror or not live:
        return 0
    best, fewest_edits = 0, max(len(mirror), len(live)) + 1
    for shift in chain(islice(_possible_shifts(same, mirror, live), _SHIFTS_TRIED), [0]):
        edits = _edits_with_shift(same, mirror, live, shift)
        if edits < fewest_edits:
            best, fewest_edits = shift, edits
        if fewest_edits <= max(2, abs(len(mirror) - len(live))):
            break
    return best


def _possible_shifts(same: Same, mirror: list[Any], live: list[Any]) -> Iterator[int]:
    """Yield the shifts under which the first items of the two lists match, smallest first."""
    for distance in range(1, max(len(mirror), len(live))):
        if distance < len(mirror) and same(mirror[distance], live[0]):
            yield distance
        if distance < len(live) and same(mirror[0], live[distance]):
            yield -distance


def _edits_with_shift(same: Same, mirror: list[Any], live: list[Any], shift: int) -> int:
    old, new = mirror[max(shift, 0) :], live[max(-shift, 0) :]
    matched = matching_prefix(same, old, new)
    matched += sum(map(same, old[matched:], new[matched:]))
    edited = min(len(old), len(new)) - matched
    return abs(shift) + edited + abs(len(old) - len(new))
