"""The state of an application, and the operations on it."""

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
