"""Wraps the `send` method of each HTTP library, to record a step's requests and to replay them.

Outside a traced step and outside a replay, the wrapper only passes the call on. It never changes a
request, buffers a stream or delays a chunk, and a fault in it never reaches the app.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

import wrapt

from burr_core.errors import SerdeError
from burr_core.serde.class_names import loaded_class
from burr_core.visibility.external import ExternalCall, current_stub
from burr_otel import faults
from burr_otel.http_calls.exchanges import Exchange
from burr_otel.http_calls.libraries import Httpx, Library, Requests
from burr_otel.http_calls.request_bodies import describe_model_call, describe_other_request
from burr_otel.http_calls.response_bodies import body_chunks, replayed_headers
from burr_otel.payload.fit.http_calls import HttpRequest
from burr_otel.recorder.block import BlockSpan
from burr_otel.recorder.open_span import innermost_open_span
from burr_otel.recorder.step import StepSpan

step_finders: list[Callable[[], StepSpan | None]] = []
"""Functions that find the running step where a host does not make its span current."""

# Both runtimes call their hooks from these modules.
_HOOK_DISPATCHERS = "burr_core.lifecycle.internal", "burr.lifecycle.internal"

# A `send` may call another, as for a redirect or in a custom transport. Only the outer one counts.
_outer_send: ContextVar[_Send | None] = ContextVar("burr_otel_outer_send", default=None)


@functools.cache
def install() -> None:
    """Patch each library that is imported already, and the others when they are imported."""
    wrapt.register_post_import_hook(_patch_httpx, "httpx")
    wrapt.register_post_import_hook(_patch_httpx, "httpx2")
    wrapt.register_post_import_hook(_patch_requests, "requests")


def _patch_httpx(module: Any) -> None:
    with faults.contained():
        library = Httpx(module)
        wrapt.wrap_function_wrapper(module, "Client.send", functools.partial(_send, library))
        wrapt.wrap_function_wrapper(module, "AsyncClient.send", functools.partial(_asend, library))


def _patch_requests(module: Any) -> None:
    with faults.contained():
        wrapt.wrap_function_wrapper(module, "Session.send", functools.partial(_send, Requests()))


def _send(library: Library, wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    send = _begin(library, args, kwargs)
    if send is None:
        return wrapped(*args, **kwargs)
    with send.in_progress():
        return send.finish(send.start(_send, functools.partial(wrapped, *args, **kwargs)))


async def _asend(library: Library, wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    send = _begin(library, args, kwargs)
    if send is None:
        return await wrapped(*args, **kwargs)
    with send.in_progress():
        return send.finish(await send.start(_asend, functools.partial(wrapped, *args, **kwargs)))


def _begin(library: Library, args: Any, kwargs: Any) -> _Send | None:
    """Return the state of a `send` that a step records or a stub may answer, or else None."""
    try:
        step, block = _running_step()
        if step is None and current_stub() is None:
            return None
        outer_send = _outer_send.get()
        if outer_send is not None and outer_send.step is step:
            return None
        request = args[0] if args else kwargs["request"]
        raw_request = library.read_request(request)
        model_call = describe_model_call(raw_request)
        is_recorded = step is not None and step.records_requests(model_call is not None)
        if not is_recorded and current_stub() is None:
            return None
        described, api = model_call or (describe_other_request(raw_request), None)
        send = _Send(library, request, bool(kwargs.get("stream")), described, step)
        if step is not None and is_recorded:
            # A replay makes no request of a hook or of a marked function. Their model calls cost
            # money too, so those are recorded all the same.
            is_from_hook = _is_called_by_hook()
            inside = block.external_function if block else None
            if api is not None or not (is_from_hook or inside):
                exchange = send.exchange = Exchange(api)
                exchange.on_end = step.calls.begin_request(
                    described, exchange.outcome, inside, is_from_hook
                )
        return send
    except Exception as fault:
        faults.report(fault)
        return None


def _running_step() -> tuple[StepSpan | None, BlockSpan | None]:
    """Return the traced step in which the current code runs, and its innermost open block."""
    open_span = innermost_open_span()
    block = open_span if isinstance(open_span, BlockSpan) else None
    while isinstance(open_span, BlockSpan):
        open_span = open_span.outer
    if isinstance(open_span, StepSpan):
        return open_span, block
    for find_step in step_finders:
        if step := find_step():
            return step, None
    return None, None


def _is_called_by_hook() -> bool:
    frame: Any = sys._getframe(1)
    while frame is not None and frame.f_globals.get("__name__") not in _HOOK_DISPATCHERS:
        frame = frame.f_back
    return frame is not None


class _Send:
    """One call of a library's `send` method."""

    exchange: Exchange | None = None
    """Collects the response for the step's record, if the request is recorded."""

    def __init__(
        self,
        library: Library,
        request: Any,
        is_streamed: bool,
        described: HttpRequest,
        step: StepSpan | None,
    ) -> None:
        self.step = step
        self._library = library
        self._request = request
        self._is_streamed = is_streamed
        self._described = described

    @contextlib.contextmanager
    def in_progress(self) -> Iterator[None]:
        """Mark the send as the outer one during the block, and record an error that it raises."""
        outer_send = _outer_send.get()
        _outer_send.set(self)
        try:
            yield
        except BaseException as error:
            if self.exchange is not None:
                with faults.contained():
                    self.exchange.end(error=error)
            if current_stub() is not None and isinstance(error, Exception):
                vars(error).setdefault("_request", self._request)  # A recorded error has none.
            raise
        finally:
            _outer_send.set(outer_send)

    def start(self, function: Callable[..., Any], make: Callable[[], Any]) -> Any:
        """Send the request with `make`, unless a replay's stub answers it.

        The stub gives a coroutine if `function` is a coroutine function.
        """
        stub = current_stub()
        if stub is None:
            return make()
        request = self._described
        arguments = request.comparable_arguments()
        return stub(
            ExternalCall(request.name, function, arguments, make, request.kind, request.host)
        )

    def finish(self, response: Any) -> Any:
        """Return the response for the app, given the library's own or a recorded answer."""
        is_replayed = type(response) is dict
        if is_replayed:
            status, headers = response["status"], replayed_headers(response)
            chunks = _recorded_chunks(response)
            response = self._library.make_response(
                self._request, status, headers, chunks, self._is_streamed
            )
        if self.exchange is not None:
            with faults.contained():
                self.exchange.is_replayed = is_replayed
                self._library.watch(response, self.exchange)
        return response


def _recorded_chunks(answer: Mapping[str, Any]) -> Iterator[bytes]:
    """Yield the body of a recorded answer, and then end as the recorded response did."""
    yield from body_chunks(answer)
    if answer.get("end") == "failed":
        error = answer["error"]
        with contextlib.suppress(SerdeError, TypeError):
            error_class = loaded_class(error["type"], lambda cls: issubclass(cls, Exception))
            raise error_class(error["message"])
    if "end" in answer:
        answer["read_on"]()  # This raises, since the record does not have the rest.
