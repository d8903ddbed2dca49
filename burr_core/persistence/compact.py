"""The compact format, version 1: a row is a snapshot, or the edits since the row before.

A snapshot is the JSON that the plain table would hold. Edits are a JSON list of
`[op, path, value]` on that JSON, where op is add, replace, remove or order.
"""

from __future__ import annotations

import contextlib
import functools
import json
import math
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from burr_core import serde
from burr_core.serde.dispatch import is_plain_dict, is_plain_text
from burr_core.state import State
from burr_core.state.diff import Change, Shadow

# A snapshot is due when replay would read over twice the state. Sizes are in bytes.
_REPLAY_FACTOR = 2
_REPLAY_ALLOWANCE = 16_384
_COST_OF_A_ROW = 256
_MEASURED_EVERY = 1.25  # times the cost

dumps = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
_parse = json.JSONDecoder().raw_decode  # a checksum has vouched for what `loads` would check


class Row(NamedTuple):
    sequence_id: int
    position: str
    status: str
    base: int | None
    """The sequence id that the edits apply to. None for a snapshot."""
    body: str

    def checksum(self, app_id: str) -> int:
        """Of the JSON of the app id and the other columns, followed by the body."""
        sequence_id, position, status, base, body = self
        columns = (
            f"[{dumps(app_id)},{sequence_id},{dumps(position)},{dumps(status)},"
            f"{'null' if base is None else base}]"
        )
        return zlib.crc32(body.encode(), zlib.crc32(columns.encode()))


class Replayed(NamedTuple):
    document: dict[str, Any]
    snapshot_id: int
    snapshot_size: int
    cost: int
    """What a load has to read for it: the snapshot, and the edits since."""


def replay(app_id: str, stored: Iterable[tuple[Any, ...]], sequence_id: int) -> Replayed:
    """The state's JSON at a step, from the rows since a snapshot, each followed by its checksum."""
    document: dict[str, Any] = {}
    since, size, cost, previous = 0, 0, 0, None
    for columns in stored:
        row = Row._make(columns[:-1])
        if not isinstance(row.body, str) or row.checksum(app_id) != columns[-1]:
            raise ValueError(f"the row of step {row.sequence_id} fails its checksum")
        if row.base != previous:
            raise ValueError(f"the row of step {row.base}, which it builds on, is missing")
        if row.base is None:
            document, since, size = _parse(row.body)[0], row.sequence_id, len(row.body)
        else:
            for edit in _parse(row.body)[0]:
                _apply(document, *edit)
        cost += len(row.body) + _COST_OF_A_ROW
        previous = row.sequence_id
    if previous != sequence_id:
        raise ValueError("its row is missing")
    return Replayed(document, since, size, cost)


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
    """Follows one app, and turns its next state into a row. After an error it is of no use."""

    def __init__(self, serde_kwargs: Mapping[str, Any], previous: Replayed | None = None) -> None:
        self._serde_kwargs = serde_kwargs
        self._shadow: Shadow | None = None
        self.snapshot_id = self._snapshot_size = self._cost = 0
        if previous is not None:
            self._start_from(previous)

    def _start_from(self, stored: Replayed) -> None:
        """The mirror is of what is stored, which is not always what a load makes of it."""
        shadow = Shadow(
            lambda data: dumps(_bare(data)),
            exact=True,
            is_plain_dict=is_plain_dict,
            view_names_types=True,
        )
        values = {
            key: _Encoded(data) if serde.has_field_serde(key) else data
            for key, data in stored.document.items()
        }
        self._shadow = None
        _, self.snapshot_id, self._snapshot_size, self._cost = stored
        with contextlib.suppress(RecursionError):  # then every row is a snapshot
            shadow.update(values)
            # A view that held the writer would keep a whole state alive until a collection.
            shadow.view = functools.partial(_as_text, self._serde_kwargs)
            self._shadow = shadow

    def filled(self, row: Row, state: State[Any]) -> Row:
        """The row with the edits that lead to `state` from its `base`, or else as a snapshot."""
        cost_before, edits = self._cost, None
        # A snapshot is always right, and if a value cannot be stored it names the field.
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            edits = self._edits(state)
        if edits is not None:
            self._cost += len(edits) + _COST_OF_A_ROW
            if self._milestone(self._cost) == self._milestone(cost_before):
                return row._replace(body=edits)
        document = state.serialize(**self._serde_kwargs)
        snapshot = dumps(document)
        if edits is not None and self._cost <= _most_read(len(snapshot)):
            return row._replace(body=edits)
        size = len(snapshot)
        self._start_from(Replayed(document, row.sequence_id, size, size + _COST_OF_A_ROW))
        return row._replace(base=None, body=snapshot)

    def _milestone(self, cost: int) -> int:
        """Measuring the state takes a full dump, so it is done only when this number changes.

        It follows from the stored rows alone, so a new process does not measure any more often.
        """
        if cost > _most_read(self._snapshot_size):
            return -math.floor(math.log(cost, _MEASURED_EVERY))
        # No snapshot is due unless the state has shrunk, so look only when the edits double.
        return ((cost - self._snapshot_size) // _REPLAY_ALLOWANCE).bit_length()

    def _edits(self, state: State[Any]) -> str | None:
        values = state.get_all()
        if self._shadow is None or not all(map(is_plain_text, values)):
            return None
        for key in filter(serde.has_field_serde, values):
            values[key] = _Encoded(serde.serialize_field(key, values[key], **self._serde_kwargs))
        return dumps([self._edit(change) for change in self._shadow.update(values)])

    def _edit(self, change: Change) -> list[Any]:
        if change.op == "remove":
            return [change.op, change.path]
        return [change.op, change.path, _serialized(self._serde_kwargs, change.live)]


def _serialized(serde_kwargs: Mapping[str, Any], value: Any) -> Any:
    return value.data if type(value) is _Encoded else serde.serialize(value, **serde_kwargs)


def _as_text(serde_kwargs: Mapping[str, Any], value: Any) -> str:
    return dumps(_serialized(serde_kwargs, value))


def _bare(data: Any) -> Any:
    return data.data if type(data) is _Encoded else data


def _most_read(state_size: int) -> int:
    return _REPLAY_FACTOR * state_size + _REPLAY_ALLOWANCE
