"""Renders live values the way that spans show them, so that they compare with recorded values.

The code that reads and replays spans uses these functions instead of importing `payload`.
"""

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
from burr_otel.payload.redact.hidden_texts import settings_for_calls
from burr_otel.payload.redact.known_secrets import known_secrets
from burr_otel.payload.redact.redactor import NoRedactor, Redactor
from burr_otel.payload.redact.renderer import Renderer, as_plain_json
from burr_otel.payload.redact.settings import Settings
from burr_otel.payload.redact.state_follower import in_stored_form
from burr_otel.payload.view.arguments import (
    argument_types,
    describe_as_recorded,
    describe_non_data,
    with_receiver_described,
)

_DEFAULT_REDACTOR = Redactor()
_NO_REDACTOR = NoRedactor()
_MAX_ERROR_BYTES = 512


class Shown(NamedTuple):
    """A value as a span shows it."""

    plain: Any
    """The value as JSON data."""
    types: Types
    """The types in the value that JSON cannot express."""
    is_whole: bool
    """False if a part of the value is only described, as `<Lock>` describes a lock."""


def shown(value: Any, key: str | None = None) -> Shown:
    """Return `value` as a span would show it if nothing were redacted.

    Args:
        value: Any live value.
        key: The state key that holds the value, if any. A key may have its own serializer.
    """
    if key is not None:
        value = in_stored_form(key, value)
    renderer = Renderer(_NO_REDACTOR)
    plain = renderer.render(value)
    if renderer.has_long_text:
        plain = as_plain_json(plain)
    return Shown(plain, renderer.types, not renderer.truncated)


def shown_arguments(arguments: dict[str, Any]) -> Any:
    """Return a call's arguments as the record of external calls has them, but not redacted."""
    return shown_arguments_with_types(arguments).plain


def shown_arguments_with_types(arguments: dict[str, Any]) -> Shown:
    """Return `shown_arguments` with the table of types that the record has for them."""
    types: Types = {}
    arguments = with_receiver_described(arguments, types)
    rendered = shown(arguments)
    if not rendered.is_whole:
        rendered = shown(describe_non_data(arguments, types))
    return rendered._replace(types=argument_types(types | rendered.types, rendered.plain))


def shown_arguments_like(recorded: Any, arguments: dict[str, Any]) -> Any:
    """Return `shown_arguments`, but only describe the objects that `recorded` only describes."""
    return shown_arguments(describe_as_recorded(with_receiver_described(arguments, {}), recorded))


def describe_error(
    settings: Settings, error: BaseException, *secret_sources: Mapping[str, Any]
) -> str:
    """Return an error's type and redacted message, as the status of a span has them.

    Args:
        settings: The rules for redacting the message.
        error: The error to describe.
        secret_sources: States and inputs whose secrets the message might repeat.
    """
    secrets = known_secrets(settings, secret_sources, [])
    return Failure(settings, error, secrets).description(_MAX_ERROR_BYTES)


def redacted(settings: Settings, values: dict[str, Any]) -> dict[str, Any]:
    """Return `values` as JSON data, without the secrets that these settings would redact."""
    return dict(as_plain_json(Renderer(settings.redactor).render(values)))


def redacted_key(settings: Settings, key: str, plain: Any) -> Any:
    """Return the JSON data of a state key without what these settings would redact or exclude."""
    if settings.keys_only or key in settings.private_keys:
        return HIDDEN
    return redacted(settings, without_excluded(settings, {key: plain}))[key]


def has_secret(text: str) -> bool:
    """Return whether a hook with the default settings would hide a part of `text`."""
    return _DEFAULT_REDACTOR.scrub(text) != text


def exported(settings: Settings, key: str, value: Any) -> Shown:
    """Return a key's value as a hook with these settings would export it."""
    if settings.keys_only or key in settings.private_keys:
        return Shown(HIDDEN, {}, True)
    value = in_stored_form(key, value)
    renderer = Renderer(settings.redactor)
    value = without_excluded(settings, {key: value})[key]
    plain = as_plain_json(renderer.render_named(key, value, pointer_step(key)))
    return Shown(plain, renderer.types, not renderer.truncated)


def settings_hiding_copies(
    settings: Settings, state: Mapping[str, Any], others: Iterable[str] = ()
) -> Settings:
    """Return settings that also hide every copy of the state's secrets, and of the `others`."""
    return _secrets_of(settings, state, others).settings


def settings_hiding_as_in_calls(
    settings: Settings, state: Mapping[str, Any], others: Iterable[str] = ()
) -> Settings:
    """Return settings that hide every copy of any value hidden in `state`, as a call's record does.

    That is more than `settings_hiding_copies` hides. It includes an excluded document, for example.
    """
    secrets = _secrets_of(settings, state, others)
    return settings_for_calls(secrets.settings, secrets.hidden_texts, [state])


def _secrets_of(
    settings: Settings, state: Mapping[str, Any], others: Iterable[str]
) -> CopiedSecrets:
    secrets = CopiedSecrets(settings)
    secrets.add([*settings.redactor.secrets, *others])
    secrets.search(state)
    secrets.search_hidden((key, state.get(key)) for key in settings.private_keys)
    return secrets
