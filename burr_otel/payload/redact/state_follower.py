"""Follows an application's state from step to step, and lists the changes that spans will show.

A `ChangeTracker` finds the changes. It keeps a mirror, which is its own copy of the last state that
it saw. Private and excluded values are replaced by markers before the tracker sees them.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any

from burr_core.serde.placeholders import MAX_NODES, NOT_SHOWN, OPAQUE
from burr_core.serde.private_fields import is_empty_default, private_fields
from burr_core.state import is_reserved
from burr_core.state.changes import Change
from burr_core.state.diff import ChangeTracker
from burr_core.state.frozen import NOTHING_FROZEN, FrozenValues
from burr_core.state.mirror import Number, Opaque, Viewed
from burr_otel.notation.references import EndOfList
from burr_otel.notation.text import pointer_step
from burr_otel.payload.redact.copied_secrets import CopiedSecrets
from burr_otel.payload.redact.exclusions import without_excluded
from burr_otel.payload.redact.settings import Settings
from burr_otel.payload.secrets.containers import conceal, must_stay_whole
from burr_otel.payload.view import serializers
from burr_otel.payload.view.objects import is_named_by, type_identity, type_name, view

_LARGEST_DICT_SEARCHED = 64


def user_values(state: Any) -> dict[str, Any]:
    """Return the values of a state or a dict, without the runtime's own `__` keys."""
    values: dict[Any, Any] = dict(state) if type(state) is dict else state.get_all()
    for key in _reserved_or_non_text_keys(tuple(values)):
        if not isinstance(key, str):
            return user_values(view(values))  # The view of a dict has only text keys.
        del values[key]
    return values


@functools.lru_cache(maxsize=64)
def _reserved_or_non_text_keys(keys: tuple[Any, ...]) -> list[Any]:
    return [key for key in keys if not isinstance(key, str) or is_reserved(key)]


def _model_of(state: Any) -> type:
    """Return the class that declares a typed state's keys as fields, or `dict` if there is none."""
    typing_system = getattr(state, "typing_system", None)
    return dict if typing_system is None else typing_system.state_type()


def private_keys(state: Any) -> frozenset[str]:
    """Return the keys that a typed state's model marks as private."""
    return frozenset(private_fields(_model_of(state)))


def private_values(state: Any) -> list[Any]:
    """Return the values of a typed state's private keys."""
    return [state.get(key) for key in private_keys(state)]


class StateFollower:
    """Lists what has changed in one application's state since the state that it saw last.

    Args:
        settings: The rules for what is private or excluded.
        baseline: The state to compare the first one with, or None if that is unknown.
        secrets: The app's collection of secrets, which gets those that the changes hold.
    """

    def __init__(
        self, settings: Settings, baseline: Mapping[str, Any] | None, secrets: CopiedSecrets
    ) -> None:
        self._settings, self._secrets = settings, secrets
        self._tracker: ChangeTracker | None = None
        self._baseline = baseline
        self._serializers: dict[str, serializers.Serializer] = {}
        """The serializer of each state key that has its own."""
        self._keys_looked_up: frozenset[str] = frozenset()
        """The keys for which `_serializers` is up to date."""

    @property
    def is_following(self) -> bool:
        """Whether there is a mirror. There is none at first, after `skip_to`, or after a fault."""
        return self._tracker is not None

    def skip_to(self, state: Mapping[str, Any]) -> None:
        """Make `state` the baseline. This costs nothing until `changes` is called."""
        self._tracker, self._baseline = None, state

    def use_settings(self, settings: Settings) -> None:
        """Switch to other settings. The mirror may hold what they hide, so it is dropped."""
        self._settings, self._tracker = settings, None

    def changes(
        self, state: Mapping[str, Any], frozen: FrozenValues = NOTHING_FROZEN
    ) -> list[Change]:
        """Return the changes that lead from the last state to `state`.

        If the last state is unknown, the result is one change that replaces the whole state.
        `frozen` has the engine's frozen copies of the values, which spare most of the comparing.
        """
        tracker, baseline = self._tracker, self._baseline
        # Both are cleared for now, so that a fault below leaves no half-updated mirror in use.
        self._tracker = self._baseline = None
        values = self.values_to_render(state, frozen)
        is_last_state_unknown = tracker is None and baseline is None
        if tracker is None:
            tracker = self._new_tracker(baseline or {})
        changes = tracker.update(values, frozen)
        self._secrets.search_changes(changes)
        if is_last_state_unknown:
            mirrors = {change.path[0]: change.new for change in changes}
            changes = [Change("replace", (), values, mirrors)]
        self._tracker = tracker
        return changes

    def _new_tracker(self, baseline: Mapping[str, Any]) -> ChangeTracker:
        tracker = ChangeTracker(
            view,
            must_stay_whole=functools.partial(must_stay_whole, self._settings.redactor.grade),
            type_identity=type_identity,
            type_name=type_name,
            is_named_by=is_named_by,
        )
        self._secrets.search_changes(tracker.update(self.values_to_render(baseline)))
        return tracker

    def last_seen(self, keys: Iterable[Any], max_characters: int) -> dict[str, Any]:
        """Return these keys of the last state as plain JSON, except for keys with secret names.

        The values are not redacted. Of a long list, only the last items are returned, which have
        about `max_characters`. That keeps the cost from growing with a conversation.
        """
        tracker, is_secret = self._tracker, self._settings.redactor.is_secret
        if not tracker:
            return {}
        wanted = (key for key in keys if type(key) is str and not is_secret(key))
        return {key: _mirror_as_json(tracker.mirror_of(key), max_characters) for key in wanted}

    def lists_of_dicts(self) -> list[tuple[str, list[Any]]]:
        """Return the mirrors of the lists near the top of the last state that may hold messages.

        Each comes after its pointer. A mirror equals a live value that has the same data.
        """
        tracker, redactor = self._tracker, self._settings.redactor
        if not tracker:
            return []
        lists = []
        pending = [("", {key: tracker.mirror_of(key) for key in self._keys_looked_up})]
        for pointer, container in pending:
            for key, mirror in container.items():
                value = mirror.mirror if type(mirror) is Viewed else mirror
                if type(value) not in (list, dict) or not value:
                    continue
                if redactor.is_secret(key) or not redactor.is_clean_name(key):
                    continue
                if type(value) is list and type(value[-1]) in (dict, Viewed):
                    lists.append((pointer + pointer_step(key), value))
                elif type(value) is dict and not pointer and len(value) <= _LARGEST_DICT_SEARCHED:
                    pending.append((pointer_step(key), value))
        return sorted(lists, key=lambda entry: entry[0])

    def values_to_render(
        self, state: Mapping[str, Any], frozen: FrozenValues = NOTHING_FROZEN
    ) -> dict[str, Any]:
        """Return the user's values in `state`, with markers for the private and excluded ones."""
        values = user_values(state)
        for key in frozen:
            if key in values:
                values[key] = frozen[key]
        if not self._keys_looked_up.issuperset(values):
            self._look_up_serializers(values)
        for key, serialize in self._serializers.items():
            if key in values:
                values[key] = _serialized_if_opaque(serialize, values[key])
        # This maps each private field of the model to its default. An empty default is no secret.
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

    def _look_up_serializers(self, values: Mapping[str, Any]) -> None:
        self._keys_looked_up = frozenset(values)
        by_key = {key: serializers.field_serializer(key) for key in values}
        self._serializers = {key: found for key, found in by_key.items() if found is not None}


def in_stored_form(key: str, value: Any) -> Any:
    """Return `value`, or the output of the key's own serializer if nothing else can show it."""
    serialize = serializers.field_serializer(key)
    return value if serialize is None else _serialized_if_opaque(serialize, value)


def _serialized_if_opaque(serialize: serializers.Serializer, value: Any) -> Any:
    if not _holds_opaque_object(value):
        return value
    data = serialize(value)
    if data is OPAQUE:
        return value
    return serializers.StoredField(data) if type(data) is dict else data


def _holds_opaque_object(value: Any) -> bool:
    """Return whether `value` is or contains an object that `view` cannot look into."""
    pending = [value]
    for item in pending:
        is_plain = item is None or type(item) in (str, int, float, bool, list, dict)
        viewed = item if is_plain else view(item)
        if viewed is OPAQUE:
            return True
        if type(viewed) in (list, dict) and len(pending) + len(viewed) < MAX_NODES:
            pending += viewed if type(viewed) is list else viewed.values()
    return False


def _mirror_as_json(mirror: Any, max_characters: int) -> Any:
    """Return a tracker's mirror as plain JSON. Opaque objects and huge integers become None.

    A list becomes an `EndOfList` with about `max_characters`, unless it is inside another list.
    """
    cls = type(mirror)
    if cls is dict:
        return {key: _mirror_as_json(item, max_characters) for key, item in mirror.items()}
    if cls is list and max_characters:
        items = []
        for item in reversed(mirror):
            items.append(_mirror_as_json(item, 0))
            max_characters -= len(repr(items[-1]))
            if max_characters < 0:
                break
        return EndOfList(len(mirror) - len(items), items[::-1])
    if cls is list:
        return [_mirror_as_json(item, 0) for item in mirror]
    if cls is Number:
        is_huge = type(mirror.value) is int and abs(mirror.value) >= 2**64
        return None if is_huge else mirror.value
    if cls is Viewed:
        return _mirror_as_json(mirror.mirror, max_characters)
    return None if cls is Opaque else mirror
