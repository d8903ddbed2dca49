"""Builds the record of one HTTP request that a step made, such as a call of a model.

The record is an entry of `burr.calls`, like that of a marked function. It is redacted only when the
step ends, so that a value which the step goes on to store as a secret is hidden in it too.
"""

from __future__ import annotations

import base64
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from burr_core.serde.type_names import UNKNOWN
from burr_otel.notation.markers import HIDDEN
from burr_otel.notation.media import without_media
from burr_otel.notation.streams import pack_stream, with_templates
from burr_otel.notation.text import dumps
from burr_otel.notation.trees import path_as_pointer, value_at, walk
from burr_otel.notation.types import Types, grouped
from burr_otel.payload.fit.repeats import Repeat
from burr_otel.payload.redact.body_renderer import BodyRenderer
from burr_otel.payload.redact.exclusions import without_excluded
from burr_otel.payload.redact.hidden_texts import has_long_secret
from burr_otel.payload.redact.redactor import Redactor
from burr_otel.payload.redact.renderer import Renderer, as_plain_json
from burr_otel.payload.redact.settings import Settings

_MAX_REQUEST_CHARACTERS = 8 << 20


class HttpRequest(NamedTuple):
    """A request, described as a call with arguments."""

    name: str
    """The API of a model call, such as `openai.responses`, or else the method, as in `http.get`."""
    kind: Any
    """`model` or `request`."""
    host: str
    arguments: dict[str, Any] | None
    """The request as JSON data, or None if its body cannot be read."""
    credentials: list[str]
    """The keys in its headers and its URL. They are never recorded, even if an answer has them.

    The list grows if the client adds a key while it sends the request.
    """
    conversation_key: str | None = None
    """The argument in which a model call repeats the conversation so far."""

    def comparable_arguments(self) -> Any:
        """Return the arguments as a record has them before redaction, for a replay to compare."""
        return without_media(self.arguments)


class HttpOutcome(NamedTuple):
    """What came of a request. If it has neither an answer nor an error, it was cancelled."""

    answer: dict[str, Any] | None
    """The response's `status`, `headers` and body, as far as they arrived."""
    error: dict[str, str] | None
    """The `type` and the `message` of the exception that ended the request."""
    is_too_large: bool
    usage: dict[str, Any]
    """What a model's answer says of its model, its tokens and its tools."""
    start_time: int
    end_time: int


class HttpExchange(Protocol):
    """A request that may still be in progress."""

    body_bytes: int
    """How much of the response's body has arrived."""

    def repeats(self, texts: list[str]) -> bool:
        """Return whether the body that has arrived has one of these texts in it."""

    def outcome(self) -> HttpOutcome:
        """End the exchange, and return what came of it. This may be called only once."""


class HttpCallRecord:
    """The record of one request. Its entry is complete once `finish` has been called.

    Args:
        request: The request.
        exchange: Collects the response.
        labels: More keys for the entry, such as `inside`.
    """

    is_redacted = False
    outcome: HttpOutcome

    def __init__(
        self, request: HttpRequest, exchange: HttpExchange, labels: dict[str, Any]
    ) -> None:
        self.request = request._replace(arguments=None)  # Only its new parts are kept, below.
        self.exchange = exchange
        self._types: Types = {}
        self._has_content = False
        self._answer_length: int | None = None
        self._lock = threading.Lock()
        self._entry: dict[str, Any] = {
            "function": request.name,
            "kind": request.kind,
            "host": request.host,
            **labels,
            "arguments": None,
        }

    def add_arguments(self, arguments: Any, repeats: list[Repeat]) -> None:
        """Add the new parts of the request. Without this call, no content is recorded at all."""
        self._has_content = True
        self._entry["arguments"] = without_media(arguments)
        if repeats:
            self._entry["repeats"] = repeats

    def collect_outcome(self) -> int:
        """Parse the response, unless that is done, and return the length of its JSON."""
        with self._lock:
            if self._answer_length is None:
                self.outcome = self.exchange.outcome()
                self._answer_length = len(dumps(self.outcome.answer)) if self._has_content else 0
            return self._answer_length

    def drop_body(self) -> None:
        """Free the body of the collected response. The entry will say that it was too large."""
        if self.outcome.answer is not None:
            answer = {"status": self.outcome.answer["status"]}
            self.outcome = self.outcome._replace(answer=answer, is_too_large=True)
            self._answer_length = 0

    def close(self) -> int:
        """Collect the outcome, and return about how much of the earlier state the call repeats."""
        self.collect_outcome()
        return len(repr(self._entry["arguments"]))

    def finish(self, settings: Settings, find_in_state: Callable[[str], str | None]) -> None:
        """Redact the request and the answer.

        Args:
            settings: The rules for redaction and size.
            find_in_state: Returns the pointer at which the step put a text into the state, if any.
        """
        self._entry["host"] = settings.redactor.scrub_name(self.request.host)
        if not self._has_content or settings.keys_only:
            self._entry["arguments"] = None
            self._mark_unknown("/arguments", "keys only" if settings.keys_only else "no content")
            return
        redactor = settings.redactor
        self._redact_arguments(redactor)
        if self.outcome.answer is not None:
            self._add_answer(settings, self.outcome.answer, find_in_state)
        elif self.outcome.error is not None:
            # A message may have the URL in it. The class is what the app goes by.
            message = as_plain_json(self._renderer(redactor).render(self.outcome.error["message"]))
            self.is_redacted |= message != self.outcome.error["message"]
            self._entry["raised"] = {"type": self.outcome.error["type"], "args": [message]}

    def as_entry(self) -> dict[str, Any]:
        """Return a new dict that holds the call as JSON data."""
        entry = dict(self._entry)
        if self._types:
            entry["types"] = grouped(self._types)
        return entry

    def _redact_arguments(self, redactor: Redactor) -> None:
        arguments, self._entry["arguments"] = self._entry["arguments"], None
        if arguments is None:
            self._mark_unknown("/arguments", "partial")
            return
        if "path" in arguments and self.request.kind == "request":
            # Some rules know a secret path by its host, as that of a chat service's webhook.
            url = f"https://{self.request.host}{arguments['path']}"
            path = redactor.scrub(url).removeprefix(f"https://{self.request.host}")
            self.is_redacted |= path != arguments["path"]
            arguments = arguments | {"path": path}
        renderer = self._renderer(redactor)
        tree = renderer.render(arguments)
        if renderer.characters > _MAX_REQUEST_CHARACTERS:
            self._mark_unknown("/arguments", "large")
            return
        self._entry["arguments"] = as_plain_json(tree)
        self.is_redacted |= renderer.redacted
        if renderer.has_hidden_container:
            self._entry["has_hidden_container"] = True
        if renderer.rewritten:
            self._mark_unknown("/arguments", "redacted")
        elif renderer.truncated:
            self._mark_unknown("/arguments", "partial")
        elif renderer.redacted and has_long_secret(redactor, arguments):
            self._entry["has_hidden_text"] = True

    def _add_answer(
        self, settings: Settings, answer: dict[str, Any], find_in_state: Callable[[str], str | None]
    ) -> None:
        redactor = settings.redactor
        room = max(settings.max_step_bytes, settings.max_bytes)
        if self.outcome.is_too_large or ("events" not in answer and self.collect_outcome() > room):
            # The step's other calls stay known, as they would not if the whole record were cut.
            self._entry["returned"] = {"status": answer["status"]}
            self._mark_unknown("/returned", "large")
            return
        if "events" in answer:
            # The events of an unknown service may be separate records, so each is redacted alone
            # before their texts are joined.
            events = answer.pop("events")
            redacted_events = as_plain_json(
                self._renderer(redactor).render(events, "/return/events")
            )
            answer["stream"] = pack_stream(redacted_events)
            if redacted_events != events:
                self._mark_redacted_answer()
        stream = answer.get("stream")
        if stream is not None:
            answer = answer | {"stream": {"templates": stream["templates"]}}

        rendered, renderer = self._render_answer(settings, answer)
        if "base64" in answer and _has_secret_in_bytes(redactor, answer["base64"]):
            rendered = {"status": answer["status"], "base64": HIDDEN}
            self._mark_redacted_answer()
        elif renderer.truncated or renderer.types:  # A type here is that of a NaN.
            self._mark_unknown("/returned", "partial")
        elif renderer.redacted:
            self._mark_redacted_answer()
            if pointers := _places_in_state(answer, rendered, find_in_state):
                self._entry["hidden_at"] = pointers
        if stream is not None and type(rendered) is dict and type(rendered["stream"]) is dict:
            rendered["stream"] = with_templates(stream, rendered["stream"]["templates"])
        if "/returned" in self._types or _has_exclusion(settings, answer):
            # The rules go by names and paths, which the same data does not have as one text.
            _drop_exact_text(rendered)
        self._entry["returned"] = rendered

    def _render_answer(self, settings: Settings, answer: dict[str, Any]) -> tuple[Any, Renderer]:
        """Return a redacted answer, and the renderer that says what was changed.

        `allow_paths` and `exclude` see the answer at `/return`, as they see a marked function's.
        """
        document = without_excluded(settings, {"return": answer})
        renderer = self._renderer(settings.redactor)
        rendered = as_plain_json(renderer.render(document))["return"]
        if renderer.has_logprobs and not renderer.redacted:
            renderer = self._renderer(settings.redactor)
            renderer.shows_logprobs = True
            rendered = as_plain_json(renderer.render(document))["return"]
        return rendered, renderer

    def _renderer(self, redactor: Redactor) -> BodyRenderer:
        return BodyRenderer(redactor, self.request.credentials)

    def _mark_redacted_answer(self) -> None:
        self.is_redacted = True
        self._mark_unknown("/returned", "redacted")

    def _mark_unknown(self, pointer: str, reason: str) -> None:
        self._types[pointer] = f"{UNKNOWN} {reason}"


def _has_exclusion(settings: Settings, answer: dict[str, Any]) -> bool:
    document = {"return": answer}
    return "exact_text" in answer and without_excluded(settings, document) is not document


def _drop_exact_text(rendered: Any) -> None:
    if type(rendered) is dict:
        rendered.pop("exact_text", None)


def _has_secret_in_bytes(redactor: Redactor, encoded: str) -> bool:
    text = base64.b64decode(encoded).decode(errors="replace")
    return redactor.scrub(text) != text


def _places_in_state(
    answer: Any, rendered: Any, find_in_state: Callable[[str], str | None]
) -> dict[str, str] | None:
    """Return where the state has each text that is redacted in an answer, or None if it lacks one.

    A replay can read those texts from a checkpoint.
    """
    pointers = {}
    for path, value in walk(answer):
        try:
            shown = value_at(rendered, path)
        except (LookupError, TypeError, ValueError):  # A key or a whole container is hidden.
            return None
        if type(value) not in (list, dict) and shown != value:
            pointer = find_in_state(value) if type(value) is str else None
            if pointer is None:
                return None
            pointers[path_as_pointer(path)] = pointer
    return pointers
