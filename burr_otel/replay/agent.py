"""Loads the agent, which is the user's current code, for a replay, a case or a fork.

The user gives a graph, an unbuilt `ApplicationBuilder`, a function that returns either, or the
`module:name` of one of those. It may be written for either host: `burr_core` or Apache Burr.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import os
import sys
import traceback
from typing import Any

from burr_core.application.upgrade import Upgrade
from burr_core.state import SEQUENCE_ID, is_reserved
from burr_otel import OTelHook
from burr_otel.export_rules import Settings
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.live_values import ClassLookup, annotations_of, classes_in
from burr_otel.history.recordings import Recording
from burr_otel.history.unknown_values import UnknownValueUsed
from burr_otel.reading import TraceError
from burr_otel.reading.suggestions import did_you_mean
from burr_otel.replay.coroutines import run_coroutine
from burr_otel.replay.guard import Stop
from burr_otel.replay.hosts import HOSTS, Host, host_of

_EXPECTED = "a Graph, or a function of no arguments that returns one or an unbuilt builder"
# A user's module may call `sys.exit`, or an external function, which a replay refuses.
_LOADING_ERRORS = Exception, SystemExit, UnknownValueUsed

CLASSES_WITHOUT_AGENT = ClassLookup(registries=HOSTS)
"""The means of rebuilding values when there are no annotations to consult.

Every host's deserializers are used whichever host an agent has, because spans are written with the
serializers of every host.
"""


class Agent:
    """A user's graph, with the settings of the builder that it came in, if it came in one.

    Args:
        source: A graph, a builder, a function that returns either, or its `module:name`.

    Raises:
        TraceError: The source cannot be imported, fails when it is called, or is none of those.
    """

    def __init__(self, source: Any) -> None:
        label = "The agent"
        if isinstance(source, str):
            label = source
            source = import_by_name(source, "The agent", "my_agent:graph")
        try:
            if callable(source) and not inspect.isclass(source):
                source = source()
            host = host_of(source)
            builder, graph = _builder_and_graph(source, host)
        except _LOADING_ERRORS as error:
            message = f"{label} must be {_EXPECTED}. It raised {_in_one_line(error)}"
            raise TraceError(message) from None
        if host is None or not host.is_graph(graph):
            raise TraceError(f"{label} must be {_EXPECTED}. Its type is {type(source).__name__}.")

        self.host: Host = host
        self.graph: Any = graph
        self.actions: dict[str, Any] = {action.name: action for action in graph.actions}
        self.typing_system = _typing_system_of(builder)
        self.contract: str = getattr(builder, "_contract", "writes")
        self.entrypoint: str | None = getattr(builder, "start", None)
        self._builder = builder
        resume_options = getattr(builder, "_resume", None)
        self.upgrade: Upgrade = resume_options.upgrade if resume_options else Upgrade({}, {}, None)
        """The `renamed`, `fill_defaults` and `migrate` that the builder's `initialize_from` got."""
        try:
            self.upgrade.validate(graph)
        except ValueError as error:
            raise TraceError(f"{label} cannot be built. {error}") from None

    @property
    def upgrades_states(self) -> bool:
        """Whether a state may change when the agent loads it from a checkpoint."""
        if self.upgrade.defaults or self.upgrade.migrate:
            return True
        find_former_keys = getattr(self.typing_system, "former_keys", dict)
        return bool(find_former_keys())

    @property
    def first_values(self) -> dict[str, Any]:
        """The state with which the builder starts a new app. A bare graph has none."""
        resume_options = getattr(self._builder, "_resume", None)
        state = getattr(self._builder, "state", None) or {}
        values = resume_options.default_state if resume_options else state
        return {key: value for key, value in values.items() if not is_reserved(key)}

    @property
    def read_keys(self) -> set[str]:
        """The keys of the state that any action declares as its reads."""
        return {key for action in self.actions.values() for key in action.reads}

    def require_whole_turns(self, command: str) -> None:
        """Raise `TraceError` unless `command`, which feeds whole turns, can run this agent."""
        if not self.host.can_feed_turns:
            raise TraceError(
                f"{command} runs graphs of burr_core. Apache Burr can neither mark a tool as "
                "external nor limit a turn's steps. `replay --run` checks its steps one by one."
            )

    def current_name(self, recorded_name: str) -> str:
        """Return today's name of a recorded action, which differs if it has been `renamed`."""
        return self.upgrade.current_name(recorded_name)

    @property
    def hooks(self) -> list[OTelHook]:
        """The builder's `OTelHook`s, whose settings say what to hide."""
        adapters = getattr(self._builder, "lifecycle_adapters", ())
        return [adapter for adapter in adapters if isinstance(adapter, OTelHook)]

    @property
    def packages(self) -> set[str]:
        """The top-level packages in which the user's actions are defined."""
        packages = set()
        for action in self.actions.values():
            definition = getattr(action, "originating_fn", type(action))
            packages.add(str(getattr(definition, "__module__", "")).partition(".")[0])
        return packages - {"burr", "burr_core", "functools"}

    @property
    def state_type(self) -> Any:
        """The class of the typed state, or None if the agent has no typing system."""
        return self.typing_system.state_type() if self.typing_system else None

    @functools.cached_property
    def classes(self) -> ClassLookup:
        """The means of rebuilding values, with the classes in the agent's annotations."""
        annotations = [self.state_type]
        for action in self.actions.values():
            function = getattr(action, "originating_fn", None) or action.run
            annotations += annotations_of(function).values()
        return CLASSES_WITHOUT_AGENT._replace(annotated=classes_in(annotations))

    def require_action(self, name: str) -> None:
        """Raise `TraceError` unless the graph has an action with this name."""
        if name not in self.actions:
            hint = did_you_mean(name, self.actions) or f" It has: {', '.join(self.actions)}."
            raise TraceError(f"The graph has no action {name!r}.{hint}")

    def input_names(self, action_name: str) -> set[str]:
        """Return the names of an action's inputs, both the required and the optional ones."""
        return set().union(*self.actions[action_name].optional_and_required_inputs)

    def gap_for_stop(self, stop: Stop, settings: Settings) -> Gap:
        """Return the gap for which a step is skipped after the guard stopped its side effect."""
        detail = settings.redactor.scrub(stop.effect)  # A file may be named after a secret.
        if stop.line:
            detail += f", at {stop.line}"
        return Gap(GapKind.SIDE_EFFECT_STOPPED, cause=self.host.side_effect_cause, detail=detail)

    def make_state(self, values: dict[str, Any]) -> Any:
        """Return a `State` with these values, as the agent's actions and conditions expect it."""
        return self.host.make_state(values, self.typing_system)

    def build_one_step_app(self, recording: Recording, values: dict[str, Any]) -> Any:
        """Return an app whose next step is the recorded one, with `values` as its state."""
        values = dict(values)
        if recording.sequence_id:
            values[SEQUENCE_ID] = recording.sequence_id - 1
        return self.host.build_one_step_app(
            self.graph, recording, values, self.typing_system, self.contract
        )

    def step(
        self, app: Any, action_name: str, inputs: dict[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        """Run the step of an app from `build_one_step_app`, and return its result and new state."""
        with self.host.quiet_failures():
            if self.actions[action_name].is_async():
                _, result, state = run_coroutine(app.astep(inputs))
            else:
                _, result, state = app.step(inputs)
        return result, state.get_all()


def _builder_and_graph(source: Any, host: Host | None) -> tuple[Any, Any]:
    """Return the `ApplicationBuilder` that `source` is, or None, and the graph that it gives."""
    if host is None:
        return None, None
    builder, graph = None, source
    if host.is_app_builder(source):
        builder, graph = source, source.graph_builder
    if host.is_graph_builder(graph):
        graph = graph.build()
    return builder, graph


def _typing_system_of(builder: Any) -> Any:
    initial_state = getattr(builder, "state", None)
    return getattr(builder, "typing_system", None) or getattr(initial_state, "typing_system", None)


def import_by_name(name: str, subject: str, example: str) -> Any:
    """Return the object that `module:name` refers to, with the working directory on the path.

    `subject` and `example` go into the error for a name of another form.
    """
    module_name, _, attribute_path = name.rpartition(":")
    if not module_name or not attribute_path:
        raise TraceError(
            f"{subject} must be given as module:name, such as {example}, not {name!r}."
        )
    # The module may also be given as a file, such as `agents/shop.py`.
    module_name = os.path.normpath(module_name.removesuffix(".py")).replace(os.sep, ".")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        target: Any = importlib.import_module(module_name)
    except _LOADING_ERRORS as error:
        if isinstance(error, ModuleNotFoundError) and module_name.startswith(error.name or ""):
            cause = "there is no such module here."
        else:
            cause = _in_one_line(error) + _failing_line(error)
        raise TraceError(f"Cannot import {module_name}: {cause}") from None
    for attribute in attribute_path.split("."):
        if not hasattr(target, attribute):
            hint = did_you_mean(attribute, dir(target))
            raise TraceError(f"{module_name} has no {attribute_path!r}.{hint}")
        target = getattr(target, attribute)
    return target


def _failing_line(error: BaseException) -> str:
    """Return the place in the innermost module whose import raised `error`, or else ""."""
    frames = traceback.extract_tb(error.__traceback__)
    in_modules = [frame for frame in frames if frame.name == "<module>"]
    if not in_modules:  # A syntax error has its place in its message.
        return ""
    return f", at {os.path.basename(in_modules[-1].filename)}:{in_modules[-1].lineno}"


def _in_one_line(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())
