"""This module finds a prompt and an answer in the call of a marked function.

An app may wrap its model in a function such as `ask_model(messages)`. If the model is not called
over HTTP, or an older release made the traces, that function's record is all that is known.
"""

from __future__ import annotations

from typing import Any

from burr_otel.history import model_bodies
from burr_otel.history.messages import Message, as_messages, chat_in
from burr_otel.reading.span_content import PROMPT_NAMES, SYSTEM_PROMPT_NAMES


def split_arguments(arguments: Any) -> tuple[list[Message], dict[str, Any]]:
    """Return the prompt among a function's arguments, and the other arguments by name."""
    if type(arguments) is not dict:
        return [], {}
    system: list[Message] = []
    conversation: list[Message] = []
    others = {}
    for name, value in arguments.items():
        if messages := chat_in(value):
            conversation += messages
        elif type(value) is str and name in SYSTEM_PROMPT_NAMES:
            system += as_messages(value, "system")
        elif type(value) is str and name in PROMPT_NAMES:
            conversation += as_messages(value, "user")
        else:
            others[name] = value
    if not conversation:  # By itself, an argument called `system` may be anything.
        return [], arguments
    return system + conversation, others


def answer_of_function(returned: Any, yielded: Any) -> list[Message]:
    """Return the answer of a function that was given a prompt, or none if it is other data."""
    if type(yielded) is list and yielded:
        is_text = all(type(item) is str for item in yielded)
        return as_messages("".join(yielded), "assistant") if is_text else []
    if type(returned) is str:
        return as_messages(returned, "assistant")
    return model_bodies.answer_in(returned) or chat_in([returned])
