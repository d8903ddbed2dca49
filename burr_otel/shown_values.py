"""Values as spans show them, for the commands that hold live values against recorded ones."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from burr_otel.notation.markers import HIDDEN
from burr_otel.notation.text import pointer_step
from burr_otel.notation.types import Types
from burr_otel.payload.fit.errors import Failure
from burr_otel.payload.redact.copied_secrets import CopiedSecrets
from burr_otel.payload.redact.copied_secrets import stored_secrets as stored_secrets
from burr_otel.payload.redact.exclusions import without_excluded
from burr_otel.payload.redact.known_secrets import known_secrets
from burr_otel.payload.redact.redactor import NoRedactor
from burr_otel.payload.redact.renderer import Renderer, whole
from burr_otel.payload.redact.settings import Settings
from burr_otel.payload.redact.state_follower import in_stored_form
from burr_otel.payload.view.arguments import in_words

_NOTHING_HIDDEN = NoRedactor()


class Shown(NamedTuple):
    plain: Any
    types: Types
    is_whole: bool
    """False if a part of it is only described."""


def shown(value: Any, key: str | None = None) -> Shown:
    """With nothing redacted. `key` is its place in a state, which may have its own serializer."""
    value = value if key is None else in_stored_form(key, value)
    renderer = Renderer(_NOTHING_HIDDEN)
    plain = renderer.render(value)
    plain = whole(plain) if renderer.has_long_text else plain
    return Shown(plain, renderer.types, not renderer.truncated)


def shown_arguments(arguments: dict[str, Any]) -> Any:
    """As the record of an external call has them, with nothing redacted."""
    found = shown(arguments)
    return (found if found.is_whole else shown(in_words(arguments))).plain


def described(settings: Settings, error: BaseException, *nearby: Mapping[str, Any]) -> str:
    """As a span's status has it: without the secrets of the `nearby` states and inputs."""
    return Failure(settings, error, known_secrets(settings, nearby, [])).description(512)


def redacted(settings: Settings, values: dict[str, Any]) -> dict[str, Any]:
    """Plain JSON, without what a hook with these settings would hide."""
    return dict(whole(Renderer(settings.redactor).render(values)))


def exported(settings: Settings, key: str, value: Any) -> Shown:
    """Return a key's value as a hook with these settings would export it."""
    if settings.keys_only or key in settings.private_keys:
        return Shown(HIDDEN, {}, True)
    value = in_stored_form(key, value)
    renderer = Renderer(settings.redactor)
    value = without_excluded(settings, {key: value})[key]
    plain = whole(renderer.named(key, value, pointer_step(key)))
    return Shown(plain, renderer.types, not renderer.truncated)


def hiding_copies(
    settings: Settings, state: Mapping[str, Any], others: Iterable[str] = ()
) -> Settings:
    """Return settings that also hide every copy of the state's secrets, and of the `others`."""
    secrets = CopiedSecrets(settings)
    secrets.add([*settings.redactor.secrets, *others])
    secrets.search(state)
    secrets.search_hidden((key, state.get(key)) for key in settings.private_keys)
    return secrets.settings
