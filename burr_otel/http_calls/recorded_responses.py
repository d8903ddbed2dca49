"""Makes a library's response from a recorded answer, for a replay or a fork."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urljoin

from burr_core.errors import SerdeError
from burr_core.serde.class_names import loaded_class
from burr_otel.http_calls.libraries import Library, RecordedResponse
from burr_otel.http_calls.response_bodies import body_chunks
from burr_otel.http_calls.response_headers import replayed_headers


def recorded_response(
    library: Library,
    request: Any,
    answer: Mapping[str, Any],
    is_model_call: bool,
    is_streamed: bool,
) -> Any:
    """Return the response to `request`, or raise the error that the client raised instead.

    Args:
        library: The library of the request.
        request: The library's own request.
        answer: What the recorded call returned. Its function `read_on` ends the replay, and is
            called if the app wants more than the record has.
        is_model_call: Whether the request calls a model.
        is_streamed: If True, the body is left unread.
    """
    first_url, history = str(request.url), []
    for redirect in answer.get("redirects", ()):
        earlier = RecordedResponse(redirect["status"], {"location": redirect["to"]}, iter(()))
        history.append(library.make_response(request, earlier))
        request = library.redirected(request, urljoin(first_url, redirect["to"]))
    headers = replayed_headers(answer, is_model_call)
    response = library.make_response(
        request, RecordedResponse(answer["status"], headers, _recorded_chunks(answer))
    )
    response.history = history
    is_rejected = answer.get("end") == "rejected"
    if is_rejected or not is_streamed:
        library.read(response)
    if is_rejected:
        _raise_recorded_error(answer, request=request, response=response)
    return response


def _recorded_chunks(answer: Mapping[str, Any]) -> Iterator[bytes]:
    """Yield the body of a recorded answer, and then end as the recorded response did."""
    yield from body_chunks(answer)
    if answer.get("end") == "failed":
        _raise_recorded_error(answer)
    elif answer.get("end") == "abandoned":
        answer["read_on"]()


def _raise_recorded_error(answer: Mapping[str, Any], **options: Any) -> None:
    error = None
    with contextlib.suppress(SerdeError, TypeError):
        error_class = loaded_class(answer["error"]["type"], lambda cls: issubclass(cls, Exception))
        error = error_class(answer["error"]["message"], **options)
    if error is not None:
        raise error
    answer["read_on"]()
