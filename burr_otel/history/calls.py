"""This module lists an app's calls for people to read: marked functions, models and requests.

It joins the two records of a step. `burr.calls` has what was sent and what came back, and
`burr.model_calls` has the model, the tokens and the time of each call to a model. A prompt that
the record lacks may be on an instrumentor's span, or logged on a block.
"""

from __future__ import annotations

import contextlib
import functools
from dataclasses import dataclass, field
from typing import Any

from burr_core.serde.type_names import UNKNOWN
from burr_otel import names
from burr_otel.history import model_bodies
from burr_otel.history.apps import App, Step
from burr_otel.history.function_messages import answer_of_function, split_arguments
from burr_otel.history.gap_messages import describe_gaps
from burr_otel.history.gaps import Gap, GapCause, GapKind
from burr_otel.history.messages import Message
from burr_otel.history.model_calls import ModelCall
from burr_otel.history.patches import has_truncations
from burr_otel.history.recorded_calls import CallRecord, calls_by_step
from burr_otel.history.span_messages import SpanMessages, messages_on
from burr_otel.notation import markers
from burr_otel.notation.streams import unpack_stream
from burr_otel.notation.types import ungrouped
from burr_otel.reading.span_content import BLOCK_NAME, MESSAGES
from burr_otel.reading.spans import Span

# The other causes, such as a redacted secret or a private field, hide a part on purpose.
_CAUSES_OF_LOSS = GapCause.CALL_TOO_LARGE, GapCause.EARLIER_MESSAGES_UNKNOWN, GapCause.KEYS_ONLY
_MAX_ERROR_PAGE_LENGTH = 300


@dataclass(eq=False, repr=False)
class Call:
    """One call that a step made."""

    step: Step
    entry: CallRecord = field(default_factory=dict)
    """The call as `burr.calls` has it. It is empty if only the call's counts are known."""
    model_call: ModelCall | None = None
    """The model, the tokens, the time and the cost, if this is a call to a model."""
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


@dataclass(repr=False)
class Calls:
    """The calls of an app's own steps. They are complete if `gaps` is empty."""

    app: App
    by_step: dict[Step, list[Call]]
    """The calls of each step that made any, in the order in which they began."""
    gaps_by_step: dict[Step, list[Gap]]
    """The parts of each step's record that the spans lack."""

    def __repr__(self) -> str:
        return f"<Calls: {len(self.calls):,} in {len(self.by_step):,} steps>"

    @property
    def calls(self) -> list[Call]:
        """All the calls, step by step."""
        return [call for step_calls in self.by_step.values() for call in step_calls]

    @property
    def gaps(self) -> list[str]:
        """The reasons why calls, or parts of them, may be missing."""
        gaps: list[Gap | None] = []
        for step in self.app.steps:
            gaps += [step.gap_before, *self.gaps_by_step.get(step, ()), *step.gaps_in_counts]
        return describe_gaps([*gaps, *self.app.gaps_at_end()])


def calls(app: App) -> Calls:
    """Return the calls that the app's steps made, each with its arguments and its answer.

    The children of a map are apps of their own, and have their own calls.
    """
    entries_by_step = calls_by_step(app)
    found = Calls(app, {}, {})
    prompt_reader = model_bodies.PromptReader()
    for step in app.steps:
        entries = entries_by_step.get(step, [])
        if isinstance(entries, Gap):
            losses, entries = [entries], []
        else:
            losses = [gap for entry in entries for gap in _losses_in(entry)]
        recorded = [Call(step, entry, prompt_reader=prompt_reader) for entry in entries]
        if step_calls := _with_span_messages(step, _with_counts(step, recorded)):
            found.by_step[step] = step_calls
        if losses:
            gaps = [Gap(GapKind.STEP_CALLS_INEXACT, step.ref, inner=loss) for loss in losses]
            found.gaps_by_step[step] = gaps
    return found


def may_have_calls(step: Step) -> bool:
    """Return False if `calls` surely has nothing for `step`. This reads no other step."""
    has_messages = any(MESSAGES in span.attributes for span in (step.span, *step.inner_spans))
    return has_messages or bool(step.own_calls) or step[names.CALLS] is not None


def _with_counts(step: Step, step_calls: list[Call]) -> list[Call]:
    to_models = [call for call in step_calls if call.kind == "model"]
    recorded = [counts for counts in step.own_calls if counts.is_recorded]
    unpaired = step.own_calls
    if to_models:
        unpaired = step.own_calls[len(recorded) :]
    if len(to_models) == len(recorded):  # The two records have the same order.
        for call, counts in zip(to_models, recorded, strict=True):
            call.model_call = counts
    return step_calls + [Call(step, model_call=counts) for counts in unpaired]


def _with_span_messages(step: Step, step_calls: list[Call]) -> list[Call]:
    """Give a model call that lacks its prompt that of its span, and add any other prompts."""
    marked_functions = {call.function for call in step_calls if call.kind == "function"}
    on_spans = {}
    for span in (step.span, *step.inner_spans):
        # The block of a marked function has only the start of what the step's record has whole.
        if span.attributes.get(BLOCK_NAME) not in marked_functions:
            on_spans[span.key] = messages_on(span)
    for call in step_calls:
        keys = call.model_call.span_keys if call.model_call else ()
        found = list(filter(None, map(on_spans.get, keys)))  # The innermost span comes first.
        if found and call.arguments is None:
            call.on_span = next((one for one in found if one.prompt), found[0])
    for messages in on_spans.values():
        if messages and messages.prompt and not _repeats_a_call(messages, step_calls):
            step_calls = [*step_calls, Call(step, on_span=messages)]
    return step_calls


def _repeats_a_call(messages: SpanMessages, step_calls: list[Call]) -> bool:
    """Return whether the prompt on a span is that of one of these calls."""
    span = messages.span
    last_text = markers.TRUNCATED_TEXT.sub("", messages.prompt[-1].text)
    for call in step_calls:
        if call.on_span is messages:
            return True
        if call.model_call and span.key in call.model_call.span_keys and not _is_logged(span):
            return True
        if any(last_text in message.text for message in reversed(call.prompt)):
            return True
    return False


def _is_logged(span: Span) -> bool:
    """Return whether `span` is a block or a step, on which the user logged the attributes."""
    return BLOCK_NAME in span.attributes or names.ACTION in span.attributes


def _losses_in(entry: CallRecord) -> list[Gap]:
    """Return a gap for each part of a call that the spans lack, unless it was hidden on purpose."""
    gaps = []
    for pointer, type_name in ungrouped(entry.get("types", {})).items():
        if type_name.startswith(UNKNOWN):
            is_argument = pointer.startswith("/arguments")
            kind = GapKind.ARGUMENT_UNKNOWN if is_argument else GapKind.ANSWER_UNKNOWN
            gaps.append(Gap(kind, name=entry["function"]).for_unknown_type(type_name))
    return [gap for gap in gaps if gap.cause in _CAUSES_OF_LOSS]


def tools_of(step: Step) -> tuple[set[str], Gap | None]:
    """Return the marked functions that a step called and the tools that its models asked for.

    The second item is the reason why there may be more, or None.
    """
    tools = {tool for call in step.own_calls for tool in call.tools}
    gap = next(iter(step.gaps_in_counts), None)
    # The names need none of the values that the record refers to, so it is read as it is.
    record, loss = step.json_attribute(names.CALLS)
    entries = record.get("calls") if type(record) is dict else None
    if type(entries) is not list:
        entries = []
        if step[names.CALLS] is not None:
            loss = loss or GapCause.DAMAGED
    functions = [entry.get("function") if type(entry) is dict else None for entry in entries]
    if None in functions or has_truncations(functions):
        loss = loss or GapCause.TOO_LARGE
    for entry, function in zip(entries, functions, strict=True):
        if type(function) is str and "kind" not in entry:
            tools.add(function)
    if loss:
        inner = Gap(GapKind.CALLS_INCOMPLETE, step.ref, cause=loss)
        gap = Gap(GapKind.STEP_CALLS_INEXACT, step.ref, inner=inner)
    return tools, gap
