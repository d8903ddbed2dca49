"""This module lists an app's calls for people to read: marked functions, models and requests.

It joins the two records of a step. `burr.calls` has what was sent and what came back, and
`burr.model_calls` has the model, the tokens and the time of each call to a model. A prompt that
the record lacks may be on an instrumentor's span, or logged on a block.
"""

from __future__ import annotations

from dataclasses import dataclass

from burr_core.serde.type_names import UNKNOWN
from burr_otel import names
from burr_otel.history import model_bodies
from burr_otel.history.apps import App, Step
from burr_otel.history.call_contents import Call
from burr_otel.history.function_messages import is_block_of
from burr_otel.history.gap_messages import describe_gaps
from burr_otel.history.gaps import Gap, GapCause, GapKind
from burr_otel.history.patches import has_truncations
from burr_otel.history.recorded_calls import CallRecord, calls_by_step
from burr_otel.history.span_messages import SpanMessages, messages_on
from burr_otel.notation import markers
from burr_otel.notation.types import ungrouped
from burr_otel.reading.span_content import MESSAGES

# The other causes, such as a redacted secret or a private field, hide a part on purpose.
_CAUSES_OF_LOSS = GapCause.CALL_TOO_LARGE, GapCause.EARLIER_MESSAGES_UNKNOWN, GapCause.KEYS_ONLY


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
    on_spans = {}
    unpaired = [call for call in step_calls if call.kind == "function"]
    for span in (step.span, *step.inner_spans):
        if MESSAGES not in span.attributes:
            continue
        # The block of a marked function has only the start of what the step's record has whole.
        owners = (call for call in unpaired if is_block_of(span, call.function, call.arguments))
        function = next(owners, None)
        if function is None:
            on_spans[span.key] = messages_on(span)
            continue
        unpaired.remove(function)
        for call in step_calls:  # The tokens that were logged on that block are the function's.
            if not call.entry and call.model_call and span.key in call.model_call.span_keys[:1]:
                function.model_call = call.model_call
                step_calls = [other for other in step_calls if other is not call]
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
        if call.model_call and span.key in call.model_call.span_keys and not messages.is_logged:
            return True
        if any(last_text in message.text for message in reversed(call.prompt)):
            return True
    return False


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
