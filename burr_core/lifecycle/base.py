"""The abstract classes that hooks derive from. Each declares one method.

The runtime calls a method with keywords, which are the fields of an event in `events.py`. Your
method needs to declare only the keywords that it uses. In the signatures below, `= ...` marks a
keyword that Apache Burr does not pass.
"""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Coroutine, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, ParamSpec

from burr_core.action import Action
from burr_core.graph import Choice, Graph
from burr_core.lifecycle.events import AppInfo, ExecuteMethod, StepStatus, Storage, StreamSummary
from burr_core.lifecycle.spans import ActionSpan
from burr_core.state import State
from burr_core.types import Attempt, Lineage, Origin, ParentPointer

if TYPE_CHECKING:
    from datetime import datetime

_Parameters = ParamSpec("_Parameters")


def _async_version(
    method: Callable[_Parameters, None],
) -> Callable[_Parameters, Coroutine[Any, Any, None]]:
    """Return an abstract `async def` with the signature and the docstring of `method`."""

    @functools.wraps(method)
    async def async_method(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> None: ...

    return async_method


class LifecycleAdapter(abc.ABC):  # noqa: B024
    """The base class of all hooks. Derive from one or more of its subclasses.

    Sync hooks run in the order of registration, and then async ones. Every hook runs even if an
    earlier one raised. Setting `encloses` or `commits` on a class changes its place in that order.
    """

    encloses: ClassVar[bool] = False
    """If true, this hook wraps the others: its `pre_` methods run first and its `post_` ones last.

    The `post_` methods then receive another hook's error as their `exception`, if there is no
    other error.
    """

    inherited: ClassVar[bool] = False
    """If true, the sub-applications that an action spawns get this hook too."""

    commits: ClassVar[bool] = False
    """If true, this hook saves steps: its `post_run_step` runs before those of the other hooks.

    If that method raises, the step is undone.
    """

    def annotate_checkpoint(self, app: AppInfo, state: State[Any]) -> Mapping[str, str]:
        """Return annotations to add to the checkpoint that is about to be saved.

        Override this for annotations that depend on the state after the step.

        Args:
            app: The application that is being saved.
            state: The state that the checkpoint will hold.
        """
        return {}


class PostApplicationCreateHook(LifecycleAdapter):
    """A hook that runs when an application has been built."""

    @abc.abstractmethod
    def post_application_create(
        self,
        *,
        app_id: str,
        partition_key: str | None,
        lineage: Lineage = ...,
        app_storage: Storage = ...,
        state: State[Any],
        application_graph: Graph,
        parent_pointer: ParentPointer | None,
        spawning_parent_pointer: ParentPointer | None,
        origin: Origin | None = ...,
        spawn_annotations: Mapping[str, str] | None = ...,
        **future_kwargs: Any,
    ) -> None:
        """Handle a newly built application. `AppCreated` describes the keywords.

        If this method raises, the build raises the same error.
        """


class PreApplicationExecuteCallHook(LifecycleAdapter):
    """A hook that runs at the start of a call such as `Application.run` or `step`."""

    @abc.abstractmethod
    def pre_run_execute_call(
        self,
        *,
        app_id: str,
        partition_key: str | None,
        lineage: Lineage = ...,
        app_storage: Storage = ...,
        state: State[Any],
        method: ExecuteMethod,
        call_storage: Storage = ...,
        call_inputs: Mapping[str, Any] | None = ...,
        halt_before: tuple[str, ...] = ...,
        halt_after: tuple[str, ...] = ...,
        **future_kwargs: Any,
    ) -> None:
        """Handle the start of a call. `CallStarted` describes the keywords.

        If this method raises, the call runs no step, and the caller gets the error.
        """


class PreApplicationExecuteCallHookAsync(LifecycleAdapter):
    """The async version of `PreApplicationExecuteCallHook`. Sync calls skip it."""

    pre_run_execute_call = _async_version(PreApplicationExecuteCallHook.pre_run_execute_call)


class PostApplicationExecuteCallHook(LifecycleAdapter):
    """A hook that runs at the end of a call such as `Application.run`, even if the call failed."""

    @abc.abstractmethod
    def post_run_execute_call(
        self,
        *,
        app_id: str,
        partition_key: str | None,
        lineage: Lineage = ...,
        app_storage: Storage = ...,
        state: State[Any],
        method: ExecuteMethod,
        call_storage: Storage = ...,
        call_inputs: Mapping[str, Any] | None = ...,
        halt_before: tuple[str, ...] = ...,
        halt_after: tuple[str, ...] = ...,
        exception: BaseException | None,
        steps: int = ...,
        stop_reason: str | None = ...,
        next_action: Action | None = ...,
        **future_kwargs: Any,
    ) -> None:
        """Handle the end of a call. `CallEnded` describes the keywords.

        If this method raises, the caller gets the error.
        """


class PostApplicationExecuteCallHookAsync(LifecycleAdapter):
    """The async version of `PostApplicationExecuteCallHook`. Sync calls skip it."""

    post_run_execute_call = _async_version(PostApplicationExecuteCallHook.post_run_execute_call)


class PreRunStepHook(LifecycleAdapter):
    """A hook that runs before each step."""

    @abc.abstractmethod
    def pre_run_step(
        self,
        *,
        app_id: str,
        partition_key: str | None,
        lineage: Lineage = ...,
        app_storage: Storage = ...,
        sequence_id: int,
        state: State[Any],
        action: Action,
        inputs: dict[str, Any],
        choice: Choice = ...,
        fresh: bool = ...,
        first_attempt: int = ...,
        attempt: Attempt | None = ...,
        annotations: dict[str, str] = ...,
        call_storage: Storage = ...,
        step_storage: Storage = ...,
        **future_kwargs: Any,
    ) -> None:
        """Handle the start of a step. `StepStarted` describes the keywords.

        If this method raises, the action is skipped and the step fails.
        """


class PreRunStepHookAsync(LifecycleAdapter):
    """The async version of `PreRunStepHook`. Sync calls skip it."""

    pre_run_step = _async_version(PreRunStepHook.pre_run_step)


class PostRunStepHook(LifecycleAdapter):
    """A hook that runs after each step, even if the step failed."""

    @abc.abstractmethod
    def post_run_step(
        self,
        *,
        app_id: str,
        partition_key: str | None,
        lineage: Lineage = ...,
        app_storage: Storage = ...,
        sequence_id: int,
        state: State[Any],
        action: Action,
        inputs: dict[str, Any] = ...,
        choice: Choice = ...,
        fresh: bool = ...,
        first_attempt: int = ...,
        attempt: Attempt | None = ...,
        annotations: dict[str, str] = ...,
        call_storage: Storage = ...,
        step_storage: Storage = ...,
        result: Any,
        exception: BaseException | None,
        status: StepStatus = ...,
        stream: StreamSummary | None = ...,
        next_attempt: Attempt | None = ...,
        **future_kwargs: Any,
    ) -> None:
        """Handle the end of a step. `StepEnded` describes the keywords.

        If this method raises, the caller gets the error. The step keeps its effect on the state,
        unless this hook sets `commits`.
        """


class PostRunStepHookAsync(LifecycleAdapter):
    """The async version of `PostRunStepHook`. Sync calls skip it."""

    post_run_step = _async_version(PostRunStepHook.post_run_step)


class PreStartSpanHook(LifecycleAdapter):
    """A hook that runs when an action enters a `with __tracer(...)` block."""

    @abc.abstractmethod
    def pre_start_span(
        self,
        *,
        app_id: str,
        partition_key: str | None,
        lineage: Lineage = ...,
        app_storage: Storage = ...,
        action: str,
        action_sequence_id: int,
        step_storage: Storage = ...,
        span: ActionSpan,
        span_dependencies: list[str],
        **future_kwargs: Any,
    ) -> None:
        """Handle the start of a block. `BlockStarted` describes the keywords.

        If this method raises, the block's body is skipped, and the action gets the error.
        """


class PreStartSpanHookAsync(LifecycleAdapter):
    """The async version of `PreStartSpanHook`. Sync calls skip it."""

    pre_start_span = _async_version(PreStartSpanHook.pre_start_span)


class PostEndSpanHook(LifecycleAdapter):
    """A hook that runs when an action leaves a `with __tracer(...)` block."""

    @abc.abstractmethod
    def post_end_span(
        self,
        *,
        app_id: str,
        partition_key: str | None,
        lineage: Lineage = ...,
        app_storage: Storage = ...,
        action: str,
        action_sequence_id: int,
        step_storage: Storage = ...,
        span: ActionSpan,
        span_dependencies: list[str],
        exception: BaseException | None = ...,
        **future_kwargs: Any,
    ) -> None:
        """Handle the end of a block. `BlockEnded` describes the keywords.

        If this method raises, the action gets the error.
        """


class PostEndSpanHookAsync(LifecycleAdapter):
    """The async version of `PostEndSpanHook`. Sync calls skip it."""

    post_end_span = _async_version(PostEndSpanHook.post_end_span)


class DoLogAttributeHook(LifecycleAdapter):
    """A hook that runs when an action calls `log_attribute` or `log_attributes` on its tracer."""

    @abc.abstractmethod
    def do_log_attributes(
        self,
        *,
        app_id: str,
        partition_key: str | None,
        lineage: Lineage = ...,
        app_storage: Storage = ...,
        action: str,
        action_sequence_id: int,
        step_storage: Storage = ...,
        span: ActionSpan | None,
        attributes: dict[str, Any],
        tags: dict[str, Any],
        **future_kwargs: Any,
    ) -> None:
        """Handle logged attributes. `AttributesLogged` describes the keywords.

        Logging cannot await, so an async hook is called later, when the block or the step ends.
        """


class DoLogAttributeHookAsync(LifecycleAdapter):
    """The async version of `DoLogAttributeHook`. Sync calls skip it."""

    do_log_attributes = _async_version(DoLogAttributeHook.do_log_attributes)


class PreStartStreamHook(LifecycleAdapter):
    """A hook that runs before a streaming action starts, if the caller will read its items."""

    @abc.abstractmethod
    def pre_start_stream(
        self,
        *,
        app_id: str,
        partition_key: str | None,
        lineage: Lineage = ...,
        app_storage: Storage = ...,
        action: str,
        sequence_id: int,
        **future_kwargs: Any,
    ) -> None:
        """Handle the start of a stream. `Streaming` describes the keywords.

        If this method raises, the step fails.
        """


class PreStartStreamHookAsync(LifecycleAdapter):
    """The async version of `PreStartStreamHook`. Sync calls skip it."""

    pre_start_stream = _async_version(PreStartStreamHook.pre_start_stream)


class PostStreamItemHook(LifecycleAdapter):
    """A hook that runs for each item of a stream, before the caller receives the item."""

    @abc.abstractmethod
    def post_stream_item(
        self,
        *,
        app_id: str,
        partition_key: str | None,
        lineage: Lineage = ...,
        app_storage: Storage = ...,
        action: str,
        sequence_id: int,
        item: Any,
        item_index: int,
        stream_initialize_time: datetime,
        first_stream_item_start_time: datetime,
        **future_kwargs: Any,
    ) -> None:
        """Handle one streamed item. `ItemStreamed` describes the keywords.

        If this method raises, the step fails.
        """


class PostStreamItemHookAsync(LifecycleAdapter):
    """The async version of `PostStreamItemHook`. Sync calls skip it."""

    post_stream_item = _async_version(PostStreamItemHook.post_stream_item)


class PostEndStreamHook(LifecycleAdapter):
    """A hook that runs after a stream that the caller read, even if it failed or was closed."""

    @abc.abstractmethod
    def post_end_stream(
        self,
        *,
        app_id: str,
        partition_key: str | None,
        lineage: Lineage = ...,
        app_storage: Storage = ...,
        action: str,
        sequence_id: int,
        **future_kwargs: Any,
    ) -> None:
        """Handle the end of a stream. `Streaming` describes the keywords.

        If this method raises, the caller gets the error.
        """


class PostEndStreamHookAsync(LifecycleAdapter):
    """The async version of `PostEndStreamHook`. Sync calls skip it."""

    post_end_stream = _async_version(PostEndStreamHook.post_end_stream)
