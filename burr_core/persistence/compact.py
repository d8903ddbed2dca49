"""The compact format, version 1: a row is a snapshot, or the edits since the row before.

A snapshot is the JSON that the plain table would hold. Edits are a JSON list of
`[op, path, value]` on that JSON, where op is add, replace, remove or order.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from burr_core import serde
from burr_core.serde.dispatch import is_plain_dict, is_plain_text
from burr_core.state import State
from burr_core.state.diff import Change, Shadow

# A snapshot is due when replay would read over three times the state. Sizes are in bytes.
_REPLAY_FACTOR = 3
_REPLAY_ALLOWANCE = 16_384
_COST_OF_A_ROW = 256

dumps = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


class Row(NamedTuple):
    sequence_id: int
    position: str
    status: str
    base: int | None
    """The sequence id that the edits apply to. None for a snapshot."""
    body: str

    def checksum(self, app_id: str) -> int:
        return zlib.crc32(self.body.encode(), zlib.crc32(dumps([app_id, *self[:-1]]).encode()))


class Replayed(NamedTuple):
    document: dict[str, Any]
    cost: int


def replay(app_id: str, stored: Iterable[tuple[Any, ...]], sequence_id: int) -> Replayed:
    """The state's JSON at a step, from the rows since a snapshot, each followed by its checksum."""
    document: dict[str, Any] = {}
    cost, previous = 0, None
    for *columns, checksum in stored:
        row = Row(*columns)
        if not isinstance(row.body, str) or row.checksum(app_id) != checksum:
            raise ValueError(f"the row of step {row.sequence_id} fails its checksum")
        if row.base != previous:
            raise ValueError(f"the row of step {row.base}, which it builds on, is missing")
        if row.base is None:
            document = json.loads(row.body)
        else:
            cost += len(row.body) + _COST_OF_A_ROW
            for edit in json.loads(row.body):
                _apply(document, *edit)
        previous = row.sequence_id
    if previous != sequence_id:
        raise ValueError("its row is missing")
    return Replayed(document, cost)


def _apply(target: Any, op: str, path: list[Any], value: Any = None) -> None:
    for step in path if op == "order" else path[:-1]:
        target = target[step]
    if op == "order":
        for key in value:
            target[key] = target.pop(key)
    elif op == "remove":
        del target[path[-1]]
    elif op == "add" and isinstance(target, list):
        target.insert(len(target) if path[-1] == "-" else path[-1], value)
    else:
        target[path[-1]] = value


class _Encoded(NamedTuple):
    """A value that is JSON data already, to be compared and replaced as a whole."""

    data: Any


class Writer:
    """Follows one app, and turns its next state into a row's body."""

    def __init__(self, serde_kwargs: Mapping[str, Any], previous: Replayed) -> None:
        self._serde_kwargs = serde_kwargs
        self._cost, self._measure_at = previous.cost, _REPLAY_ALLOWANCE
        self._shadow = Shadow(
            lambda data: dumps(_bare(data)), exact=True, is_plain_dict=is_plain_dict
        )
        self._shadow.update(
            {
                key: _Encoded(data) if serde.has_field_serde(key) else data
                for key, data in previous.document.items()
            }
        )
        self._shadow.view = lambda value: dumps(self._serialize(value))

    def edits(self, state: State[Any]) -> str | None:
        """The edits that lead to `state`, or None if a snapshot is due."""
        values = state.get_all()
        if not all(map(is_plain_text, values)):
            return None
        for key in filter(serde.has_field_serde, values):
            values[key] = _Encoded(serde.serialize_field(key, values[key], **self._serde_kwargs))
        body = dumps([self._edit(change) for change in self._shadow.update(values)])
        self._cost += len(body) + _COST_OF_A_ROW
        if self._cost > self._measure_at:  # at growing intervals, as it costs a full dump
            size = len(dumps(state.serialize(**self._serde_kwargs)))
            limit = _REPLAY_FACTOR * size + _REPLAY_ALLOWANCE
            if self._cost > limit:
                return None
            self._measure_at = max(limit, self._cost * 5 // 4)
        return body

    def _serialize(self, value: Any) -> Any:
        return (
            value.data if type(value) is _Encoded else serde.serialize(value, **self._serde_kwargs)
        )

    def _edit(self, change: Change) -> list[Any]:
        if change.op == "remove":
            return [change.op, change.path]
        return [change.op, change.path, self._serialize(change.live)]


def _bare(data: Any) -> Any:
    return data.data if type(data) is _Encoded else data
