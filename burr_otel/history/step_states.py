"""The state before and after each recorded step: from checkpoints if there are any, else spans."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

from burr_core.lifecycle import CHECKPOINT_METADATA_KEY
from burr_core.state import is_reserved
from burr_otel import names
from burr_otel.history.apps import App, Step
from burr_otel.history.patches import top_level_key
from burr_otel.history.recorded_values import Known, Value
from burr_otel.history.typed_state_builder import TypedStateBuilder
from burr_otel.shown_values import stored_secrets

if TYPE_CHECKING:
    from burr_otel.reading.checkpoints import Store

_ROWS_KEPT = 4


class Around(NamedTuple):
    step: Step
    before: Known
    """With the edits that were made just before it."""
    after: Known
    has_more_than_spans: bool = False
    """Whether a checkpoint supplied something that the spans do not show."""


Choose = Callable[[dict[str, Value], Known, Iterable[str]], dict[str, Value]]
"""Gets a state from the checkpoints, the same from the spans and `secrets`, and picks one."""


class States:
    """Gives the states around recorded steps. By default a checkpoint wins over the spans.

    Each read of the store runs within `reading_context()`, so a replay can lift its guard for it.
    """

    def __init__(
        self,
        store: Store | None = None,
        is_apache: bool = False,
        choose: Choose = lambda stored, from_spans, secrets: stored,
        reading_context: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        self.store, self._is_apache, self._choose = store, is_apache, choose
        self._reading_context = reading_context
        self._rows: dict[Any, dict[str, Value] | None] = {}
        self._latest: dict[str, Value] = {}
        self.rows_sought = self.rows_found = 0
        self.secrets: dict[str, None] = {}
        """The secrets of which the rows that were read have only copies, the latest last."""

    def of(
        self,
        app: App,
        wanted: Callable[[Step], bool] = lambda step: True,
        will_run: Callable[[Step], bool] = lambda step: True,
    ) -> Iterator[Around]:
        """For those of the app's own steps that are wanted.

        A row is slow to read. For a step that will not run, it is read only to close a gap.
        """
        pending = dict.fromkeys(filter(wanted, app.steps))
        while pending:
            builder = TypedStateBuilder(self._is_apache)
            for step in next(reversed(pending)).line():
                if step not in pending:
                    builder.advance(step)
                    continue
                del pending[step]
                (edits, before), (_, after) = (
                    (ops, builder.typed()) for ops in builder.stages(step)
                )
                if self.store is None:
                    yield Around(step, before, after)
                    continue
                lacks_values = before.has_gaps or after.has_gaps
                if lacks_values or will_run(step):
                    before, after = self._with_rows(step, edits, before, after)
                yield Around(step, before, after, lacks_values and self.rows_found > 0)

    def _with_rows(
        self, step: Step, edits: Any, before: Known, after: Known
    ) -> tuple[Known, Known]:
        """No row has the state with the edits and without the step. So it is pieced together."""
        earlier = {} if step[names.FIRST_STEP] else self._row_before(step)
        later = self._row(step.app.partition_key, step.app.app_id, step.sequence_id, step.span_id)
        if earlier is not None and not step.lacks_changes:
            values = dict(earlier)
            edited = {top_level_key(operation) for operation in edits}
            for key in {*earlier, *before.values} if None in edited else edited:
                values.pop(key or "", None)
                if (own := before.values.get(key or "")) is not None:
                    is_as_later = later is not None and key in later and key not in step.changed
                    values[own.key] = later[own.key] if later and is_as_later else own
            before = Known(self._choose(values, before, self.secrets))
        return before, after if later is None else Known(self._choose(later, after, self.secrets))

    def _row_before(self, step: Step) -> dict[str, Value] | None:
        app, previous = step.app, None if step.gap_before else step.previous
        if previous is not None:
            place = previous.app.partition_key, previous.app.app_id, previous.sequence_id
            return self._row(*place, previous.span_id)
        if step[names.ORIGIN_KIND] == "fork" and (source := app.forked_from) is not None:
            place = source.partition_key, source.app_id, source.sequence_id or 0
        else:
            place = app.partition_key, app.app_id, step.sequence_id - 1
        return None if app.restarts else self._row(*place, step[names.ORIGIN_SPAN_ID] or "")

    def _row(self, *place: Any) -> dict[str, Value] | None:
        """None if there is none, or if it is of another span, as when an app id was used again."""
        if place not in self._rows and self.store is not None:
            self.rows_sought += 1
            with self._reading_context():
                row = self.store.peek(*place[:3], tagged=True)
            notes = (
                row["state"].get(CHECKPOINT_METADATA_KEY, {}).get("annotations", {}) if row else {}
            )
            values = None
            if row is not None and place[3] in notes.get("traceparent", place[3]):
                self.rows_found += 1
                for secret in stored_secrets(notes):
                    self.secrets[secret] = self.secrets.pop(secret, None)
                data = row["state"].items()
                values = {key: self._value(key, one) for key, one in data if not is_reserved(key)}
            self._rows = dict([*self._rows.items()][-_ROWS_KEPT:]) | {place: values}
        return self._rows.get(place)

    def _value(self, key: str, data: Any) -> Value:
        """The same object while a key stays the same, so that it is rebuilt once."""
        last = self._latest.get(key)
        if last is None or last.plain != data or repr(last.plain) != repr(data):  # 1 equals 1.0
            last = self._latest[key] = Value.stored(key, data)
        return last
