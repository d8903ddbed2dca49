"""What the protocols share.

Each protocol has `answer(request, reply)`, which returns the usage and either a JSON body or a
list of `Event`, and `error(failure)`, which returns a JSON body.
"""

import json
import random
import string
import struct
from dataclasses import dataclass


@dataclass
class Event:
    """A server-sent event."""

    data: object
    name: str | None = None
    has_text: bool = False

    def encode(self, newline):
        data = self.data
        if not isinstance(data, str):
            data = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
        lines = [f"event: {self.name}"] if self.name else []
        return newline.join([*lines, f"data: {data}", "", ""]).encode()


def letters(seed, length):
    """Return text that looks random, and is the same in each run."""
    return "".join(random.Random(str(seed)).choices(string.ascii_letters + string.digits, k=length))


def padding(request, position):
    """Return an `obfuscation` value, with which OpenAI hides the length of each piece."""
    return letters((request.number, position), 1 + position * 7 % 15)


def vector(text, size=8):
    """Return an embedding whose numbers are exact as 32-bit floats."""
    numbers = random.Random(json.dumps(text))
    return [struct.unpack("f", struct.pack("f", numbers.uniform(-1, 1)))[0] for _ in range(size)]


def openai_error(failure):
    kinds = {429: "rate_limit_error", 500: "server_error"}
    kind = kinds.get(failure.status, "invalid_request_error")
    return {"error": {"message": failure.message, "type": kind, "param": None, "code": None}}


def dated(model):
    """Return the name under which OpenAI answers for a model."""
    return {"gpt-4o-mini": "gpt-4o-mini-2024-07-18"}.get(model, model)
