"""This module defines our own form of a chat message, into which every library's is turned.

It holds only what was said. Ids of messages, signatures, times and cache markers are left out, so
two messages are equal if they say the same.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

PartKind = Literal["text", "reasoning", "tool_call", "tool_result", "media"]


class Part(NamedTuple):
    """One part of a message."""

    kind: PartKind
    text: str
    """The text, a tool's arguments as JSON, a tool's result, or a description of the media."""
    tool: str | None = None
    """The tool's name. Many formats do not repeat it in a result."""
    call_id: str | None = None
    """The id that ties a tool's result to its call."""
    is_error: bool = False
    """Whether the result says that the tool failed."""

    def __str__(self) -> str:
        match self.kind:
            case "reasoning":
                return f"(thinking) {self.text}".rstrip()
            case "tool_call":
                return f"→ {self.tool}({self.text})"
            case "tool_result":
                return f"← (error) {self.text}" if self.is_error else f"← {self.text}"
            case "media":
                return f"[{self.text}]"
        return self.text


class Message(NamedTuple):
    """One chat message."""

    role: str
    """`system`, `user`, `assistant` or `tool`. Any other role is kept as the app wrote it."""
    parts: tuple[Part, ...]

    @property
    def text(self) -> str:
        """All the parts as text, each beginning on a new line."""
        return "\n".join(map(str, self.parts))
