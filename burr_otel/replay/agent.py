"""Today's code: finds it by name, and runs one of its actions with nothing around it."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
import importlib
import inspect
import logging
import os
import sys
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from opentelemetry import context, trace

from burr_core import Application, ApplicationBuilder, Graph, GraphBuilder, Result, State, default
from burr_core.application import StartingHistory
from burr_core.graph import Transition
from burr_core.lifecycle.internal import LifecycleAdapterSet
from burr_core.state import PRIOR_STEP, SEQUENCE_ID
from burr_core.types import Attempt, Lineage
from burr_core.types import Cause as FailureCause
from burr_core.visibility.external import stub_external_calls
from burr_otel import OTelHook
from burr_otel.analysis.suggestions import nearest
from burr_otel.export_rules import Settings
from burr_otel.history.gaps import Cause, Gap, GapKind
from burr_otel.history.live_values import Classes, classes_in, hints_of
from burr_otel.history.recorded_values import is_cut
from burr_otel.history.recordings import Recording
from burr_otel.history.unknown_values import NotKnown, UnknownValue
from burr_otel.notation import markers
from burr_otel.reading import TraceError
from burr_otel.replay.guard import Stop
from burr_otel.replay.recorded_answers import refuse

_EXPECTED = "a Graph, or a function of no arguments that returns one or an unbuilt builder"
_NO_HOOKS = LifecycleAdapterSet()


def _in_one_line(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())


def imported(name: str) -> Any:
    """What `module:name` names, with the working directory on the path."""
    module, _, attribute = name.rpartition(":")
    if not module or not attribute:
        raise TraceError(
            f"The agent is named as module:name, such as my_agent:graph, not {name!r}."
        )
    module = os.path.normpath(module.removesuffix(".py")).replace(os.sep, ".")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        found: Any = importlib.import_module(module)
    except (Exception, SystemExit, NotKnown) as error:
        is_missing = isinstance(error, ModuleNotFoundError) and module.startswith(error.name or "")
        cause = "there is no such module here." if is_missing else _in_one_line(error)
        raise TraceError(f"Cannot import {module}: {cause}") from None
    for part in attribute.split("."):
        if not hasattr(found, part):
            raise TraceError(f"{module} has no {attribute!r}.{nearest(part, dir(found))}")
        found = getattr(found, part)
    return found


def _is_apaches(thing: Any, name: str) -> bool:
    return any(k.__name__ == name and k.__module__.startswith("burr.") for k in type(thing).__mro__)


class Agent:
    """A graph, with the typing and the contract of the builder that it came in."""

    def __init__(self, given: Any) -> None:
        """`given` is a graph, a builder, a function that returns one, or its `module:name`."""
        label = given if isinstance(given, str) else "The agent"
        thing = imported(given) if isinstance(given, str) else given
        try:
            if callable(thing) and not inspect.isclass(thing):
                thing = thing()
            is_builder = isinstance(thing, ApplicationBuilder) or _is_apaches(
                thing, "ApplicationBuilder"
            )
            self.builder: Any = thing if is_builder else None
            parts = thing.graph_builder if is_builder else thing
            is_unbuilt = isinstance(parts, GraphBuilder) or _is_apaches(parts, "GraphBuilder")
            self.graph: Any = parts.build() if is_unbuilt else parts
        except (Exception, SystemExit, NotKnown) as error:
            raise TraceError(
                f"{label} must be {_EXPECTED}. It raised {_in_one_line(error)}"
            ) from None
        self.is_apache = _is_apaches(self.graph, "Graph")
        if not (self.is_apache or isinstance(self.graph, Graph)):
            raise TraceError(f"{label} must be {_EXPECTED}. Its type is {type(thing).__name__}.")
        self.actions: dict[str, Any] = {action.name: action for action in self.graph.actions}
        self.typing = getattr(self.builder, "typing_system", None) or getattr(
            getattr(self.builder, "state", None), "typing_system", None
        )
        self.contract: str = getattr(self.builder, "_contract", "writes")
        self.entrypoint: str | None = getattr(self.builder, "start", None)

    def check_action(self, name: str) -> None:
        if name not in self.actions:
            hint = nearest(name, self.actions) or f" It has: {', '.join(self.actions)}."
            raise TraceError(f"The graph has no action {name!r}.{hint}")

    @property
    def hooks(self) -> list[OTelHook]:
        """The `OTelHook`s of its builder, which say what to hide."""
        adapters = getattr(self.builder, "lifecycle_adapters", ())
        return [hook for hook in adapters if isinstance(hook, OTelHook)]

    @property
    def packages(self) -> set[str]:
        """The top-level packages that its actions are written in."""
        written = (getattr(one, "originating_fn", type(one)) for one in self.actions.values())
        found = {str(getattr(code, "__module__", "")).partition(".")[0] for code in written}
        return found - {"burr", "burr_core", "functools"}

    def gap_for(self, stop: Stop, settings: Settings) -> Gap:
        """Return the gap for which a step is skipped after the guard stopped it."""
        place = f", at {stop.line}" if stop.line else ""
        cause = Cause.APACHE_BURR_ACTION if self.is_apache else Cause.NOT_MARKED_EXTERNAL
        effect = settings.redactor.scrub(stop.effect)  # A file may be named after a secret.
        return Gap(GapKind.SIDE_EFFECT_STOPPED, cause=cause, detail=effect + place)

    @functools.cached_property
    def classes(self) -> Classes:
        functions = (
            getattr(one, "originating_fn", None) or one.run for one in self.actions.values()
        )
        hints = [hint for function in functions for hint in hints_of(function).values()]
        return classes_in([self.typing and self.typing.state_type(), *hints])

    def state(self, values: dict[str, Any]) -> Any:
        kind = sys.modules["burr.core.state"].State if self.is_apache else State
        return kind(values, self.typing)

    def app_for(self, recording: Recording, values: dict[str, Any]) -> Any:
        """One whose next step is a single attempt at the action, with no hook and no store."""
        if recording.sequence_id:
            values[SEQUENCE_ID] = recording.sequence_id - 1
        build = self._apaches_app if self.is_apache else self._app
        return build(self.actions[recording.action], recording, values)

    def step(self, app: Any, action: str, inputs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Take that step, and return its result and the state."""
        is_async = self.actions[action].is_async()
        with _without_its_banner() if self.is_apache else contextlib.nullcontext():
            _, result, state = finish(app.astep(inputs)) if is_async else app.step(inputs)
        return result, state.get_all()

    def _app(self, action: Any, recording: Recording, values: dict[str, Any]) -> Any:
        name, edges = action.name, []
        if recording.previous_action is not None and recording.caught is None:
            values[PRIOR_STEP] = recording.previous_action
            edges = [Transition(Result().with_name(recording.previous_action), action, default)]
        policy = self.graph.policy_of(name)._replace(retry=None)
        history = StartingHistory(
            Lineage(recording.app_id),
            failed_action=name,
            first_attempt=recording.first_attempt,
            next_attempt=_fallback(name, recording.caught),
        )
        return Application(
            Graph([action], edges, policies={name: policy}),
            self.state(values),
            recording.partition_key or None,
            recording.app_id,
            name,
            adapter_set=_NO_HOOKS,
            contract=self.contract,
            history=history,
        )

    def _apaches_app(self, action: Any, recording: Recording, values: dict[str, Any]) -> Any:
        builder = sys.modules["burr.core.application"].ApplicationBuilder()
        builder = builder.with_graph(type(self.graph)([action], []))
        builder = builder.with_typing(self.typing) if self.typing else builder
        builder = builder.with_identifiers(recording.app_id, recording.partition_key or None)
        return builder.with_state(self.state(values)).with_entrypoint(action.name).build()


def _fallback(action: str, caught: str | None) -> Attempt | None:
    if caught is None:
        return None
    kind, _, message = caught.partition(": ")
    if markers.HIDDEN in message or is_cut(message):
        unknown = UnknownValue(Gap(GapKind.CAUGHT_MESSAGE_UNKNOWN))
        return Attempt(action, cause=FailureCause("", "", kind, unknown))  # type: ignore[arg-type]
    return Attempt(action, cause=FailureCause("", "", kind, message))


def finish(work: Coroutine[Any, Any, Any]) -> Any:
    """As `asyncio.run`, also where a loop is running, as in a notebook."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(contextvars.copy_context().run, asyncio.run, work).result()
    return asyncio.run(work)


@contextlib.contextmanager
def _without_its_banner() -> Iterator[None]:
    """Apache Burr logs a page for each step that fails."""
    log = logging.getLogger("burr.core.application")
    before, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = before


@contextlib.contextmanager
def sealed() -> Iterator[None]:
    """Within this no external function is called, no checkpoint saved and no span recorded."""
    unsampled = trace.NonRecordingSpan(trace.SpanContext(1, 1, is_remote=False))
    quiet = context.Context({**context.get_current(), "suppress_instrumentation": True})
    token = context.attach(trace.set_span_in_context(unsampled, quiet))
    try:
        with stub_external_calls(refuse):
            yield
    finally:
        context.detach(token)
