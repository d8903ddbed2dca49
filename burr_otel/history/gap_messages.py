"""This module puts each `Gap` into words: what is not known, why, and what the user can do.

A gap is a reason why an answer is incomplete or a replayed step is skipped. Its kind chooses a
template in `SENTENCES`, and its cause chooses the text for `{remedy}` or `{problem}` in that.

No code reads these messages, so rewording one changes no verdict and nothing that is kept private.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from burr_otel.history.gaps import REDACTION_CAUSES, Gap, GapCause, GapKind, StepRef
from burr_otel.notation.text import pointer_keys

FIND_MISSING_SPANS = (
    "Read more trace files or a longer time range, or find where spans are dropped: "
    "in the SDK's queue, a Collector or the backend. They may also have been erased."
)
_TRACE_EVERY_STEP = (
    "Add the hook in every process, and sample whole conversations with LineageSampler."
)
_PASS_THE_DATABASE = "Pass --db to take the value from the checkpoint."
_NAME_THE_AGENT = "Pass --agent with a builder that has the app's OTelHook."
_RECORD_AGAIN = "Record the step again with this release."
_USE_PLAIN_DATA = (
    "Use plain data, a model or a dataclass. Give a client to the action with .bind()."
)

SENTENCES: dict[GapKind, str] = {
    GapKind.STEP_MISSING: "Step {number} of {app} is missing from the traces. "
    + FIND_MISSING_SPANS,
    GapKind.STEPS_MISSING: (
        "Steps {first} to {number} of {app} are missing from the traces. " + FIND_MISSING_SPANS
    ),
    GapKind.STEP_NOT_TRACED: (
        "Step {number} of {app} was not traced, or not sampled. " + _TRACE_EVERY_STEP
    ),
    GapKind.STEPS_NOT_TRACED: (
        "Steps {first} to {number} of {app} were not traced, or not sampled. " + _TRACE_EVERY_STEP
    ),
    GapKind.RUN_SPAN_MISSING: (
        "The last turn of {app} has no run span, so it may have more steps. " + FIND_MISSING_SPANS
    ),
    GapKind.LAST_STEP_MISSING: (
        "The last step of {app} is missing from the traces. " + FIND_MISSING_SPANS
    ),
    GapKind.LAST_TURN_MISSING: (
        "The last turn of {app} is missing from the traces. " + FIND_MISSING_SPANS
    ),
    GapKind.REACHED_STEP_MISSING: (
        "{app} reached step {number}, which is missing from the traces. " + FIND_MISSING_SPANS
    ),
    GapKind.RACE_WINNER_MISSING: (
        "A step of {app} was refused because another worker had saved step {number}, which is "
        "missing from the traces. " + FIND_MISSING_SPANS
    ),
    GapKind.PARENT_MISSING: (
        "{app} is a fork of {name}, which is not in the traces. " + FIND_MISSING_SPANS
    ),
    GapKind.CHILD_RUNS_MISSING: (
        "The traces lack {detail} runs of sub-applications within {step}. " + FIND_MISSING_SPANS
    ),
    GapKind.CHILD_STEPS_MISSING: (
        "The traces lack steps that {name} ran within {step}. " + FIND_MISSING_SPANS
    ),
    GapKind.CHANGES_MISSING: "Some changes of {step} were dropped. {remedy}",
    GapKind.CHANGES_INEXACT: "Values in {step} are {inexact}. {remedy}",
    GapKind.STEP_INPUTS_TRUNCATED: "The inputs of {step} are truncated. {remedy}",
    GapKind.STEP_RESULT_TRUNCATED: "The result of {step} is truncated. {remedy}",
    GapKind.STEP_CALLS_INEXACT: "The calls of {step} are not all known. {inner}",
    GapKind.MODEL_CALLS_MISSING: (
        "The list of the model calls of {step} is truncated, so some may not be counted. {remedy}"
    ),
    GapKind.OVERRIDES_INEXACT: "The overrides of {app} are {inexact}. {remedy}",
    GapKind.GRAPH_TRUNCATED: "The graph is truncated. {remedy}",
    GapKind.VALUE_INEXACT: "{Inexact}. {remedy}",
    GapKind.OLD_VALUE_TRUNCATED: "The old value is truncated.",
    GapKind.EARLIER_KEYS_UNKNOWN: "{inner} Only keys set since then are known.",
    GapKind.STATE_INEXACT: "The state is {inexact} in {step}. {remedy}",
    GapKind.KEY_INEXACT: "Key {key!r} is {inexact} in {step}. {remedy}",
    GapKind.KEY_CHANGES_MISSING: (
        "Key {key!r} is left out, because its changes in {step} are truncated. {remedy}"
    ),
    GapKind.KEY_CHANGE_DOES_NOT_APPLY: (
        "Key {key!r} is left out, because the change in {step} does not apply. "
        "The spans disagree about the state before that step. Load the checkpoint."
    ),
    GapKind.KEY_EXCLUDED: (
        "Key {key!r} is not exported whole, because it is named in exclude. Load the checkpoint."
    ),
    GapKind.FEEDBACK_REDACTED: "Its feedback {key!r} is a text that was redacted.",
    GapKind.FILTER_UNDECIDED: "Whether {app} has {detail} is not known. {inner}",
    GapKind.KEY_UNKNOWN: "Key {key!r} {problem}",
    GapKind.INPUT_UNKNOWN: "Input {key!r} {problem}",
    GapKind.SOME_INPUT_UNKNOWN: "An input {problem}",
    GapKind.INPUTS_TRUNCATED: "The inputs are truncated. {remedy}",
    GapKind.INPUT_ONLY_IN_CHECKPOINT: "{inner} " + _PASS_THE_DATABASE,
    GapKind.RESULT_UNKNOWN: "The result {problem}",
    GapKind.ARGUMENT_UNKNOWN: "An argument of {name}() {problem}",
    GapKind.ANSWER_UNKNOWN: "The answer of {name}() {problem}",
    GapKind.KEY_NOT_REBUILT: "The value of {key!r} cannot be rebuilt. {inner}",
    GapKind.ANSWER_NOT_REBUILT: "The answer of {name}() cannot be rebuilt. {inner}",
    GapKind.CLASS_NOT_LOADED: (
        "The class {name} is not loaded. "
        "Import it in the agent's module, or name it in a type annotation."
    ),
    GapKind.NOT_DESERIALIZED: "Deserializing it failed: {detail}",
    GapKind.TYPE_MISMATCH: "The value does not fit its type ({detail}). " + _RECORD_AGAIN,
    GapKind.ERROR_NOT_REBUILT: (
        "The error of {name}(), {detail}, cannot be rebuilt. "
        "Import its class in the agent's module, or raise an error that holds only plain data."
    ),
    GapKind.ERROR_ATTRIBUTE_UNKNOWN: (
        "The attribute {detail!r} of the recorded {name} was not recorded. "
        "Catch the error inside the marked function, and return or raise plain data from there."
    ),
    GapKind.CAUGHT_MESSAGE_UNKNOWN: (
        "The message of the error that led to this step is redacted or truncated. "
        "Replay another step of this action."
    ),
    GapKind.CALLS_NOT_RECORDED: "The step's external calls were not recorded. " + _RECORD_AGAIN,
    GapKind.CALLS_INCOMPLETE: (
        "The record of the step's external calls is incomplete. {inner}{remedy}"
    ),
    GapKind.CALL_OUTSIDE_ACTION: (
        "{name}() is called outside the step's context, where no call is recorded. Start a "
        "thread's work with contextvars.copy_context().run. Call a marked function only in an "
        "action of burr_core, and not in a condition."
    ),
    GapKind.CALL_REFUSED: (
        "{detail} Call it in the action's own process, and before the action returns."
    ),
    GapKind.CALL_GIVEN_UNKNOWN_VALUE: (
        "{name}() is given a value that is not known. " + _PASS_THE_DATABASE
    ),
    GapKind.CALL_UNFINISHED: (
        "The answer of {name}() was not recorded. The call was cancelled or left early, or has "
        "capture_outputs=False. Use a recording in which the call ended."
    ),
    GapKind.VALUE_SENT_TO_GENERATOR: (
        "A value that is sent to a generator is not recorded. Pass it as an argument."
    ),
    GapKind.MODEL_CALLS_NOT_RECORDED: (
        "The step calls a model with {name}(), and was recorded without its model calls. "
        'Record it again with this release, and without record_calls="none".'
    ),
    GapKind.PROMPT_HAS_HIDDEN_TEXT: (
        "The recorded call of {name}() repeats a text that the hook hides. Either today's call "
        "lacks that text, or the replay does not know it. Pass --db, and let AGENT be a builder "
        "that has the app's OTelHook."
    ),
    GapKind.EDIT_NOT_REPEATED: (
        "{name}() edited its argument {detail!r}, and a replay cannot repeat that edit. "
        "Let the function return the new data instead."
    ),
    GapKind.STEP_UNDONE: (
        "The step was undone, since it could not be saved, so its outcome is not known. {remedy}"
    ),
    GapKind.STEP_CANCELLED: ("The step was interrupted, so its outcome is not known. {remedy}"),
    GapKind.SIDE_EFFECT_STOPPED: "The guard stopped an attempt to {detail}. {remedy}",
    GapKind.ERROR_MESSAGE_PARTIAL: (
        "The step fails with the same error, but its message could not be compared in full. "
        'A span keeps 256 bytes of an error\'s message, and none of it with capture="keys".'
    ),
    GapKind.OUTCOME_HAS_UNKNOWN_VALUE: (
        "The step's outcome depends on a value that is not known. " + _USE_PLAIN_DATA
    ),
    GapKind.KEY_NOT_COMPARABLE: "Key {key!r} cannot be compared. {detail}",
    GapKind.CONTAINER_REDACTED: (
        "A list, a dict or an object is redacted as a whole, so it cannot be compared. "
        "Name it in allow_paths to export it, or in input_filterlist if it is an argument."
    ),
    GapKind.TIMES_NOT_COMPARABLE: (
        "Two times differ by less than the step took, so they may or may not be the same offset "
        "from the clock. Read the clock in a function marked @trace(external=True)."
    ),
    GapKind.DURATIONS_NOT_COMPARABLE: (
        "Two values differ that look like measured durations. Name their place in --ignore."
    ),
    GapKind.ID_MAY_BE_ECHOED: (
        "A new id stands where the record has an id from an answer. The answer may have repeated "
        "it from a header, which is not recorded. Pass the id as an argument of a function marked "
        "@trace(external=True), or name its place in --ignore."
    ),
    GapKind.NEW_ATTRIBUTE_IN_SELF: (
        "{name}() is called on an object that now has the attribute {detail!r}. If it does not "
        'matter, make it private or name "self" in input_filterlist.'
    ),
    GapKind.NUMBER_IN_SELF: (
        "{name}() is called on an object whose {detail!r} is another number. That may be a change, "
        'or a counter. If it does not matter, make it private or name "self" in input_filterlist.'
    ),
    GapKind.CALL_ORDER_NOT_RECORDED: (
        "{name}() is called in another order, and the record does not say which calls overlapped. "
        + _RECORD_AGAIN
    ),
    GapKind.CALL_ORDER_NOT_REPEATED: (
        "The outcome differs, but concurrent calls could not be answered in their recorded order. "
        "Make the outcome independent of that order, for example with asyncio.gather."
    ),
    GapKind.FAILURE_MISSING: "The failure that led to this step is not in the traces.",
    GapKind.ERROR_CLASS_NOT_LOADED: (
        "The class {name} is not loaded. Import it in the agent's module."
    ),
    GapKind.RECOVERY_DEPENDS_ON_ERROR: (
        "Whether the failure is retried or caught depends on the error itself, and not only on "
        "its class. Name the action that failed in --run."
    ),
    GapKind.HALT_UNKNOWN: "The turn's run span is missing, so where it halted is not known.",
    GapKind.KEY_TOO_LONG_FOR_CASE: (
        "Key {key!r} was left out of the case, because of its size. "
        "Save the case again with --full."
    ),
    GapKind.KEY_NEEDS_ITS_CLASS: (
        "Key {key!r} was not taken from the database, since its class is not loaded. "
        + _NAME_THE_AGENT
    ),
    GapKind.KEY_NEEDS_HOOK_RULES: (
        "Key {key!r} was not taken from the database, since the rules of the app's hook are not "
        "all known. " + _NAME_THE_AGENT
    ),
    GapKind.DIFFERS_AFTER_DUMMY: (
        "The turn differs ({detail}), but the cause may be a secret that the case lacks. {inner}"
    ),
    GapKind.LISTED_IN_CASE: (
        '{detail} In the case, put a value there and delete its entry under "unknown".'
    ),
}
"""The message for each kind of gap. `_describe` fills in the fields in braces."""

REMEDIES: dict[GapCause, str] = {
    GapCause.LOST_CONTINUATION: (
        "A continuation is missing. Find where spans are dropped; "
        "if it is the SDK's queue, raise OTEL_BSP_MAX_QUEUE_SIZE."
    ),
    GapCause.DAMAGED: (
        "The text was truncated or changed on its way to the backend. Set "
        "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT to the backend's limit, and redact in the hook "
        "instead of in a Collector."
    ),
    GapCause.NOT_RECORDED: (
        "Tracing failed in that step. See the log of `burr_otel`, or load the checkpoint."
    ),
    GapCause.TOO_LARGE: "Raise max_step_bytes, or name the value in exclude.",
    GapCause.ONLY_DESCRIBED: (
        "Store the value as plain data or with a serializer, or name it in exclude."
    ),
    GapCause.TOO_MANY_ITEMS: (
        "The value has too many items to track. Name it in exclude, or load the checkpoint."
    ),
    GapCause.LONG_KEY: (
        "A key in the value is too long to export. Shorten the key, or name the value in exclude."
    ),
    GapCause.OLD_TEXT_UNKNOWN: (
        "The change edits a text that is not known exactly. Load the checkpoint."
    ),
    GapCause.REDACTED: "Name it in allow_paths to export it, or in exclude to do without it.",
    GapCause.REDACTED_KEY: "A key in the value looks like a secret. Name the value in exclude.",
    GapCause.REWRITTEN: (
        "Your redact function changed the value. Return it unchanged, or name it in exclude."
    ),
    GapCause.HIDDEN_BY_FORK: (
        "The fork hid the value, because it did not know all the rules of the app's hook. "
        "Fork again with a builder that has the app's OTelHook, or load the checkpoint."
    ),
    GapCause.HAS_NEXT_ATTEMPT: "Replay its next attempt.",
    GapCause.HAS_NO_NEXT_ATTEMPT: "Replay a step of this action that ran to its end.",
    GapCause.KEYS_ONLY: 'Trace with capture="values", or load the checkpoint.',
    GapCause.NOT_MARKED_EXTERNAL: (
        "Move that code into a function marked @trace(external=True), and record the step again. "
        "With --no-guard the side effect really happens."
    ),
    GapCause.APACHE_BURR_ACTION: (
        "Apache Burr cannot mark a function as external. If this is an HTTP request, record the "
        'step again with record_calls="http". Otherwise give the agent a fake client for replays. '
        "With --no-guard the side effect really happens."
    ),
}
"""What to do about each cause. A message has this in the place of `{remedy}`."""

REPLAY_REMEDIES: dict[GapCause, str] = {
    GapCause.NOT_RECORDED: "Tracing failed in that step. See the log of `burr_otel`.",
    GapCause.TOO_MANY_ITEMS: "The value has too many items to track. Name it in exclude.",
    GapCause.REDACTED: "Name it in allow_paths to export it.",
    GapCause.KEYS_ONLY: 'Trace with capture="values".',
}
"""The remedies that differ for a replay, where the rest of the usual advice would not help."""

PROBLEMS: dict[GapCause, str] = {
    GapCause.REDACTED: "is redacted. Name it in allow_paths to export it.",
    GapCause.KEYS_ONLY: 'was not exported. Trace with capture="values".',
    GapCause.PRIVATE_FIELD: (
        "has a private field, or is too deep or too long. Keep that out of the value."
    ),
    GapCause.PARTLY_SHOWN: (
        "has data that is not recorded, such as a private attribute, an iterator or a large array. "
        "Pass it as plain data, or name it in input_filterlist."
    ),
    GapCause.NOT_CAPTURED: (
        "was not recorded. Use input_filterlist instead of capture_inputs=False."
    ),
    GapCause.COROUTINE: "is a coroutine. Mark an `async def` that awaits it.",
    GapCause.CALL_TOO_LARGE: "is too large to record. Use a smaller value, such as an id.",
    GapCause.EXCLUDED: "is named in exclude. Remove it from there to export it.",
    GapCause.EARLIER_MESSAGES_UNKNOWN: (
        "repeats messages whose spans are missing or truncated. Read the traces of the "
        "conversation's earlier turns too."
    ),
    GapCause.PROMPTS_HIDDEN: (
        "was not recorded, because OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT turned that "
        "off, or instrumentation was suppressed."
    ),
    GapCause.NO_TYPES: "was recorded without its types. " + _RECORD_AGAIN,
    GapCause.OLDER_RECORD: "is an object whose attributes were not recorded. " + _RECORD_AGAIN,
    GapCause.TYPES_LOST: "has types whose record was truncated. Raise max_step_bytes.",
    GapCause.STORED_BY_APACHE_BURR: (
        "may have changed its type when Apache Burr stored it. " + _USE_PLAIN_DATA
    ),
    GapCause.UNSUPPORTED_CLASS: "holds a {detail}, which spans do not show. " + _USE_PLAIN_DATA,
}
"""Why a replay cannot rebuild a value. A message has this in the place of `{problem}`."""

_USUAL_PROBLEM = "is {inexact}. {remedy}"

# A checkpoint has the value that a gap of these kinds lacks.
_SUPPLIED_BY_A_CHECKPOINT = {
    GapKind.EARLIER_KEYS_UNKNOWN,
    GapKind.STATE_INEXACT,
    GapKind.KEY_INEXACT,
    GapKind.KEY_CHANGES_MISSING,
    GapKind.KEY_CHANGE_DOES_NOT_APPLY,
    GapKind.KEY_UNKNOWN,
}


def describe_gap(gap: Gap) -> str:
    """Return the message for `gap`."""
    return _describe(gap, REMEDIES)


def describe_gaps(gaps: Iterable[Gap | None]) -> list[str]:
    """Return the messages for `gaps` in order, each once. A None among them is ignored."""
    distinct_gaps = dict.fromkeys(filter(None, gaps))
    return list(dict.fromkeys(map(describe_gap, distinct_gaps)))


def describe_for_replay(gap: Gap, has_store: bool) -> str:
    """Return the message for a gap that made a replay skip a step.

    If the replay had no store and a checkpoint would close the gap, the message suggests `--db`.
    """
    message = _describe(gap, REMEDIES | REPLAY_REMEDIES)
    keys_gap = gap.inner is not None and gap.inner.kind is GapKind.EARLIER_KEYS_UNKNOWN
    if not has_store and (gap.kind in _SUPPLIED_BY_A_CHECKPOINT or keys_gap):
        return f"{message} {_PASS_THE_DATABASE}"
    return message


def remedy_for(cause: GapCause) -> str:
    """Return what the user can do about data that a span lost for this cause."""
    return REMEDIES[cause]


def _describe(gap: Gap, remedies: Mapping[GapCause, str]) -> str:
    step = gap.step or StepRef("")
    inexact = "redacted" if gap.cause in REDACTION_CAUSES else "truncated"
    fields = {
        "app": step.app_id,
        "number": step.sequence_id,
        "first": gap.first_sequence_id,
        "step": f"step {step.sequence_id} ({step.action}) of {step.app_id}",
        "key": next(iter(pointer_keys(gap.pointer)), ""),
        "name": gap.name,
        "detail": gap.detail,
        "inexact": inexact,
        "Inexact": inexact.capitalize(),
        "inner": "",
        "remedy": "",
    }
    if gap.inner is not None:
        fields["inner"] = _describe(gap.inner, remedies)
    if gap.cause is not None:
        fields["remedy"] = remedies.get(gap.cause, "")
        fields["problem"] = PROBLEMS.get(gap.cause, _USUAL_PROBLEM).format_map(fields)
    return SENTENCES[gap.kind].format_map(fields)
