"""The state of an application, and the operations that make one state from another.

This module exports the public names. The package's other modules also copy states and find the
changes between them, for the engine, the persisters and tracing.
"""

from burr_core.serde import register_field_serde
from burr_core.serde.fields import FIELD_SERIALIZATION
from burr_core.state.base import (
    PRIOR_STEP,
    SEQUENCE_ID,
    DictBasedTypingSystem,
    State,
    TypingSystem,
    is_reserved,
)
from burr_core.state.deltas import (
    AppendFields,
    DeleteField,
    ExtendFields,
    IncrementFields,
    SetFields,
    StateDelta,
)

__all__ = [
    "FIELD_SERIALIZATION",
    "PRIOR_STEP",
    "SEQUENCE_ID",
    "AppendFields",
    "DeleteField",
    "DictBasedTypingSystem",
    "ExtendFields",
    "IncrementFields",
    "SetFields",
    "State",
    "StateDelta",
    "TypingSystem",
    "is_reserved",
    "register_field_serde",
]
