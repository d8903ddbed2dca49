"""This module finds the traceback of a failed step or turn.

Only the innermost span that an error passed through has its traceback. That may be a block of the
step, or a step of an app that ran within it.
"""

from __future__ import annotations

from burr_otel.history.apps import Step, Turn
from burr_otel.history.children import turns_within
from burr_otel.reading.span_content import TRACEBACK


def traceback_of(failed: Step | Turn) -> str | None:
    """Return the traceback of the error, or None if there was no error or the spans lack it."""
    if failed.span is None or not failed.error:
        return None
    if own_traceback := failed[TRACEBACK]:
        return str(own_traceback)
    if isinstance(failed, Turn):
        return None
    spans = list(failed.inner_spans)
    for turn in turns_within(failed):
        spans += [span for step in turn.steps for span in (step.span, *step.inner_spans)]
        if turn.span is not None:
            spans.append(turn.span)
    # The step may have caught other errors before, so only a span with its own error counts.
    matching = [
        span for span in spans if TRACEBACK in span.attributes and _is_same(span.error, failed)
    ]
    if not matching:
        return None
    return str(max(matching, key=lambda span: span.end).attributes[TRACEBACK])


def _is_same(error: str | None, step: Step) -> bool:
    """Return whether `error` is the step's own. Each span truncates the message in its own way."""
    shorter, longer = sorted((error or "", step.error or ""), key=len)
    return bool(shorter) and longer.startswith(shorter.partition("…")[0])
