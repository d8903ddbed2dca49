"""What searches and statistics need of each app, as plain data that an index can keep."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterator
from typing import Any

from burr_otel.analysis.summary import Summary
from burr_otel.history.apps import App, Step
from burr_otel.history.gap_messages import describe
from burr_otel.history.gaps import REDACTIONS, Cause, Gap, GapKind
from burr_otel.history.patches import Operation, flaws, is_exact
from burr_otel.history.state_builder import StateBuilder
from burr_otel.history.typed_state_builder import TypeTrackingBuilder


def normalize_text(text: str) -> bytes:
    """For comparing: without case, line breaks, or two spellings of one letter."""
    plain = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return plain.encode(errors="backslashreplace")


def own_states(
    app: App, builder_class: type[StateBuilder] = StateBuilder
) -> Iterator[tuple[Step, StateBuilder, list[Operation]]]:
    """The state before and after each of the app's own steps, with the operations that led there.

    The builder is one object, which moves on.
    """
    pending = dict.fromkeys(app.steps)
    while pending:
        builder = builder_class()
        for step in next(reversed(pending)).line():
            for operations in builder.stages(step):
                if step in pending:
                    yield step, builder, operations or []
            pending.pop(step, None)


def _last_state(app: App) -> Any:
    builder = TypeTrackingBuilder()
    for step in app.line() if app.steps else ():
        builder.advance(step)
    return builder.known().as_data()


def _steps(app: App) -> Any:
    """For each step: its action, start, seconds, whether it failed, and its calls."""
    return [
        (
            *(step.action, step.span.start, step.seconds, bool(step.error)),
            [
                (call.usage.model, call.seconds, bool(call.span.error), call.within, spent)
                for call in step.calls
                for spent in [(call.usage.input_tokens, call.usage.output_tokens, call.cost)]
            ],
        )
        for step in app.steps
    ]


def _words(app: App) -> Any:
    """All its values and errors, folded, and why some may be missing."""
    texts: dict[str, None] = {}
    last_at: dict[str, str] = {}
    gap = None
    for step, builder, operations in own_states(app):
        if not texts:  # a fork begins with its parent's values
            texts.update(dict.fromkeys(_scalars(builder.state)))
        for operation in operations:
            if type(value := operation.get("value")) is str:
                earlier, last_at[operation["path"]] = last_at.get(operation["path"], ""), value
                if earlier in value:  # or a text that grows would be kept at every length
                    texts.pop(earlier, None)
            texts.update(dict.fromkeys(_scalars(value)))
            if gap is None and not is_exact(operation):
                gap = _what_is_lost(step, operation)
    for step in app.steps:
        texts.update(dict.fromkeys(_scalars([step.inputs, step.error_type, step.error])))
        if gap is None and (cause := step.why_changes_are_missing(step.recorded())):
            gap = Gap(GapKind.CHANGES_MISSING, step.ref, cause=cause)
    texts.update(dict.fromkeys(_scalars([turn.error for turn in app.turns])))
    return b"\n".join(map(normalize_text, texts)), gap and describe(gap)


def _what_is_lost(step: Step, operation: Operation) -> Gap | None:
    """A secret is hidden on purpose, and is not there to be found."""
    edits, diff = step.recorded()
    for flaw in flaws(operation, edits.loss or diff.loss):
        if flaw.cause not in REDACTIONS or flaw.cause is Cause.KEYS_ONLY:
            return Gap(GapKind.CHANGES_INEXACT, step.ref, cause=flaw.cause)
    return None


def _scalars(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        item = pending.pop()
        if type(item) is dict or type(item) is list:
            pending += item.values() if type(item) is dict else item
        elif item is not None:
            yield str(item)


NOTES: dict[str, Callable[[App], Any]] = {
    "summary": lambda app: Summary.of(app).as_data(),
    "steps": _steps,
    "last state": _last_state,
    "words": _words,
}
