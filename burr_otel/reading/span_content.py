"""Keeps what a reader wants to see of any span: a block's name, a traceback, messages, scores.

Our own record of a model call has its prompt. But the call may be known only from an
instrumentor's span, or from what the user logged on a `__tracer` block. This module keeps those
attributes as they came, and `history/span_messages.py` turns them into messages.
"""

from __future__ import annotations

from typing import Any

from burr_otel import names

# A `Span` has no name and no events, so it keeps what this module finds under these attributes.
BLOCK_NAME = "burr.block.name"
TRACEBACK = "exception.stacktrace"
MESSAGES = "burr.messages"
"""A dict of the attributes that hold a prompt or an answer, by their own names."""
SCORES = "burr.scores"
"""A list with the time and the attributes of each `gen_ai.evaluation.result` event."""

ATTRIBUTES = frozenset({BLOCK_NAME, TRACEBACK, MESSAGES, SCORES})

SYSTEM_PROMPT_NAMES = "gen_ai.system_instructions", "system_prompt", "system"
PROMPT_NAMES = "gen_ai.input.messages", "gen_ai.prompt", "messages", "prompt"
ANSWER_NAMES = (
    *("gen_ai.output.messages", "gen_ai.completion"),
    *("response", "answer", "completion", "reply", "return"),
)
# OpenInference and OpenLLMetry use an attribute for each field, as in `gen_ai.prompt.0.role`.
PROMPT_PREFIXES = "llm.input_messages.", "llm.prompts.", "gen_ai.prompt."
ANSWER_PREFIXES = "llm.output_messages.", "llm.choices.", "gen_ai.completion."

_NOT_ON_BLOCKS = frozenset({names.ACTION, names.METHOD, names.FEEDBACK_NAME})
_NAMES = frozenset(SYSTEM_PROMPT_NAMES + PROMPT_NAMES + ANSWER_NAMES)
_PREFIXES = PROMPT_PREFIXES + ANSWER_PREFIXES


def add_content(attributes: dict[str, Any], otlp_span: dict[str, Any], scope_name: Any) -> None:
    """Add those of `ATTRIBUTES` that `otlp_span` has a value for to its parsed `attributes`."""
    if names.PIECE_OF in attributes:
        return
    is_ours = scope_name == names.SCOPE and names.APP_ID in attributes
    if is_ours and _NOT_ON_BLOCKS.isdisjoint(attributes):
        attributes[BLOCK_NAME] = str(otlp_span.get("name"))

    entries = list(otlp_span.get("attributes") or ())
    for event in otlp_span.get("events") or ():
        if event.get("name") == names.EVALUATION_EVENT:
            time = int(event.get("timeUnixNano") or otlp_span.get("endTimeUnixNano") or 0)
            fields = _plain_value({"kvlistValue": {"values": event.get("attributes") or ()}})
            attributes.setdefault(SCORES, []).append((time, fields))
        else:
            entries += event.get("attributes") or ()
    messages = {}
    for entry in entries:
        name = entry["key"]
        if name in _NAMES or name.startswith(_PREFIXES):
            messages[name] = _plain_value(entry.get("value") or {})
        elif name == TRACEBACK:
            attributes[TRACEBACK] = str(_plain_value(entry.get("value") or {}))
    if messages.keys() - {"return"}:  # Any traced function has a `return`.
        attributes[MESSAGES] = messages


def _plain_value(otlp_value: dict[str, Any]) -> Any:
    """Return an OTLP value, which may be a list or a dict of such values, as plain data."""
    if "arrayValue" in otlp_value:
        return [_plain_value(item) for item in otlp_value["arrayValue"].get("values", ())]
    if "kvlistValue" in otlp_value:
        entries = otlp_value["kvlistValue"].get("values", ())
        return {entry["key"]: _plain_value(entry.get("value") or {}) for entry in entries}
    if "intValue" in otlp_value:
        return int(otlp_value["intValue"])
    return next(iter(otlp_value.values()), None)
