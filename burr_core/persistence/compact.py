"""Writes and reads version 1 of the compact checkpoint format, which `compact=True` selects.

The plain table holds the whole state in every row. In the compact table, a row's body is one of:

- A snapshot: the whole serialized state, as the same JSON that the plain table would hold.
- Edits: a JSON list of `[op, path, value]` to apply to the serialized state of the row before.
  `op` is "add", "replace", "remove" (which has no value) or "order" (which reorders a dict's keys).

A load reads the latest snapshot and applies the edits after it. The bytes that it must read are
called the read cost, and a new snapshot is written when that cost passes about twice the state's
size. This module runs no SQL: `rows` and `sql` do that.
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
from burr_core.state.diff import Change, ChangeTracker

# A snapshot is due when the read cost exceeds the state's size times the factor, plus the slack.
_READ_COST_FACTOR = 2
_READ_COST_SLACK_BYTES = 16_384
# Each row adds this much to the read cost, beside the length of its body.
_ROW_OVERHEAD_BYTES = 256
# Once a snapshot may be due, the state is measured each time the read cost grows by this factor.
_GROWTH_BETWEEN_SIZE_CHECKS = 1.25

dumps = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
_quoted = functools.lru_cache(maxsize=256)(dumps)  # A load quotes the same few names for each row.
# Unlike `json.loads`, this does not check for stray text around the JSON. The checksum covers that.
_parse_json = json.JSONDecoder().raw_decode


class Row(NamedTuple):
    """The columns that describe one step. A row of the plain table uses this with no `base`."""

    sequence_id: int
    position: str
    status: str
    base: int | None
    """The sequence id of the row that the edits apply to, or None if the body is a snapshot."""
    body: str
    """The JSON text of the snapshot or of the edits."""

    def checksum(self, app_id: str) -> int:
        """Return the CRC-32 of a JSON list of the app id and the other columns, then the body."""
        sequence_id, position, status, base, body = self
        columns = (
            f"[{_quoted(app_id)},{sequence_id},{_quoted(position)},{_quoted(status)},"
            f"{'null' if base is None else base}]"
        )
        return zlib.crc32(body.encode(), zlib.crc32(columns.encode()))


class StoredState(NamedTuple):
    """The serialized state at one step, with the sizes that decide when a snapshot is due."""

    document: dict[str, Any]
    """The state as JSON data, in the form that `State.serialize` returns."""
    snapshot_id: int
    """The sequence id of the latest snapshot at or before the step."""
    snapshot_size: int
    read_cost: int
    """The bytes that a load reads to get this state: the snapshot and the edits after it."""


def rebuild_state(app_id: str, rows: Iterable[tuple[Any, ...]], sequence_id: int) -> StoredState:
    """Rebuild the serialized state at a step by applying edits to a snapshot.

    Args:
        app_id: The id of the app, which is part of each row's checksum.
        rows: The rows from the snapshot to the step, in order. Each is a tuple of the fields of
            `Row`, followed by the stored checksum.
        sequence_id: The step to rebuild, which must be the last of the rows.

    Raises:
        ValueError: A row is damaged or missing.
    """
    document: dict[str, Any] = {}
    snapshot_id = snapshot_size = read_cost = 0
    previous_id = None
    for columns in rows:
        row = Row._make(columns[:-1])
        if not isinstance(row.body, str) or row.checksum(app_id) != columns[-1]:
            raise ValueError(f"the row of step {row.sequence_id} does not match its checksum")
        if row.base != previous_id:
            raise ValueError(
                f"step {row.sequence_id} is stored as changes to step {row.base}, "
                "whose row is missing"
            )
        if row.base is None:
            document = _parse_json(row.body)[0]
            snapshot_id, snapshot_size = row.sequence_id, len(row.body)
        else:
            for edit in _parse_json(row.body)[0]:
                _apply_edit(document, *edit)
        read_cost += len(row.body) + _ROW_OVERHEAD_BYTES
        previous_id = row.sequence_id
    if previous_id != sequence_id:
        raise ValueError("the row of that step is missing")
    return StoredState(document, snapshot_id, snapshot_size, read_cost)


def _apply_edit(document: Any, op: str, path: list[Any], value: Any = None) -> None:
    """Apply one edit to `document` in place. In a path, "-" means the end of a list."""
    # The path of "order" leads to the dict itself. Other paths lead to an item in a container.
    container_path = path if op == "order" else path[:-1]
    container = document
    for key in container_path:
        container = container[key]
    if op == "order":
        for key in value:
            container[key] = container.pop(key)
    elif op == "remove":
        del container[path[-1]]
    elif op == "add" and isinstance(container, list):
        if path[-1] == "-":
            container.append(value)
        else:
            container.insert(path[-1], value)
    else:
        container[path[-1]] = value


class _AlreadySerialized(NamedTuple):
    """The JSON data of a state key that has its own serializer, from `register_field_serde`.

    The wrapper keeps the data from being serialized twice, and makes a diff replace it whole.
    """

    data: Any


class RowWriter:
    """An encoder that turns each new state of one app into the body of a compact row.

    It remembers the previous state in a `ChangeTracker`, which finds what has changed. Encoding a
    state updates that memory, so a writer must be discarded if the encoding or the insert fails.

    Args:
        serde_kwargs: The keywords to pass to serializers.
        previous: The app's newest stored state. Without it, the first row is a snapshot.
    """

    def __init__(
        self, serde_kwargs: Mapping[str, Any], previous: StoredState | None = None
    ) -> None:
        self._serde_kwargs = serde_kwargs
        self._tracker: ChangeTracker | None = None
        self.snapshot_id = self._snapshot_size = self._read_cost = 0
        if previous is not None:
            self._start_from(previous)

    def _start_from(self, stored: StoredState) -> None:
        """Make `stored` the state that the next edits are relative to.

        The tracker is filled from the stored JSON data and not from deserialized values. Edits
        apply to that data, and a loaded value does not always serialize back to the same data.
        """
        # A tracker calls its view to compare anything that is not plain JSON. While it is being
        # filled the values are serialized already, so this first view only turns them into text.
        tracker = ChangeTracker(
            lambda data: dumps(_unwrap(data)),
            exact=True,
            is_plain_dict=is_plain_dict,
            type_identity=lambda value: None,  # The stored form has the type's tag already.
        )
        values = {
            key: _AlreadySerialized(data) if serde.has_field_serde(key) else data
            for key, data in stored.document.items()
        }
        self._tracker = None
        _, self.snapshot_id, self._snapshot_size, self._read_cost = stored
        # A state that is nested too deeply gets no tracker, and then every row is a snapshot.
        with contextlib.suppress(RecursionError):
            tracker.update(values)
            # From now on the view gets live values. It is not a method, because the reference
            # cycle would keep a whole state in memory until the garbage collector ran.
            tracker.viewer.view = functools.partial(_serialize_to_text, self._serde_kwargs)
            self._tracker = tracker

    def fill_body(self, row: Row, state: State[Any]) -> Row:
        """Return `row` with a body that stores `state`.

        The body is normally the edits since the step in `row.base`. If a snapshot is due, or the
        edits cannot be found, the body is a snapshot and the returned row's `base` is None.
        """
        previous_cost, edits = self._read_cost, None
        # If the diff fails, a snapshot is always correct. If a value cannot be stored at all,
        # serializing the snapshot raises an error that names the key.
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            edits = self._encode_edits(state)
        if edits is not None:
            self._read_cost += len(edits) + _ROW_OVERHEAD_BYTES
            if self._cost_bucket(self._read_cost) == self._cost_bucket(previous_cost):
                return row._replace(body=edits)
        document = state.serialize(**self._serde_kwargs)
        snapshot = dumps(document)
        if edits is not None and self._read_cost <= _max_read_cost(len(snapshot)):
            return row._replace(body=edits)
        size = len(snapshot)
        self._start_from(StoredState(document, row.sequence_id, size, size + _ROW_OVERHEAD_BYTES))
        return row._replace(base=None, body=snapshot)

    def _cost_bucket(self, read_cost: int) -> int:
        """Return a number that identifies the range of read costs that `read_cost` falls in.

        To know whether a snapshot is due, the writer must serialize the whole state and measure
        it. That is slow, so it does so only when the cost enters a new bucket. The bucket depends
        on the stored rows alone, so a new process does not measure any more often.
        """
        if read_cost > _max_read_cost(self._snapshot_size):
            # These buckets are negative to keep them apart from the ones below.
            return -math.floor(math.log(read_cost, _GROWTH_BETWEEN_SIZE_CHECKS))
        # No snapshot is due unless the state has shrunk, so measure only when the edits double.
        cost_of_edits = read_cost - self._snapshot_size
        return (cost_of_edits // _READ_COST_SLACK_BYTES).bit_length()

    def _encode_edits(self, state: State[Any]) -> str | None:
        """Return the edits since the previous state as JSON, or None if a snapshot is needed."""
        values = state.get_all()
        if self._tracker is None or not all(map(is_plain_text, values)):
            return None
        for key in filter(serde.has_field_serde, values):
            data = serde.serialize_field(key, values[key], **self._serde_kwargs)
            values[key] = _AlreadySerialized(data)
        return dumps([self._edit_for(change) for change in self._tracker.update(values)])

    def _edit_for(self, change: Change) -> list[Any]:
        if change.op == "remove":
            return [change.op, change.path]
        return [change.op, change.path, _serialize(self._serde_kwargs, change.live)]


def _serialize(serde_kwargs: Mapping[str, Any], value: Any) -> Any:
    if type(value) is _AlreadySerialized:
        return value.data
    return serde.serialize(value, **serde_kwargs)


def _serialize_to_text(serde_kwargs: Mapping[str, Any], value: Any) -> str:
    return dumps(_serialize(serde_kwargs, value))


def _unwrap(data: Any) -> Any:
    if type(data) is _AlreadySerialized:
        return data.data
    return data


def _max_read_cost(state_size: int) -> int:
    """Return the read cost above which a state of this many bytes needs a new snapshot."""
    return _READ_COST_FACTOR * state_size + _READ_COST_SLACK_BYTES
