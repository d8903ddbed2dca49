"""This module defines gaps: the reasons why an answer is incomplete or a replayed step is skipped.

Spans can be lost, and the values in them can be truncated or redacted. Code that meets such a place
reports a `Gap` and does not guess. Its `kind` says what is not known, and its `cause` says why.

Code decides by the fields of a `Gap`, and never by its words. `gap_messages` has the words.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import Any, NamedTuple

from burr_core.serde.type_names import TypeName
from burr_otel.notation.text import pointer_step


class GapKind(Enum):
    """What is not known. `gap_messages.SENTENCES` shows which fields each kind fills."""

    # Steps that are not in the traces.
    STEP_MISSING = auto()
    STEPS_MISSING = auto()
    STEP_NOT_TRACED = auto()
    STEPS_NOT_TRACED = auto()
    RUN_SPAN_MISSING = auto()
    LAST_STEP_MISSING = auto()
    LAST_TURN_MISSING = auto()
    REACHED_STEP_MISSING = auto()
    RACE_WINNER_MISSING = auto()
    PARENT_MISSING = auto()
    CHILD_RUNS_MISSING = auto()
    CHILD_STEPS_MISSING = auto()

    # Parts of a step or a turn that its spans do not give exactly.
    CHANGES_MISSING = auto()
    CHANGES_INEXACT = auto()
    STEP_INPUTS_TRUNCATED = auto()
    STEP_RESULT_TRUNCATED = auto()
    STEP_CALLS_INEXACT = auto()
    MODEL_CALLS_MISSING = auto()
    OVERRIDES_INEXACT = auto()
    GRAPH_TRUNCATED = auto()
    VALUE_INEXACT = auto()
    OLD_VALUE_TRUNCATED = auto()

    # Parts of a rebuilt state that are not exact.
    EARLIER_KEYS_UNKNOWN = auto()
    STATE_INEXACT = auto()
    KEY_INEXACT = auto()
    KEY_CHANGES_MISSING = auto()
    KEY_CHANGE_DOES_NOT_APPLY = auto()
    KEY_EXCLUDED = auto()
    FEEDBACK_REDACTED = auto()
    FILTER_UNDECIDED = auto()

    # Values that a replay needs and cannot rebuild.
    KEY_UNKNOWN = auto()
    INPUT_UNKNOWN = auto()
    SOME_INPUT_UNKNOWN = auto()
    INPUTS_TRUNCATED = auto()
    INPUT_ONLY_IN_CHECKPOINT = auto()
    RESULT_UNKNOWN = auto()
    ARGUMENT_UNKNOWN = auto()
    ANSWER_UNKNOWN = auto()
    KEY_NOT_REBUILT = auto()
    ANSWER_NOT_REBUILT = auto()
    CLASS_NOT_LOADED = auto()
    NOT_DESERIALIZED = auto()
    TYPE_MISMATCH = auto()
    ERROR_NOT_REBUILT = auto()
    ERROR_ATTRIBUTE_UNKNOWN = auto()
    CAUGHT_MESSAGE_UNKNOWN = auto()

    # External calls that a replay cannot answer.
    CALLS_NOT_RECORDED = auto()
    CALLS_INCOMPLETE = auto()
    CALL_OUTSIDE_ACTION = auto()
    CALL_REFUSED = auto()
    CALL_GIVEN_UNKNOWN_VALUE = auto()
    CALL_UNFINISHED = auto()
    VALUE_SENT_TO_GENERATOR = auto()
    MODEL_CALLS_NOT_RECORDED = auto()
    PROMPT_HAS_HIDDEN_TEXT = auto()
    EDIT_NOT_REPEATED = auto()

    # Outcomes and routes that a replay cannot check.
    STEP_UNDONE = auto()
    STEP_CANCELLED = auto()
    SIDE_EFFECT_STOPPED = auto()
    ERROR_MESSAGE_PARTIAL = auto()
    OUTCOME_HAS_UNKNOWN_VALUE = auto()
    KEY_NOT_COMPARABLE = auto()
    CONTAINER_REDACTED = auto()
    TIMES_NOT_COMPARABLE = auto()
    DURATIONS_NOT_COMPARABLE = auto()
    ID_MAY_BE_ECHOED = auto()
    NEW_ATTRIBUTE_IN_SELF = auto()
    NUMBER_IN_SELF = auto()
    CALL_ORDER_NOT_RECORDED = auto()
    CALL_ORDER_NOT_REPEATED = auto()
    FAILURE_MISSING = auto()
    ERROR_CLASS_NOT_LOADED = auto()
    RECOVERY_DEPENDS_ON_ERROR = auto()
    HALT_UNKNOWN = auto()

    # Values that a case file lacks.
    KEY_TOO_LONG_FOR_CASE = auto()
    KEY_NEEDS_ITS_CLASS = auto()
    KEY_NEEDS_HOOK_RULES = auto()
    LISTED_IN_CASE = auto()
    DIFFERS_AFTER_DUMMY = auto()


class GapCause(Enum):
    """Why something is not known, for a kind of gap that can come about in several ways."""

    # The data was lost or damaged after the step.
    LOST_CONTINUATION = auto()
    DAMAGED = auto()
    NOT_RECORDED = auto()
    TYPES_LOST = auto()

    # The value did not fit into a span.
    TOO_LARGE = auto()
    TOO_MANY_ITEMS = auto()
    LONG_KEY = auto()
    OLD_TEXT_UNKNOWN = auto()  # Only the edit of a text was exported, and the old text is unknown.
    CALL_TOO_LARGE = auto()
    EARLIER_MESSAGES_UNKNOWN = auto()  # A prompt repeats messages whose spans are not exact.

    # The user's settings hid the value.
    REDACTED = auto()
    REDACTED_KEY = auto()
    REWRITTEN = auto()  # The user's `redact` function changed the value.
    HIDDEN_BY_FORK = auto()  # A fork hid the value, for lack of the app's own rules.
    KEYS_ONLY = auto()  # The hook has `capture="keys"`.
    EXCLUDED = auto()
    PROMPTS_HIDDEN = auto()  # OpenTelemetry's variable says not to capture messages.
    NOT_CAPTURED = auto()  # A traced function has `capture_inputs=False`.

    # A span cannot show all of the value, or does not give its type.
    ONLY_DESCRIBED = auto()  # The span has only a description, such as `<Lock>`.
    UNSUPPORTED_CLASS = auto()
    PRIVATE_FIELD = auto()
    PARTLY_SHOWN = auto()
    COROUTINE = auto()
    NO_TYPES = auto()  # The span is from a release that recorded no types.
    OLDER_RECORD = auto()  # The release that recorded a call left out plain objects and `self`.
    STORED_BY_APACHE_BURR = auto()

    # A step has no outcome to compare with.
    HAS_NEXT_ATTEMPT = auto()
    HAS_NO_NEXT_ATTEMPT = auto()

    # The guard stopped a side effect.
    NOT_MARKED_EXTERNAL = auto()
    APACHE_BURR_ACTION = auto()


SECRET_CAUSES = frozenset({GapCause.REDACTED, GapCause.REDACTED_KEY})
"""The causes that put the marker `[REDACTED]` in the place of a secret."""

REDACTION_CAUSES = SECRET_CAUSES | {GapCause.REWRITTEN, GapCause.HIDDEN_BY_FORK, GapCause.KEYS_ONLY}
"""The causes for which a change is called redacted. For any other, it is called truncated."""


class StepRef(NamedTuple):
    """The place of a step. A step that is missing from the traces has no action."""

    app_id: str
    sequence_id: int | None = None
    action: str | None = None


class Gap(NamedTuple):
    """One reason why an answer is incomplete, or why a replayed step is skipped."""

    kind: GapKind
    step: StepRef | None = None
    """The step in which the gap arose. A gap about a whole app gives only the app's id."""
    pointer: str = ""
    """The JSON pointer of the top-level key or the input that the gap is about."""
    cause: GapCause | None = None
    name: str = ""
    """The function, class or other app that the gap is about."""
    detail: str = ""
    """Text that the message quotes and no code reads, such as another library's error."""
    first_sequence_id: int | None = None
    """The start of a range of missing steps, which ends with `step`."""
    inner: Gap | None = None
    """The gap that led to this one."""

    @classmethod
    def of_key(cls, kind: GapKind, key: str, **fields: Any) -> Gap:
        """Return a gap about one top-level key of the state, or about one input."""
        return cls(kind, pointer=pointer_step(key), **fields)

    def for_unknown_type(self, type_name: str) -> Gap:
        """Return this gap with the cause that a type name such as `unknown redacted` gives."""
        reason_or_class = TypeName.parse(type_name).cls
        if reason_or_class in _CAUSES_IN_TYPE_NAMES:
            return self._replace(cause=_CAUSES_IN_TYPE_NAMES[reason_or_class])
        return self._replace(cause=GapCause.UNSUPPORTED_CLASS, detail=reason_or_class)

    def without_steps(self) -> Gap:
        """Return this gap without its steps, so that it equals the same gap in other steps."""
        inner = self.inner and self.inner.without_steps()
        return self._replace(step=None, first_sequence_id=None, inner=inner)

    def as_data(self) -> tuple[Any, ...]:
        """Return this gap as plain data, which the index can store."""
        step = self.step and tuple(self.step)
        cause = self.cause and self.cause.name
        inner = self.inner and self.inner.as_data()
        plain_fields = self.name, self.detail, self.first_sequence_id
        return self.kind.name, step, self.pointer, cause, *plain_fields, inner

    @classmethod
    def from_data(cls, data: tuple[Any, ...]) -> Gap:
        """Return the gap for which `as_data` gave `data`."""
        kind, step, pointer, cause, *plain_fields, inner = data
        step = step and StepRef(*step)
        cause = cause and GapCause[cause]
        inner = inner and cls.from_data(inner)
        return cls._make((GapKind[kind], step, pointer, cause, *plain_fields, inner))


# Spans and case files store these words after `unknown` in a type name, so they must not change.
# Any other word in that place is the name of a class.
_CAUSES_IN_TYPE_NAMES = {
    "redacted": GapCause.REDACTED,
    "keys only": GapCause.KEYS_ONLY,
    "private": GapCause.PRIVATE_FIELD,
    "partial": GapCause.PARTLY_SHOWN,
    "not captured": GapCause.NOT_CAPTURED,
    "coroutine": GapCause.COROUTINE,
    "large": GapCause.CALL_TOO_LARGE,
    "excluded": GapCause.EXCLUDED,
    "earlier": GapCause.EARLIER_MESSAGES_UNKNOWN,
    "no content": GapCause.PROMPTS_HIDDEN,
    "old": GapCause.NO_TYPES,
    "lost": GapCause.TYPES_LOST,
    "resumed": GapCause.STORED_BY_APACHE_BURR,
}
