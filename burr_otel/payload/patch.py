"""A shadow's changes as an RFC 6902 patch that is safe to export."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from burr_core.diff import Change, Path, Shadow
from burr_core.state import is_reserved
from burr_otel.payload import view as readable
from burr_otel.payload.budget import dumps, largest_fit, shrunk, size
from burr_otel.payload.redact import HIDDEN, Redactor
from burr_otel.payload.render import Renderer, is_secret_pair, pointer_step
from burr_otel.payload.settings import Settings

_SMALLEST_OPERATION = 32  # bytes
_LEAST_ALLOWANCE = 64
_SHORTEST_CUT = 16


def user_values(state: Any) -> dict[str, Any]:
    """A state, or a dict, without the runtime's `__` keys."""
    values: dict[Any, Any] = dict(state) if type(state) is dict else state.get_all()
    for key in _unwanted(tuple(values)):
        if type(key) is not str:
            return user_values(readable.view(values))
        del values[key]
    return values


@functools.lru_cache(maxsize=64)
def _unwanted(keys: tuple[Any, ...]) -> list[Any]:
    return [key for key in keys if type(key) is not str or is_reserved(key)]


def new_shadow(redactor: Redactor) -> Shadow:
    """A patch inside a secret pair would show the value without the name that hides it."""
    return Shadow(readable.view, is_whole=functools.partial(is_secret_pair, redactor))


@functools.lru_cache(maxsize=1024)
def _place(redactor: Redactor, path: Path) -> tuple[str, int, bool, bool]:
    """The pointer, how deep its first secret name is, and whether it was redacted, or cut."""
    renderer, pointer = Renderer(redactor, 0), ""
    for depth, step in enumerate(path, 1):
        pointer += pointer_step(renderer.key(step)) if type(step) is str else f"/{step}"
        if type(step) is str and redactor.is_secret(step) and not redactor.is_allowed(pointer):
            return pointer, depth, renderer.redacted, renderer.truncated
    return pointer, 0, renderer.redacted, renderer.truncated


class Patch:
    """An operation whose value or path is not exact carries `truncated` or `redacted`."""

    redacted = truncated = False
    omitted = 0

    def __init__(self, settings: Settings, changes: list[Change]) -> None:
        self.scalars: dict[Any, Any] = {}
        """The exact new values of top-level keys."""
        self._operations: list[dict[str, Any]] = []
        if settings.keys_only:
            changes, self.redacted = _by_top_level_key(changes), bool(changes)
        if len(changes) > (most := settings.max_bytes // _SMALLEST_OPERATION):
            changes, self.omitted = changes[:most], len(changes) - most

        redactor = settings.redactor
        renderer = Renderer(redactor, 0)
        for_new = for_old = settings.max_bytes
        for op, path, _, new, old in changes:
            pointer, secret_at, renderer.redacted, renderer.truncated = _place(redactor, path)
            if 0 < secret_at < len(path):  # it went out as one marker, with nothing to point into
                op, new, old = "replace", HIDDEN, HIDDEN
            operation: dict[str, Any] = {"op": op, "path": pointer}
            self._operations.append(operation)
            if settings.keys_only:
                continue
            render = renderer.hidden if secret_at else renderer.render
            if op != "remove":
                renderer.allowance = for_new if for_new > _LEAST_ALLOWANCE else _LEAST_ALLOWANCE
                operation["value"] = render(new, pointer)
                for_new = renderer.allowance
            if renderer.redacted:
                operation["redacted"] = True
            if renderer.truncated:
                operation["truncated"] = True
            if len(operation) == 3 and len(path) == 1 and op != "remove":
                self.scalars[path[0]] = operation["value"]
            if op != "add" and path:
                renderer.allowance = for_old if for_old > _LEAST_ALLOWANCE else _LEAST_ALLOWANCE
                operation["old"] = render(old, pointer)
                for_old = renderer.allowance
            self.redacted |= renderer.redacted
            self.truncated |= renderer.truncated
        self.value = dumps(self._operations) if changes else "[]"
        self.size = size(self.value)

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
