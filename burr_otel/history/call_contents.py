"""This module defines `Call`, which reads what was sent in one call and what came back."""

from __future__ import annotations

import contextlib
import functools
from dataclasses import dataclass, field
from typing import Any

from burr_otel.history import model_bodies
from burr_otel.history.apps import Step
from burr_otel.history.function_messages import answer_of_function, split_arguments
from burr_otel.history.messages import Message
from burr_otel.history.model_calls import ModelCall
from burr_otel.history.recorded_calls import CallRecord
from burr_otel.history.span_messages import SpanMessages
from burr_otel.notation.streams import unpack_stream
from burr_otel.reading.span_content import BLOCK_NAME

_MAX_ERROR_PAGE_LENGTH = 300


@dataclass(eq=False, repr=False)
class Call:
    """One call that a step made."""

    step: Step
    entry: CallRecord = field(default_factory=dict)
    """The call as `burr.calls` has it. It is empty if only the call's counts are known."""
    model_call: ModelCall | None = None
    """The model, the tokens, the time and the cost, if the call is to a model or logs them."""
    on_span: SpanMessages | None = None
    """The prompt and the answer as a span has them, if `entry` lacks them."""
    prompt_reader: model_bodies.PromptReader = field(default_factory=model_bodies.PromptReader)

    def __repr__(self) -> str:
        return f"<Call of {self.function or 'a model'} at step {self.step.sequence_id}>"

    @property
    def kind(self) -> str:
        """`function` for a marked function, `model`, or `request` for any other HTTP request.

        It is `logged` for a prompt that a span has, if no call to a model is known for it.
        """
        if self.entry:
            return str(self.entry.get("kind", "function"))
        return "model" if self.model_call else "logged"

    @property
    def function(self) -> str | None:
        """The name of the marked function or the block, or one such as `openai.responses`."""
        if self.on_span and not self.entry:
            return self.on_span.span.attributes.get(BLOCK_NAME)
        return self.entry.get("function")

    @property
    def arguments(self) -> Any:
        """The arguments by name, or the body of a model's request. None if not recorded."""
        return self.entry.get("arguments")

    @property
    def returned(self) -> Any:
        """What a function returned, or the status, the headers and the body of a response.

        The events of a model's stream are left out, since `answer` has what they add up to.
        """
        returned = self.entry.get("returned")
        if "stream" not in self._response:
            return returned
        response = {key: value for key, value in self._response.items() if key != "stream"}
        return response if self.kind == "model" else response | {"events": self._events}

    @property
    def has_prompt(self) -> bool:
        """Whether `prompt` has any message. This is quicker than reading them."""
        if self.kind == "model" and not self.on_span:
            return bool(model_bodies.prompt_items(self.arguments))
        return bool(self.prompt)

    @property
    def settings(self) -> dict[str, Any]:
        """What a model was sent besides the prompt, or a marked function's other arguments."""
        if self.kind == "function":
            return split_arguments(self.arguments)[1]
        return model_bodies.request_settings(self.arguments)

    @functools.cached_property
    def prompt(self) -> list[Message]:
        """The messages that a model was sent, beginning with the system prompt.

        A marked function has those of its arguments that are messages, or are named as a prompt.
        """
        if self.on_span:
            return self.on_span.prompt
        if self.kind == "function":
            return split_arguments(self.arguments)[0]
        return self.prompt_reader.read(self.arguments) if self.kind == "model" else []

    @functools.cached_property
    def answer(self) -> list[Message]:
        """The messages with which a model answered. There is one, unless more were asked for."""
        if self.on_span:
            return self.on_span.answer
        if self.kind == "function" and self.prompt:
            return answer_of_function(self.returned, self.entry.get("yielded"))
        if self.kind != "model":
            return []
        if "stream" in self._response:
            return model_bodies.streamed_messages([event["data"] for event in self._events])
        return model_bodies.answer_messages(self._response.get("json"))

    @functools.cached_property
    def error(self) -> str | None:
        """The exception or the HTTP status with which the call failed, and its message."""
        raised = self.entry.get("raised")
        if type(raised) is dict:
            class_name = str(raised.get("type")).rpartition(":")[2]
            message = raised.get("message") or next(iter(raised.get("args") or ()), None)
            return f"{class_name}: {message}" if message else class_name
        status = self._response.get("status")
        failure = self.model_call and self.model_call.error
        if type(status) is int and status >= 400:
            failure = str(status)
        if not failure:
            return None
        message = next(filter(None, map(model_bodies.error_message, self._bodies)), None)
        if message is None and type(self._response.get("text")) is str:  # A gateway may send HTML.
            message = " ".join(self._response["text"].split())[:_MAX_ERROR_PAGE_LENGTH]
        return f"{failure}: {message}" if message else failure

    @property
    def is_embedding(self) -> bool:
        """Whether the model was asked for vectors. `prompt` then has the texts to embed."""
        return self.kind == "model" and bool(self.entry) and "embed" in str(self.function).lower()

    @property
    def continues_on_server(self) -> bool:
        """Whether the provider holds earlier messages of the prompt, which the request omits."""
        settings = self.settings if self.kind == "model" else {}
        return bool(settings.get("previous_response_id") or settings.get("conversation"))

    @property
    def ending(self) -> str | None:
        """A sentence that says why the answer is not whole, or None if it ended as usual."""
        if self._response.get("end") == "abandoned":
            return "The app did not read the answer to its end."
        if self.kind != "model":
            return None
        return next(filter(None, map(model_bodies.unusual_ending, self._bodies)), None)

    @property
    def _bodies(self) -> list[Any]:
        """The JSON of the response, or of each of its events."""
        body = self._response.get("json")
        return [*(body if type(body) is list else [body]), *(one["data"] for one in self._events)]

    @property
    def _response(self) -> dict[str, Any]:
        returned = self.entry.get("returned")
        return returned if self.kind != "function" and type(returned) is dict else {}

    @functools.cached_property
    def _events(self) -> list[dict[str, Any]]:
        # A marker may have replaced a part of the packed stream.
        with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError):
            return [{"data": None} | event for event in unpack_stream(self._response["stream"])]
        return []
