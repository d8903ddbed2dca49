"""Reads and makes the objects of `requests`."""

from __future__ import annotations

import http.client
import io
from collections.abc import Iterator, Mapping
from typing import Any

import wrapt

from burr_otel.http_calls.exchanges import Exchange
from burr_otel.http_calls.libraries.base import RecordedResponse, end_exchange, pass_on, watched
from burr_otel.http_calls.request_bodies import RawRequest


class Requests:
    """The library `requests`."""

    def __init__(self, module: Any) -> None:
        self._module = module

    def read_request(self, request: Any) -> RawRequest:
        def read_body() -> bytes | None:
            body = request.body or b""
            if isinstance(body, str):
                return body.encode(errors="backslashreplace")
            return body if isinstance(body, bytes) else None

        return RawRequest(request.method, request.url, request.headers, read_body)

    def is_streamed(self, client: Any, options: Mapping[str, Any]) -> bool:
        return bool(options.get("stream", client.stream))

    def response_in(self, error: Exception) -> Any:
        return error.response if isinstance(error, self._module.HTTPError) else None

    def watch(self, response: Any, exchange: Exchange) -> bool:
        if response._content is not False:  # It is False until the body has been read.
            exchange.add_chunk(response._content or b"")
            return True
        if hasattr(response.raw, "stream"):
            response.raw = _WatchedRawResponse(response.raw, exchange)
        return False

    def make_response(self, request: Any, recorded: RecordedResponse) -> Any:
        response = self._module.Response()
        response.status_code = recorded.status
        response.reason = http.client.responses.get(recorded.status, "")
        response.request, response.url = request, request.url
        response.headers.update(recorded.headers)
        response.encoding = self._module.utils.get_encoding_from_headers(response.headers)
        response.raw = _RecordedRawResponse(recorded.chunks)
        return response

    def read(self, response: Any) -> None:
        _ = response.content

    def redirected(self, request: Any, url: str) -> Any:
        copy = request.copy()
        copy.url = url
        return copy

    def attach_request(self, error: Exception, request: Any) -> None:
        if isinstance(error, self._module.RequestException):
            vars(error).setdefault("request", request)
            vars(error).setdefault("response", None)


class _WatchedRawResponse(wrapt.ObjectProxy):  # type: ignore[misc,type-arg,unused-ignore]
    """The response of urllib3, which also shows an exchange what is read from it.

    `iter_content` calls `stream`, and an app that copies a download into a file calls `read`.
    """

    def __init__(self, raw: Any, exchange: Exchange) -> None:
        super().__init__(raw)
        self._self_exchange = exchange

    def stream(self, *args: Any, **kwargs: Any) -> Any:
        return watched(self.__wrapped__.stream(*args, **kwargs), self._self_exchange)

    def read(self, amt: int | None = None, *args: Any, **kwargs: Any) -> Any:
        try:
            chunk = self.__wrapped__.read(amt, *args, **kwargs)
        except BaseException as error:
            end_exchange(self._self_exchange, error)
            raise
        pass_on(self._self_exchange, chunk or b"")
        if amt is None or amt < 0 or (amt and not chunk):
            end_exchange(self._self_exchange, StopIteration())
        return chunk

    def close(self) -> Any:
        end_exchange(self._self_exchange)
        return self.__wrapped__.close()


class _RecordedRawResponse(io.RawIOBase):
    """The part of urllib3's response that `requests` and its users read a body from."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._rest_of_chunk = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self._next_piece(len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)

    def read(self, amt: int | None = None, *unused: Any, **unused_options: Any) -> bytes:
        if amt is None or amt < 0:
            return b"".join(self.stream(None))
        return self._next_piece(amt)

    def stream(self, amt: int | None = 1 << 16, **unused_options: Any) -> Iterator[bytes]:
        while piece := self._next_piece(amt):
            yield piece

    def _next_piece(self, size: int | None) -> bytes:
        """Return up to `size` bytes of the current chunk. At the body's end there are none."""
        if not self._rest_of_chunk:
            self._rest_of_chunk = memoryview(next(filter(None, self._chunks), b""))
        piece = self._rest_of_chunk[:size]
        self._rest_of_chunk = self._rest_of_chunk[len(piece) :]
        return bytes(piece)
