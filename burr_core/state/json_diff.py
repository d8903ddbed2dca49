"""Finds the exact changes between two JSON documents, with no limit on their size or depth."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from burr_core.state.changes import Change, Path, Tracker
from burr_core.state.comparison import Comparison
from burr_core.state.copies import own_copy


class JsonTracker(Tracker):
    """A tracker whose mirror is plain JSON. A new order of a dict's keys is an "order" change.

    Args:
        document: The JSON object to start from. The tracker keeps it up to date, in place.
        comparison: Says whether a part of the document still matches a live value.
    """

    def __init__(self, document: dict[str, Any], comparison: Comparison | None = None) -> None:
        super().__init__((comparison or Comparison()).same, document)

    def _mirror(self, value: Any, depth: int) -> Any:
        return own_copy({"value": value})["value"]

    def _try_to_patch(self, mirror: Any, live: Any, path: Path) -> bool:
        if type(mirror) is type(live) and type(live) in (list, dict):
            return self._try_to_patch_container(mirror, live, path)
        return self._same(mirror, live)

    def _can_patch(self, mirror: Any, live: Any) -> bool:
        return True

    def _patch_dict(self, mirror: dict[str, Any], live: Mapping[str, Any], path: Path) -> None:
        super()._patch_dict(mirror, live, path)
        if list(mirror) != list(live):
            self._changes.append(Change("order", path, list(live)))
            for key in live:
                mirror[key] = mirror.pop(key)
