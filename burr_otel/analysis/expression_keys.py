"""This module finds the keys that an expression names and no state has, which are likely typos.

The result of an expression does not show such a key. In `order.curency == "JPY" and amount > 0`,
the second operand may rule an app out whatever the first one gives. So the keys are checked apart.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from burr_otel.analysis.list_notes import ListNotes
from burr_otel.history.patches import is_exclusion_marker
from burr_otel.history.state_builder import RebuiltState
from burr_otel.notation.trees import Path
from burr_otel.reading.suggestions import did_you_mean

KeyPath = tuple[str | None, ...]
"""The keys that lead to a value. None stands for an index, or for a key that is computed."""


def variables_in(tree: ast.expr) -> list[ast.Name]:
    """Return the names in an expression, apart from those of the functions that it calls."""
    nodes = list(ast.walk(tree))
    functions = {node.func for node in nodes if isinstance(node, ast.Call)}
    return [node for node in nodes if isinstance(node, ast.Name) and node not in functions]


class KeyChecker:
    """Looks for the keys of one expression in each state that it is shown."""

    def __init__(self, tree: ast.expr) -> None:
        variables = set(variables_in(tree))
        paths = {_key_path(node, variables) for node in ast.walk(tree)}
        self._unseen = {path for path in paths if path and path[-1] is not None}
        """The paths that no state has had so far."""
        self._neighbours: dict[KeyPath, set[str]] = {}
        """The keys that were there instead, for each path that some state is known to lack."""

    @property
    def has_seen_all(self) -> bool:
        """Whether each key has been in some state."""
        return not self._unseen

    def look_in(self, state: RebuiltState, notes: ListNotes) -> None:
        """Note which of the keys `state` has. `notes` says which items were searched before."""
        for path in list(self._unseen):
            key = path[-1]
            assert key is not None
            for place, container in _containers_of(path, state.values, (), state, notes):
                if _has_key(container, key) or (not place and key in state.gaps):
                    self._unseen.discard(path)
                elif place or not state.keys_gap:
                    neighbours = self._neighbours.setdefault(path, set())
                    if type(container) is dict:
                        neighbours.update(container)

    def missing_keys(self, subject: str) -> list[str]:
        """Return a sentence for each key that no state had, with a suggestion if there is one.

        Args:
            subject: What the sentences call a state.
        """
        sentences = []
        for path in self._unseen & self._neighbours.keys():
            hint = did_you_mean(str(path[-1]), self._neighbours[path])
            place = f" under {_as_text(path[:-1])}" if len(path) > 1 else ""
            sentences.append(
                f"there is no key {path[-1]!r}{place} in any {subject} that was searched.{hint}"
            )
        return sorted(sentences)


def _key_path(node: ast.AST, variables: set[ast.Name]) -> KeyPath | None:
    """Return the path that a node such as `order["lines"][0].price` reads, or else None."""
    if isinstance(node, ast.Name) and node in variables:
        return (node.id,)
    if not isinstance(node, ast.Attribute | ast.Subscript):
        return None
    outer_path = _key_path(node.value, variables)
    if outer_path is None:
        return None
    if isinstance(node, ast.Attribute):
        return (*outer_path, node.attr)
    if isinstance(node.slice, ast.Slice):
        return outer_path
    if isinstance(node.slice, ast.Constant) and isinstance(node.slice.value, str):
        return (*outer_path, node.slice.value)
    return (*outer_path, None)


def _containers_of(
    path: KeyPath, value: Any, place: Path, state: RebuiltState, notes: ListNotes
) -> Iterator[tuple[Path, Any]]:
    """Yield each exact value that should have the last key of `path`, after its place.

    The search starts at `value`, which is at `place`. It skips the items that it has seen before.
    """
    if place and place in state.gaps.get(str(place[0]), {}):
        return
    if type(value) is str and is_exclusion_marker(value):
        return
    if len(place) == len(path) - 1:
        yield place, value
        return
    key = path[len(place)]
    inner_values: dict[Any, Any] = {}
    if type(value) is dict and key is None:
        inner_values = value
    elif type(value) is dict and key in value:
        inner_values = {key: value[key]}
    elif type(value) is list and key is None:
        searched_counts = notes.on(place, value)
        start = searched_counts.get(path, 0)
        searched_counts[path] = len(value)
        inner_values = dict(enumerate(value[start:], start))
    for inner_key, inner_value in inner_values.items():
        yield from _containers_of(path, inner_value, (*place, inner_key), state, notes)


def _has_key(container: Any, key: str) -> bool:
    if type(container) is dict:
        return key in container
    return isinstance(container, int | float) and hasattr(container, key)


def _as_text(path: KeyPath) -> str:
    return "".join("[…]" if key is None else f".{key}" for key in path).removeprefix(".")
