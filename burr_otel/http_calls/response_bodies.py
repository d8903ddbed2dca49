"""Turns a response's body into JSON data for the record, and the record back into a body.

A body is recorded under one key: `json`, `text`, `base64`, or `events` for server-sent events. An
app may also read a JSON body as text, so these keys let a replay give back the very same bytes:

- `encoding` is the text's encoding, unless that is UTF-8.
- `layout` says how the JSON was written, unless that is as `json.dumps` writes it.
- `exact_text` is the whole text, if neither `layout` nor the events can give it back.
"""

from __future__ import annotations

import base64
import contextlib
import json
import re
from collections.abc import Mapping
from typing import Any

from burr_otel.notation.streams import unpack_stream

_CHARSET = re.compile(r"""charset=["']?([\w.:-]+)""", re.IGNORECASE)
_FIRST_EVENT = re.compile(rb"(?:event: ?[\w.]+\r?\n)?data: ?\{")
_FIRST_INDENT = re.compile(r"[\[{]\n( +)")
_LINE_END = re.compile("\r\n|\r|\n")
_LAST_EVENT_TYPES = "message_stop", "response.completed", "response.failed", "response.incomplete"


def describe_body(
    body: bytes, content_type: str, is_exact: bool, is_complete: bool
) -> dict[str, Any]:
    """Return a body as JSON data, under the key that says which kind it is.

    Args:
        body: The bytes, after a content encoding such as gzip has been undone.
        content_type: The response's header of that name.
        is_exact: Whether to record how the data was written, too. That costs time and space, and
            makes no difference to an SDK that parses a model's answer.
        is_complete: Whether the body was read to its end.
    """
    # Some servers that imitate a model's API send their events under another content type.
    if content_type.lower().startswith("text/event-stream") or _FIRST_EVENT.match(body):
        return _describe_events(body, is_exact, is_complete)
    encoding = _encoding_of(body, content_type)
    if encoding is None:
        return {"base64": base64.b64encode(body).decode()}
    described = _describe_text(body.decode(encoding), is_exact)
    if encoding != "utf-8":
        described["encoding"] = encoding
    return described


def _describe_events(body: bytes, is_exact: bool, is_complete: bool) -> dict[str, Any]:
    text = body.decode(errors="replace")
    events, has_other_text = _parse_events(text, is_complete)
    if has_other_text or (is_exact and b"".join(map(_encode_event, events)) != body):
        return {"events": events, "exact_text": text}
    return {"events": events}


def _encoding_of(body: bytes, content_type: str) -> str | None:
    """Return an encoding in which the body is text, and encodes to the same bytes again."""
    encodings = [*_CHARSET.findall(content_type.lower()), "utf-8"]
    if content_type.lower().startswith("text/"):
        encodings.append("latin-1")  # Any bytes are text in this one, and redaction can read text.
    for encoding in encodings:
        with contextlib.suppress(LookupError, ValueError):
            if body.decode(encoding).encode(encoding) == body:
                return encoding
    return None


def _describe_text(text: str, is_exact: bool) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {"text": text}
    layout = _layout_of(text, value) if is_exact else {}
    if layout is None:
        return {"json": value, "exact_text": text}
    if layout:
        return {"json": value, "layout": layout}
    return {"json": value}


def _layout_of(text: str, value: Any) -> dict[str, Any] | None:
    """Return the layout with which `_write_json` writes `value` as `text`, if there is one."""
    layout: dict[str, Any] = {}
    if indent := _FIRST_INDENT.match(text):
        layout["indent"] = len(indent[1])
    if not text.isascii():
        layout["unicode"] = True
    if end := text[len(text.rstrip()) :]:
        layout["end"] = end
    for candidate in (layout, layout | {"compact": True}):
        if _write_json(value, candidate) == text:
            return candidate
    return None


def _write_json(value: Any, layout: Mapping[str, Any]) -> str:
    text = json.dumps(
        value,
        indent=layout.get("indent"),
        separators=(",", ":") if layout.get("compact") else None,
        ensure_ascii=not layout.get("unicode"),
    )
    return text + str(layout.get("end", ""))


def _parse_events(text: str, is_complete: bool) -> tuple[list[dict[str, Any]], bool]:
    """Return the server-sent events in `text`, and whether it has more than those and comments.

    An SDK may act on such other text. Gemini, for one, ends a stream with an error in plain JSON.
    """
    events = []
    event: dict[str, Any] = {}
    *lines, unfinished_line = _LINE_END.split(text)
    if is_complete:
        lines.append(unfinished_line)
    has_other_text = False
    for line in lines:
        name, _, value = line.partition(":")
        value = value.removeprefix(" ")
        if name == "data" and "data" in event:
            event["data"] += "\n" + value
        elif name in ("data", "event", "id", "retry"):
            event[name] = value
        elif name:
            has_other_text = True
        elif not line and event:
            events.append(_with_parsed_data(event))
            event = {}
    if event and is_complete:  # No blank line follows the last event, and SDKs differ on that.
        events.append(_with_parsed_data(event))
        has_other_text = True
    return events, has_other_text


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
    encoding = answer.get("encoding", "utf-8")
    if "exact_text" in answer:
        return [answer["exact_text"].encode(encoding)]
    if "stream" in answer:
        return [_encode_event(event) for event in unpack_stream(answer["stream"])]
    if "json" in answer:
        text = _write_json(answer["json"], answer.get("layout", {}))
        return [text.encode(encoding, "backslashreplace")]
    if "base64" in answer:
        return [base64.b64decode(answer["base64"])]
    return [answer.get("text", "").encode(encoding)]


def _encode_event(event: dict[str, Any]) -> bytes:
    lines = []
    for name, value in event.items():
        text = value if type(value) is str else json.dumps(value)
        lines += [f"{name}: {line}\n" for line in text.split("\n")]
    return "".join([*lines, "\n"]).encode()
