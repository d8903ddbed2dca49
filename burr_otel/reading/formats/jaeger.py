"""Converts the file that "Download JSON" gives in Jaeger's UI to OTLP.

Jaeger's names differ from OTLP's: a process is a resource, a tag is an attribute, a log is an
event, and a reference is a parent or a link. Its times are in whole microseconds.
"""

from __future__ import annotations

from typing import Any

from burr_otel.reading.errors import UnsupportedFormat
from burr_otel.reading.formats import partial_traces
from burr_otel.reading.formats.otlp import Resource

_VALUE_KEY_BY_TAG_TYPE = {"bool": "boolValue", "int64": "intValue", "float64": "doubleValue"}
_STATUS_CODES = {"OK": 1, "ERROR": 2}
_UNSET_STATUS = 0
_SPAN_KINDS = {"internal": 1, "server": 2, "client": 3, "producer": 4, "consumer": 5}
_NANOSECONDS_PER_MICROSECOND = 1000


def convert(document: dict[str, Any]) -> list[Resource] | None:
    """Return the resources of a Jaeger download, or None if `document` is not one.

    Args:
        document: Either one trace, or an object with a list of traces under "data".

    Raises:
        UnsupportedFormat: The download holds an error message from Jaeger.
    """
    if document.get("errors") and "data" in document:
        message = document["errors"][0]["msg"]
        raise UnsupportedFormat(f"an error from Jaeger: {message}", "Download the trace again.")
    traces = [document] if "processes" in document else document.get("data")
    if not isinstance(traces, list) or not all("processes" in trace for trace in traces):
        return None
    resources = []
    for trace in traces:
        for process_id, process in trace["processes"].items():
            spans = [span for span in trace["spans"] if span["processID"] == process_id]
            resources.append(_convert_process(process, spans, trace.get("warnings") or []))
    return resources


def _convert_process(
    process: dict[str, Any], spans: list[dict[str, Any]], trace_warnings: list[str]
) -> Resource:
    otlp_spans = []
    for span in spans:
        otlp_span = _convert_span(span)
        warnings = [*trace_warnings, *(span.get("warnings") or ())]
        if warnings:
            partial_traces.mark(otlp_span, partial_traces.JAEGER_WARNINGS, "; ".join(warnings))
        otlp_spans.append(otlp_span)
    service_tag = {"key": "service.name", "value": process["serviceName"]}
    other_tags = process.get("tags") or ()
    return {
        "resource": {"attributes": _convert_tags([service_tag, *other_tags])},
        "scopeSpans": [{"spans": otlp_spans}],
    }


def _convert_tags(tags: list[dict[str, Any]]) -> list[dict[str, Any]]:
    attributes = []
    for tag in tags:
        value_key = _VALUE_KEY_BY_TAG_TYPE.get(tag.get("type", ""), "stringValue")
        attributes.append({"key": tag["key"], "value": {value_key: tag["value"]}})
    return attributes


def _convert_span(span: dict[str, Any]) -> dict[str, Any]:
    tags = {tag["key"]: tag for tag in span.get("tags") or ()}
    if "otel.library.version" in tags:  # Jaeger 1 has this name for the scope's version.
        tags["otel.library.version"]["key"] = "otel.scope.version"

    # Jaeger keeps the kind and the status in tags, while OTLP has fields for them.
    kind = _SPAN_KINDS.get(_pop_value(tags, "span.kind"), _SPAN_KINDS["internal"])
    status_code = _STATUS_CODES.get(_pop_value(tags, "otel.status_code"), _UNSET_STATUS)
    status_message = _pop_value(tags, "otel.status_description")

    # The first reference may name the parent. All the other references are links.
    links = list(span.get("references") or ())
    parent_id = ""
    if links and links[0]["refType"] == "CHILD_OF" and links[0]["traceID"] == span["traceID"]:
        parent_id = links.pop(0)["spanID"]

    return {
        "traceId": span["traceID"],
        "spanId": span["spanID"],
        "parentSpanId": parent_id,
        "name": span["operationName"],
        "kind": kind,
        "startTimeUnixNano": _convert_time(span["startTime"]),
        "endTimeUnixNano": _convert_time(span["startTime"] + span["duration"]),
        "status": {"code": status_code, "message": status_message},
        "attributes": _convert_tags(list(tags.values())),
        "links": [{"traceId": link["traceID"], "spanId": link["spanID"]} for link in links],
        "events": [_convert_log(log) for log in span.get("logs") or ()],
    }


def _convert_log(log: dict[str, Any]) -> dict[str, Any]:
    fields = {field["key"]: field for field in log["fields"]}
    name = _pop_value(fields, "event")
    return {
        "timeUnixNano": _convert_time(log["timestamp"]),
        "name": name,
        "attributes": _convert_tags(list(fields.values())),
    }


def _convert_time(microseconds: int) -> str:
    return str(microseconds * _NANOSECONDS_PER_MICROSECOND)


def _pop_value(tags: dict[str, dict[str, Any]], key: str) -> Any:
    return tags.pop(key, {}).get("value", "")
