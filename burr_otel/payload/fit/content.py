"""Fits a span's user content into what is left of its budget."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from burr_core.serde.type_names import UNKNOWN
from burr_core.state.diff import Change
from burr_otel import names
from burr_otel.notation.markers import HIDDEN
from burr_otel.notation.references import place_of
from burr_otel.notation.text import clip, size
from burr_otel.notation.types import grouped
from burr_otel.payload.fit.budget import (
    ENTRY_OVERHEAD,
    NUMBER_SIZE,
    Attributes,
    leading,
    share,
    weigh,
)
from burr_otel.payload.fit.calls import CallRecords
from burr_otel.payload.fit.continuations import Splitter
from burr_otel.payload.fit.documents import Document, Result, Verbatim
from burr_otel.payload.fit.inputs_and_outputs import Output
from burr_otel.payload.fit.operations import Operation
from burr_otel.payload.fit.patches import Patch
from burr_otel.payload.fit.previews import PREVIEW_BYTES
from burr_otel.payload.redact.redactor import Redactor
from burr_otel.payload.redact.renderer import as_attribute, whole
from burr_otel.payload.redact.settings import Settings
from burr_otel.payload.secrets.containers import conceal
from burr_otel.payload.view.objects import view

_MAX_SEARCHABLE_KEYS = 16
_MAX_SEARCHABLE_BYTES = 200
_MAX_CHANGED_KEYS = 4096
_MAX_NAME_BYTES = 128
_PATCH_WEIGHT = 16  # replay needs the patches whole; the rest is for reading
_START_OF_A_CALLS_VALUE = 96
_LONGEST_LOCATED = 65_536  # characters; a longer one may never have to be redacted whole
_FLAGS_ROOM = 400  # the flags and counts below, and the least that two patches take
_SHORTEST_PIECE = 16  # bytes; under a tighter limit on attributes, nothing is continued
_RESERVED_NAMES = ("burr.", names.SESSION_ID, names.ERROR_TYPE)
_TRACE_DETAILS = {"__burr_function": names.FUNCTION, "__burr_function_hash": None}


@functools.lru_cache(maxsize=1024)
def _name(redactor: Redactor, key: str) -> str:
    return clip(redactor.scrub(key[:1024]), _MAX_NAME_BYTES)


@functools.lru_cache(maxsize=1024)
def _searchable_name(redactor: Redactor, key: str) -> tuple[str, int]:
    name = names.VALUE_PREFIX + _name(redactor, key)
    return name, size(name) + ENTRY_OVERHEAD


@functools.lru_cache(maxsize=64)
def _changed(redactor: Redactor, keys: frozenset[Any]) -> tuple[tuple[str, ...], int]:
    """The value of `burr.state.changed` and its weight. An action tends to change the same keys."""
    shown = tuple(_name(redactor, key) for key in sorted(keys)[:_MAX_CHANGED_KEYS])
    return shown, weigh({names.CHANGED: shown})


class Content:
    """The parts of one span that hold user data. Each obeys `settings` as it is added."""

    is_incomplete = False
    _diff: Patch | None = None
    _logged: frozenset[str] = frozenset()
    _left_out = 0
    _overrides: Sequence[Operation] = ()
    _types: Mapping[str, Any] = {}

    def __init__(self, settings: Settings, max_logged: int) -> None:
        self.settings, self._max_logged = settings, max_logged
        self._parts: dict[str, Patch | Document] = {}

    def add_edits(self, changes: list[Change], are_overrides: bool) -> None:
        """Overrides can be searched for by value. An app's initial state cannot."""
        self._parts[names.EDITS] = edits = Patch(self.settings, changes)
        self._overrides = edits.operations if are_overrides else ()
        if edits.has_types:
            self._note_types("edits", edits.types())

    def add_diff(self, changes: list[Change]) -> None:
        self._parts[names.DIFF] = self._diff = Patch(self.settings, changes)
        self._changed_keys = frozenset([change.path[0] for change in changes])
        if self._diff.has_types:
            self._note_types("diff", self._diff.types())

    def add_inputs(self, inputs: Mapping[str, Any]) -> None:
        types = {"": f"{UNKNOWN} keys only"}
        if not self.settings.keys_only:
            self._parts[names.INPUTS] = document = Document(self.settings, inputs)
            types = document.types()
        if types:
            self._note_types("inputs", grouped(types))

    def hide_copies_in_inputs(self) -> None:
        """Hide an input that the step has since stored under a secret name."""
        if isinstance(part := self._parts.get(names.INPUTS), Document):
            part.hide_copies(self.settings)

    def locate_hidden_inputs(self, inputs: Mapping[str, Any], state: Mapping[str, Any]) -> None:
        """Say where the state has a text that the inputs redact. A checkpoint has it whole."""
        part = self._parts.get(names.INPUTS)
        if not isinstance(part, Document) or type(part.tree) is not dict:
            return
        places = {}
        for name, shown in part.tree.items():
            given = inputs.get(name)
            if type(given) is str and len(given) <= _LONGEST_LOCATED and whole(shown) != given:
                places[name] = self._place_of(given, state)
        if places := {name: place for name, place in places.items() if place}:
            self._note_types("inputs_at", places)

    def _place_of(self, text: str, state: Mapping[str, Any]) -> str | None:
        redactor = self.settings.redactor
        changed = {key: state.get(key) for key in sorted(map(str, self._changed_keys))}
        return place_of(text, changed, view, lambda key: redactor.scrub_name(key) == key)

    def add_error(self, error: BaseException) -> None:
        """`error.type` has no module, and libraries have a `ConnectionError` of their own."""
        self._note_types("error", f"{type(error).__module__}:{type(error).__qualname__}")
        if self.settings.keys_only:
            self._note_types("message", f"{UNKNOWN} keys only")

    def add_calls(self, calls: CallRecords, state: Mapping[str, Any]) -> None:
        record = calls.record(lambda text: self._place_of(text, state))
        self._parts[names.CALLS] = Verbatim(self.settings, record, calls.is_redacted)

    def _note_types(self, of: str, types: Any) -> None:
        self._types = {**self._types, of: types}
        self._parts[names.TYPES] = Verbatim(self.settings, self._types)

    def add_unused_inputs(self, inputs: Mapping[str, Any]) -> None:
        shown = dict.fromkeys(inputs, HIDDEN) if self.settings.keys_only else inputs
        self._parts[names.UNUSED_INPUTS] = Document(self.settings, shown)

    def add_result(self, result: Any, state: Mapping[str, Any]) -> None:
        if not self.settings.keys_only:
            self._parts[names.RESULT] = Result(self.settings, result, state)

    def add_graph(self, graph: Document) -> None:
        self._parts[names.GRAPH] = graph

    def log(self, attributes: Mapping[Any, Any], are_on_the_step: bool = False) -> None:
        """Of values that the step's record of calls has whole, only the start is kept."""
        for key, value in conceal(self.settings.redactor.grade, dict(attributes)).items():
            name = _TRACE_DETAILS.get(key, _name(self.settings.redactor, str(key)) or "_")
            if name is None:
                continue
            if name.startswith(_RESERVED_NAMES):
                name = f"user.{name}"
            if name not in self._logged and len(self._logged) >= self._max_logged:
                self._left_out += 1
                continue
            self._logged |= {name}
            is_private = self.settings.keys_only and key not in _TRACE_DETAILS
            part = Document(self.settings, HIDDEN if is_private else value, str(key))
            if are_on_the_step:
                part.shorten(_START_OF_A_CALLS_VALUE)
            self._parts[name] = part

    def add_to(self, output: Output) -> None:
        """Give it the step's diff and result."""
        result = self._parts.get(names.RESULT)
        tree = result.tree if isinstance(result, Document) else None
        output.add(self._diff.operations if self._diff else (), tree)

    def logged(self) -> dict[str, Any]:
        """The logged attributes, as rendered."""
        parts = self._parts.items() if self._logged else ()
        return {
            n: part.tree for n, part in parts if isinstance(part, Document) and n in self._logged
        }

    def secrets(self) -> list[Any]:
        """The values that were hidden in logged attributes, inputs and results."""
        return [
            s for part in self._parts.values() if isinstance(part, Document) for s in part.secrets
        ]

    def attributes(self, room: int, limit: int) -> Attributes:
        """At most `room` bytes in all, and `limit` in one attribute."""
        found: Attributes = {}
        room -= _FLAGS_ROOM
        if self._diff is not None:
            room -= self._add_summary(found, self._diff, room)
        spare = room
        for name, part in self._parts.items():
            spare -= part.size + size(name) + ENTRY_OVERHEAD if part.size <= limit else room + 1
        if spare < 0:
            self._cut(room, limit)
        for name, part in self._parts.items():
            if part.value is None:
                self._left_out += 1
            else:
                found[name] = part.value
            if part.redacted:
                found[names.REDACTED] = True
            if part.truncated:
                found[names.TRUNCATED] = True
            if part.omitted:
                found[names.OMITTED_CHANGES] = found.get(names.OMITTED_CHANGES, 0) + part.omitted
        if self._left_out:
            found[names.OMITTED_ATTRIBUTES] = self._left_out
        if self._left_out or self.is_incomplete:
            found[names.TRUNCATED] = True
        return found

    def continuations(
        self, found: Attributes, identity: Attributes, room: int, limit: int
    ) -> list[Attributes]:
        """The attributes of a child span for each piece of what `attributes` cut.

        `found` learns of them. The state comes first, and the other values share what it leaves.
        """
        parts, budget = self._parts, self.settings.max_bytes
        cut = [name for name, part in parts.items() if part.is_cut and part.can_continue]
        if not cut or limit < _SHORTEST_PIECE:
            return []
        spent = budget - room + weigh(found | {names.CONTINUED: tuple(cut), names.REDACTED: True})
        splitter = Splitter(identity, budget, limit, self.settings.max_step_bytes - spent)
        continued = []
        for name in sorted(
            cut, key=lambda n: (isinstance(parts[n], Document), parts[n].least_size)
        ):
            if splitter.room > 0 and (text := parts[name].continuation(splitter.room)):
                splitter.add(name, text)
                continued.append(name)
            elif parts[name].omitted:  # a reader would think that the other patch had omitted them
                return []
        if continued:
            found[names.CONTINUED] = tuple(continued)
        if any(parts[name].redacted for name in continued):
            found[names.REDACTED] = True
        return splitter.pieces

    def _add_summary(self, found: Attributes, diff: Patch, room: int) -> int:
        """Add the changed keys and their searchable values, and return the bytes spent."""
        redactor = self.settings.redactor
        keys, spent = _changed(redactor, self._changed_keys)
        if spent > room:
            keys = leading(keys, room - weigh({names.CHANGED: ()}))
            spent = weigh({names.CHANGED: keys})
        found[names.CHANGED] = keys
        if len(keys) < len(self._changed_keys):
            found[names.OMITTED_KEYS] = len(self._changed_keys) - len(keys)
            self.is_incomplete = True
        limit, count = (room + spent) // 2, 0  # half of what is left
        for operation in (*diff.operations, *self._overrides):
            value = as_attribute(operation.exact_scalar)
            length = size(value) if type(value) is str else NUMBER_SIZE
            if value is not None and length <= _MAX_SEARCHABLE_BYTES:
                name, overhead = _searchable_name(redactor, operation.path[0])
                length += overhead
                if count < _MAX_SEARCHABLE_KEYS and spent + length <= limit and name not in found:
                    found[name], spent, count = value, spent + length, count + 1
        return spent

    def _cut(self, room: int, limit: int) -> None:
        """A part that will be continued anyway needs only a preview, and leaves room to others."""
        is_continued = self.settings.max_step_bytes > min(self.settings.max_bytes, limit)
        overheads = {name: size(name) + ENTRY_OVERHEAD for name in self._parts}
        wants = {}
        for name, part in self._parts.items():
            wanted = min(part.size, limit)
            if is_continued and part.can_continue and part.least_size > min(room, limit):
                wanted = min(wanted, room // 2 if isinstance(part, Patch) else PREVIEW_BYTES)
            wants[name] = wanted + overheads[name], _PATCH_WEIGHT if isinstance(part, Patch) else 1
        for name, allowed in share(room, wants).items():
            part, allowed = self._parts[name], allowed - overheads[name]
            if isinstance(part, Patch):
                allowed = max(allowed, len("[]"))
            if part.size > allowed:
                part = self._parts[name] = copy.copy(part)  # an app's runs share one graph
                is_preview = is_continued and part.can_continue
                part.cut_to(min(PREVIEW_BYTES, allowed) if is_preview else allowed, allowed)
