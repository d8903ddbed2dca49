"""Fits a span's user content into what is left of its budget."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from burr_core.diff import Change
from burr_otel import names
from burr_otel.budget import ENTRY_OVERHEAD, Attributes, clip, leading, share, size, weigh
from burr_otel.patches import Patch
from burr_otel.redaction import HIDDEN
from burr_otel.rendering import Document, as_attribute
from burr_otel.settings import Settings

_MAX_SEARCHABLE_KEYS = 16
_MAX_SEARCHABLE_BYTES = 200
_MAX_NAME_BYTES = 128
_PATCH_WEIGHT = 16  # replay needs the patches whole; the rest is for reading
_FLAGS_ROOM = 320  # the flags and counts below, and the least that two patches take
_RESERVED_NAMES = ("burr.", names.SESSION_ID, names.ERROR_TYPE)
_TRACE_DETAILS = {"__burr_function": names.FUNCTION, "__burr_function_hash": None}


class Content:
    """The parts of one span that hold user data."""

    def __init__(self, settings: Settings, max_logged: int) -> None:
        self._settings, self._max_logged = settings, max_logged
        self._parts: dict[str, Patch | Document] = {}
        self._changes: list[Change] = []
        self._logged: set[str] = set()
        self._not_logged = 0
        self.is_incomplete = False

    def add_patch(self, name: str, changes: list[Change]) -> None:
        self._parts[name] = Patch(self._settings, changes)
        if name == names.DIFF:
            self._changes = changes

    def add_document(self, name: str, value: Any) -> None:
        if not self._settings.keys_only:
            self._parts[name] = Document(self._settings, value)

    def log(self, attributes: Mapping[Any, Any]) -> None:
        for key, value in attributes.items():
            name = _TRACE_DETAILS.get(key, self._name(str(key)) or "_")
            if name is None:
                continue
            if name.startswith(_RESERVED_NAMES):
                name = f"user.{name}"
            if name not in self._logged and len(self._logged) >= self._max_logged:
                self._not_logged += 1
                continue
            self._logged.add(name)
            is_private = self._settings.keys_only and key not in _TRACE_DETAILS
            self._parts[name] = Document(self._settings, HIDDEN if is_private else value, str(key))

    def _name(self, key: str) -> str:
        return clip(self._settings.redactor.scrub_name(key[:1024]), _MAX_NAME_BYTES)

    def attributes(self, room: int) -> Attributes:
        found: Attributes = {}
        room -= _FLAGS_ROOM
        diff = self._parts.get(names.DIFF)
        if isinstance(diff, Patch):
            room -= self._add_changed_keys(found, room)
            if diff.scalars:
                room -= self._add_searchable(found, diff.scalars, room // 2)
        wanted = 0
        for name, part in self._parts.items():
            wanted += part.size + size(name) + ENTRY_OVERHEAD
        if wanted > room:
            self._cut(room)
        omitted, truncated = 0, self.is_incomplete or names.OMITTED_KEYS in found
        for name, part in self._parts.items():
            if part.value is None:
                self._not_logged += 1
            else:
                found[name] = part.value
            if part.redacted:
                found[names.REDACTED] = True
            truncated |= part.truncated
            if isinstance(part, Patch):
                omitted += part.omitted
        if omitted:
            found[names.OMITTED_CHANGES] = omitted
        if self._not_logged:
            found[names.OMITTED_ATTRIBUTES] = self._not_logged
        if truncated or omitted or self._not_logged:
            found[names.TRUNCATED] = True
        return found

    def _add_changed_keys(self, found: Attributes, room: int) -> int:
        keys = sorted({str(change.path[0]) for change in self._changes})
        kept = found[names.CHANGED] = leading(map(self._name, keys), room)
        if len(kept) < len(keys):
            found[names.OMITTED_KEYS] = len(keys) - len(kept)
        return weigh(found)

    def _add_searchable(self, found: Attributes, scalars: dict[str, Any], room: int) -> int:
        spent = count = 0
        for key, leaf in scalars.items():
            value = as_attribute(leaf)
            length = size(value) if type(value) is str else 20
            if value is None or length > _MAX_SEARCHABLE_BYTES:
                continue
            name = names.VALUE_PREFIX + self._name(key)
            length += size(name) + ENTRY_OVERHEAD
            if count < _MAX_SEARCHABLE_KEYS and spent + length <= room:
                found[name], spent, count = value, spent + length, count + 1
        return spent

    def _cut(self, room: int) -> None:
        overheads = {name: size(name) + ENTRY_OVERHEAD for name in self._parts}
        wants = {
            name: (part.size + overheads[name], _PATCH_WEIGHT if isinstance(part, Patch) else 1)
            for name, part in self._parts.items()
        }
        for name, allowed in share(room, wants).items():
            part = self._parts[name]
            if part.size > max(allowed - overheads[name], 2 if isinstance(part, Patch) else -1):
                part.cut_to(allowed - overheads[name])
