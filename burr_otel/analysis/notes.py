"""This module makes the notes on an app: what searches and statistics need to know about it.

An index stores each note when a question first needs it, so that later ones need not load spans.
It stores them with `marshal`, so a note holds only built-in types, and no named tuples.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from burr_otel.analysis.call_texts import LONG_TEXT_LENGTH, LongTexts, StoredText, texts_in_calls
from burr_otel.analysis.summary import Summary
from burr_otel.history.apps import App, Step
from burr_otel.history.calls import calls, tools_of
from burr_otel.history.gap_messages import describe_gap
from burr_otel.history.gaps import REDACTION_CAUSES, Gap, GapCause, GapKind
from burr_otel.history.model_calls import ModelCall
from burr_otel.history.patches import Operation, inexact_places, is_exact
from burr_otel.history.state_builder import StateBuilder
from burr_otel.history.typed_state_builder import TypeTrackingBuilder
from burr_otel.reading.spans import AppKey


class CallNote(NamedTuple):
    """One call to a model. The "steps" note holds it as a plain tuple."""

    model: str | None
    seconds: float
    has_failed: bool
    within: tuple[AppKey, ...]
    """The sub-applications between the call and the step that lists it."""
    spending: tuple[int, int, float | None]
    """The input tokens, the output tokens and the cost."""
    request_model: str | None


class StepNote(NamedTuple):
    """One step. The "steps" note is a list of these, as plain tuples."""

    turn: int
    """The index of the step's turn in the app."""
    sequence_id: int
    action: str
    start: int
    seconds: float
    has_failed: bool
    calls: list[tuple[Any, ...]]
    """The `CallNote` of each model call, as a plain tuple."""


def normalize_text(text: str) -> bytes:
    """Return `text` in a form that ignores case, spacing, and different spellings of one letter."""
    words = unicodedata.normalize("NFKC", text).casefold().split()
    return " ".join(words).encode(errors="backslashreplace")


def own_states(
    app: App, builder_class: type[StateBuilder] = StateBuilder
) -> Iterator[tuple[Step, StateBuilder, list[Operation]]]:
    """Yield the state before and after each step of `app`, leaving out those of its ancestors.

    Each item has the step, a builder that holds the state, and the operations that led to that
    state. The builder changes in place, so use it before taking the next item.
    """
    pending = dict.fromkeys(app.steps)
    # One line of steps may not reach them all, as when the app's id was started more than once.
    while pending:
        builder = builder_class()
        last_step = next(reversed(pending))
        for step in last_step.line():
            for operations in builder.advance_in_stages(step):
                if step in pending:
                    yield step, builder, operations or []
            pending.pop(step, None)


def _summary_note(app: App) -> tuple[Any, ...]:
    return Summary.of(app).as_data()


def _last_state_note(app: App) -> tuple[Any, ...]:
    builder = TypeTrackingBuilder()
    if app.steps:
        for step in app.line():
            builder.advance(step)
    return builder.rebuilt_state().as_data()


def _steps_note(app: App) -> list[tuple[Any, ...]]:
    note = []
    for index, turn in enumerate(app.turns):
        for step in turn.steps:
            call_notes = [tuple(_call_note(call)) for call in step.calls]
            timing = step.span.start, step.seconds
            note.append(
                (index, step.sequence_id, step.action, *timing, bool(step.error), call_notes)
            )
    return note


def _call_note(call: ModelCall) -> CallNote:
    spending = call.usage.input_tokens, call.usage.output_tokens, call.cost
    usage, has_failed = call.usage, bool(call.error)
    return CallNote(
        usage.model, call.seconds, has_failed, call.within, spending, usage.request_model
    )


def _tools_note(app: App) -> tuple[list[str], str | None]:
    """Return the tools that the app called or was asked for, and why there may be more."""
    tools: set[str] = set()
    gap = None
    for step in app.steps:
        step_tools, step_gap = tools_of(step)
        tools |= step_tools
        gap = gap or step_gap
    return sorted(tools), describe_gap(gap) if gap else None


def _words_note(app: App) -> tuple[bytes, list[StoredText], str | None]:
    """Return the normalized texts of the app's values, inputs, errors and calls.

    The note has most of them as lines, then the long texts of calls, and then the reason why some
    are missing, or None.
    """
    texts: dict[str, None] = {}  # This serves as a set that keeps its order.
    last_text_by_path: dict[str, str] = {}
    gap = None

    def add_texts_in(value: Any) -> None:
        texts.update(dict.fromkeys(_scalars_as_text(value)))

    for step, builder, operations in own_states(app):
        if not texts:  # A fork begins with its parent's values.
            add_texts_in(builder.state)
        for operation in operations:
            value = operation.get("value")
            if type(value) is str:
                earlier_text = last_text_by_path.get(operation["path"], "")
                last_text_by_path[operation["path"]] = value
                if earlier_text in value:  # A text that grows is kept only at its full length.
                    texts.pop(earlier_text, None)
            add_texts_in(value)
            if gap is None and not is_exact(operation):
                gap = _gap_for_lost_text(step, operation)
    for step in app.steps:
        add_texts_in([step.inputs, step.error_type, step.error])
        if gap is None and (cause := step.why_changes_are_missing(step.recorded_patches())):
            gap = Gap(GapKind.CHANGES_MISSING, step.ref, cause=cause)
    add_texts_in([turn.error for turn in app.turns])

    app_calls = calls(app)
    long_texts = LongTexts()
    seen_long_texts: set[str] = set()
    for text, places in texts_in_calls(app_calls.calls):
        if len(text) < LONG_TEXT_LENGTH:
            texts[text] = None
        elif text not in texts and text not in seen_long_texts:
            seen_long_texts.add(text)
            long_texts.add(normalize_text(text).decode(), places)
    if gap is None:
        gap = next((gaps[0] for gaps in app_calls.gaps_by_step.values()), None)
    lines = b"\n".join(map(normalize_text, texts))
    return lines, long_texts.stored, describe_gap(gap) if gap else None


def _gap_for_lost_text(step: Step, operation: Operation) -> Gap | None:
    """Return why an operation lacks text. A redacted secret is no gap: it is hidden on purpose."""
    edits, diff = step.recorded_patches()
    for flaw in inexact_places(operation, edits.loss or diff.loss):
        if flaw.cause not in REDACTION_CAUSES or flaw.cause is GapCause.KEYS_ONLY:
            return Gap(GapKind.CHANGES_INEXACT, step.ref, cause=flaw.cause)
    return None


def _scalars_as_text(value: Any) -> Iterator[str]:
    # This runs on every value that is indexed, and `trees.walk` would build a path for each.
    pending = [value]
    while pending:
        item = pending.pop()
        if type(item) is dict:
            pending += item.values()
        elif type(item) is list:
            pending += item
        elif item is not None:
            yield str(item)


NOTES: dict[str, Callable[[App], Any]] = {
    "summary": _summary_note,
    "steps": _steps_note,
    "last state": _last_state_note,
    "tools": _tools_note,
    "words": _words_note,
}
"""The function that makes each kind of note."""
