"""What a library must provide, and the means of watching a stream that the libraries share."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import wrapt

from burr_otel import faults
from burr_otel.http_calls.exchanges import Exchange
from burr_otel.http_calls.request_bodies import RawRequest


class RecordedResponse(NamedTuple):
    """The parts from which a library makes a response."""

    status: int
    headers: Mapping[str, str]
    chunks: Iterator[bytes]


class Library(Protocol):
    """An HTTP library whose `send` method is patched."""

    def read_request(self, request: Any) -> RawRequest:
        """Return the parts of the library's request, without changing it."""

    def is_streamed(self, client: Any, options: Mapping[str, Any]) -> bool:
        """Return whether a `send` with these keyword arguments leaves the body unread."""

    def response_in(self, error: Exception) -> Any:
        """Return the response for whose status the library has raised `error`, or else None."""

    def watch(self, response: Any, exchange: Exchange) -> bool:
        """Pass the body to `exchange`, and return whether that is all of it.

        Otherwise the chunks follow as the app reads them.
        """

    def make_response(self, request: Any, recorded: RecordedResponse) -> Any:
        """Return a response to `request`, whose body is still unread."""

    def read(self, response: Any) -> None:
        """Read the whole body of a response from `make_response`."""

    def redirected(self, request: Any, url: str) -> Any:
        """Return a request like `request` for another URL."""

    def attach_request(self, error: Exception, request: Any) -> None:
        """Give a recorded error of the library its request, which a record does not have."""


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
            return pass_on(self._self_exchange, next(self.__wrapped__))
        except BaseException as error:
            end_exchange(self._self_exchange, error)
            raise

    async def __anext__(self) -> Any:
        try:
            return pass_on(self._self_exchange, await self.__wrapped__.__anext__())
        except BaseException as error:
            end_exchange(self._self_exchange, error)
            raise


def watched(iterator: Any, exchange: Exchange) -> Any:
    """Return a sync or async iterator of the same chunks, which shows them to the exchange."""
    with faults.contained():
        return _WatchedIterator(iterator, exchange)
    return iterator


def pass_on(exchange: Exchange, chunk: bytes) -> bytes:
    """Show a chunk to the exchange, and return it for the app."""
    try:
        exchange.add_chunk(chunk)
    except Exception as fault:
        faults.report(fault)
    return chunk


def end_exchange(exchange: Exchange, error: BaseException | None = None) -> None:
    """End the exchange, because its stream was closed or has raised `error`."""
    with faults.contained():
        if isinstance(error, StopIteration | StopAsyncIteration):
            exchange.end(is_complete=True)
        else:
            exchange.end(error=error)
