"""The lifecycle hook, in the terms of `burr_core`. It hands each event to a run or a step."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from opentelemetry import trace
from opentelemetry.metrics import MeterProvider

from burr_core import lifecycle
from burr_otel import faults, names
from burr_otel.payload.redact import RedactFunction
from burr_otel.payload.settings import read_settings
from burr_otel.recorder import metrics
from burr_otel.recorder.spans import STEP, App, Block, Run, Step

_OWNER = "burr_otel.owner"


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
    """It holds no state of any app. That lives in the storage that the runtime passes."""

    encloses = True
    inherited = True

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
    ) -> None:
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
        )
        self._tracer = trace.get_tracer(names.SCOPE, tracer_provider=tracer_provider)
        self._instruments = metrics.instruments(meter_provider)

    def post_application_create(self, **details: Any) -> None:
        storage = details["app_storage"]
        if storage.setdefault(_OWNER, self) is self:  # of several such hooks, the first traces
            with faults.contained():
                storage[self] = App(
                    self._tracer, self._instruments, self.settings, self.name, details
                )

    @lifecycle.takes_dict
    def pre_run_execute_call(self, details: dict[str, Any]) -> None:
        try:
            if (app := details["app_storage"].get(self)) is not None:
                details["call_storage"][self] = Run(app, details["method"].value)
        except Exception as error:
            faults.report(error)

    def post_run_execute_call(self, **details: Any) -> None:
        try:
            if (run := details["call_storage"].pop(self, None)) is not None:
                run.end(details)
        except Exception as error:
            faults.report(error)

    @lifecycle.takes_dict
    def pre_run_step(self, details: dict[str, Any]) -> None:
        try:
            if (run := details["call_storage"].get(self)) is not None:
                run.start_step(details)
        except Exception as error:
            faults.report(error)

    @lifecycle.takes_dict
    def post_run_step(self, details: dict[str, Any]) -> None:
        try:
            if (run := details["call_storage"].get(self)) is not None:
                run.end_step(details)
        except Exception as error:
            faults.report(error)

    def _step_of(self, details: dict[str, Any]) -> Step | None:
        """The step that a block belongs to. A background task's block may outlive it."""
        step: Step | None = details["step_storage"].get(STEP)
        return step if step and step.is_recording and self in details["app_storage"] else None

    def pre_start_span(self, **details: Any) -> None:
        with faults.contained():
            if (step := self._step_of(details)) is not None:
                step.blocks[id(details["span"])] = Block(step, details)

    def post_end_span(self, **details: Any) -> None:
        with faults.contained():
            step = self._step_of(details)
            if step is not None and (block := step.blocks.pop(id(details["span"]), None)):
                block.end(details["exception"])

    def do_log_attributes(self, **details: Any) -> None:
        with faults.contained():
            if (step := self._step_of(details)) is not None:
                step.blocks.get(id(details["span"]), step).content.log(details["attributes"])
