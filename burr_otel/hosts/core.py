"""The lifecycle hook that passes each event of `burr_core` to the recorder."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, ClassVar

from opentelemetry import trace
from opentelemetry.metrics import MeterProvider

from burr_core import State, lifecycle
from burr_core.lifecycle import takes_event
from burr_otel import faults, http_calls, names
from burr_otel.payload.redact.redactor import RedactFunction
from burr_otel.payload.redact.settings import Settings, read_settings
from burr_otel.payload.redact.state_follower import user_values
from burr_otel.recorder import metrics
from burr_otel.recorder.app import TracedApp
from burr_otel.recorder.known_rules import remember_rules
from burr_otel.recorder.open_span import tracer_of_experiment
from burr_otel.recorder.run import RunSpan
from burr_otel.recorder.step import StepSpan
from burr_otel.setup.delivery import routine_flush

# An app may have several tracing hooks, and only the first traces it. Its `TracedApp` is stored in
# `app_storage` twice: under this key for all hooks, and under that first hook for its own use.
_TRACED_APP_KEY = "burr_otel.app"


class TracingHook(
    lifecycle.PostApplicationCreateHook,
    lifecycle.PreApplicationExecuteCallHook,
    lifecycle.PostApplicationExecuteCallHook,
    lifecycle.PreRunStepHook,
    lifecycle.PostRunStepHook,
    lifecycle.PreStartSpanHook,
    lifecycle.PostEndSpanHook,
    lifecycle.DoLogAttributeHook,
):
    """A hook that traces `burr_core` apps. Its subclass `OTelHook` adds Apache Burr and pickling.

    The hook holds no data about any app. It keeps the recorder's objects in the dicts that come
    with the events: `app_storage`, `call_storage` and `step_storage`.

    `takes_event` makes the runtime pass a method one event object instead of keyword arguments.
    The other decorator logs the method's exceptions, so that they never reach the app.
    """

    # This hook runs first before a step and last after it, so the span covers the other hooks.
    encloses = True
    # Sub-applications get this hook too.
    inherited = True

    _process_settings: ClassVar[Settings | None] = None
    """The settings that `BurrInstrumentor` sets here. Every hook obeys their redaction rules."""
    _hides_new_values = False
    """A fork sets this if it hides more than the app's own hook, whose rules it does not know."""
    _sender_pid: int | None = None
    """The id of the process that pickled this hook. `workers.py` sets it when it unpickles one."""

    def __init__(
        self,
        name: str | None = None,
        *,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
        capture: str = "values",
        max_bytes: int | None = None,
        redact: bool | RedactFunction | None = None,
        redact_names: Iterable[str] = (),
        redact_patterns: Iterable[str | re.Pattern[str]] = (),
        allow_paths: Iterable[str] = (),
        max_step_bytes: int | None = None,
        exclude: Iterable[str] = (),
        conventions: str | None = None,
        record_calls: str | None = None,
    ) -> None:
        """Create a hook from these arguments and the `BURR_OTEL_*` environment variables.

        A variable supplies a setting whose argument is not given. Lists from both are combined.
        A path is a JSON Pointer in which `*` matches any key or index, such as `/pages/*/token`.

        Args:
            name: The workflow's name, which appears on run spans and metrics. The default is "app".
            tracer_provider: The provider to send spans to. The default is the global one.
            meter_provider: The provider to send metrics to. The default is the global one.
            capture: "values" to export keys and their values, or "keys" to export no value.
            max_bytes: The size limit of one span. Larger values are truncated on the span, and
                sent in full on child spans called continuations.
            redact: False turns redaction off. A function is called with the path and the value of
                each scalar, and returns what to export in its place.
            redact_names: Names whose values are secret, in addition to the built-in names.
            redact_patterns: Regular expressions for secrets inside text, in addition to the
                built-in patterns.
            allow_paths: The paths of values to export even if a name or a pattern matches them.
            max_step_bytes: The size limit of one step with its continuations. 0 turns
                continuations off.
            exclude: The paths of bulky values to export as only a length and a checksum.
            conventions: "openinference" puts a preview of the input and the output on steps and
                blocks, as well as on runs.
            record_calls: "models", the default, records each step's model calls with their prompts
                and answers. "http" records every HTTP request of a step. "none" records only the
                functions that are marked as external, and patches no library.

        Raises:
            ValueError: A setting is invalid. The message names the setting.
        """
        if not isinstance(name, str | None):
            raise ValueError(f"name must be the workflow's name, not {name!r}.")
        _check_provider("tracer_provider", tracer_provider, "get_tracer")
        _check_provider("meter_provider", meter_provider, "get_meter")
        self.name = name or "app"
        self.tracer_provider = tracer_provider
        self.settings = read_settings(
            capture,
            max_bytes,
            redact,
            redact_names,
            redact_patterns,
            allow_paths,
            max_step_bytes,
            exclude,
            conventions,
            record_calls,
        )
        self._tracer = trace.get_tracer(
            names.SCOPE, names.SCOPE_VERSION, tracer_provider=tracer_provider
        )
        self._instruments = metrics.get_instruments(meter_provider)
        if tracer_provider in (None, trace.get_tracer_provider()):
            remember_rules(self.settings)

    @cached_property
    def _token(self) -> str:
        """A random id by which `workers.py` recognizes this hook after pickling."""
        return os.urandom(8).hex()

    def _provider(self) -> trace.TracerProvider:
        return self.tracer_provider or trace.get_tracer_provider()

    @takes_event(lifecycle.AppCreated)
    @faults.contained_method
    def post_application_create(self, created: lifecycle.AppCreated) -> None:
        """Start to trace a new app. If another hook does already, add our privacy rules to its."""
        storage = created.app.app_storage
        if _TRACED_APP_KEY in storage:
            storage[_TRACED_APP_KEY].tighten(self.settings)
        else:
            tracer = tracer_of_experiment() or self._tracer
            app = TracedApp(
                tracer, self._provider, self._instruments, self.settings, self.name, created
            )
            storage[_TRACED_APP_KEY] = storage[self] = app
            if self.settings.record_calls != "none":
                http_calls.install()
        if self._hides_new_values:
            storage[_TRACED_APP_KEY].hides_new_values = True

    @takes_event(lifecycle.CallStarted)
    @faults.contained_method
    def pre_run_execute_call(self, started: lifecycle.CallStarted) -> None:
        """Start the span of a run."""
        app = started.app.app_storage.get(self)
        if app is not None:
            app.tighten(self._process_settings)
            run = started.call_storage[self] = RunSpan(app, started)
            run.start(started)

    @takes_event(lifecycle.CallEnded)
    @faults.contained_method
    def post_run_execute_call(self, ended: lifecycle.CallEnded) -> None:
        """End the span of a run. In a worker process, also export the queued spans."""
        run = ended.call.call_storage.pop(self, None)
        if run is not None:
            run.end(ended)
        if self._sender_pid is not None and self._sender_pid != os.getpid():
            # A worker process may be killed at any time, and its queued spans would be lost.
            with routine_flush():
                provider = self._provider()
                if hasattr(provider, "force_flush"):
                    provider.force_flush()

    @takes_event(lifecycle.StepStarted)
    @faults.contained_method
    def pre_run_step(self, started: lifecycle.StepStarted) -> None:
        """Start the span of a step."""
        run = started.call_storage.get(self)
        if run is not None:
            run.app.tighten(self._process_settings)
            # The step is stored first, so that its span is ended even if `start` fails halfway.
            step = started.step_storage[self] = StepSpan(run)
            step.start(started)

    def annotate_checkpoint(self, app: lifecycle.AppInfo, state: State[Any]) -> Mapping[str, str]:
        """Return what the app's next process needs: the earlier requests, and unnamed secrets.

        An action may copy a password into a message and then drop the `password` key. A resumed app
        could not know to redact that copy, so the annotation has the secret's text. It goes into no
        span, and the checkpoint holds that text in its state anyway.
        """
        traced_app: TracedApp | None = app.app_storage.get(self)
        if traced_app is None:
            return {}
        annotations = traced_app.earlier_requests.as_annotations()
        if traced_app.settings.redactor.secrets:
            with faults.contained():
                annotations |= traced_app.secrets.annotations_for(user_values(state))
        return annotations

    @takes_event(lifecycle.StepEnded)
    @faults.contained_method
    def post_run_step(self, ended: lifecycle.StepEnded) -> None:
        """End the span of a step."""
        step = ended.step.step_storage.get(self)
        if step is not None:
            step.end(ended)

    @takes_event(lifecycle.BlockStarted)
    @faults.contained_method
    def pre_start_span(self, started: lifecycle.BlockStarted) -> None:
        """Start the span of a `__tracer` block or of a `@trace` function."""
        step = find_step_span(self, started.tracing)
        if step is not None:
            step.start_block(started)

    @takes_event(lifecycle.BlockEnded)
    @faults.contained_method
    def post_end_span(self, ended: lifecycle.BlockEnded) -> None:
        """End the span of a `__tracer` block or of a `@trace` function."""
        step = find_step_span(self, ended.block.tracing)
        if step is not None:
            step.end_block(ended)

    @takes_event(lifecycle.AttributesLogged)
    @faults.contained_method
    def do_log_attributes(self, logged: lifecycle.AttributesLogged) -> None:
        """Add the attributes that an action logged to the span of their block or step."""
        step = find_step_span(self, logged.tracing)
        if step is not None:
            step.log(logged)


def _check_provider(argument: str, provider: object, method: str) -> None:
    if provider is not None and not hasattr(provider, method):
        raise ValueError(f"{argument} must have a {method}() method, and {provider!r} has none.")


def find_traced_app(info: lifecycle.AppInfo) -> TracedApp | None:
    """Return the recorder's data about an app, or None if no hook traces the app."""
    return info.app_storage.get(_TRACED_APP_KEY)


def find_run_span(hook: TracingHook, call: lifecycle.CallStarted) -> RunSpan | None:
    """Return the span of a call, or None if `hook` does not trace the call."""
    return call.call_storage.get(hook)


def find_step_span(
    hook: TracingHook, step: lifecycle.StepStarted | lifecycle.Tracing
) -> StepSpan | None:
    """Return the span of a step, or None if `hook` does not trace the step."""
    return step.step_storage.get(hook)
