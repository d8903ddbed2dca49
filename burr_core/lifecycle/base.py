"""The hooks that an application calls. Each also gets the keywords listed in docs/hooks.md."""

from __future__ import annotations

import abc
import enum
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from datetime import datetime

    from burr_core.action import Action
    from burr_core.graph import Graph
    from burr_core.lifecycle.spans import ActionSpan
    from burr_core.state import State
    from burr_core.types import ParentPointer


class ExecuteMethod(enum.Enum):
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


class LifecycleAdapter(abc.ABC):  # noqa: B024
    """What every hook has in common."""

    encloses: ClassVar[bool] = False
    """Its pre runs first. Its post runs last, and sees what an inner hook raised."""

    inherited: ClassVar[bool] = False
    """Sub-applications get it too."""

    commits: ClassVar[bool] = False
    """If its `post_run_step` raises, the step is undone."""


class PostApplicationCreateHook(LifecycleAdapter):
    """When an application has been built."""

    @abc.abstractmethod
    def post_application_create(
        self,
        *,
        app_id: str,
        partition_key: str | None,
        state: State[Any],
        application_graph: Graph,
        parent_pointer: ParentPointer | None,
        spawning_parent_pointer: ParentPointer | None,
        **future_kwargs: Any,
    ) -> None: ...


class PreRunStepHook(LifecycleAdapter):
    """Before a step."""

    @abc.abstractmethod
    def pre_run_step(
        self,
        *,
        app_id: str,
        partition_key: str | None,
        sequence_id: int,
        state: State[Any],
        action: Action,
        inputs: dict[str, Any],
        **future_kwargs: Any,
    ) -> None: ...


class PreRunStepHookAsync(LifecycleAdapter):
    @abc.abstractmethod
    async def pre_run_step(
        self,
        *,
        app_id: str,
        partition_key: str | None,
        sequence_id: int,
        state: State[Any],
        action: Action,
        inputs: dict[str, Any],
        **future_kwargs: Any,
    ) -> None: ...


class PostRunStepHook(LifecycleAdapter):
    """After a step, however it ended."""

    @abc.abstractmethod
    def post_run_step(
        self,
        *,
        app_id: str,
        partition_key: str | None,
        sequence_id: int,
        state: State[Any],
        action: Action,
        result: Any,
        exception: BaseException | None,
        **future_kwargs: Any,
    ) -> None: ...


class PostRunStepHookAsync(LifecycleAdapter):
    @abc.abstractmethod
    async def post_run_step(
        self,
        *,
        app_id: str,
        partition_key: str | None,
        sequence_id: int,
        state: State[Any],
        action: Action,
        result: Any,
        exception: BaseException | None,
        **future_kwargs: Any,
    ) -> None: ...


class PreApplicationExecuteCallHook(LifecycleAdapter):
    """Before a call such as `run` or `step`."""

    @abc.abstractmethod
    def pre_run_execute_call(
        self,
        *,
        app_id: str,
        partition_key: str | None,
        state: State[Any],
        method: ExecuteMethod,
        **future_kwargs: Any,
    ) -> None: ...


class PreApplicationExecuteCallHookAsync(LifecycleAdapter):
    @abc.abstractmethod
    async def pre_run_execute_call(
        self,
        *,
        app_id: str,
        partition_key: str | None,
        state: State[Any],
        method: ExecuteMethod,
        **future_kwargs: Any,
    ) -> None: ...


class PostApplicationExecuteCallHook(LifecycleAdapter):
    """After a call, however it ended."""

    @abc.abstractmethod
    def post_run_execute_call(
        self,
        *,
        app_id: str,
        partition_key: str | None,
        state: State[Any],
        method: ExecuteMethod,
        exception: BaseException | None,
        **future_kwargs: Any,
    ) -> None: ...


class PostApplicationExecuteCallHookAsync(LifecycleAdapter):
    @abc.abstractmethod
    async def post_run_execute_call(
        self,
        *,
        app_id: str,
        partition_key: str | None,
        state: State[Any],
        method: ExecuteMethod,
        exception: BaseException | None,
        **future_kwargs: Any,
    ) -> None: ...


class PreStartSpanHook(LifecycleAdapter):
    """On entering a `__tracer` block."""

    @abc.abstractmethod
    def pre_start_span(
        self,
        *,
        action: str,
        action_sequence_id: int,
        span: ActionSpan,
        span_dependencies: list[str],
        app_id: str,
        partition_key: str | None,
        **future_kwargs: Any,
    ) -> None: ...


class PreStartSpanHookAsync(LifecycleAdapter):
    @abc.abstractmethod
    async def pre_start_span(
        self,
        *,
        action: str,
        action_sequence_id: int,
        span: ActionSpan,
        span_dependencies: list[str],
        app_id: str,
        partition_key: str | None,
        **future_kwargs: Any,
    ) -> None: ...


class PostEndSpanHook(LifecycleAdapter):
    """On leaving a `__tracer` block."""

    @abc.abstractmethod
    def post_end_span(
        self,
        *,
        action: str,
        action_sequence_id: int,
        span: ActionSpan,
        span_dependencies: list[str],
        app_id: str,
        partition_key: str | None,
        **future_kwargs: Any,
    ) -> None: ...


class PostEndSpanHookAsync(LifecycleAdapter):
    @abc.abstractmethod
    async def post_end_span(
        self,
        *,
        action: str,
        action_sequence_id: int,
        span: ActionSpan,
        span_dependencies: list[str],
        app_id: str,
        partition_key: str | None,
        **future_kwargs: Any,
    ) -> None: ...


class DoLogAttributeHook(LifecycleAdapter):
    """On `log_attributes`."""

    @abc.abstractmethod
    def do_log_attributes(
        self,
        *,
        attributes: dict[str, Any],
        action: str,
        action_sequence_id: int,
        span: ActionSpan | None,
        tags: dict[str, Any],
        app_id: str,
        partition_key: str | None,
        **future_kwargs: Any,
    ) -> None: ...


class DoLogAttributeHookAsync(LifecycleAdapter):
    @abc.abstractmethod
    async def do_log_attributes(
        self,
        *,
        attributes: dict[str, Any],
        action: str,
        action_sequence_id: int,
        span: ActionSpan | None,
        tags: dict[str, Any],
        app_id: str,
        partition_key: str | None,
        **future_kwargs: Any,
    ) -> None: ...


class PreStartStreamHook(LifecycleAdapter):
    """Before a stream that the caller will read."""

    @abc.abstractmethod
    def pre_start_stream(
        self,
        *,
        action: str,
        sequence_id: int,
        app_id: str,
        partition_key: str | None,
        **future_kwargs: Any,
    ) -> None: ...


class PreStartStreamHookAsync(LifecycleAdapter):
    @abc.abstractmethod
    async def pre_start_stream(
        self,
        *,
        action: str,
        sequence_id: int,
        app_id: str,
        partition_key: str | None,
        **future_kwargs: Any,
    ) -> None: ...


class PostStreamItemHook(LifecycleAdapter):
    """On each item, before the caller gets it."""

    @abc.abstractmethod
    def post_stream_item(
        self,
        *,
        item: Any,
        item_index: int,
        stream_initialize_time: datetime,
        first_stream_item_start_time: datetime,
        action: str,
        sequence_id: int,
        app_id: str,
        partition_key: str | None,
        **future_kwargs: Any,
    ) -> None: ...


class PostStreamItemHookAsync(LifecycleAdapter):
    @abc.abstractmethod
    async def post_stream_item(
        self,
        *,
        item: Any,
        item_index: int,
        stream_initialize_time: datetime,
        first_stream_item_start_time: datetime,
        action: str,
        sequence_id: int,
        app_id: str,
        partition_key: str | None,
        **future_kwargs: Any,
    ) -> None: ...


class PostEndStreamHook(LifecycleAdapter):
    """After such a stream, however it ended."""

    @abc.abstractmethod
    def post_end_stream(
        self,
        *,
        action: str,
        sequence_id: int,
        app_id: str,
        partition_key: str | None,
        **future_kwargs: Any,
    ) -> None: ...


class PostEndStreamHookAsync(LifecycleAdapter):
    @abc.abstractmethod
    async def post_end_stream(
        self,
        *,
        action: str,
        sequence_id: int,
        app_id: str,
        partition_key: str | None,
        **future_kwargs: Any,
    ) -> None: ...
