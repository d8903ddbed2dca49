"""The classes that hooks derive from. A method may name only the keywords that it needs."""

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


def _async_twin(
    method: Callable[_Parameters, None],
) -> Callable[_Parameters, Coroutine[Any, Any, None]]:
    """An abstract `async def` with the method's parameters and help."""

    @functools.wraps(method)
    async def twin(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> None: ...

    return twin


class LifecycleAdapter(abc.ABC):  # noqa: B024
    """What every hook has in common. Derive from one or more of its subclasses."""

    encloses: ClassVar[bool] = False
    """Its pre runs first. Its post runs last, and sees what an inner hook raised."""

    inherited: ClassVar[bool] = False
    """Sub-applications get it too."""

    commits: ClassVar[bool] = False
    """Its `post_run_step` runs before any other, and if that raises, the step is undone."""

    def annotate_checkpoint(self, app: AppInfo, state: State[Any]) -> Mapping[str, str]:
        """Return more annotations for a step that is about to be saved with this state."""
        return {}


class PostApplicationCreateHook(LifecycleAdapter):
    """Hears when an application has been built."""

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
        """The keywords are those of `AppCreated`.

        If this raises, so does the build.
        """


class PreApplicationExecuteCallHook(LifecycleAdapter):
    """Hears before a call such as `run` or `step`."""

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
        """The keywords are those of `CallStarted`.

        If this raises, the call takes no step.
        """


class PreApplicationExecuteCallHookAsync(LifecycleAdapter):
    """`PreApplicationExecuteCallHook` with an async method, which sync calls skip."""

    pre_run_execute_call = _async_twin(PreApplicationExecuteCallHook.pre_run_execute_call)


class PostApplicationExecuteCallHook(LifecycleAdapter):
    """Hears after a call, however it ended."""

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
        """The keywords are those of `CallEnded`.

        If this raises, the caller gets the error.
        """


class PostApplicationExecuteCallHookAsync(LifecycleAdapter):
    """`PostApplicationExecuteCallHook` with an async method, which sync calls skip."""

    post_run_execute_call = _async_twin(PostApplicationExecuteCallHook.post_run_execute_call)


class PreRunStepHook(LifecycleAdapter):
    """Hears before a step."""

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
        """The keywords are those of `StepStarted`.

        If this raises, the action is skipped and the step fails.
        """


class PreRunStepHookAsync(LifecycleAdapter):
    """`PreRunStepHook` with an async method, which sync calls skip."""

    pre_run_step = _async_twin(PreRunStepHook.pre_run_step)


class PostRunStepHook(LifecycleAdapter):
    """Hears after a step, however it ended."""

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
        """The keywords are those of `StepEnded`.

        If this raises, the step stands unless the hook `commits`.
        """


class PostRunStepHookAsync(LifecycleAdapter):
    """`PostRunStepHook` with an async method, which sync calls skip."""

    post_run_step = _async_twin(PostRunStepHook.post_run_step)


class PreStartSpanHook(LifecycleAdapter):
    """Hears when a `__tracer` block is entered."""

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
        """The keywords are those of `BlockStarted`.

        If this raises, the block's body is skipped.
        """


class PreStartSpanHookAsync(LifecycleAdapter):
    """`PreStartSpanHook` with an async method, which sync calls skip."""

    pre_start_span = _async_twin(PreStartSpanHook.pre_start_span)


class PostEndSpanHook(LifecycleAdapter):
    """Hears when a `__tracer` block is left."""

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
        """The keywords are those of `BlockEnded`.

        If this raises, the action gets the error.
        """


class PostEndSpanHookAsync(LifecycleAdapter):
    """`PostEndSpanHook` with an async method, which sync calls skip."""

    post_end_span = _async_twin(PostEndSpanHook.post_end_span)


class DoLogAttributeHook(LifecycleAdapter):
    """Hears of `log_attribute` and `log_attributes`."""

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
        """The keywords are those of `AttributesLogged`.

        An async hook hears when the block or the step ends.
        """


class DoLogAttributeHookAsync(LifecycleAdapter):
    """`DoLogAttributeHook` with an async method, which sync calls skip."""

    do_log_attributes = _async_twin(DoLogAttributeHook.do_log_attributes)


class PreStartStreamHook(LifecycleAdapter):
    """Hears before a stream that the caller will read."""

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
        """The keywords are those of `Streaming`.

        If this raises, the step fails.
        """


class PreStartStreamHookAsync(LifecycleAdapter):
    """`PreStartStreamHook` with an async method, which sync calls skip."""

    pre_start_stream = _async_twin(PreStartStreamHook.pre_start_stream)


class PostStreamItemHook(LifecycleAdapter):
    """Hears of each item of a stream, before the caller gets it."""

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
        """The keywords are those of `ItemStreamed`.

        If this raises, the step fails.
        """


class PostStreamItemHookAsync(LifecycleAdapter):
    """`PostStreamItemHook` with an async method, which sync calls skip."""

    post_stream_item = _async_twin(PostStreamItemHook.post_stream_item)


class PostEndStreamHook(LifecycleAdapter):
    """Hears after a stream that the caller read, however it ended."""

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
        """The keywords are those of `Streaming`.

        If this raises, the caller gets the error.
        """


class PostEndStreamHookAsync(LifecycleAdapter):
    """`PostEndStreamHook` with an async method, which sync calls skip."""

    post_end_stream = _async_twin(PostEndStreamHook.post_end_stream)
