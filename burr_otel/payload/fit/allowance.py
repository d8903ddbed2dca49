"""Drops the largest values of a step until the rest fit into the bytes that the step has left.

A dropped value is replaced by a size marker, which gives its length and its checksum. Values are
dropped from as deep inside their containers as possible, so that their neighbours stay exact.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from burr_otel.notation.text import dumps, size
from burr_otel.payload.redact.renderer import LongText, as_plain_json
from burr_otel.payload.redact.size_markers import size_marker_for

_MIN_DROPPED_BYTES = 128  # A smaller value is not worth a marker.
_MARKER_BYTES = 48
_MAX_ATTEMPTS = 6


class FittedValue(NamedTuple):
    """A value as plain JSON data, after any parts of it were dropped."""

    data: Any
    has_dropped_parts: bool


@dataclass
class _Node:
    """A rendered value and its size in bytes.

    A node without `children` is kept or dropped as a whole. A node with `children` is a container
    that is always kept, and each of its children is decided separately.
    """

    tree: Any
    size: int
    min_size: int
    """The size if everything in the value that can be dropped is dropped."""
    children: list[_Node] = field(default_factory=list)
    is_kept: bool = False

    def droppable_parts(self) -> Iterator[_Node]:
        if not self.children and self.size > self.min_size:
            yield self
        for child in self.children:
            yield from child.droppable_parts()

    def has_dropped_parts(self) -> bool:
        return any(not part.is_kept for part in self.droppable_parts())

    def collapse_largest_container(self) -> None:
        """Reduce `min_size` by making one container droppable as a whole.

        The container is the innermost one that accounts for most of `min_size`.
        """
        largest = max(self.children, key=lambda child: child.min_size)
        if largest.children and largest.min_size > self.min_size / 2:
            self.min_size -= largest.min_size
            largest.collapse_largest_container()
            self.min_size += largest.min_size
        else:
            self.children, self.min_size = [], _MARKER_BYTES

    def as_json(self) -> Any:
        """Return the value as plain JSON data, with a size marker for each dropped part."""
        if self.children:
            items = [child.as_json() for child in self.children]
            return dict(zip(self.tree, items, strict=True)) if type(self.tree) is dict else items
        if self.has_dropped_parts():
            return size_marker_for(self.tree)
        return as_plain_json(self.tree)


def _measure(tree: Any, room: int) -> _Node:
    """Return the node for a rendered value, with children if parts of it can be dropped."""
    if type(tree) is list or type(tree) is dict:
        items = tree.values() if type(tree) is dict else tree
        own_size = 2 + len(tree)  # These are the brackets and the commas.
        if type(tree) is dict:
            own_size += sum(size(key) + len('"":') for key in tree)
        children = [_measure(item, room) for item in items]
        total = own_size + sum(child.size for child in children)
        min_size = own_size + sum(child.min_size for child in children)
        if min_size < total:
            return _Node(tree, total, min_size, children)
    else:
        scalar = tree.raw if type(tree) is LongText else tree
        if not isinstance(scalar, str):
            total = len(str(scalar))
        elif len(scalar) > room:
            total = len(scalar)  # The text cannot fit, so encoding it would waste time.
        else:
            total = size(dumps(scalar))
    return _Node(tree, total, total if total < _MIN_DROPPED_BYTES else _MARKER_BYTES)


def _choose_what_to_keep(roots: list[_Node], groups: Sequence[Any], room: int) -> None:
    """Set `is_kept` on as many parts as fit into `room` bytes, the smallest first."""
    while sum(root.min_size for root in roots) > room:
        containers = [root for root in roots if root.children]
        if not containers:
            break
        max(containers, key=lambda root: root.min_size).collapse_largest_container()
    room -= sum(root.min_size for root in roots)

    # A part's rank is the bytes that its group has used once it is kept. The groups thus take
    # turns, and many values in one group do not starve the others.
    grouped_parts = [
        (part, group)
        for root, group in zip(roots, groups, strict=True)
        for part in root.droppable_parts()
    ]
    group_bytes: dict[Any, int] = {}
    ranked_parts = []
    for part, group in sorted(grouped_parts, key=lambda pair: pair[0].size):
        group_bytes[group] = group_bytes.get(group, 0) + part.size
        ranked_parts.append((group_bytes[group], part))
    for _, part in sorted(ranked_parts, key=lambda pair: pair[0]):
        cost = part.size - part.min_size
        part.is_kept = cost <= room
        if part.is_kept:
            room -= cost


def encode_within(
    trees: Sequence[Any],
    groups: Sequence[Any],
    encode: Callable[[list[FittedValue]], str],
    room: int,
    characters: int,
) -> str | None:
    """Encode rendered values as one text, dropping parts until it fits. Return None if it cannot.

    Args:
        trees: The rendered values.
        groups: A label for each value, such as its state key. The groups share the room evenly.
        encode: Makes the text from the values, which it gets in the order of `trees`.
        room: The bytes that the text may take.
        characters: The approximate length of the values' JSON.
    """
    if characters <= room:  # Everything probably fits, which saves measuring each part.
        text = encode([FittedValue(as_plain_json(tree), False) for tree in trees])
        if size(text) <= room:
            return text
    roots = [_measure(tree, room) for tree in trees]
    # The bytes around the values are measured by encoding a one-byte value in place of each.
    overhead = size(encode([FittedValue(0, False)] * len(roots))) - len(roots)
    room_for_values = room - overhead
    # Redaction and the flags that `encode` adds change the sizes a little, so it may take retries.
    for _ in range(_MAX_ATTEMPTS):
        _choose_what_to_keep(roots, groups, room_for_values)
        text = encode([FittedValue(root.as_json(), root.has_dropped_parts()) for root in roots])
        if size(text) <= room:
            return text
        room_for_values -= max(size(text) - room, room_for_values // 16)
    return None
