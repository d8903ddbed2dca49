"""Wraps the `send` method of each HTTP library, to record a step's requests and to replay them.

Outside a traced step and outside a replay, the wrapper only passes the call on. It never changes a
request, buffers a stream or delays a chunk, and a fault in it never reaches the app.
"""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import wrapt

from burr_core.visibility.external import ExternalCall, current_stub
from burr_otel import faults
from burr_otel.http_calls.exchanges import Exchange
from burr_otel.http_calls.libraries import Httpx, Library, Requests
from burr_otel.http_calls.recorded_responses import recorded_response
from burr_otel.http_calls.request_bodies import describe_model_call, describe_other_request
from burr_otel.payload.fit.http_calls import HttpRequest
from burr_otel.recorder.block import BlockSpan
from burr_otel.recorder.open_span import innermost_open_span
from burr_otel.recorder.step import StepSpan

step_finders: list[Callable[[], StepSpan | None]] = []
"""Functions that find the running step where a host does not make its span current."""

# Both runtimes call their hooks from these modules.
_HOOK_DISPATCHERS = "burr_core.lifecycle.internal", "burr.lifecycle.internal"

# A `send` may call another, as for a redirect or in a custom transport. See `_begin`.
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
        library = Requests(module)
        wrapt.wrap_function_wrapper(module, "Session.send", functools.partial(_send, library))


def _send(library: Library, wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    send = _begin(library, client, args, kwargs)
    if send is None:
        return wrapped(*args, **kwargs)
    with send:
        return send.finish(send.start(_send, functools.partial(wrapped, *args, **kwargs)))


async def _asend(library: Library, wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    send = _begin(library, client, args, kwargs)
    if send is None:
        return await wrapped(*args, **kwargs)
    with send:
        return send.finish(await send.start(_asend, functools.partial(wrapped, *args, **kwargs)))


def _begin(library: Library, client: Any, args: Any, kwargs: Any) -> _Send | None:
    """Return the state of a `send` that a step records or a stub may answer, or else None."""
    try:
        step, block = _running_step()
        if step is None and current_stub() is None:
            return None
        # A task that was started during an earlier `send` still has that one in its context.
        outer_send = _outer_send.get()
        if outer_send is not None and not (outer_send.is_in_progress and outer_send.step is step):
            outer_send = None
        if outer_send is not None and outer_send.described.kind == "model":
            return None
        request = args[0] if args else kwargs["request"]
        raw_request = library.read_request(request)
        model_call = describe_model_call(raw_request)
        # A request within another is a part of that one. But a service that runs in this process
        # may call a model, and that costs money.
        if outer_send is not None and model_call is None:
            return None
        is_recorded = step is not None and step.records_requests(model_call is not None)
        if not is_recorded and current_stub() is None:
            return None
        described, api = model_call or (describe_other_request(raw_request), None)
        send = _Send(library, request, library.is_streamed(client, kwargs), described, step)
        if step is not None and is_recorded:
            # A replay makes no request of a hook or of a call that it answers. Their model calls
            # cost money too, so those are recorded all the same.
            is_from_hook = _is_called_by_hook()
            inside = block.external_function if block else None
            if inside is None and outer_send is not None and outer_send.exchange is not None:
                inside = outer_send.described.name
            if api is not None or not (is_from_hook or inside):
                exchange = send.exchange = Exchange(api)
                exchange.on_end = step.calls.begin_request(
                    described, exchange, inside, is_from_hook
                )
        return send
    except Exception as fault:
        if current_stub() is not None:
            raise  # Passing the request on would make it for real, during a replay.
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
    """One call of a library's `send` method, which runs inside a `with` block of this object."""

    is_in_progress = False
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
        self.described = described

    def __enter__(self) -> None:
        self.is_in_progress = True
        self._outer_send = _outer_send.get()
        _outer_send.set(self)

    def __exit__(self, error_class: Any, error: BaseException | None, traceback: Any) -> None:
        self.is_in_progress = False
        _outer_send.set(self._outer_send)
        if error is not None:
            with faults.contained():
                self._note_error(error)

    def start(self, function: Callable[..., Any], make: Callable[[], Any]) -> Any:
        """Send the request with `make`, unless a replay's stub answers it.

        The stub gives a coroutine if `function` is a coroutine function.
        """
        stub = current_stub()
        if stub is None:
            return make()
        request = self.described
        arguments = request.comparable_arguments()
        return stub(
            ExternalCall(request.name, function, arguments, make, request.kind, request.host)
        )

    def finish(self, response: Any) -> Any:
        """Return the response for the app, given the library's own or a recorded answer."""
        is_replayed = type(response) is dict
        if self.exchange is not None:
            self.exchange.is_replayed = is_replayed
        if is_replayed:
            is_model_call = self.described.kind == "model"
            response = recorded_response(
                self._library, self._request, response, is_model_call, self._is_streamed
            )
        if self.exchange is not None:
            with faults.contained():
                if self._watch(response, self.exchange):
                    self.exchange.end(is_complete=True)
        return response

    def _watch(self, response: Any, exchange: Exchange) -> bool:
        """Pass a response to the exchange, and return whether its whole body was there already."""
        self._note_credentials(response.request or self._request, response.status_code >= 400)
        exchange.add_head(response.status_code, response.headers)
        for earlier, later in itertools.pairwise([*response.history, response]):
            exchange.add_redirect(earlier.status_code, str(self._request.url), str(later.url))
        return self._library.watch(response, exchange)

    def _note_error(self, error: BaseException) -> None:
        response = None
        if isinstance(error, Exception):
            response = self._library.response_in(error)
            if current_stub() is not None:
                self._library.attach_request(error, self._request)
        if self.exchange is None:
            return
        self._note_credentials(self._request, has_failed=True)
        if isinstance(error, Exception) and response is not None:
            # One of the client's own hooks has called `raise_for_status()`.
            self._watch(response, self.exchange)
            self.exchange.reject(error)
        else:
            self.exchange.end(error=error)

    def _note_credentials(self, sent_request: Any, has_failed: bool) -> None:
        """Add the credentials that the client put in during `send`, as it does for `auth=`."""
        credentials = self.described.credentials
        sent_credentials = self._library.read_request(sent_request).credentials()
        credentials += [one for one in sent_credentials if one not in credentials]
        if self.step is not None:
            self.step.app.secrets.add_credentials(credentials, has_failed)
