"""A shadow's changes as an RFC 6902 patch that is safe to export."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from burr_core.diff import Change, Shadow
from burr_otel import readable
from burr_otel.budget import dumps, largest_fit, shrunk, size
from burr_otel.rendering import Renderer, pointer_step
from burr_otel.settings import Settings

_SMALLEST_OPERATION = 32  # bytes
_LEAST_ALLOWANCE = 64
_SHORTEST_CUT = 16


def user_values(state: Mapping[Any, Any]) -> dict[str, Any]:
    """The state without the runtime's `__` keys."""
    values = state.get_all() if hasattr(state, "get_all") else state
    try:
        return {key: value for key, value in values.items() if not key.startswith("__")}
    except (AttributeError, TypeError):  # a key that is not text
        return user_values(readable.view(values))


def new_shadow() -> Shadow:
    return Shadow(readable.view)


class Patch:
    """An operation whose value or path is not exact carries `truncated` or `redacted`."""

    def __init__(self, settings: Settings, changes: list[Change]) -> None:
        self.redacted = self.truncated = False
        self.scalars: dict[str, Any] = {}
        """The exact new values of top-level keys."""
        if settings.keys_only:
            changes = _by_top_level_key(changes)
            self.redacted = bool(changes)
        kept = changes[: settings.max_bytes // _SMALLEST_OPERATION]
        self.omitted = len(changes) - len(kept)
        self._settings = settings
        self._new_allowance = self._old_allowance = settings.max_bytes
        self._operations = [self._operation(change) for change in kept]
        self.value = dumps(self._operations) if kept else "[]"
        self.size = size(self.value)

    def _operation(self, change: Change) -> dict[str, Any]:
        redactor = self._settings.redactor
        renderer = Renderer(redactor, max(self._new_allowance, _LEAST_ALLOWANCE))
        op, pointer, is_secret = change.op, "", False
        for depth, step in enumerate(change.path, 1):
            if type(step) is not str:
                pointer += f"/{step}"
                continue
            pointer += pointer_step(renderer.key(step))
            if redactor.is_secret(step) and not redactor.is_allowed(pointer):
                # It was exported as one marker, so there is nothing below it to point at.
                is_secret, op = True, op if depth == len(change.path) else "replace"
                change = change if depth == len(change.path) else change._replace(new="", old="")
                break
        operation = {"op": op, "path": pointer}
        if self._settings.keys_only:
            return operation
        if op != "remove":
            value = (
                renderer.hidden(change.new) if is_secret else renderer.render(change.new, pointer)
            )
            operation["value"], self._new_allowance = value, renderer.allowance
        if renderer.redacted or renderer.truncated:
            flags = {"redacted": renderer.redacted, "truncated": renderer.truncated}
            operation |= {flag: True for flag in flags if flags[flag]}  # type: ignore[misc]
        elif op != "remove" and len(change.path) == 1:
            self.scalars[str(change.path[0])] = value
        if op != "add" and change.path:
            renderer.allowance = max(self._old_allowance, _LEAST_ALLOWANCE)
            operation["old"] = (
                renderer.hidden(change.old) if is_secret else renderer.render(change.old, pointer)
            )
            self._old_allowance = renderer.allowance
        self.redacted |= renderer.redacted
        self.truncated |= renderer.truncated
        return operation

    def cut_to(self, room: int) -> None:
        """Cut old values first, since replay does not need them; then new ones; then operations."""
        self.truncated = True
        total = len(self._operations)
        plans: tuple[tuple[int, Callable[[int], str]], ...] = (
            (room, lambda n: self._shrunk(total, n, None)),
            (room, lambda n: self._shrunk(total, 0, _SHORTEST_CUT + n)),
            (total, lambda n: self._shrunk(n, 0, _SHORTEST_CUT)),
        )
        for stage, (most, make) in enumerate(plans):
            best = largest_fit(make, most, max(room, 2))
            if best is not None:
                self.value = make(best)
                self.omitted += total - best if stage == 2 else 0
                return

    def _shrunk(self, count: int, old_length: int, new_length: int | None) -> str:
        operations = [dict(operation) for operation in self._operations[:count]]
        for operation in operations:
            if "old" in operation:
                operation["old"] = shrunk(operation["old"], old_length)
            if "value" in operation and new_length is not None:
                value = shrunk(operation["value"], new_length)
                if value != operation["value"]:
                    operation.update(value=value, truncated=True)
        return dumps(operations)


def _by_top_level_key(changes: list[Change]) -> list[Change]:
    if changes and not changes[0].path:  # the whole state
        return [Change("add", (key,)) for key in changes[0].new]
    merged = {
        change.path[:1]: Change(change.op if len(change.path) == 1 else "replace", change.path[:1])
        for change in changes
    }
    return list(merged.values())
