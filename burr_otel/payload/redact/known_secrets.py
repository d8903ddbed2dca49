"""The secrets that a step had at hand, spelled as an error's message may repeat them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from burr_core.serde.private_fields import private_fields
from burr_core.state.diff import MAX_DEPTH
from burr_otel.notation.text import spellings
from burr_otel.payload.redact.renderer import Renderer
from burr_otel.payload.redact.settings import Settings
from burr_otel.payload.redact.state_follower import private_values
from burr_otel.payload.secrets.containers import conceal
from burr_otel.payload.view.objects import view

_ITEMS_SEARCHED = 50_000  # in each value
_CHARACTERS_SEARCHED = 16_384  # in each value
_LONGEST_URL = 2048
_SHORTEST_SECRET = 4
_LONGEST_SECRET = 100_000


class _Search(Renderer):
    """Collects what rendering would hide or leave out, and renders no text."""

    secrets: list[Any]

    def render(self, value: Any, pointer: str = "", ancestors: tuple[int, ...] = ()) -> Any:
        kind: type = type(value)
        if kind.__module__ != "builtins":
            with contextlib.suppress(Exception):
                if hasattr(kind, "get_secret_value"):
                    self.secrets.append(value)
                self.secrets += [getattr(value, name) for name in private_fields(kind)]
                self.secrets += getattr(value, "__pydantic_private__", {}).values()
        return super().render(value, pointer, ancestors)

    def text(self, text: str, pointer: str) -> str:
        # A URL or a header has few spaces. Of a long history, only so much is read.
        is_cheap = len(text) <= _LONGEST_URL and text.count(" ") <= 2
        self.characters += 0 if is_cheap else len(text)
        if (is_cheap or self.characters <= _CHARACTERS_SEARCHED) and not self.redactor.is_allowed(
            pointer
        ):
            self.secrets += self.redactor.secrets_in(text)
        return ""


def known_secrets(settings: Settings, nearby: Iterable[Any], hidden: list[Any]) -> set[str]:
    """Those in the `nearby` states and inputs, and the values in `hidden`."""
    if settings.keys_only:
        return set()
    for values in nearby:
        hidden += private_values(values)
        for key, value in _concealed(settings, values).items():
            search = _Search(settings.redactor, _ITEMS_SEARCHED)
            search.secrets = hidden
            search.render({str(key): value})
    texts = {text[:_LONGEST_SECRET] for value in hidden for text in _texts(value)}
    return {one for text in texts for one in spellings(text) if len(one) >= _SHORTEST_SECRET}


def _concealed(settings: Settings, values: Mapping[Any, Any]) -> Any:
    return conceal(settings.redactor.grade, dict(values.items()))


def _texts(secret: Any) -> Iterator[str]:
    """Each scalar in it, as text."""
    pending = [(secret, 0)]
    for value, depth in pending:
        if isinstance(value, bytes | bytearray):
            start = bytes(value[:_LONGEST_SECRET])
            yield from (start.decode(errors="replace"), repr(start)[2:-1], start.hex())
            continue
        if hasattr(type(value), "get_secret_value"):
            with contextlib.suppress(Exception):
                pending.append((value.get_secret_value(), depth + 1))
        seen: Any = value if type(value) is bool else view(value)
        if (
            type(seen) is str
            or type(seen) is float
            or (type(seen) is int and seen.bit_length() < 4096)
        ):
            yield str(seen)
        elif type(seen) in (list, dict) and depth < MAX_DEPTH and len(pending) < _ITEMS_SEARCHED:
            pending += [
                (item, depth + 1) for item in (seen if type(seen) is list else seen.values())
            ]
