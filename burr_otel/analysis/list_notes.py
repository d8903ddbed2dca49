"""This module lets a search of every state of an app read each item of a growing list only once."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from burr_otel.history.patches import Operation
from burr_otel.notation.trees import Path, path_as_pointer


class ListNotes:
    """Keeps a reader's notes on each list of one state, for as long as that list only grows."""

    def __init__(self) -> None:
        self._by_pointer: dict[str, tuple[list[Any], dict[Any, Any]]] = {}

    def on(self, path: Path, items: list[Any]) -> dict[Any, Any]:
        """Return the notes on the list `items` at `path`. The caller may add to them."""
        if int in map(type, path):  # A list within a list may move, so its path does not name it.
            return {}
        pointer = path_as_pointer(path)
        if pointer not in self._by_pointer or self._by_pointer[pointer][0] is not items:
            self._by_pointer[pointer] = items, {}
        return self._by_pointer[pointer][1]

    def drop_edited(self, operations: Iterable[Operation]) -> None:
        """Drop the notes on each list that these operations change other than by appending."""
        for operation in operations:
            path = operation["path"]
            for pointer in list(self._by_pointer):
                if path.startswith(f"{pointer}/") and path != f"{pointer}/-":
                    del self._by_pointer[pointer]
