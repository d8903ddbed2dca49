"""Keeps values within a step's allowance. The largest give way, leaving a length and a checksum."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from burr_otel.notation.text import dumps, size
from burr_otel.payload.redact.renderer import LongText, whole
from burr_otel.payload.redact.size_markers import marker_for

_SMALLEST = 128  # bytes; a smaller value is not worth a marker
_MARKER_SIZE = 48
_ATTEMPTS = 6


@dataclass
class _Node:
    """A value that stays or gives way as one, or a container whose `children` each do."""

    tree: Any
    size: int
    least: int
    """Its size if everything in it that can give way does."""
    children: list[_Node] = field(default_factory=list)
    stays: bool = False

    def units(self) -> Iterator[_Node]:
        if not self.children and self.size > self.least:
            yield self
        for child in self.children:
            yield from child.units()

    def merge_heaviest(self) -> None:
        """Let the innermost container that has most of the small stuff give way as one."""
        heaviest = max(self.children, key=lambda child: child.least)
        if heaviest.children and heaviest.least > self.least / 2:
            self.least -= heaviest.least
            heaviest.merge_heaviest()
            self.least += heaviest.least
        else:
            self.children, self.least = [], _MARKER_SIZE

    def exported(self) -> Any:
        if not self.children:
            return marker_for(self.tree) if self.gives_way() else whole(self.tree)
        items = [child.exported() for child in self.children]
        return dict(zip(self.tree, items, strict=True)) if type(self.tree) is dict else items

    def gives_way(self) -> bool:
        return any(not unit.stays for unit in self.units())


def _measure(tree: Any, room: int) -> _Node:
    if type(tree) is list or type(tree) is dict:
        items = tree.values() if type(tree) is dict else tree
        children = [_measure(item, room) for item in items]
        own = 2 + len(tree) + (sum(size(key) + 3 for key in tree) if type(tree) is dict else 0)
        total = own + sum(child.size for child in children)
        least = own + sum(child.least for child in children)
        if least < total:
            return _Node(tree, total, least, children)
    elif isinstance(plain := tree.raw if type(tree) is LongText else tree, str):
        total = len(plain) if len(plain) > room else size(dumps(plain))
    else:
        total = len(str(plain))
    return _Node(tree, total, total if total < _SMALLEST else _MARKER_SIZE)


def _choose(roots: list[_Node], groups: Sequence[Any], room: int) -> None:
    """Mark what stays. Groups take turns, so that many values in one do not starve the others."""
    while sum(root.least for root in roots) > room and any(root.children for root in roots):
        max((r for r in roots if r.children), key=lambda root: root.least).merge_heaviest()
    room -= sum(root.least for root in roots)
    units = [
        (unit, group) for root, group in zip(roots, groups, strict=True) for unit in root.units()
    ]
    claimed: dict[Any, int] = {}
    turns = []
    for unit, group in sorted(units, key=lambda pair: pair[0].size):
        claimed[group] = claimed.get(group, 0) + unit.size
        turns.append((claimed[group], unit))
    for _, unit in sorted(turns, key=lambda turn: turn[0]):
        unit.stays = unit.size - unit.least <= room
        room -= unit.size - unit.least if unit.stays else 0


def within(
    trees: Sequence[Any],
    groups: Sequence[Any],
    write: Callable[[list[tuple[Any, bool]]], str],
    room: int,
    characters: int,
) -> str | None:
    """The text that `write` makes of these rendered values, in `room` bytes if that is possible.

    `write` gets each value as JSON data, and whether any of it gave way. `characters` is about
    how many the values have.
    """
    if characters <= room:  # then all of it mostly fits, and nothing needs measuring
        text = write([(whole(tree), False) for tree in trees])
        if size(text) <= room:
            return text
    roots = [_measure(tree, room) for tree in trees]
    for_values = room - size(write([(0, False)] * len(roots))) + len(roots)
    for _ in range(_ATTEMPTS):  # redaction and the flags change sizes a little
        _choose(roots, groups, for_values)
        text = write([(root.exported(), root.gives_way()) for root in roots])
        if size(text) <= room:
            return text
        for_values -= max(size(text) - room, for_values // 16)
    return None
