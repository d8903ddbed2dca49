"""Actions, and the conditions on the transitions between them."""

from burr_core.action.base import (
    DEFAULT_SCHEMA,
    Action,
    Function,
    Input,
    Reducer,
    Result,
    SingleStepAction,
)
from burr_core.action.conditions import Condition, default, expr, lmda, on_error, safe_expr, when
from burr_core.action.containers import AsyncStreamingResultContainer, StreamingResultContainer
from burr_core.action.functions import (
    FunctionBasedAction,
    FunctionBasedStreamingAction,
    action,
    create_action,
    streaming_action,
    type_eraser,
)
from burr_core.action.streaming import (
    AsyncStreamingAction,
    SingleStepStreamingAction,
    StreamingAction,
)
from burr_core.state import State

__all__ = [
    "DEFAULT_SCHEMA",
    "Action",
    "AsyncStreamingAction",
    "AsyncStreamingResultContainer",
    "Condition",
    "Function",
    "FunctionBasedAction",
    "FunctionBasedStreamingAction",
    "Input",
    "Reducer",
    "Result",
    "SingleStepAction",
    "SingleStepStreamingAction",
    "State",
    "StreamingAction",
    "StreamingResultContainer",
    "action",
    "create_action",
    "default",
    "expr",
    "lmda",
    "on_error",
    "safe_expr",
    "streaming_action",
    "type_eraser",
    "when",
]
