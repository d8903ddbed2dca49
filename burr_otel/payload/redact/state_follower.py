"""Follows an application's state from step to step, as spans are to show it."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any

from burr_core.serde.placeholders import MAX_NODES, NOT_SHOWN, OPAQUE
from burr_core.serde.private_fields import is_empty_default, private_fields
from burr_core.state import is_reserved
from burr_core.state.diff import Change, ChangeTracker
from burr_core.state.mirror import Number, Opaque, Viewed
from burr_otel.payload.redact.copied_secrets import CopiedSecrets
from burr_otel.payload.redact.exclusions import without_excluded
from burr_otel.payload.redact.settings import Settings
from burr_otel.payload.secrets.containers import conceal, must_stay_whole
from burr_otel.payload.view import serializers
from burr_otel.payload.view.objects import type_identity, type_name, view


def user_values(state: Any) -> dict[str, Any]:
    """A state, or a dict, without the runtime's `__` keys."""
    values: dict[Any, Any] = dict(state) if type(state) is dict else state.get_all()
    for key in _unwanted(tuple(values)):
        if not isinstance(key, str):
            return user_values(view(values))
        del values[key]
    return values


@functools.lru_cache(maxsize=64)
def _unwanted(keys: tuple[Any, ...]) -> list[Any]:
    return [key for key in keys if not isinstance(key, str) or is_reserved(key)]


def _model_of(state: Any) -> type:
    """The class whose fields a typed state's keys are."""
    typing = getattr(state, "typing_system", None)
    return dict if typing is None else typing.state_type()


def private_keys(state: Any) -> frozenset[str]:
    """Return the keys that a typed state's model marks as private."""
    return frozenset(private_fields(_model_of(state)))


def private_values(state: Any) -> list[Any]:
    """Return the values of a typed state's private keys."""
    return [state.get(key) for key in private_keys(state)]


class StateFollower:
    """Says what changed since the state that it saw last."""

    def __init__(
        self, settings: Settings, baseline: Mapping[str, Any] | None, secrets: CopiedSecrets
    ) -> None:
        self._settings, self._secrets = settings, secrets
        self._tracker: ChangeTracker | None = None
        self._baseline = baseline
        self._serializers: dict[str, serializers.Serializer] = {}
        self._keys: frozenset[str] = frozenset()

    @property
    def is_following(self) -> bool:
        """False before the first state, after `skip_to`, and after a fault."""
        return self._tracker is not None

    def skip_to(self, state: Mapping[str, Any]) -> None:
        """Take this state as known, at no cost until changes are asked for."""
        self._tracker, self._baseline = None, state

    def adopt(self, settings: Settings) -> None:
        """Go on with other settings. The mirror may hold what they hide, so it is dropped."""
        self._settings, self._tracker = settings, None

    def changes(self, state: Mapping[str, Any]) -> list[Change]:
        """If the state before is unknown, one change that replaces the whole."""
        tracker, baseline = self._tracker, self._baseline
        self._tracker = self._baseline = None  # so that a fault below leaves nothing half updated
        values = self.shown(state)
        if tracker is not None:
            found = tracker.update(values)
            self._secrets.search_changes(found)
        else:
            tracker = ChangeTracker(
                view,
                must_stay_whole=functools.partial(must_stay_whole, self._settings.redactor.grade),
                type_identity=type_identity,
                type_name=type_name,
            )
            self._secrets.search_changes(tracker.update(self.shown(baseline or {})))
            found = tracker.update(values)
            self._secrets.search_changes(found)
            if baseline is None:
                found = [Change("replace", (), values, {c.path[0]: c.new for c in found})]
        self._tracker = tracker
        return found

    def last_seen(self, keys: Iterable[Any]) -> dict[str, Any]:
        """These keys of the last state, as plain JSON. Nothing in it is redacted."""
        tracker, is_secret = self._tracker, self._settings.redactor.is_secret
        wanted = (key for key in keys if type(key) is str and not is_secret(key))
        return {key: _unboxed(tracker.mirror_of(key)) for key in wanted} if tracker else {}

    def shown(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """Its values as they are to be rendered."""
        values = user_values(state)
        if not self._keys.issuperset(values):
            self._keys = frozenset(values)
            found = {key: serializers.field_serializer(key) for key in values}
            self._serializers = {key: one for key, one in found.items() if one is not None}
        for key, serialize in self._serializers.items():
            if key in values:
                values[key] = _stored_by(serialize, values[key])
        defaults = private_fields(_model_of(state))
        if defaults or self._settings.private_keys:
            private = [
                key
                for key in values.keys() & {*defaults, *self._settings.private_keys}
                if key not in defaults or not is_empty_default(values[key], defaults[key])
            ]
            self._secrets.search_hidden((key, values[key]) for key in private)
            values |= dict.fromkeys(private, NOT_SHOWN)
        values = conceal(self._settings.redactor.grade, values)
        if self._settings.excluded:
            excluded_secrets: list[Any] = []
            values = without_excluded(self._settings, values, excluded_secrets)
            self._secrets.search_hidden(("", secret) for secret in excluded_secrets)
        return values


def in_stored_form(key: str, value: Any) -> Any:
    """The value, unless only its key's own serializer can see into it."""
    serialize = serializers.field_serializer(key)
    return value if serialize is None else _stored_by(serialize, value)


def _stored_by(serialize: serializers.Serializer, value: Any) -> Any:
    if _has_no_view(value) and (data := serialize(value)) is not OPAQUE:
        return serializers.StoredField(data) if type(data) is dict else data
    return value


def _unboxed(mirror: Any) -> Any:
    kind = type(mirror)
    if kind is dict:
        return {key: _unboxed(item) for key, item in mirror.items()}
    if kind is list:
        return [_unboxed(item) for item in mirror]
    if kind is Number:
        return mirror.value if type(mirror.value) is not int or abs(mirror.value) < 2**64 else None
    return _unboxed(mirror.mirror) if kind is Viewed else None if kind is Opaque else mirror


def _has_no_view(value: Any) -> bool:
    """Whether there is an object in it that only a field's serializer can see into."""
    pending = [value]
    for item in pending:
        is_plain = item is None or type(item) in (str, int, float, bool, list, dict)
        seen = item if is_plain else view(item)
        if seen is OPAQUE:
            return True
        if type(seen) in (list, dict) and len(pending) + len(seen) < MAX_NODES:
            pending += seen if type(seen) is list else seen.values()
    return False
