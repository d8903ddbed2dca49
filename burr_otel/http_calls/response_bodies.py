"""Turns a response's body into JSON data for the record, and the record back into a body.

A body is recorded under one key: `json`, `text`, `base64`, or `events` for server-sent events.
"""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Mapping
from typing import Any

from burr_otel.notation.streams import unpack_stream

_KEPT_HEADERS = (
    *("content-type", "content-disposition", "etag", "last-modified", "link", "location"),
    *("request-id", "x-request-id", "retry-after", "x-should-retry"),
)
_LINE_END = re.compile("\r\n|\r|\n")
_LAST_EVENT_TYPES = "message_stop", "response.completed", "response.failed", "response.incomplete"
# The SDKs of OpenAI and Anthropic treat a longer `retry-after` differently, so it must stay.
_LONGEST_SKIPPED_WAIT_SECONDS = 60


def kept_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Return the few headers of a response that are recorded."""
    return {name: headers[name] for name in _KEPT_HEADERS if name in headers}


def describe_body(body: bytes, content_type: str) -> dict[str, Any]:
    """Return a body as JSON data, under the key that says which kind it is."""
    if content_type.startswith("text/event-stream"):
        return {"events": _parse_events(body.decode(errors="replace"))}
    try:
        text = body.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(body).decode()}
    try:
        return {"json": json.loads(text)}
    except (ValueError, RecursionError):
        return {"text": text}


def _parse_events(text: str) -> list[dict[str, Any]]:
    """Return the server-sent events in `text`. Comments are left out."""
    events = []
    event: dict[str, Any] = {}
    for line in _LINE_END.split(text):
        name, _, value = line.partition(":")
        value = value.removeprefix(" ")
        if name == "data" and "data" in event:
            event["data"] += "\n" + value
        elif name in ("data", "event", "id", "retry"):
            event[name] = value
        elif not line and event:
            events.append(_with_parsed_data(event))
            event = {}
    return events


def _with_parsed_data(event: dict[str, Any]) -> dict[str, Any]:
    if event.get("data", "").startswith("{"):
        try:
            return event | {"data": json.loads(event["data"])}
        except (ValueError, RecursionError):
            return event
    return event


def ends_model_stream(event: dict[str, Any]) -> bool:
    """Return whether an event is the last of a model's stream. An SDK may stop reading there."""
    data = event.get("data")
    return data == "[DONE]" or (type(data) is dict and data.get("type") in _LAST_EVENT_TYPES)


def body_chunks(answer: Mapping[str, Any]) -> list[bytes]:
    """Return the body of a recorded answer, with one chunk for each event of a stream."""
    if "stream" in answer:
        return [_encode_event(event) for event in unpack_stream(answer["stream"])]
    if "json" in answer:
        return [json.dumps(answer["json"]).encode()]
    if "base64" in answer:
        return [base64.b64decode(answer["base64"])]
    return [answer.get("text", "").encode()]


def _encode_event(event: dict[str, Any]) -> bytes:
    lines = []
    for name, value in event.items():
        text = value if type(value) is str else json.dumps(value)
        lines += [f"{name}: {line}\n" for line in text.split("\n")]
    return "".join([*lines, "\n"]).encode()


def replayed_headers(answer: Mapping[str, Any]) -> dict[str, str]:
    """Return the headers of a recorded answer, changed so that an SDK retries without waiting."""
    headers = dict(answer.get("headers", {}))
    wait = headers.get("retry-after", "")
    is_long_wait = wait.isdecimal() and int(wait) > _LONGEST_SKIPPED_WAIT_SECONDS
    if answer["status"] >= 400 and not is_long_wait:
        headers["retry-after-ms"] = "1"  # The SDKs prefer this header to `retry-after`.
    return headers
