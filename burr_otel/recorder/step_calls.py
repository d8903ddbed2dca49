"""Collects the calls that one step makes to the outside, and writes their record when it ends."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterable
from typing import Any

from opentelemetry import context
from opentelemetry.trace import Span, format_span_id

from burr_core.lifecycle import StepEnded
from burr_otel import faults, names
from burr_otel.notation.references import StateIndex
from burr_otel.payload.fit.calls import CallRecords
from burr_otel.payload.fit.content import Content
from burr_otel.payload.fit.http_calls import HttpCallRecord, HttpExchange, HttpRequest
from burr_otel.payload.fit.repeats import CallAddress, Repeat
from burr_otel.payload.redact.exclusions import without_excluded
from burr_otel.payload.redact.hidden_texts import settings_for_calls
from burr_otel.payload.redact.settings import Settings
from burr_otel.recorder.app import TracedApp
from burr_otel.recorder.model_calls import ModelCalls
from burr_otel.recorder.open_span import is_suppressed

# Once a step's responses have this many bytes, each further one is parsed as soon as it ends.
_MAX_UNPARSED_BYTES = 4 << 20
# References shorten a record, so answers are kept up to this many times what a step may export.
_KEPT_ANSWERS_FACTOR = 8


class StepCalls:
    """The calls of marked functions and the HTTP requests of the step whose span is `span`."""

    _cached: tuple[Settings, dict[str, None], Settings] | None = None
    """The app's settings and hidden texts, and the `settings` that were made from them."""

    def __init__(self, app: TracedApp, span: Span) -> None:
        self._app = app
        self._span_id = format_span_id(span.get_span_context().span_id)
        self._model_calls = ModelCalls(span)
        self.records = CallRecords()
        self._waiting_for_end: list[Callable[[Settings], None]] = []
        self._has_called_waiting = False
        self._lock = threading.Lock()
        self._final_settings: Settings | None = None
        self._functions_with_model_calls: set[str | None] = set()
        """The marked functions that have called a model, and so may return its answer."""
        self._has_ended = False
        self._body_bytes = 0
        step_bytes = max(app.settings.max_step_bytes, app.settings.max_bytes)
        self._room_for_answers = _KEPT_ANSWERS_FACTOR * step_bytes

    @property
    def settings(self) -> Settings:
        """The app's settings, extended to hide every value that it or an outer app hides so far."""
        secrets = self._app.secrets
        settings, hidden_texts, cached = secrets.settings, secrets.hidden_texts, self._cached
        if cached is None or cached[0] is not settings or cached[1] is not hidden_texts:
            by_path = (one.find_hidden_by_path() for one in secrets.with_outer_apps())
            extended = settings_for_calls(settings, set(hidden_texts).union(*by_path), ())
            cached = self._cached = settings, hidden_texts, extended
        return cached[2]

    def begin_request(
        self, request: HttpRequest, exchange: HttpExchange, inside: str | None, is_from_hook: bool
    ) -> Callable[[], None]:
        """Add an HTTP request, and return the function to call when it has ended.

        Args:
            request: The request, which is about to be sent.
            exchange: Collects its response.
            inside: The name of the marked function that makes the request, if any.
            is_from_hook: True if a hook makes the request, and not the action.
        """
        labels: dict[str, Any] = {}
        if inside is not None:
            labels["inside"] = inside
        if is_from_hook:
            labels["spare"] = True
        record = HttpCallRecord(request, exchange, labels)
        number = self.records.add(record)
        settings = self._app.settings
        is_model_call = request.kind == "model"
        if is_model_call:
            self._functions_with_model_calls.add(inside)
            self._model_calls.add(record, (request.arguments or {}).get("model"))

        hides_content = settings.keys_only or (is_model_call and settings.hides_prompts)
        if not hides_content and not is_suppressed(context.get_current()):
            arguments = without_excluded(settings, request.arguments)
            repeats: list[Repeat] = []
            if is_model_call:
                arguments, repeats = self._app.earlier_requests.without_repeats(
                    arguments,
                    request.conversation_key,
                    CallAddress(self._span_id, number),
                    self._app.state_follower.lists_of_dicts(),
                )
            record.add_arguments(arguments, repeats)
        return functools.partial(self._end_request, record)

    def _end_request(self, record: HttpCallRecord) -> None:
        self.records.end(record)
        # A stream reports an error in its body, after a status that promised success.
        credentials = record.request.credentials
        if record.request.kind == "model" and record.exchange.repeats(credentials):
            self._app.secrets.add_credentials(credentials, has_failed=True)
        self._body_bytes += record.exchange.body_bytes
        if self._body_bytes > _MAX_UNPARSED_BYTES and not self._has_ended:
            # A step that embeds a whole corpus must not hold every answer until it ends.
            length = record.collect_outcome()
            if 0 < length <= self._room_for_answers:
                self._room_for_answers -= length
            else:
                record.drop_body()

    def end(self, keys_read: Iterable[str]) -> None:
        """End the calls. Call this while the app's follower still has the state before the step.

        To save bytes, the record may refer to a value in the state instead of repeating it. It is
        offered the keys that the action read, and later those that it changed. Of a long list it is
        offered only the end: as much as the calls are long, and later as much as the diff is.
        """
        self._has_ended = True
        calls_length = self.records.close()
        self._state_index = StateIndex(self._app.settings.redactor.is_clean_name)
        self._index_state(keys_read, calls_length, "before")

    def add_to(self, content: Content, ended: StepEnded) -> None:
        """Add the record to the step's content, which has the step's diff already."""
        app = self._app
        changed_keys = sorted(map(str, content.changed_keys))
        self._index_state(changed_keys, content.diff_size, "after")
        changed_values = {key: ended.state.get(key) for key in changed_keys}
        settings = self._final_settings = settings_for_calls(self.settings, (), [changed_values])
        find_in_state = functools.partial(content.find_in_changed_keys, state=ended.state)
        # The counts go first, so that a fault in the larger record does not lose them.
        if model_calls := self._model_calls.as_json(app.settings.redactor):
            content.add_record(names.MODEL_CALLS, model_calls)
        for call in self.records.function_calls():
            # A model may repeat any hidden value from its prompt, so its answer hides more.
            has_called_model = call.function in self._functions_with_model_calls
            call.hide_in_answer(settings if has_called_model else app.settings)
        record = self.records.as_json(settings, self._state_index, find_in_state)
        content.add_record(names.CALLS, record, self.records.is_redacted)

    def call_when_step_ends(self, callback: Callable[[Settings], None]) -> None:
        """Have `callback` called with settings that know every secret of the step."""
        with self._lock:
            self._waiting_for_end.append(callback)
        if self._has_called_waiting:  # A thread or a generator has outlived the step.
            self.call_waiting()

    def call_waiting(self) -> None:
        """Call the callbacks that have waited for the end of the step."""
        with self._lock:
            self._has_called_waiting = True
            callbacks, self._waiting_for_end = self._waiting_for_end, []
        for callback in callbacks:
            with faults.contained():
                callback(self._final_settings or self.settings)

    def _index_state(self, keys: Iterable[str], characters: int, when: str) -> None:
        values = self._app.state_follower.last_seen(keys, max(characters, 1))
        self._state_index.add(values, when)
