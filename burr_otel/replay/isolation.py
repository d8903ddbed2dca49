"""Turns off this project's own effects while a user's code is replayed.

Those are spans, checkpoints, and calls of functions that are marked `@trace(external=True)`. They
stay off even when the user turns off the guard, which stops all other side effects.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from opentelemetry import context, trace

from burr_core.visibility.external import stub_external_calls
from burr_otel import http_calls
from burr_otel.replay.new_ids import watch_random_bytes
from burr_otel.replay.recorded_answers import refuse_call


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """Keep the block from calling an external function, saving a checkpoint or recording a span."""
    http_calls.install()  # With these patches, a stub can also answer an HTTP request.
    # A span that is started in the block becomes a child of this one, and so is not sampled either.
    unsampled_span = trace.NonRecordingSpan(trace.SpanContext(1, 1, is_remote=False))
    suppressed = context.Context({**context.get_current(), "suppress_instrumentation": True})
    token = context.attach(trace.set_span_in_context(unsampled_span, suppressed))
    try:
        # An app that is built under a stub also saves nothing.
        with stub_external_calls(refuse_call), watch_random_bytes():
            yield
    finally:
        context.detach(token)
