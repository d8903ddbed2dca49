"""The lifecycle hook, in the terms of `burr_core`. It hands each event to a run or a step."""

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
from burr_otel import faults, names
from burr_otel.payload.redact import RedactFunction
from burr_otel.payload.settings import Settings, read_settings
from burr_otel.payload.state import user_values
from burr_otel.recorder import metrics
from burr_otel.recorder.app import TracedApp
from burr_otel.recorder.run import RunSpan
from burr_otel.recorder.step import StepSpan
from burr_otel.setup.delivery import routine_flush

_APP = "burr_otel.app"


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
    """`OTelHook` on `burr_core`. What it knows of an app lives in the storage that events carry."""

    encloses = True
    inherited = True

    _of_the_process: ClassVar[Settings | None] = None
    """What the instrumentor was told to hide, which every hook hides."""
    _home_pid: int | None = None
    """The process that sent it here, if it was pickled."""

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
    ) -> None:
        """The `BURR_OTEL_*` variables add to these arguments, and stand in for missing ones.

        Args:
            name: The workflow's name, on its run spans and metrics.
            tracer_provider: Where spans go, if not to the global provider.
            meter_provider: Where metrics go, if not to the global provider.
            capture: `values`, or `keys` to export no value at all.
            max_bytes: The most that one span may weigh.
            redact: False to turn redaction off, or a function of a pointer and a value.
            redact_names: More names whose values are secret.
            redact_patterns: More patterns of secrets inside text.
            allow_paths: Pointers to values that no name or pattern hides.
            max_step_bytes: The most that a step exports in continuations. 0 turns them off.
            exclude: Pointers to bulky values, which become a length and a checksum.
            conventions: `openinference` gives steps and blocks a short input and output too.

        Raises:
            ValueError: A setting is invalid. The message names it.
        """
        if not isinstance(name, str | None):
            raise ValueError(f"name must be the workflow's name, not {name!r}.")
        for setting, provider, method in (
            ("tracer_provider", tracer_provider, "get_tracer"),
            ("meter_provider", meter_provider, "get_meter"),
        ):
            if provider is not None and not hasattr(provider, method):
                raise ValueError(
                    f"{setting} must have a {method}() method, and {provider!r} has none."
                )
        self.name, self.tracer_provider = name or "app", tracer_provider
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
        )
        self._tracer = trace.get_tracer(
            names.SCOPE, names.SCOPE_VERSION, tracer_provider=tracer_provider
        )
        self._instruments = metrics.instruments(meter_provider)

    @cached_property
    def _token(self) -> str:
        """Tells this hook from others, in any process."""
        return os.urandom(8).hex()

    def _provider(self) -> trace.TracerProvider:
        return self.tracer_provider or trace.get_tracer_provider()

    @takes_event(lifecycle.AppCreated)
    @faults.containing
    def post_application_create(self, created: lifecycle.AppCreated) -> None:
        storage = created.app.app_storage
        if _APP in storage:  # of several such hooks the first traces, and the strictest wins
            storage[_APP].tighten(self.settings)
        else:
            app = TracedApp(self._tracer, self._instruments, self.settings, self.name, created)
            storage[_APP] = storage[self] = app

    @takes_event(lifecycle.CallStarted)
    @faults.containing
    def pre_run_execute_call(self, started: lifecycle.CallStarted) -> None:
        if (app := started.app.app_storage.get(self)) is not None:
            app.tighten(self._of_the_process)
            run = started.call_storage[self] = RunSpan(app, started)
            run.start(started)

    @takes_event(lifecycle.CallEnded)
    @faults.containing
    def post_run_execute_call(self, ended: lifecycle.CallEnded) -> None:
        if (run := ended.call.call_storage.pop(self, None)) is not None:
            run.end(ended)
        if self._home_pid is not None and self._home_pid != os.getpid():
            # A worker may be killed at any time.
            with routine_flush():
                getattr(self._provider(), "force_flush", lambda: None)()

    @takes_event(lifecycle.StepStarted)
    @faults.containing
    def pre_run_step(self, started: lifecycle.StepStarted) -> None:
        if (run := started.call_storage.get(self)) is not None:
            run.app.tighten(self._of_the_process)
            # Stored first, so that its span is ended even if `start` fails halfway.
            step = started.step_storage[self] = StepSpan(run)
            step.start(started)

    def annotate_checkpoint(self, app: lifecycle.AppInfo, state: State[Any]) -> Mapping[str, str]:
        """Store the secrets of which the state has only copies, so that a resume can hide those."""
        traced: TracedApp | None = app.app_storage.get(self)
        if traced is not None and traced.settings.redactor.secrets:
            with faults.contained():
                return traced.secrets.annotations_for(user_values(state))
        return {}

    @takes_event(lifecycle.StepEnded)
    @faults.containing
    def post_run_step(self, ended: lifecycle.StepEnded) -> None:
        if (step := ended.step.step_storage.get(self)) is not None:
            step.end(ended)

    @takes_event(lifecycle.BlockStarted)
    @faults.containing
    def pre_start_span(self, started: lifecycle.BlockStarted) -> None:
        if (step := step_of(self, started.tracing)) is not None:
            step.start_block(started)

    @takes_event(lifecycle.BlockEnded)
    @faults.containing
    def post_end_span(self, ended: lifecycle.BlockEnded) -> None:
        if (step := step_of(self, ended.block.tracing)) is not None:
            step.end_block(ended)

    @takes_event(lifecycle.AttributesLogged)
    @faults.containing
    def do_log_attributes(self, logged: lifecycle.AttributesLogged) -> None:
        if (step := step_of(self, logged.tracing)) is not None:
            step.log(logged)


def app_of(info: lifecycle.AppInfo) -> TracedApp | None:
    """What the recorder knows of an app, if it is traced."""
    return info.app_storage.get(_APP)


def run_of(hook: TracingHook, call: lifecycle.CallStarted) -> RunSpan | None:
    """The handle of a call, if that hook traces it."""
    return call.call_storage.get(hook)


def step_of(hook: TracingHook, step: lifecycle.StepStarted | lifecycle.Tracing) -> StepSpan | None:
    """The handle of a step, if that hook traces it."""
    return step.step_storage.get(hook)
