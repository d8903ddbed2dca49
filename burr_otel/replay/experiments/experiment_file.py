"""Writes an experiment's file, which is an ordinary file of traces.

The file has the spans of the recorded conversations, the spans of their new runs, and one more span
for each conversation that holds its result. docs/reference/spans.md describes the format.
"""

from __future__ import annotations

import gzip
import json
import os
import time
from collections.abc import Iterable

from burr_otel import names
from burr_otel.analysis.archive import Archive
from burr_otel.analysis.export import conversation_spans
from burr_otel.reading.formats import Resource
from burr_otel.reading.output import check_output, write_output
from burr_otel.reading.spans import AppKey, SpanKey
from burr_otel.replay.experiments.new_spans import new_app_id
from burr_otel.replay.experiments.results import ConversationResult, Experiment


class ExperimentFile:
    """Collects the content of an experiment's file, and writes it at the end.

    Raises:
        TraceError: The file could not be written at `path`.
    """

    def __init__(self, path: str | os.PathLike[str], experiment: Experiment) -> None:
        check_output(path, "experiment")
        self.path = os.fspath(path)
        self.size = 0
        """How many conversations were chosen, so that a reader can tell if some are missing."""
        self._experiment = experiment
        self._lines: list[bytes] = []

    @property
    def is_empty(self) -> bool:
        """Whether no span has been added."""
        return not self._lines

    def add_recordings(self, archive: Archive, apps: list[AppKey]) -> None:
        """Add the spans of the recorded conversations, if `archive` has them as they came."""
        history = archive.history(*apps, with_originals=True)
        self._add(conversation_spans(history, [history.apps[key] for key in apps]))

    def add_result(
        self, result: ConversationResult, new_spans: list[Resource], first_spans: list[SpanKey]
    ) -> None:
        """Add a conversation's result and its new run, and set the result's `new_app_id`.

        Args:
            result: The result.
            new_spans: The spans of the new run, or none if the file must not have them.
            first_spans: The first span of the recording, and that of the new run if it has one.
        """
        if new_spans and len(first_spans) > 1:
            result.new_app_id = new_app_id(result.app_id, self._experiment.id)
            self._add(new_spans)
        links = first_spans if result.new_app_id else first_spans[:1]
        self._add([_result_span(self._experiment, self.size, result, links)])

    def _add(self, resources: Iterable[Resource]) -> None:
        for resource in resources:
            line = json.dumps({"resourceSpans": [resource]}, separators=(",", ":"))
            self._lines.append(f"{line}\n".encode())

    def write(self) -> None:
        """Write the file. It is compressed if its name ends in `.gz`."""
        content = b"".join(self._lines)
        if self.path.endswith(".gz"):
            content = gzip.compress(content)
        write_output(self.path, content, "experiment")


def _result_span(
    experiment: Experiment, size: int, result: ConversationResult, links: list[SpanKey]
) -> Resource:
    attributes = {
        names.APP_ID: result.app_id,
        names.PARTITION_KEY: result.partition_key,
        names.EXPERIMENT_ID: experiment.id,
        names.EXPERIMENT_AGENT: experiment.agent,
        names.EXPERIMENT_RESULT: json.dumps(result.as_data(), ensure_ascii=False),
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
            *(
                {"key": key, "value": {"stringValue": text}}
                for key, text in attributes.items()
                if text
            ),
            {"key": names.EXPERIMENT_SIZE, "value": {"intValue": str(size)}},
        ],
        "links": [{"traceId": trace_id, "spanId": span_id} for trace_id, span_id in links],
    }
    service = {"key": "service.name", "value": {"stringValue": "burr-otel"}}
    scope = {"name": names.SCOPE, "version": names.SCOPE_VERSION}
    return {
        "resource": {"attributes": [service]},
        "scopeSpans": [{"scope": scope, "spans": [span]}],
    }
