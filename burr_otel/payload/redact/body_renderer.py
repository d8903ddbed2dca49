"""Redacts the body of an HTTP request or response, with what we know of the model APIs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from burr_otel.notation.markers import HIDDEN
from burr_otel.payload.redact.redactor import Redactor
from burr_otel.payload.redact.renderer import Renderer

_SCHEMA_KEYS = "properties", "$defs"
_LOGPROBS_KEYS = "logprobs", "logprobsResult"


class BodyRenderer(Renderer):
    """A renderer for the JSON of a request or a response.

    Args:
        redactor: The rules that find secrets.
        credentials: The keys that the request was sent with. They are hidden whatever the rules.
    """

    has_logprobs = False
    shows_logprobs = False
    """Log probabilities spell the answer out token by token, so no rule finds a secret in them.
    They may be shown only if nothing in the answer had to be hidden."""

    def __init__(self, redactor: Redactor, credentials: Iterable[str]) -> None:
        super().__init__(redactor)
        self._credentials = list(credentials)

    def redact_text(self, text: str, pointer: str) -> Any:
        for credential in self._credentials:
            if credential in text:
                text = text.replace(credential, HIDDEN)
                self.redacted = True
        return super().redact_text(text, pointer)

    def render_named(
        self, name: str, value: Any, pointer: str, ancestors: tuple[int, ...] = ()
    ) -> Any:
        if name in _LOGPROBS_KEYS and type(value) in (list, dict) and value:
            self.has_logprobs = True
            return value if self.shows_logprobs else HIDDEN
        if name in _SCHEMA_KEYS and _is_table_of_schemas(value):
            # A tool's parameter may be called `password`. That describes a secret, and is none.
            return {
                self.render_key(key): self.render(schema, f"{pointer}/{key}", ancestors)
                for key, schema in value.items()
            }
        return super().render_named(name, value, pointer, ancestors)


def _is_table_of_schemas(value: Any) -> bool:
    """Return whether `value` is like the `properties` of a JSON Schema, with no values in it."""
    return type(value) is dict and all(
        type(schema) is dict
        and not schema.keys().isdisjoint(("type", "anyOf", "oneOf", "$ref"))
        and not any(schema.get(key) for key in ("value", "default", "const", "examples"))
        for schema in value.values()
    )
