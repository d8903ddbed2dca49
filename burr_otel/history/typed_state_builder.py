"""Rebuilds states from spans together with the types of their values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from burr_core.serde.type_names import UNKNOWN
from burr_core.state.copies import own_copy
from burr_otel import names
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.patches import Operation, Path, Recorded, is_excluded, top_level_key
from burr_otel.history.recorded_values import ABSENT, Known, Value, is_cut, texts_in
from burr_otel.history.state_builder import KnownState, RecordedStep, StateBuilder
from burr_otel.notation.text import pointer_keys, pointer_step
from burr_otel.notation.types import Types, ungrouped

_KEPT_BY_APACHE_BURR = "model", UNKNOWN


@dataclass
class _Node:
    """The types at and below one place. An index is kept as text, as a pointer has it."""

    name: str | None = None
    below: dict[str, _Node] = field(default_factory=dict)

    def at(self, keys: list[str]) -> _Node:
        node = self
        for key in keys:
            node = node.below.setdefault(key, _Node())
        return node

    def listed(self, pointer: str = "") -> Iterator[tuple[str, str]]:
        if self.name is not None:
            yield pointer, self.name
        for key, node in self.below.items():
            yield from node.listed(pointer + pointer_step(key))


def recorded_types(step: RecordedStep) -> dict[str, Any] | str:
    """Return the step's `burr.types`.

    If they are not known, return the word that says why in a type name: `old` or `lost`.
    """
    if step[names.SCOPE_VERSION_ATTRIBUTE] is None:
        return "old"
    found, loss = step.document(names.TYPES)
    if found is None and step[names.TYPES] is None and not step[names.OMITTED_ATTRIBUTES]:
        return {}
    is_whole = not step[names.TRUNCATED] or not any(is_cut(text) for _, text in texts_in(found))
    return found if type(found) is dict and is_whole and loss is None else "lost"


class TypeTrackingBuilder(StateBuilder):
    """A `StateBuilder` that also keeps track of the type at each place in the state."""

    def __init__(self) -> None:
        super().__init__()
        self._types = _Node()

    def known(self) -> KnownState:
        """Return the state with its gaps and its types. The state is not copied."""
        return super().known()._replace(types=dict(self._types.listed()))

    def _patches(self, step: RecordedStep) -> tuple[Recorded, Recorded]:
        patches, recorded = step.recorded(), recorded_types(step)
        for part, patch in zip(("edits", "diff"), patches, strict=True):
            try:
                listed = () if isinstance(recorded, str) else recorded.get(part, ())
                tables = {(path, n): ungrouped(table) for path, n, table in listed}
            except (TypeError, ValueError, AttributeError):
                recorded, tables = "lost", {}
            seen = Counter[str]()
            for operation in patch.operations or ():
                path = operation["path"]
                operation["types"] = tables.get((path, seen[path]), {})
                seen[path] += 1
                if isinstance(recorded, str):
                    operation["types"] = _all_unknown(operation, recorded)
        return patches

    def _note_change(self, path: Path, operation: Operation, is_in_list: bool) -> None:
        super()._note_change(path, operation, is_in_list)
        keys = list(map(str, path))
        if not keys:
            self._types = _Node()
        elif (holder := self._find(keys[:-1])) is not None:
            shift = {"add": 1, "remove": -1}.get(operation["op"], 0) if is_in_list else 0
            if shift != 1:
                holder.below.pop(keys[-1], None)
            if shift and not operation["path"].endswith("/-"):
                holder.below = {
                    str(int(index) + shift * (int(index) >= int(keys[-1]))): node
                    for index, node in holder.below.items()
                }
        for pointer, name in operation["types"].items():
            self._types.at(keys + pointer_keys(pointer)).name = name

    def _find(self, keys: list[str]) -> _Node | None:
        node: _Node | None = self._types
        for key in keys:
            node = node and node.below.get(key)
        return node


class TypedStateBuilder(TypeTrackingBuilder):
    """With `is_apache`, a value that its stores do not keep is unknown after a resume."""

    def __init__(self, is_apache: bool = False) -> None:
        super().__init__()
        self._is_apache = is_apache
        self._values: dict[str, Value] = {}
        self._seen_state = self.state

    def typed(self) -> Known:
        """The state as it stands. It is not changed by later steps."""
        if self._seen_state is not self.state:  # it was forgotten, or replaced whole
            self._values, self._seen_state = {}, self.state
        keys = {*self.state, *self.inexact_keys}
        for key in keys - self._values.keys():
            self._values[key] = self._value(key)
        values = {key: self._values[key] for key in (*self.state, *keys - self.state.keys())}
        return Known(values, self.lacks_keys)

    def _value(self, key: str) -> Value:
        gaps = {
            "".join(pointer_step(str(part)) for part in place[1:]): gap
            for place, gap in self._gaps.get(key, {}).items()
        }
        if key not in self.state:
            return Value(key, ABSENT, {}, gaps)
        types = dict(self._types.below[key].listed()) if key in self._types.below else {}
        value = Value(key, own_copy({"": self.state[key]})[""], types, gaps)
        return value.with_unknown_types_as_gaps(GapKind.KEY_UNKNOWN)

    def _patches(self, step: RecordedStep) -> tuple[Recorded, Recorded]:
        if self._is_apache and step[names.ORIGIN_KIND]:
            self._forget_stored_types()
        return super()._patches(step)

    def _note_change(self, path: Path, operation: Operation, is_in_list: bool) -> None:
        operation["types"] = operation["types"] | _excluded_in(operation.get("value"))
        self._values.pop(top_level_key(operation) or "", None)
        super()._note_change(path, operation, is_in_list)

    def _forget_stored_types(self) -> None:
        for key, node in self._types.below.items():
            outermost = (node.name,) if node.name else (one.name for one in node.below.values())
            if not all(str(name).startswith(_KEPT_BY_APACHE_BURR) for name in outermost):
                node.name = f"{UNKNOWN} resumed"
                self._values.pop(key, None)

    def _leave_out(self, key: str, gap: Gap) -> None:
        super()._leave_out(key, gap)
        self._values.pop(key, None)


def _all_unknown(operation: Operation, cause: str) -> Types:
    """Only null, true and false can be of no other type."""
    value = operation.get("value")
    if not operation["path"] and type(value) is dict:
        return {pointer_step(key): f"{UNKNOWN} {cause}" for key in value}
    return {} if value is None or type(value) is bool else {"": f"{UNKNOWN} {cause}"}


def _excluded_in(value: Any) -> Types:
    if type(value) not in (str, list, dict):
        return {}
    texts = texts_in(value)
    return {p: f"{UNKNOWN} excluded" for p, text in texts if text[:1] == "<" and is_excluded(text)}
