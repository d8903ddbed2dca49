"""This package turns the chat messages of any library into ours: a role and a list of parts.

It works on plain JSON, as spans show a message in the state or in the body of a request. Whatever
reads messages, such as a transcript or a prompt, goes through `read_messages`.

To support another library, add a function to `message_formats.py` or `part_formats.py`.
"""

from burr_otel.history.messages.comparison import (
    is_extension,
    new_positions,
    tool_results,
    with_tool_names,
)
from burr_otel.history.messages.message_formats import (
    STANDARD_ROLES,
    as_messages,
    chat_in,
    read_messages,
)
from burr_otel.history.messages.part_formats import OPAQUE_KEYS, read_parts
from burr_otel.history.messages.types import Message, Part

__all__ = [
    "OPAQUE_KEYS",
    "STANDARD_ROLES",
    "Message",
    "Part",
    "as_messages",
    "chat_in",
    "is_extension",
    "new_positions",
    "read_messages",
    "read_parts",
    "tool_results",
    "with_tool_names",
]
