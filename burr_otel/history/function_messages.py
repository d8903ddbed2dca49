"""This module finds a prompt and an answer in the call of a marked function.

An app may wrap its model in a function such as `ask_model(messages)`. If the model is not called
over HTTP, or an older release made the traces, that function's record is all that is known.
"""

from __future__ import annotations

import json
import re
from typing import Any

from burr_otel.history import model_bodies
from burr_otel.history.messages import Message, as_messages, chat_in
from burr_otel.reading.span_content import BLOCK_NAME, MESSAGES, PROMPT_NAMES, SYSTEM_PROMPT_NAMES
from burr_otel.reading.spans import Span

_END_OF_PREVIEW = re.compile(r"…|\[\d+ more ")


def split_arguments(arguments: Any) -> tuple[list[Message], dict[str, Any]]:
    """Return the prompt among a function's arguments, and the other arguments by name.

    Beside a prompt, any text of several words is a message too. Its role is the argument's name.
    """
    if type(arguments) is not dict:
        return [], {}
    prompt: list[Message] = []
    others = {}
    has_conversation = False
    for name, value in arguments.items():
        messages = chat_in(value)
        if type(value) is str and name in PROMPT_NAMES:
            messages = as_messages(value, "user")
        if messages:
            has_conversation = True
            prompt += messages
        elif type(value) is str and name in SYSTEM_PROMPT_NAMES:
            prompt[:0] = as_messages(value, "system")
        elif type(value) is str and " " in value:
            prompt += as_messages(value, name)
        else:
            others[name] = value
    return (prompt, others) if has_conversation else ([], arguments)


def is_block_of(span: Span, function: str | None, arguments: Any) -> bool:
    """Return whether `span` is the block of a marked function's call, which may have its own name.

    Such a block has the start of each of the arguments.
    """
    if span.attributes.get(BLOCK_NAME) == function:
        return True
    logged = {
        name: text for name, text in span.attributes.get(MESSAGES, {}).items() if name != "return"
    }
    if BLOCK_NAME not in span.attributes or not logged or type(arguments) is not dict:
        return False
    for name, text in logged.items():
        whole = arguments.get(name)
        if type(whole) is not str:
            whole = json.dumps(whole, ensure_ascii=False, separators=(",", ":"))
        start = _END_OF_PREVIEW.split(str(text))[0].rstrip(',"[]{}')
        if name not in arguments or not whole.startswith(start):
            return False
    return True


def answer_of_function(returned: Any, yielded: Any) -> list[Message]:
    """Return the answer of a function that was given a prompt, or none if it is other data."""
    if type(yielded) is list and yielded:
        is_text = all(type(item) is str for item in yielded)
        return as_messages("".join(yielded), "assistant") if is_text else []
    if type(returned) is str:
        return as_messages(returned, "assistant")
    return model_bodies.answer_in(returned) or chat_in([returned])
