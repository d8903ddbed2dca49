"""Gives the state before and after each recorded step, from the spans and from checkpoints.

Spans may hold a value redacted or truncated, while a checkpoint (a row of the app's store) holds it
exactly. So a checkpoint is preferred if there is a store. A checkpoint has the state after a step.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

from burr_core.lifecycle import CHECKPOINT_METADATA_KEY
from burr_core.state import is_reserved
from burr_core.state.comparison import Comparison
from burr_otel import names
from burr_otel.history.apps import App, Step
from burr_otel.history.item_cache import ItemCache
from burr_otel.history.patches import top_level_key
from burr_otel.history.recorded_values import RecordedValue, RecordedValues
from burr_otel.history.typed_state_builder import TypedStateBuilder
from burr_otel.notation.media import without_media
from burr_otel.shown_values import stored_secrets

if TYPE_CHECKING:
    from burr_otel.reading.checkpoints import Store

_CACHED_ROWS = 5

ValueChooser = Callable[
    [dict[str, RecordedValue], RecordedValues, Iterable[str]], dict[str, RecordedValue]
]
"""Returns the state to use, given the checkpoint's, the spans' and `StateReader.secrets`."""


class StepStates(NamedTuple):
    """A recorded step with the states around it."""

    step: Step
    before: RecordedValues
    """The state that the action got. It includes the caller's edits since the previous step."""
    after: RecordedValues
    has_more_than_spans: bool = False
    """Whether a checkpoint supplied something that the spans do not show."""


class _RowAddress(NamedTuple):
    partition_key: str
    app_id: str
    sequence_id: int
    span_id: str
    """The span of the step that saved the row. If this is empty, a row of any span will do."""

    @classmethod
    def of(cls, step: Step) -> _RowAddress:
        return cls(step.app.partition_key, step.app.app_id, step.sequence_id, step.span_id)


class CallCache:
    """What `recorded_calls.py` remembers of one app, its forks and their children.

    Args:
        root: The id of the app that the others descend from.
    """

    def __init__(self, root: str | None = None) -> None:
        self.root = root
        self.calls_by_span: dict[str, list[dict[str, Any]]] = {}
        self.apps_read: set[App] = set()
        self.without_media = ItemCache(without_media)


class StateReader:
    """Gives the states around recorded steps.

    Args:
        store: The persister that has the checkpoints. Without one, only the spans are used.
        types_kept_on_resume: See `TypedStateBuilder`.
        choose: Chooses between a checkpoint and the spans. By default the checkpoint wins.
        reading_context: Each read of the store runs within it, so a replay can lift its guard.
    """

    def __init__(
        self,
        store: Store | None = None,
        types_kept_on_resume: tuple[str, ...] | None = None,
        choose: ValueChooser = lambda stored, from_spans, secrets: stored,
        reading_context: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        self.store = store
        self.rows_sought = 0
        self.rows_found = 0
        self.secrets: dict[str, None] = {}
        """An ordered set of the secrets that the rows hold only as copies, the latest last."""
        self.call_cache = CallCache()
        self._types_kept_on_resume = types_kept_on_resume
        self._choose = choose
        self._reading_context = reading_context
        self._recent_rows: dict[_RowAddress, dict[str, RecordedValue] | None] = {}
        self._latest_values: dict[str, RecordedValue] = {}

    def around_steps(
        self,
        app: App,
        wanted: Callable[[Step], bool] = lambda step: True,
        will_run: Callable[[Step], bool] = lambda step: True,
    ) -> Iterator[StepStates]:
        """Yield the states around each wanted step of `app`, though not always in step order.

        Args:
            app: The app. If it is a fork, the steps of its original are not yielded.
            wanted: Returns whether to yield a step.
            will_run: Returns whether a step will be run again. Rows are slow to read, so for any
                other step they are read only if the spans have a gap.
        """
        pending = dict.fromkeys(filter(wanted, app.steps))
        # An app's history branches if it was resumed from an earlier step. Each pass of this loop
        # follows one branch from the start.
        while pending:
            builder = TypedStateBuilder(self._types_kept_on_resume)
            last_pending = next(reversed(pending))
            for step in last_pending.line():
                if step in pending:
                    del pending[step]
                    yield self._advance(builder, step, will_run)
                else:
                    builder.advance(step)

    def _advance(
        self, builder: TypedStateBuilder, step: Step, will_run: Callable[[Step], bool]
    ) -> StepStates:
        """Apply `step` to `builder`, and return the states around the step."""
        stages = builder.advance_in_stages(step)
        edits = next(stages)
        before = builder.typed_state()
        next(stages)
        after = builder.typed_state()
        if self.store is None:
            return StepStates(step, before, after)
        spans_have_gaps = before.has_gaps or after.has_gaps
        if spans_have_gaps or will_run(step):
            earlier_row = {} if step[names.FIRST_STEP] else self._row_before(step)
            own_row = self._row(_RowAddress.of(step))
            if earlier_row is not None and not step.has_unrecorded_changes:
                stored = _with_edits(earlier_row, edits, before, own_row, step)
                before = RecordedValues(self._choose(stored, before, self.secrets))
            if own_row is not None:
                after = RecordedValues(self._choose(own_row, after, self.secrets))
        return StepStates(step, before, after, spans_have_gaps and self.rows_found > 0)

    def _row_before(self, step: Step) -> dict[str, RecordedValue] | None:
        """Return the state in the checkpoint from which `step` started, if it can be found."""
        if step.previous is not None and not step.gap_before:
            return self._row(_RowAddress.of(step.previous))
        app = step.app
        if app.restarts:  # The app id was used again, so the sequence id may be another run's.
            return None
        span_id = step[names.ORIGIN_SPAN_ID] or ""
        source = app.forked_from
        if step[names.ORIGIN_KIND] == "fork" and source is not None:
            sequence_id = source.sequence_id or 0
            return self._row(_RowAddress(source.partition_key, source.app_id, sequence_id, span_id))
        return self._row(_RowAddress(app.partition_key, app.app_id, step.sequence_id - 1, span_id))

    def _row(self, address: _RowAddress) -> dict[str, RecordedValue] | None:
        if address not in self._recent_rows:
            self._recent_rows[address] = self._read_row(address)
            if len(self._recent_rows) > _CACHED_ROWS:
                del self._recent_rows[next(iter(self._recent_rows))]
        return self._recent_rows[address]

    def _read_row(self, address: _RowAddress) -> dict[str, RecordedValue] | None:
        """Return the state in a row, or None if the row is missing or another span saved it."""
        if self.store is None:
            return None
        self.rows_sought += 1
        partition_key, app_id, sequence_id, span_id = address
        with self._reading_context():
            row = self.store.peek(partition_key, app_id, sequence_id, tagged=True)
        if row is None:
            return None
        annotations = row["state"].get(CHECKPOINT_METADATA_KEY, {}).get("annotations", {})
        if span_id not in annotations.get("traceparent", span_id):
            return None  # This happens if the app id was used again.
        self.rows_found += 1
        for secret in stored_secrets(annotations):
            self.secrets.pop(secret, None)
            self.secrets[secret] = None
        return {
            key: self._shared_value(key, data)
            for key, data in row["state"].items()
            if not is_reserved(key)
        }

    def _shared_value(self, key: str, data: Any) -> RecordedValue:
        """Return a key's value. What the latest row had too is shared, and so is rebuilt once."""
        latest = self._latest_values.get(key)
        if latest is not None and Comparison().same(latest.plain, data):
            return latest
        if latest is not None and _is_extension(latest.plain, data):
            value = latest.extended(RecordedValue.from_checkpoint(key, data[latest.length :]))
        else:
            value = RecordedValue.from_checkpoint(key, data)
        self._latest_values[key] = value
        return value


def _is_extension(old: Any, new: Any) -> bool:
    """Return whether the JSON data `new` is the list `old` with more items at its end."""
    is_longer = type(old) is type(new) is list and len(old) < len(new)
    return is_longer and Comparison().same(old, new[: len(old)])


def _with_edits(
    earlier_row: dict[str, RecordedValue],
    edits: Any,
    from_spans: RecordedValues,
    own_row: dict[str, RecordedValue] | None,
    step: Step,
) -> dict[str, RecordedValue]:
    """Return the state that the step's action got, as far as checkpoints have it.

    The caller may edit the state between two steps, and no row has the state with those edits but
    without the step. An edited key comes from the step's own row if the step left the key alone,
    and otherwise from the spans.
    """
    edited_keys: set[str] = set()
    for operation in edits:
        edited_key = top_level_key(operation)
        if edited_key is None:  # The edit replaced the whole state.
            edited_keys.update(earlier_row, from_spans.values)
        else:
            edited_keys.add(edited_key)
    values = dict(earlier_row)
    for key in edited_keys:
        values.pop(key, None)
        if key not in from_spans.values:
            continue
        if own_row is not None and key in own_row and key not in step.changed:
            values[key] = own_row[key]
        else:
            values[key] = from_spans.values[key]
    return values
