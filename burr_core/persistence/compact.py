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
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from burr_core import serde
from burr_core.serde.dispatch import is_plain_dict, is_plain_text
from burr_core.state import State
from burr_core.state.changes import Change
from burr_core.state.comparison import Comparison
from burr_core.state.frozen import FrozenValues
from burr_core.state.json_diff import JsonTracker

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


@dataclass
class StoredState:
    """The serialized state at one step, with what is known of the rows that it was built from."""

    document: dict[str, Any] = field(default_factory=dict)
    """The state as JSON data, in the form that `State.serialize` returns."""
    sequence_id: int | None = None
    """The step, or None before any row has been applied."""
    snapshot_id: int = 0
    """The sequence id of the latest snapshot at or before the step."""
    snapshot_size: int = 0
    read_cost: int = 0
    """The bytes that a load reads to get this state: the snapshot and the edits after it."""
    checksum_total: int = 0
    """The sum of those rows' checksums. It tells whether the database still has the same rows."""

    def count_row(self, row: Row, checksum: int) -> None:
        """Note that `document` now holds the state at `row`."""
        if row.base is None:
            self.snapshot_id, self.snapshot_size = row.sequence_id, len(row.body)
            self.read_cost = self.checksum_total = 0
        self.sequence_id = row.sequence_id
        self.read_cost += len(row.body) + _ROW_OVERHEAD_BYTES
        self.checksum_total += checksum

    def apply_rows(self, app_id: str, rows: Iterable[tuple[Any, ...]], sequence_id: int) -> None:
        """Bring this state forward to a step, in place. After an error it must be discarded.

        Args:
            app_id: The id of the app, which is part of each row's checksum.
            rows: The rows up to the step, in order. They begin with a snapshot, or with the row
                after this state. Each has the fields of `Row`, followed by the stored checksum.
            sequence_id: The step to reach.

        Raises:
            ValueError: A row is damaged or missing.
        """
        for columns in rows:
            row, checksum = Row._make(columns[:-1]), columns[-1]
            if not isinstance(row.body, str) or row.checksum(app_id) != checksum:
                raise ValueError(f"the row of step {row.sequence_id} does not match its checksum")
            if row.base is None:
                self.document = _parse_json(row.body)[0]
            elif row.base == self.sequence_id:
                for edit in _parse_json(row.body)[0]:
                    _apply_edit(self.document, *edit)
            else:
                raise ValueError(
                    f"step {row.sequence_id} is stored as changes to step {row.base}, "
                    "whose row is missing"
                )
            self.count_row(row, checksum)
        if self.sequence_id != sequence_id:
            raise ValueError("the row of that step is missing")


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


class _StoredComparison(Comparison):
    """Compares the stored form of a value with a live value, by serializing the live one."""

    tag = serde.KEY

    def __init__(self, serde_kwargs: Mapping[str, Any]) -> None:
        self._serde_kwargs = serde_kwargs

    def same_objects(self, knowns: list[Any], lives: list[Any]) -> bool:
        if type(lives[0]) is list:  # This could be long, and only a list would match it.
            return False
        data = list(map(self.serialize, lives))
        # Encoding is slow, but it makes a tuple in the data equal to the list that it is stored as.
        return Comparison().same(knowns, data) or dumps(knowns) == dumps(data)

    def serialize(self, value: Any) -> Any:
        """Return the stored form of a live value."""
        if type(value) is _AlreadySerialized:
            return value.data
        return serde.serialize(value, **self._serde_kwargs)


class _StoredStateTracker(JsonTracker):
    """Finds the edits that turn a serialized state into the serialized form of a live state.

    The mirror is the stored JSON data, and not the values that were loaded from it. Edits apply to
    that data, and a loaded value does not always serialize back to the same data.
    """

    def __init__(self, document: dict[str, Any], serde_kwargs: Mapping[str, Any]) -> None:
        self._comparison = _StoredComparison(serde_kwargs)
        super().__init__(document, self._comparison)

    def _mirror(self, value: Any, depth: int) -> Any:
        data = self._comparison.serialize(value)
        # Parsing gives exactly what another worker will read, and shares nothing with the app.
        return _parse_json(dumps(data))[0] if isinstance(data, list | dict) else data

    def _can_patch(self, mirror: Any, live: Any) -> bool:
        return type(live) is list or (serde.KEY not in mirror and is_plain_dict(live))


class RowWriter:
    """An encoder that turns each new state of one app into the body of a compact row.

    Encoding a state also brings `stored` up to date. So both must be discarded if the encoding or
    the insert fails.

    Args:
        serde_kwargs: The keywords to pass to serializers.
        stored: The app's newest stored state. Without it, the first row is a snapshot.
    """

    def __init__(self, serde_kwargs: Mapping[str, Any], stored: StoredState | None = None) -> None:
        self._serde_kwargs = serde_kwargs
        self.stored = stored or StoredState()
        self._tracker = _StoredStateTracker(self.stored.document, serde_kwargs)

    def fill_body(
        self, app_id: str, row: Row, state: State[Any], frozen: FrozenValues
    ) -> tuple[Row, int]:
        """Return `row` with a body that stores `state`, and the checksum of that row.

        The body is normally the edits since the step in `stored`. If a snapshot is due, or the
        edits cannot be found, the body is a snapshot and the row's `base` is None.
        """
        edits = None
        # If the diff fails, a snapshot is always correct. If a value cannot be stored at all,
        # serializing the snapshot raises an error that names the key.
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            edits = self._encode_edits(state, frozen)
        if edits is not None and not self._is_snapshot_due(len(edits)):
            row = row._replace(base=self.stored.sequence_id, body=edits)
        else:
            row = row._replace(base=None, body=dumps(state.serialize(**self._serde_kwargs)))
            self.stored.document = _parse_json(row.body)[0]
            self._tracker = _StoredStateTracker(self.stored.document, self._serde_kwargs)
        checksum = row.checksum(app_id)
        self.stored.count_row(row, checksum)
        return row, checksum

    def _is_snapshot_due(self, size_of_edits: int) -> bool:
        """Return whether a row with these edits would make a load read too much."""
        read_cost = self.stored.read_cost + size_of_edits + _ROW_OVERHEAD_BYTES
        if self._cost_bucket(read_cost) == self._cost_bucket(self.stored.read_cost):
            return False
        return read_cost > _max_read_cost(len(dumps(self.stored.document)))

    def _cost_bucket(self, read_cost: int) -> int:
        """Return a number that identifies the range of read costs that `read_cost` falls in.

        To know whether a snapshot is due, the writer must encode the whole state and measure
        it. That is slow, so it does so only when the cost enters a new bucket. The bucket depends
        on the stored rows alone, so a new process does not measure any more often.
        """
        if read_cost > _max_read_cost(self.stored.snapshot_size):
            # These buckets are negative to keep them apart from the ones below.
            return -math.floor(math.log(read_cost, _GROWTH_BETWEEN_SIZE_CHECKS))
        # No snapshot is due unless the state has shrunk, so measure only when the edits double.
        cost_of_edits = read_cost - self.stored.snapshot_size
        return (cost_of_edits // _READ_COST_SLACK_BYTES).bit_length()

    def _encode_edits(self, state: State[Any], frozen: FrozenValues) -> str | None:
        """Return the edits since the previous state as JSON, or None if a snapshot is needed."""
        values = state.get_all() | dict(frozen)
        if self.stored.sequence_id is None or not all(map(is_plain_text, values)):
            return None
        for key in filter(serde.has_field_serde, values):
            data = serde.serialize_field(key, values[key], **self._serde_kwargs)
            values[key] = _AlreadySerialized(data)
        return dumps(list(map(_edit_for, self._tracker.update(values, frozen))))


def _edit_for(change: Change) -> list[Any]:
    if change.op == "remove":
        return [change.op, change.path]
    if change.op == "order":
        return [change.op, change.path, change.live]
    return [change.op, change.path, change.new]


def _max_read_cost(state_size: int) -> int:
    """Return the read cost above which a state of this many bytes needs a new snapshot."""
    return _READ_COST_FACTOR * state_size + _READ_COST_SLACK_BYTES
