"""Has what differs between the HTTP libraries: reading their objects, and making a response.

No library is imported here. Each class gets its library's module once the app has imported it.
"""

from __future__ import annotations

import contextlib
import datetime
import functools
import http.client
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from typing import Any, Protocol

import wrapt

from burr_otel import faults
from burr_otel.http_calls.exchanges import Exchange
from burr_otel.http_calls.request_bodies import RawRequest

_MAX_MULTIPART_BYTES = 8 << 20


class Library(Protocol):
    """An HTTP library whose `send` method is patched."""

    def read_request(self, request: Any) -> RawRequest:
        """Return the parts of the library's request, without changing it."""

    def watch(self, response: Any, exchange: Exchange) -> None:
        """Pass the response to `exchange`. The chunks of a stream follow as the app reads them."""

    def make_response(
        self,
        request: Any,
        status: int,
        headers: Mapping[str, str],
        chunks: Iterator[bytes],
        is_streamed: bool,
    ) -> Any:
        """Return a response with this content. Unless `is_streamed`, its body has been read."""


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

    def watch(self, response: Any, exchange: Exchange) -> None:
        exchange.add_head(response.status_code, response.headers)
        try:
            exchange.add_chunk(response.content)
        except self._module.ResponseNotRead:
            encoding = response.headers.get("content-encoding")
            if encoding:
                exchange.decode = functools.partial(self._decode, encoding)
            response.stream = _WatchedStream(response.stream, exchange)
        else:
            exchange.end(is_complete=True)

    def _decode(self, encoding: str, raw: bytes) -> bytes:
        stream = self._module.ByteStream(raw)
        response = self._module.Response(200, headers={"content-encoding": encoding}, stream=stream)
        parts = []
        with contextlib.suppress(self._module.DecodingError):  # The app may have stopped halfway.
            for part in response.iter_bytes():
                parts.append(part)
        return b"".join(parts)

    def make_response(
        self,
        request: Any,
        status: int,
        headers: Mapping[str, str],
        chunks: Iterator[bytes],
        is_streamed: bool,
    ) -> Any:
        stream = self._stream_class(chunks)
        response = self._module.Response(status, headers=headers, stream=stream, request=request)
        response.elapsed = datetime.timedelta()
        if not is_streamed:
            response.read()
        return response


def _is_seekable(file: Any) -> bool:
    return hasattr(file, "seekable") and bool(file.seekable())


class _WatchedStream(wrapt.ObjectProxy):  # type: ignore[misc,type-arg,unused-ignore]
    """The stream of an `httpx` response, which also shows each chunk to an exchange."""

    def __init__(self, stream: Any, exchange: Exchange) -> None:
        super().__init__(stream)
        self._self_exchange = exchange

    def __iter__(self) -> Any:
        return _WatchedIterator(iter(self.__wrapped__), self._self_exchange)

    def __aiter__(self) -> Any:
        return _WatchedIterator(self.__wrapped__.__aiter__(), self._self_exchange)

    def close(self) -> Any:
        _end(self._self_exchange)
        return self.__wrapped__.close()

    def aclose(self) -> Any:
        _end(self._self_exchange)
        return self.__wrapped__.aclose()


class _WatchedIterator(wrapt.ObjectProxy):  # type: ignore[misc,type-arg,unused-ignore]
    """A sync or async iterator of chunks, which also shows each chunk to an exchange.

    It is a proxy and not a generator, so that closing it closes the original iterator just as it
    would without us.
    """

    def __init__(self, iterator: Any, exchange: Exchange) -> None:
        super().__init__(iterator)
        self._self_exchange = exchange

    def __iter__(self) -> Any:
        return self

    def __aiter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        try:
            return self._pass_on(next(self.__wrapped__))
        except BaseException as error:
            _end(self._self_exchange, error)
            raise

    async def __anext__(self) -> Any:
        try:
            return self._pass_on(await self.__wrapped__.__anext__())
        except BaseException as error:
            _end(self._self_exchange, error)
            raise

    def _pass_on(self, chunk: Any) -> Any:
        try:
            self._self_exchange.add_chunk(chunk)
        except Exception as fault:
            faults.report(fault)
        return chunk


def _end(exchange: Exchange, error: BaseException | None = None) -> None:
    with faults.contained():
        if isinstance(error, StopIteration | StopAsyncIteration):
            exchange.end(is_complete=True)
        else:
            exchange.end(error=error)


class Requests:
    """The library `requests`."""

    def read_request(self, request: Any) -> RawRequest:
        def read_body() -> bytes | None:
            body = request.body or b""
            if isinstance(body, str):
                return body.encode(errors="backslashreplace")
            return body if isinstance(body, bytes) else None

        return RawRequest(request.method, request.url, request.headers, read_body)

    def watch(self, response: Any, exchange: Exchange) -> None:
        exchange.add_head(response.status_code, response.headers)
        if isinstance(response._content, bytes):  # It is False until the body has been read.
            exchange.add_chunk(response._content)
            exchange.end(is_complete=True)
        elif hasattr(response.raw, "stream"):
            # `iter_content` calls this method, which gives chunks that are decoded already.
            stream: Callable[..., Any] = response.raw.stream
            response.raw.stream = lambda *args, **kwargs: _WatchedIterator(
                stream(*args, **kwargs), exchange
            )

    def make_response(
        self,
        request: Any,
        status: int,
        headers: Mapping[str, str],
        chunks: Iterator[bytes],
        is_streamed: bool,
    ) -> Any:
        requests = sys.modules["requests"]
        response = requests.Response()
        response.status_code, response.reason = status, http.client.responses.get(status, "")
        response.request, response.url = request, request.url
        response.headers.update(headers)
        response.encoding = requests.utils.get_encoding_from_headers(response.headers)
        response.raw = _RecordedRawResponse(chunks)
        if not is_streamed:
            _ = response.content
        return response


class _RecordedRawResponse:
    """The part of urllib3's response that `requests` and its users read a body from."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks

    def stream(self, *unused: Any, **unused_options: Any) -> Iterator[bytes]:
        return self._chunks

    def read(self, size: int | None = None, **unused_options: Any) -> bytes:
        return b"".join(self._chunks)

    def close(self) -> None:
        """Do nothing, since there is no connection to close."""
