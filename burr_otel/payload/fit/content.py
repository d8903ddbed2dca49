"""Collects the user's values for one span, and fits them into the bytes that the span has left.

Each attribute that holds such values is called a part. A part is a `Patch` if it lists changes to
the state, and a `Document` otherwise. A part that does not fit is truncated to a preview, and its
full text is split among child spans, called continuations.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from burr_core.serde.type_names import UNKNOWN
from burr_core.state.changes import Change
from burr_otel import names
from burr_otel.notation.markers import HIDDEN
from burr_otel.notation.references import find_text
from burr_otel.notation.text import size
from burr_otel.notation.types import grouped
from burr_otel.payload.fit.budget import ENTRY_OVERHEAD, Attributes, Claim, divide_room, otlp_size
from burr_otel.payload.fit.continuations import Splitter
from burr_otel.payload.fit.documents import Document, Result, Verbatim
from burr_otel.payload.fit.inputs_and_outputs import Output
from burr_otel.payload.fit.operations import Operation
from burr_otel.payload.fit.patches import Patch
from burr_otel.payload.fit.previews import PREVIEW_BYTES
from burr_otel.payload.fit.searchable import add_searchable_attributes, safe_name
from burr_otel.payload.redact.renderer import as_plain_json
from burr_otel.payload.redact.settings import Settings
from burr_otel.payload.secrets.containers import conceal
from burr_otel.payload.view.objects import view

# A patch gets more of the room than a document, because a replay needs the patches whole.
_PATCH_WEIGHT = 16
_SHARE_FOR_COUNTS = 0.25
_CALL_VALUE_PREVIEW_BYTES = 96
# Checking whether an input was redacted means redacting all of it, which a longer one is spared.
_LONGEST_LOCATED_INPUT = 65_536
# These bytes are reserved for the flags and counts, and for the smallest form of two patches.
_RESERVED_BYTES = 400
# If the SDK's limit on an attribute's length is lower than this, nothing is continued.
_MIN_PIECE_BYTES = 16

_RESERVED_PREFIXES = ("burr.", names.SESSION_ID, names.ERROR_TYPE)
_TRACE_ATTRIBUTE_NAMES = {"__burr_function": names.FUNCTION, "__burr_function_hash": None}
"""Our names for the attributes that the `@trace` decorator logs. None means not exported."""


class Content:
    """The parts of one span that hold the user's values.

    Args:
        settings: The rules for redaction and size. Each part follows the value that the `settings`
            attribute has when the part is added.
        max_logged: The number of logged attributes that the span can take.
    """

    is_incomplete = False
    """Set this to mark the span as truncated, whatever its parts hold."""
    changed_keys: frozenset[Any] = frozenset()
    """The top-level keys of the diff."""
    _diff: Patch | None = None
    _logged_names: frozenset[str] = frozenset()
    _omitted_attributes = 0
    _overrides: Sequence[Operation] = ()
    _types: Mapping[str, Any] = {}
    """The sections of the `burr.types` attribute, which tells a reader how to rebuild values."""

    def __init__(self, settings: Settings, max_logged: int) -> None:
        self.settings, self._max_logged = settings, max_logged
        self._parts: dict[str, Patch | Document] = {}

    def add_edits(self, changes: list[Change], are_overrides: bool) -> None:
        """Add the changes that were made to the state before the step, outside any action.

        Args:
            changes: The edits.
            are_overrides: False if the edits are the app's initial state, whose values get no
                searchable attributes.
        """
        self._parts[names.EDITS] = edits = Patch(self.settings, changes)
        self._overrides = edits.operations if are_overrides else ()
        if edits.has_types:
            self._set_types("edits", edits.types())

    def add_diff(self, changes: list[Change]) -> None:
        """Add the changes that the step's action made to the state."""
        self._parts[names.DIFF] = self._diff = Patch(self.settings, changes)
        self.changed_keys = frozenset([change.path[0] for change in changes])
        if self._diff.has_types:
            self._set_types("diff", self._diff.types())

    @property
    def diff_size(self) -> int:
        """The approximate bytes of the step's whole diff."""
        return 0 if self._diff is None else self._diff.size

    def add_inputs(self, inputs: Mapping[str, Any]) -> None:
        """Add the inputs that the step's action takes."""
        if self.settings.keys_only:
            types = {"": f"{UNKNOWN} keys only"}
        else:
            self._parts[names.INPUTS] = document = Document(self.settings, inputs)
            types = document.types()
        if types:
            self._set_types("inputs", grouped(types))

    def hide_copies_in_inputs(self) -> None:
        """Hide an input that the step has since stored under a secret name."""
        part = self._parts.get(names.INPUTS)
        if isinstance(part, Document):
            part.hide_copies(self.settings)

    def hide_copies_in_logged(self) -> None:
        """Hide the secrets that `settings` has learned since the attributes were logged."""
        for name, part in self._parts.items():
            if name in self._logged_names and isinstance(part, Document):
                part.hide_copies(self.settings)

    def locate_hidden_inputs(self, inputs: Mapping[str, Any], state: Mapping[str, Any]) -> None:
        """Note where `state` holds each redacted input. A replay can read it from a checkpoint."""
        part = self._parts.get(names.INPUTS)
        if not isinstance(part, Document) or type(part.tree) is not dict:
            return
        pointers = {}
        for name, tree in part.tree.items():
            original = inputs.get(name)
            if type(original) is not str or len(original) > _LONGEST_LOCATED_INPUT:
                continue
            if as_plain_json(tree) != original:
                pointer = self.find_in_changed_keys(original, state)
                if pointer:
                    pointers[name] = pointer
        if pointers:
            self._set_types("inputs_at", pointers)

    def find_in_changed_keys(self, text: str, state: Mapping[str, Any]) -> str | None:
        """Return the pointer at which the step put `text` into `state`, if a search finds one."""
        changed = {key: state.get(key) for key in sorted(map(str, self.changed_keys))}
        return find_text(text, changed, view, self.settings.redactor.is_clean_name)

    def add_error(self, error: BaseException) -> None:
        """Note the module and the class of the step's error.

        The `error.type` attribute has no module, and libraries have their own `ConnectionError`.
        """
        self._set_types("error", f"{type(error).__module__}:{type(error).__qualname__}")
        if self.settings.keys_only:
            self._set_types("message", f"{UNKNOWN} keys only")

    def add_record(self, name: str, record: Any, is_redacted: bool = False) -> None:
        """Add an attribute whose JSON data is redacted already, such as the record of the calls."""
        self._parts[name] = Verbatim(self.settings, record, is_redacted)

    def _set_types(self, section: str, types: Any) -> None:
        self._types = {**self._types, section: types}
        self._parts[names.TYPES] = Verbatim(self.settings, self._types)

    def add_unused_inputs(self, inputs: Mapping[str, Any]) -> None:
        """Add the inputs of a run that none of its steps took."""
        if self.settings.keys_only:
            inputs = dict.fromkeys(inputs, HIDDEN)
        self._parts[names.UNUSED_INPUTS] = Document(self.settings, inputs)

    def add_result(self, result: Any, state: Mapping[str, Any]) -> None:
        """Add the result of the step's action. `state` is the state after the step."""
        if not self.settings.keys_only:
            self._parts[names.RESULT] = Result(self.settings, result, state)

    def add_graph(self, graph: Document) -> None:
        """Add the transitions of the app's graph."""
        self._parts[names.GRAPH] = graph

    def log(self, attributes: Mapping[Any, Any], are_in_call_record: bool = False) -> None:
        """Add attributes that the user's code has logged.

        Args:
            attributes: The values by name. A name that we use ourselves gets the prefix `user.`.
            are_in_call_record: True if the step's record of external calls has these values in
                full, so that a short preview is enough here.
        """
        settings = self.settings
        for key, value in conceal(settings.redactor.grade, dict(attributes)).items():
            name = _TRACE_ATTRIBUTE_NAMES.get(key, safe_name(settings.redactor, str(key)) or "_")
            if name is None:
                continue
            if name.startswith(_RESERVED_PREFIXES):
                name = f"user.{name}"
            if name not in self._logged_names and len(self._logged_names) >= self._max_logged:
                self._omitted_attributes += 1
                continue
            self._logged_names |= {name}
            if settings.keys_only and key not in _TRACE_ATTRIBUTE_NAMES:
                value = HIDDEN
            part = Document(settings, value, str(key))
            if are_in_call_record:
                part.keep_only_preview(_CALL_VALUE_PREVIEW_BYTES)
            self._parts[name] = part

    def add_to(self, output: Output) -> None:
        """Add the step's diff and result to `output`."""
        result = self._parts.get(names.RESULT)
        result_tree = result.tree if isinstance(result, Document) else None
        output.add(self._diff.operations if self._diff else (), result_tree)

    def logged(self) -> dict[str, Any]:
        """Return the rendered value of each logged attribute, by name."""
        if not self._logged_names:
            return {}
        return {
            name: part.tree
            for name, part in self._parts.items()
            if isinstance(part, Document) and name in self._logged_names
        }

    def secrets(self) -> list[Any]:
        """Return the values that were hidden in logged attributes, inputs and results."""
        documents = [part for part in self._parts.values() if isinstance(part, Document)]
        return [secret for document in documents for secret in document.secrets]

    def attributes(self, room: int, limit: int) -> Attributes:
        """Return the parts as attributes, with flags for what was redacted or truncated.

        Args:
            room: The bytes that the attributes may take together.
            limit: The bytes that one attribute may take.
        """
        attributes: Attributes = {}
        room -= _RESERVED_BYTES
        if self._diff is not None:
            operations = (*self._diff.operations, *self._overrides)
            room -= add_searchable_attributes(
                attributes, self.settings.redactor, self.changed_keys, operations, room
            )
        total_size, is_over_limit = 0, False
        for name, part in self._parts.items():
            total_size += part.size + size(name) + ENTRY_OVERHEAD
            is_over_limit |= part.size > limit
        if total_size > room or is_over_limit:
            self._truncate_parts(room, limit)

        for name, part in self._parts.items():
            if part.value is None:
                self._omitted_attributes += 1
            else:
                attributes[name] = part.value
            if part.redacted:
                attributes[names.REDACTED] = True
            if part.truncated:
                attributes[names.TRUNCATED] = True
            if part.omitted_changes:
                omitted_so_far = attributes.get(names.OMITTED_CHANGES, 0)
                attributes[names.OMITTED_CHANGES] = omitted_so_far + part.omitted_changes
        if self._omitted_attributes:
            attributes[names.OMITTED_ATTRIBUTES] = self._omitted_attributes
        if self._omitted_attributes or self.is_incomplete or names.OMITTED_KEYS in attributes:
            attributes[names.TRUNCATED] = True
        return attributes

    def _truncate_parts(self, room: int, limit: int) -> None:
        """Divide `room` bytes among the parts, and truncate each part that exceeds its share."""
        has_continuations = self.settings.max_step_bytes > min(self.settings.max_bytes, limit)
        overheads = {name: size(name) + ENTRY_OVERHEAD for name in self._parts}
        claims = {}
        for name, part in self._parts.items():
            is_patch = isinstance(part, Patch)
            wanted = min(part.size, limit)
            if has_continuations and part.can_continue and part.min_size > min(room, limit):
                # The part will be continued whatever its share, so it claims only a preview.
                wanted = min(wanted, room // 2 if is_patch else PREVIEW_BYTES)
            claims[name] = Claim(wanted + overheads[name], _PATCH_WEIGHT if is_patch else 1)

        for name, share in divide_room(room, claims).items():
            part = self._parts[name]
            allowed = share - overheads[name]
            if isinstance(part, Patch):
                allowed = max(allowed, len("[]"))
            if part.size <= allowed:
                continue
            target = allowed
            if has_continuations and part.can_continue:
                target = min(PREVIEW_BYTES, allowed)
            # The part is copied, because all the runs of an app share one document for the graph.
            part = self._parts[name] = copy.copy(part)
            part.truncate(target, allowed)

    def continuations(
        self, attributes: Attributes, app_attributes: Attributes, room: int, limit: int
    ) -> list[Attributes]:
        """Return the attributes of the child spans that carry the truncated parts in full.

        Args:
            attributes: What `self.attributes` returned. The continued parts get listed in it.
            app_attributes: The attributes that identify the app, which each child span repeats.
            room: The same value that `self.attributes` was given.
            limit: The bytes that one attribute may take.
        """
        parts, max_bytes = self._parts, self.settings.max_bytes
        previewed = [name for name, part in parts.items() if part.is_preview and part.can_continue]
        if not previewed or limit < _MIN_PIECE_BYTES:
            return []
        flags = {names.CONTINUED: tuple(previewed), names.REDACTED: True}
        span_bytes = max_bytes - room + otlp_size(attributes | flags)
        step_bytes_left = self.settings.max_step_bytes - span_bytes
        splitter = Splitter(app_attributes, max_bytes, limit, step_bytes_left)

        # The patches go first, and the documents share what is left, the smallest first.
        previewed.sort(key=lambda name: (isinstance(parts[name], Document), parts[name].min_size))
        # A large state must not cost the step its token counts, which take little room.
        counts = names.MODEL_CALLS
        if counts in previewed and parts[counts].size <= step_bytes_left * _SHARE_FOR_COUNTS:
            previewed.sort(key=lambda name: name != counts)
        continued = []
        for name in previewed:
            text = parts[name].continuation(splitter.room) if splitter.room > 0 else None
            if text:
                splitter.add(name, text)
                continued.append(name)
            elif parts[name].omitted_changes:
                # The span has one count of omitted changes. If only the other patch were
                # continued, a reader would think that it had omitted them, and so has them now.
                return []
        if continued:
            attributes[names.CONTINUED] = tuple(continued)
        if any(parts[name].redacted for name in continued):
            attributes[names.REDACTED] = True
        return splitter.pieces
