"""What "Download JSON" gives in Jaeger's UI. Its times are in whole microseconds."""

from __future__ import annotations

from typing import Any

from burr_otel.reading.errors import ForeignFormat
from burr_otel.reading.formats import otlp

_VALUE_NAMES = {"bool": "boolValue", "int64": "intValue", "float64": "doubleValue"}
_STATUS_CODES = {"OK": 1, "ERROR": 2}
_KINDS = {"internal": 1, "server": 2, "client": 3, "producer": 4, "consumer": 5}


def resources(document: dict[str, Any]) -> list[dict[str, Any]] | None:
    if document.get("errors") and "data" in document:
        said = document["errors"][0]["msg"]
        raise ForeignFormat(f"an error of Jaeger's: {said}", "Download the trace again.")
    traces = [document] if "processes" in document else document.get("data")
    if not isinstance(traces, list) or not all("processes" in trace for trace in traces):
        return None
    found = [
        _resource(process, [span for span in trace["spans"] if span["processID"] == name])
        for trace in traces
        for name, process in trace["processes"].items()
    ]
    return otlp.resources({"resourceSpans": found})


def _resource(process: dict[str, Any], spans: list[dict[str, Any]]) -> dict[str, Any]:
    tags = [{"key": "service.name", "value": process["serviceName"]}, *(process.get("tags") or ())]
    return {
        "resource": {"attributes": _attributes(tags)},
        "scopeSpans": [{"spans": [_span(span) for span in spans]}],
    }


def _attributes(tags: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [
        {
            "key": tag["key"],
            "value": {_VALUE_NAMES.get(tag.get("type", ""), "stringValue"): tag["value"]},
        }
        for tag in tags
    ]


def _span(span: dict[str, Any]) -> dict[str, Any]:
    tags = {tag["key"]: tag for tag in span.get("tags") or ()}

    def take(name: str) -> Any:
        return tags.pop(name, {}).get("value", "")

    if "otel.library.version" in tags:  # its name in Jaeger 1
        tags["otel.library.version"]["key"] = "otel.scope.version"
    links = list(span.get("references") or ())
    has_parent = (
        links and links[0]["refType"] == "CHILD_OF" and links[0]["traceID"] == span["traceID"]
    )
    parent = links.pop(0)["spanID"] if has_parent else ""
    return {
        "traceId": span["traceID"],
        "spanId": span["spanID"],
        "parentSpanId": parent,
        "name": span["operationName"],
        "kind": _KINDS.get(take("span.kind"), 1),
        "startTimeUnixNano": str(span["startTime"] * 1000),
        "endTimeUnixNano": str((span["startTime"] + span["duration"]) * 1000),
        "status": {
            "code": _STATUS_CODES.get(take("otel.status_code"), 0),
            "message": take("otel.status_description"),
        },
        "attributes": _attributes(list(tags.values())),
        "links": [{"traceId": link["traceID"], "spanId": link["spanID"]} for link in links],
        "events": [_event(log) for log in span.get("logs") or ()],
    }


def _event(log: dict[str, Any]) -> dict[str, Any]:
    fields = {field["key"]: field for field in log["fields"]}
    return {
        "timeUnixNano": str(log["timestamp"] * 1000),
        "name": fields.pop("event", {}).get("value", ""),
        "attributes": _attributes(list(fields.values())),
    }
