"""Reads and makes the objects of `httpx` and `httpx2`."""

from __future__ import annotations

import contextlib
import datetime
import functools
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any

import wrapt

from burr_otel.http_calls.exchanges import Exchange
from burr_otel.http_calls.libraries.base import RecordedResponse, end_exchange, watched
from burr_otel.http_calls.request_bodies import RawRequest

_MAX_MULTIPART_BYTES = 8 << 20


class Httpx:
    """The library `httpx`, or `httpx2`, which has the same interface."""

    def __init__(self, module: Any) -> None:
        self._module = module

        class RecordedStream(module.SyncByteStream, module.AsyncByteStream):  # type: ignore[misc]
            def __init__(self, chunks: Iterator[bytes]) -> None:
                self._chunks = chunks

            def __iter__(self) -> Iterator[bytes]:
                return self._chunks

            async def __aiter__(self) -> AsyncIterator[bytes]:
                for chunk in self._chunks:
                    yield chunk

        self._stream_class = RecordedStream

    def read_request(self, request: Any) -> RawRequest:
        read_body = functools.partial(self._read_body, request)
        return RawRequest(request.method, str(request.url), request.headers, read_body)

    def _read_body(self, request: Any) -> bytes | None:
        with contextlib.suppress(self._module.RequestNotRead):
            return bytes(request.content)
        # A multipart stream rewinds its files each time, so it can be read twice if they allow it.
        fields = getattr(request.stream, "fields", None)
        length = request.headers.get("content-length")
        if fields is None or length is None or int(length) > _MAX_MULTIPART_BYTES:
            return None
        files = [getattr(field, "file", b"") for field in fields]
        if all(isinstance(file, str | bytes) or _is_seekable(file) for file in files):
            return b"".join(request.stream)
        return None

    def is_streamed(self, client: Any, options: Mapping[str, Any]) -> bool:
        return bool(options.get("stream"))

    def response_in(self, error: Exception) -> Any:
        return error.response if isinstance(error, self._module.HTTPStatusError) else None

    def watch(self, response: Any, exchange: Exchange) -> bool:
        with contextlib.suppress(self._module.ResponseNotRead):
            exchange.add_chunk(response.content)
            return True
        encoding = response.headers.get("content-encoding")
        if encoding:
            exchange.decode = functools.partial(self._decode, encoding)
        response.stream = _WatchedStream(response.stream, exchange)
        return False

    def _decode(self, encoding: str, raw: bytes) -> bytes:
        stream = self._module.ByteStream(raw)
        response = self._module.Response(200, headers={"content-encoding": encoding}, stream=stream)
        parts = []
        with contextlib.suppress(self._module.DecodingError):  # The app may have stopped halfway.
            for part in response.iter_bytes():
                parts.append(part)
        return b"".join(parts)

    def make_response(self, request: Any, recorded: RecordedResponse) -> Any:
        headers = self._module.Headers(recorded.headers, encoding="utf-8")
        stream = self._stream_class(recorded.chunks)
        response = self._module.Response(
            recorded.status, headers=headers, stream=stream, request=request
        )
        response.elapsed = datetime.timedelta()
        return response

    def read(self, response: Any) -> None:
        response.read()

    def redirected(self, request: Any, url: str) -> Any:
        return self._module.Request(request.method, url, headers=request.headers)

    def attach_request(self, error: Exception, request: Any) -> None:
        if isinstance(error, self._module.RequestError):
            error.request = request


def _is_seekable(file: Any) -> bool:
    return hasattr(file, "seekable") and bool(file.seekable())


class _WatchedStream(wrapt.ObjectProxy):  # type: ignore[misc,type-arg,unused-ignore]
    """The stream of an `httpx` response, which also shows each chunk to an exchange."""

    def __init__(self, stream: Any, exchange: Exchange) -> None:
        super().__init__(stream)
        self._self_exchange = exchange

    def __iter__(self) -> Any:
        return watched(iter(self.__wrapped__), self._self_exchange)

    def __aiter__(self) -> Any:
        return watched(self.__wrapped__.__aiter__(), self._self_exchange)

    def close(self) -> Any:
        end_exchange(self._self_exchange)
        return self.__wrapped__.close()

    def aclose(self) -> Any:
        end_exchange(self._self_exchange)
        return self.__wrapped__.aclose()
