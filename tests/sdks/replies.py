"""What a test tells the mock to answer, in words that are the same for every API."""

import json
import re
import threading
from dataclasses import dataclass, field

PATIENCE = 20
"""How many seconds one side of a held stream waits for the other before the test fails."""


class Hold:
    """Stops a stream once it has sent its first piece of text, until the test releases it."""

    def __init__(self):
        self._released = threading.Event()
        self.timed_out = False

    def release(self):
        self._released.set()

    def wait(self):
        self.timed_out = not self._released.wait(PATIENCE)


@dataclass
class Reply:
    """A model's answer."""

    text: str = ""
    tools: list = field(default_factory=list)
    """The tools that the model asks for, as pairs of a name and a dict of arguments."""
    thinking: str = ""
    """Only Anthropic's and Gemini's answers show it."""
    cache_read: int = 0
    cache_write: int = 0
    """Input tokens on top of the prompt's own. Only Anthropic's answers have writes."""
    usage: dict = field(default_factory=dict)
    """Keys that replace or add to the answer's usage, in the API's own format.

    `MockModels.usages` does not take them into account.
    """
    extra: dict = field(default_factory=dict)
    """Further keys for an answer in one of OpenAI's formats, such as its service tier."""
    hold: Hold | None = None
    drops: bool = False
    """Whether the server drops the connection midway. A stream gets its first piece of text."""


@dataclass
class Failure:
    """An error status, with a body in the API's own format."""

    status: int
    message: str = "The request failed."
    retry_after: float | None = None


@dataclass
class Raw:
    """An answer that is sent as it is. A list of bytes is sent in chunks, and may have a `Hold`."""

    body: bytes | list = b""
    status: int = 200
    headers: dict = field(default_factory=dict)

    @classmethod
    def json(cls, value, status=200, **headers):
        body = json.dumps(value, ensure_ascii=False).encode()
        return cls(body, status, {"Content-Type": "application/json", **headers})


@dataclass
class Usage:
    """The tokens of one answer. `input_tokens` includes both cache counts."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0


def tokens(text):
    """Cut a text into pieces of about a token's size, which join to the same text."""
    return re.findall(r"\s?\w{1,6}|.", text, re.DOTALL)


def usage_of(prompt, reply, has_cache_writes=False):
    written = reply.cache_write if has_cache_writes else 0
    said = reply.text + "".join(json.dumps(arguments) for _, arguments in reply.tools)
    prompt_tokens = len(json.dumps(prompt)) // 4 + reply.cache_read + written
    return Usage(prompt_tokens, len(tokens(said)), reply.cache_read, written)
