"""Follows one request of a step until its response has been read.

While the app waits for an answer, an exchange only keeps references to the chunks that pass by.
They are decoded and parsed when the step ends, or sooner if the step holds too many.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

from burr_core.serde.class_names import class_name_for_spans
from burr_core.serde.codecs.exceptions import message_of
from burr_otel.http_calls.model_apis import ModelApi
from burr_otel.http_calls.response_bodies import describe_body, ends_model_stream
from burr_otel.http_calls.response_headers import kept_headers
from burr_otel.http_calls.usage import error_in, requested_tools, usage_in
from burr_otel.notation.streams import pack_stream
from burr_otel.payload.fit.http_calls import HttpOutcome
from burr_otel.payload.secrets.credentials import url_without_credentials

# A larger body is not recorded. A model's answer gets more, because its token counts are inside.
_MAX_MODEL_BODY_BYTES = 64 << 20
_MAX_OTHER_BODY_BYTES = 8 << 20


class Exchange:
    """What has come of one request so far.

    Args:
        api: The API of a model call, or None for any other request.
    """

    on_end: Callable[[], None] | None = None
    """Is called once, when the response has been read or closed, or the request has failed."""
    is_replayed = False
    """True if the answer came from a record, as in a fork."""
    decode: Callable[[bytes], bytes] = bytes
    """Undoes the response's content encoding, such as gzip, for the joined chunks."""
    body_bytes = 0
    """How much of the response's body has arrived."""

    _status: int | None = None
    _error: Exception | None = None
    _is_rejected = False
    _is_complete = False
    _end_time: int | None = None

    def __init__(self, api: ModelApi | None) -> None:
        self._api = api
        self._headers: dict[str, str] = {}
        self._redirects: list[dict[str, Any]] = []
        self._chunks: list[bytes] = []
        self._max_bytes = _MAX_MODEL_BODY_BYTES if api else _MAX_OTHER_BODY_BYTES
        self._start_time = time.time_ns()

    def add_head(self, status: int, headers: Mapping[str, str]) -> None:
        """Note the status and the headers of the response."""
        self._status, self._headers = status, kept_headers(headers, self._api is not None)

    def add_redirect(self, status: int, first_url: str, target: str) -> None:
        """Note a redirect that the client has followed to `target`, having begun at `first_url`."""
        parts = urlsplit(url_without_credentials(target))
        if parts[:2] == urlsplit(url_without_credentials(first_url))[:2]:
            parts = parts._replace(scheme="", netloc="")  # A replay may be set up for another host.
        self._redirects.append({"status": status, "to": parts.geturl()})

    def reject(self, error: Exception) -> None:
        """Note that the client has raised `error` in place of returning the response."""
        self._is_rejected = True
        self.end(error=error)

    def add_chunk(self, chunk: bytes) -> None:
        """Note a piece of the body, on its way to the app."""
        if self._end_time is None:
            self.body_bytes += len(chunk)
            if not self._is_too_large:
                self._chunks.append(chunk)

    def end(self, is_complete: bool = False, error: BaseException | None = None) -> None:
        """Note that no more of the body will come. Only the first call counts."""
        if self._end_time is not None:
            return
        self._end_time, self._is_complete = time.time_ns(), is_complete
        if isinstance(error, Exception):  # A cancellation comes from outside, and is no answer.
            self._error = error
        on_end, self.on_end = self.on_end, None  # The app may keep the response, but not the step.
        if on_end is not None:
            on_end()

    def repeats(self, texts: list[str]) -> bool:
        """Return whether the body that has arrived has one of these texts in it."""
        body = self.decode(b"".join(self._chunks)) if texts else b""
        return any(text.encode(errors="replace") in body for text in texts)

    def outcome(self) -> HttpOutcome:
        """End the exchange if it is still going on, and return what came of it."""
        self.end()
        answer = error = None
        if self._error is not None:
            error_class: type = type(self._error)
            error = {"type": class_name_for_spans(error_class), "message": message_of(self._error)}
        if self._status is not None:
            answer = {"status": self._status, "headers": self._headers, **self._describe_body()}
            events: Any = answer.get("events")
            is_complete = self._is_complete or (events and ends_model_stream(events[-1]))
            if self._redirects:
                answer["redirects"] = self._redirects
            if error is not None:
                answer |= {"end": "rejected" if self._is_rejected else "failed", "error": error}
            elif not is_complete:
                answer["end"] = "abandoned"
        usage = self._usage(self._api, answer or {}) if self._api else {}
        times = self._start_time, self._end_time or self._start_time
        return HttpOutcome(answer, error, self._is_too_large, usage, *times)

    def _describe_body(self) -> dict[str, Any]:
        chunks, self._chunks = self._chunks, []
        if self._is_too_large:
            return {}
        is_exact = self._api is None or self._has_error_status  # An SDK may quote an error's text.
        content_type = self._headers.get("content-type", "")
        body = self.decode(b"".join(chunks))
        return describe_body(body, content_type, is_exact, self._is_complete)

    @property
    def _is_too_large(self) -> bool:
        return self.body_bytes > self._max_bytes

    @property
    def _has_error_status(self) -> bool:
        return self._status is not None and self._status >= 400

    def _usage(self, api: ModelApi, answer: dict[str, Any]) -> dict[str, Any]:
        """Return what a model's answer reports. Its `events`, if any, are packed on the way."""
        documents = [event.get("data") for event in answer.get("events", ())]
        body = answer.get("json")
        documents += body if type(body) is list else [body]  # Gemini may stream one JSON list.
        usage = {"provider": api.provider, **usage_in(api.provider, documents)}
        if "events" in answer:
            stream = answer["stream"] = pack_stream(answer.pop("events"))
            documents = [event.get("data") for event in stream["templates"]]
        if tools := list(dict.fromkeys(requested_tools(documents))):
            usage["tools"] = tools
        if self._has_error_status:
            usage["error"] = str(self._status)
        elif self._error is not None:
            usage["error"] = type(self._error).__qualname__
        elif kind_of_error := error_in(documents):
            usage["error"] = kind_of_error
        if self.is_replayed:
            usage["replayed"] = True
        return usage
