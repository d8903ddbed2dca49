"""Collects the secrets in a step's state and inputs, so that they can be removed from an error.

An error's message may repeat a secret with no name beside it, where no rule would find it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from burr_core.serde.private_fields import private_fields
from burr_core.state.diff import MAX_DEPTH
from burr_otel.notation.text import spellings
from burr_otel.payload.redact.renderer import Renderer
from burr_otel.payload.redact.settings import Settings
from burr_otel.payload.redact.state_follower import private_values
from burr_otel.payload.secrets.containers import conceal
from burr_otel.payload.view.objects import view

_ITEMS_SEARCHED_PER_VALUE = 50_000
_CHARACTERS_SEARCHED_PER_VALUE = 16_384
_LONGEST_URL = 2048
_SHORTEST_SECRET = 4
_LONGEST_SECRET = 100_000
_MAX_INT_BITS = 4096


class _SecretCollector(Renderer):
    """A renderer that is run only to collect, in `secrets`, what it would redact or leave out."""

    secrets: list[Any]

    def render(self, value: Any, pointer: str = "", ancestors: tuple[int, ...] = ()) -> Any:
        cls: type = type(value)
        if cls.__module__ != "builtins":
            # The view of an object leaves out its private parts, so they are collected here.
            with contextlib.suppress(Exception):
                if hasattr(cls, "get_secret_value"):
                    self.secrets.append(value)
                self.secrets += [getattr(value, name) for name in private_fields(cls)]
                self.secrets += getattr(value, "__pydantic_private__", {}).values()
        return super().render(value, pointer, ancestors)

    def render_text(self, text: str, pointer: str) -> str:
        # A URL or a header has few spaces, and is always searched. Other text, such as a long chat
        # history, is searched only up to a limit.
        if len(text) > _LONGEST_URL or text.count(" ") > 2:
            self.characters += len(text)
            if self.characters > _CHARACTERS_SEARCHED_PER_VALUE:
                return ""
        if not self.redactor.is_allowed(pointer):
            self.secrets += self.redactor.secrets_in(text)
        return ""


def known_secrets(settings: Settings, sources: Iterable[Any], secrets: list[Any]) -> set[str]:
    """Return every spelling in which an error's message may repeat a secret.

    Args:
        settings: The rules that say what is a secret.
        sources: The states and inputs to search.
        secrets: Values that are already known to be secrets. The search adds to this list.
    """
    if settings.keys_only:
        return set()
    for source in sources:
        secrets += private_values(source)
        for key, value in conceal(settings.redactor.grade, dict(source.items())).items():
            collector = _SecretCollector(settings.redactor, _ITEMS_SEARCHED_PER_VALUE)
            collector.secrets = secrets
            collector.render({str(key): value})
    texts = {text[:_LONGEST_SECRET] for secret in secrets for text in _scalars_as_texts(secret)}
    all_spellings = (spelling for text in texts for spelling in spellings(text))
    return {spelling for spelling in all_spellings if len(spelling) >= _SHORTEST_SECRET}


def _scalars_as_texts(secret: Any) -> Iterator[str]:
    """Yield each text and number inside `secret`. Bytes are yielded in three spellings."""
    pending = [(secret, 0)]
    for value, depth in pending:
        if isinstance(value, bytes | bytearray):
            start = bytes(value[:_LONGEST_SECRET])
            yield from (start.decode(errors="replace"), repr(start)[2:-1], start.hex())
            continue
        if hasattr(type(value), "get_secret_value"):
            with contextlib.suppress(Exception):
                pending.append((value.get_secret_value(), depth + 1))
        viewed: Any = value if type(value) is bool else view(value)
        cls = type(viewed)
        if cls is str or cls is float or (cls is int and viewed.bit_length() < _MAX_INT_BITS):
            yield str(viewed)
        elif cls in (list, dict) and depth < MAX_DEPTH and len(pending) < _ITEMS_SEARCHED_PER_VALUE:
            items = viewed if cls is list else viewed.values()
            pending += [(item, depth + 1) for item in items]
