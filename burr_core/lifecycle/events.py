"""The events that the runtime sends to hooks: an app was built, a step started, and so on.

The first field of an event is its parent: an earlier event or a record that it belongs to. For
example, `StepEnded.step` is the `StepStarted`, and `StepStarted.app` is the `AppInfo`.

A hook method that is decorated with `takes_event` receives the event itself. Other methods receive
keywords: the fields of the event and of all its parents, flattened by `as_keywords`. All hooks
share one event object, and must not change it.
"""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from burr_core.action import Action
from burr_core.graph import Choice, Graph
from burr_core.lifecycle.spans import ActionSpan
from burr_core.state import State
from burr_core.state.frozen import NOTHING_FROZEN, Freezer, FrozenValues
from burr_core.types import Attempt, Lineage, Origin, ParentPointer

if TYPE_CHECKING:
    from datetime import datetime

Storage = dict[Any, Any]
"""A dict in which hooks keep their own data. All hooks share it, so use your hook as the key."""

REMOTE_RUNS = "burr_core.remote_runs"
"""The key in `step_storage` of the number of children that a map has run in other processes.

Those children have copies of the hooks, so the parent's hooks do not see them start.
"""

FREEZER = "burr_core.freezer"
"""The key in `step_storage` of the app's `Freezer`, if the app saves its steps."""

StepStatus = Literal["completed", "failed", "unsaved"]
"""The outcome of a step. "unsaved" means that its checkpoint failed, so the step was undone."""


class ExecuteMethod(enum.Enum):
    """The method of `Application` that the caller used."""

    step = "step"
    astep = "astep"
    iterate = "iterate"
    aiterate = "aiterate"
    run = "run"
    arun = "arun"
    stream_result = "stream_result"
    astream_result = "astream_result"
    stream_iterate = "stream_iterate"
    astream_iterate = "astream_iterate"


@dataclass
class StreamSummary:
    """Statistics of the generator that a streaming action ran in one step."""

    items: int = 0
    """The number of items that it yielded, not counting its result."""
    time_to_first_item: float | None = None
    """The seconds until its first item, or None if there was no item."""
    suppressed: Exception | None = None
    """An error that was ignored because the action had already yielded its final state.

    This happens when an action yields its final state in a `finally` block.
    """


@dataclass(slots=True, eq=False)
class AppInfo:
    """The identity of the application in which an event happens."""

    app_id: str
    partition_key: str | None
    lineage: Lineage
    """The applications that this one was forked from or spawned by."""
    app_storage: Storage
    """A dict for hooks that lives as long as the application. Use your hook as the key."""


@dataclass(slots=True, eq=False)
class AppCreated:
    """The event that is sent when an application has been built."""

    app: AppInfo
    state: State[Any]
    application_graph: Graph
    parent_pointer: ParentPointer | None
    """The step that the application was forked from, if it is a fork."""
    spawning_parent_pointer: ParentPointer | None
    """The step that spawned the application, if it is a sub-application."""
    origin: Origin | None
    """The checkpoint that the application was built from, if any."""
    spawn_annotations: Mapping[str, str] | None
    """The annotations of the step that spawned the application, if it is a sub-application."""


@dataclass(slots=True, eq=False)
class CallStarted:
    """The event that is sent when a call such as `Application.run` or `step` begins."""

    app: AppInfo
    method: ExecuteMethod
    state: State[Any]
    call_storage: Storage
    """A dict for hooks that lives as long as the call."""
    call_inputs: Mapping[str, Any] | None = None
    """All the inputs that the caller passed. Each step takes those that its action declares."""
    halt_before: tuple[str, ...] = ()
    halt_after: tuple[str, ...] = ()


@dataclass(slots=True, eq=False)
class CallEnded:
    """The event that is sent when a call has returned or raised."""

    call: CallStarted
    state: State[Any]
    exception: BaseException | None
    steps: int
    """The number of steps that began, including failed ones."""
    stop_reason: str | None
    """One of: halt_before, halt_after, step, no_next_action, max_steps, error and cancelled."""
    next_action: Action | None
    """The next action. It is None if there is none, or if finding it could run the user's code."""


@dataclass(slots=True, eq=False)
class StepStarted:
    """The event that is sent when an action is about to run."""

    app: AppInfo
    call_storage: Storage
    """A dict for hooks that lives as long as the call."""
    step_storage: Storage
    """A dict for hooks that lives as long as the step."""
    sequence_id: int
    """The number of this step within the application, from 0. A retry gets a new number."""
    first_attempt: int
    """The sequence id of the first attempt at this step. It stays the same through retries."""
    annotations: dict[str, str]
    """A dict that is saved with the step's checkpoint. Hooks may write to it before the step."""
    action: Action
    choice: Choice
    """The transition that led to the action, and those that were rejected before it."""
    fresh: bool
    """True if the caller had control since the last step, and so may have changed the state."""
    inputs: dict[str, Any]
    """The inputs that this action receives."""
    state: State[Any]
    attempt: Attempt | None = None
    """The number and the cause of this attempt, if the action has a `Retry` or is a fallback."""


@dataclass(slots=True, eq=False)
class StepEnded:
    """The event that is sent when a step has ended, whether or not it completed."""

    step: StepStarted
    state: State[Any]
    """The new state if the step completed, and otherwise the state from before the step."""
    status: StepStatus
    result: Any
    exception: BaseException | None
    stream: StreamSummary | None
    """The statistics of the action's stream, if it is a streaming action."""
    next_attempt: Attempt | None = None
    """The retry or the fallback that is pending after this step."""


@dataclass(slots=True, eq=False)
class Tracing:
    """The identity of the step that a `__tracer` belongs to. It is the parent of block events."""

    app: AppInfo
    action: str
    action_sequence_id: int
    """The sequence id of the step."""
    step_storage: Storage


@dataclass(slots=True, eq=False)
class BlockStarted:
    """The event that is sent when an action enters a `with __tracer(...)` block."""

    tracing: Tracing
    span: ActionSpan
    span_dependencies: list[str]
    """The names of the blocks whose results this block uses."""


@dataclass(slots=True, eq=False)
class BlockEnded:
    """The event that is sent when an action leaves a `with __tracer(...)` block."""

    block: BlockStarted
    exception: BaseException | None


@dataclass(slots=True, eq=False)
class AttributesLogged:
    """The event that is sent when an action logs attributes through its `__tracer`."""

    tracing: Tracing
    span: ActionSpan | None
    """The block that the attributes belong to, or None if they belong to the step itself."""
    attributes: dict[str, Any]
    tags: dict[str, Any]
    """Facts for hooks that are not attributes, such as what an external function returned."""


@dataclass(slots=True, eq=False)
class Streaming:
    """The event that is sent at both the start and the end of a stream that the caller reads."""

    app: AppInfo
    action: str
    sequence_id: int


@dataclass(slots=True, eq=False)
class ItemStreamed:
    """The event that is sent when a stream has yielded an item, before the caller receives it."""

    streaming: Streaming
    item: Any
    item_index: int
    """The item's number: from 1 if the action yields its own state, and otherwise from 0."""
    stream_initialize_time: datetime
    """The time at which the stream started."""
    first_stream_item_start_time: datetime
    """The time at which the stream yielded its first item."""


def frozen_values_of(state: State[Any], step_storage: Storage) -> FrozenValues:
    """Return the engine's frozen copies of the values in an event's `state`.

    There are none if the app saves nothing, or if a hook has put another state in its place.
    """
    freezer: Freezer | None = step_storage.get(FREEZER)
    return NOTHING_FROZEN if freezer is None else freezer.values_of(state)


# A field with one of these names holds the event's parent, which is of the class given.
_PARENT_CLASS_BY_FIELD: dict[str, Any] = {
    "app": AppInfo,
    "call": CallStarted,
    "step": StepStarted,
    "tracing": Tracing,
    "block": BlockStarted,
    "streaming": Streaming,
}


def as_keywords(event: Any) -> dict[str, Any]:
    """Return the keywords that a hook method receives for `event`.

    They are the fields of the event and of its parents. Where two have the same name, such as
    `state`, the event's own field wins.
    """
    keywords: dict[str, Any] = {}
    for name in event.__slots__:
        if name in _PARENT_CLASS_BY_FIELD:  # The parent is always the first field.
            keywords = as_keywords(getattr(event, name))
        else:
            keywords[name] = getattr(event, name)
    return keywords


def from_keywords(event_class: Any, keywords: Mapping[str, Any]) -> Any:
    """Build an event and its parents from `keywords`. A field without a keyword becomes None."""
    field_values = []
    for name in event_class.__slots__:
        if name in _PARENT_CLASS_BY_FIELD:
            field_values.append(from_keywords(_PARENT_CLASS_BY_FIELD[name], keywords))
        else:
            field_values.append(keywords.get(name))
    return event_class(*field_values)
