"""One event for each moment in an application's life.

An event's first field is the event or the record that it belongs to. Its other fields, and those
of what it belongs to, are the keywords of the hook method that hears of it. Hooks share an
event, and must not change it.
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
from burr_core.types import Attempt, Lineage, Origin, ParentPointer

if TYPE_CHECKING:
    from datetime import datetime

Storage = dict[Any, Any]
StepStatus = Literal["completed", "failed", "unsaved"]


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
    """What a streaming action's generator did."""

    items: int = 0
    time_to_first_item: float | None = None
    """In seconds."""
    suppressed: Exception | None = None
    """An error that came after the final state, as from a `finally` that yields."""


@dataclass(slots=True, eq=False)
class AppInfo:
    """The application that an event happens in."""

    app_id: str
    partition_key: str | None
    lineage: Lineage
    app_storage: Storage
    """A dict that lives as long as the application. Key it by your hook."""


@dataclass(slots=True, eq=False)
class AppCreated:
    """An application has been built."""

    app: AppInfo
    state: State[Any]
    application_graph: Graph
    parent_pointer: ParentPointer | None
    spawning_parent_pointer: ParentPointer | None
    origin: Origin | None
    """The checkpoint that it was built from, if any."""
    spawn_annotations: Mapping[str, str] | None
    """For a sub-application: the annotations of the step that spawned it."""


@dataclass(slots=True, eq=False)
class CallStarted:
    """A call such as `run` or `step` has begun."""

    app: AppInfo
    method: ExecuteMethod
    state: State[Any]
    call_storage: Storage
    call_inputs: Mapping[str, Any] | None = None
    """All that the caller offered. Each step takes those that its action declares."""
    halt_before: tuple[str, ...] = ()
    halt_after: tuple[str, ...] = ()


@dataclass(slots=True, eq=False)
class CallEnded:
    """A call has returned or raised."""

    call: CallStarted
    state: State[Any]
    exception: BaseException | None
    steps: int
    stop_reason: str | None
    next_action: Action | None
    """None if there is none, or if finding it could run code of the user's."""


@dataclass(slots=True, eq=False)
class StepStarted:
    """An action is about to run."""

    app: AppInfo
    call_storage: Storage
    step_storage: Storage
    sequence_id: int
    first_attempt: int
    """The sequence id of the first try at this step. It stays the same through retries."""
    annotations: dict[str, str]
    """What a hook writes here is stored with the checkpoint."""
    action: Action
    choice: Choice
    fresh: bool
    """Whether the caller had control since the last step, and so may have changed the state."""
    inputs: dict[str, Any]
    state: State[Any]
    attempt: Attempt | None = None
    """Set if the action has a `Retry`, or runs as a fallback."""


@dataclass(slots=True, eq=False)
class StepEnded:
    """A step is over. Unless it completed, `state` is the one from before it."""

    step: StepStarted
    state: State[Any]
    status: StepStatus
    result: Any
    exception: BaseException | None
    stream: StreamSummary | None
    next_attempt: Attempt | None = None
    """The retry or the fallback that is due after this step."""


@dataclass(slots=True, eq=False)
class Tracing:
    """The step that a `__tracer` belongs to."""

    app: AppInfo
    action: str
    action_sequence_id: int
    step_storage: Storage


@dataclass(slots=True, eq=False)
class BlockStarted:
    """A `__tracer` block has been entered."""

    tracing: Tracing
    span: ActionSpan
    span_dependencies: list[str]


@dataclass(slots=True, eq=False)
class BlockEnded:
    """A `__tracer` block has been left."""

    block: BlockStarted
    exception: BaseException | None


@dataclass(slots=True, eq=False)
class AttributesLogged:
    """Attributes were logged on a block, or on the step if `span` is None."""

    tracing: Tracing
    span: ActionSpan | None
    attributes: dict[str, Any]
    tags: dict[str, Any]


@dataclass(slots=True, eq=False)
class Streaming:
    """A stream that the caller reads has started or ended."""

    app: AppInfo
    action: str
    sequence_id: int


@dataclass(slots=True, eq=False)
class ItemStreamed:
    """A stream has yielded an item, which the caller gets next."""

    streaming: Streaming
    item: Any
    item_index: int
    stream_initialize_time: datetime
    first_stream_item_start_time: datetime


_OWNERS: dict[str, Any] = {
    "app": AppInfo,
    "call": CallStarted,
    "step": StepStarted,
    "tracing": Tracing,
    "block": BlockStarted,
    "streaming": Streaming,
}


def as_keywords(event: Any) -> dict[str, Any]:
    """The keywords that a hook method gets for this event."""
    keywords: dict[str, Any] = {}
    for name in event.__slots__:
        if name in _OWNERS:
            keywords = as_keywords(getattr(event, name))
        else:
            keywords[name] = getattr(event, name)
    return keywords


def from_keywords(kind: Any, keywords: Mapping[str, Any]) -> Any:
    """The event of that class which these keywords tell of. A field that they lack is None."""
    return kind(
        *[
            from_keywords(_OWNERS[name], keywords) if name in _OWNERS else keywords.get(name)
            for name in kind.__slots__
        ]
    )
