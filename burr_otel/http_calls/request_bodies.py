"""Describes an HTTP request as the arguments of a call, which a replay matches with a recorded one.

The host and the headers are no part of the arguments. They come from the configuration, which
differs between production and the machine that runs a replay.
"""

from __future__ import annotations

import email.parser
import email.policy
import json
import re
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

import jiter

from burr_otel.http_calls.model_apis import ModelApi, apis_at, model_in_path
from burr_otel.payload.fit.http_calls import HttpRequest
from burr_otel.payload.secrets.credentials import credentials_in, query_without_credentials

_MAX_PARSED_BYTES = 1 << 20
_BOUNDARY = re.compile('boundary="?([^";]+)')


class RawRequest(NamedTuple):
    """A request of any HTTP library."""

    method: str
    url: str
    headers: Mapping[str, str]
    """The headers. Their names are looked up without regard to case."""
    read_body: Callable[[], bytes | None]
    """Returns the body, or None if reading it would use up an iterator that the app has given."""

    def credentials(self) -> list[str]:
        """Return the keys and passwords that the request carries."""
        return credentials_in(self.url, self.headers)


def describe_model_call(raw: RawRequest) -> tuple[HttpRequest, ModelApi] | None:
    """Return the description of a model call and its API, or None for any other request."""
    url = urlsplit(raw.url)
    path = unquote(url.path)
    apis = apis_at(raw.method, path)
    if not apis:
        return None
    try:
        # A long conversation is parsed at every call, and this is over twice as fast as `json`.
        body = jiter.from_json(raw.read_body() or b"", cache_mode="keys")
    except ValueError:
        return None
    if type(body) is not dict:
        return None
    for api in apis:
        model = model_in_path(api, path)
        if model and body.get("model") is None:
            body["model"] = model
        if api.has_shape(body):
            request = HttpRequest(
                api.name, "model", url.hostname or "", body, raw.credentials(), api.conversation_key
            )
            return request, api
    return None


def describe_other_request(raw: RawRequest) -> HttpRequest:
    """Return the description of a request that is not a model call."""
    url = urlsplit(raw.url)
    arguments: dict[str, Any] | None = None
    body = raw.read_body()
    if body is not None:
        arguments = {"path": url.path or "/"}
        if url.query:
            arguments["query"] = _by_name(query_without_credentials(url.query))
        if body:
            arguments |= _describe_body(body, raw.headers.get("content-type", ""))
    name = f"http.{raw.method.lower()}"
    return HttpRequest(name, "request", url.hostname or "", arguments, raw.credentials())


def _describe_body(body: bytes, content_type: str) -> dict[str, Any]:
    if len(body) > _MAX_PARSED_BYTES:  # Parsing a large upload would hold up the app.
        return {"text": _checksum(_without_boundary(body, content_type))}
    if content_type.startswith("multipart/form-data"):
        fields = _by_name(_multipart_fields(body, content_type))
        if fields:
            return {"form": fields}
    if content_type.startswith("multipart/"):
        return {"text": _checksum(_without_boundary(body, content_type))}
    try:
        return {"json": json.loads(body)}
    except (ValueError, RecursionError):
        text = _text_or_checksum(body)
    if content_type.startswith("application/x-www-form-urlencoded"):
        return {"form": _by_name(parse_qsl(text, keep_blank_values=True))}
    return {"text": text}


def _without_boundary(body: bytes, content_type: str) -> bytes:
    """Return a body without the random boundary between its parts, if it has one."""
    boundary = _BOUNDARY.search(content_type)
    return body.replace(boundary[1].encode(), b"") if boundary else body


def _multipart_fields(body: bytes, content_type: str) -> Iterable[tuple[str, Any]]:
    """Yield the name and the value of each part. The random boundary between them is left out."""
    header = f"Content-Type: {content_type}\r\n\r\n".encode()
    message: Any = email.parser.BytesParser(policy=email.policy.HTTP).parsebytes(header + body)
    for part in message.iter_parts():
        name = str(part.get_param("name", "", header="content-disposition"))
        content = part.get_payload(decode=True) or b""
        if part.get_filename() is None:
            yield name, _text_or_checksum(content)
        else:
            yield name, {"filename": part.get_filename(), "content": _checksum(content)}


def _text_or_checksum(content: bytes) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return _checksum(content)


def _checksum(content: bytes) -> str:
    return f"<{len(content)} bytes, crc32 {zlib.crc32(content):08x}>"


def _by_name(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Return the pairs as a dict. A name that occurs more than once gets a list of its values."""
    grouped: dict[str, list[Any]] = {}
    for name, value in pairs:
        grouped.setdefault(name, []).append(value)
    return {name: values[0] if len(values) == 1 else values for name, values in grouped.items()}
