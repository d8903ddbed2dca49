"""Makes the lines of an experiment's file, which is an ordinary file of traces.

The file has the spans of the recorded conversations, the spans of their new runs, and one more span
for each conversation that holds its result. docs/spans.md describes the format.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterable

from burr_otel import names
from burr_otel.reading.formats import Resource
from burr_otel.reading.spans import SpanKey
from burr_otel.replay.experiments.results import ConversationResult


def as_lines(resources: Iterable[Resource]) -> bytes:
    """Return OTLP's `resourceSpans` as lines of a traces file."""
    requests = ({"resourceSpans": [resource]} for resource in resources)
    return "".join(json.dumps(one, separators=(",", ":")) + "\n" for one in requests).encode()


def result_span(experiment_id: str, result: ConversationResult, links: list[SpanKey]) -> Resource:
    """Return the span that holds one conversation's result, as OTLP.

    Args:
        experiment_id: The id that all the results of one experiment share.
        result: The result.
        links: The first span of the recording, and that of the new run if the file has it.
    """
    attributes = {
        names.APP_ID: result.app_id,
        names.PARTITION_KEY: result.partition_key,
        names.EXPERIMENT_ID: experiment_id,
        names.EXPERIMENT_RESULT: json.dumps(result.as_data()),
    }
    now = str(time.time_ns())
    span = {
        "traceId": os.urandom(16).hex(),
        "spanId": os.urandom(8).hex(),
        "name": names.EXPERIMENT_RESULT,
        "kind": 1,
        "startTimeUnixNano": now,
        "endTimeUnixNano": now,
        "attributes": [
            {"key": key, "value": {"stringValue": text}} for key, text in attributes.items() if text
        ],
        "links": [{"traceId": trace_id, "spanId": span_id} for trace_id, span_id in links],
    }
    service = {"key": "service.name", "value": {"stringValue": "burr-otel"}}
    scope = {"name": names.SCOPE, "version": names.SCOPE_VERSION}
    return {
        "resource": {"attributes": [service]},
        "scopeSpans": [{"scope": scope, "spans": [span]}],
    }
