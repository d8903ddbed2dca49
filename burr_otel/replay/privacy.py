"""Keeps what an app's hook hides out of the output of a replay, a case or a fork.

A checkpoint holds the state with nothing hidden, and so does whatever the current code computes
from it. Such values must be shown only as the app's own `OTelHook` would have exported them. The
hook's rules are taken from the agent's hooks and from a copy that each checkpoint carries. The
spans say whether they are simply the default ones. If they are not known in full, every value is
hidden that the app's spans do not already show.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from burr_core.lifecycle import CHECKPOINT_METADATA_KEY
from burr_otel import OTelHook, names
from burr_otel.export_rules import Settings, combined_rules, settings_hiding_all_but
from burr_otel.history.apps import App, Step
from burr_otel.history.live_values import ClassLookup
from burr_otel.history.recorded_values import RecordedValues
from burr_otel.history.snapshots import state_at
from burr_otel.notation.text import pointer_keys
from burr_otel.replay.guard import unguarded
from burr_otel.replay.verdicts import Difference
from burr_otel.shown_values import exported, settings_hiding_as_in_calls

if TYPE_CHECKING:
    from burr_otel.reading.checkpoints import Store


UNKNOWN_RULES_WARNING = (
    "The checkpoints do not have all the rules of the app's hook, so values that its spans do not "
    "show are hidden. To see them, let AGENT be a builder that has the app's OTelHook."
)

LazySettings = Callable[[], Settings]
"""Returns the settings by which to hide values. It is slow, so call it only to report something."""


class _HookRules(NamedTuple):
    settings: Settings
    are_complete: bool


class Privacy:
    """The rules for hiding the values of one recorded app. Nothing is read until they are needed.

    Args:
        hooks: The hooks of the current code.
        app: The recorded app, or None for a case, which has neither spans nor checkpoints.
        store: The store with the app's checkpoints. The latest checkpoint is consulted.
        step: A step whose checkpoint is consulted too.
        annotations: More rules, in the form in which a checkpoint has them.
    """

    def __init__(
        self,
        hooks: Sequence[OTelHook],
        app: App | None = None,
        store: Store | None = None,
        step: Step | None = None,
        annotations: Iterable[Mapping[str, str]] = (),
    ) -> None:
        self._given_annotations = list(annotations)
        self._hooks = hooks
        self._app = app
        self._store = store
        self._step = step

    @property
    def are_rules_known(self) -> bool:
        """False for an older checkpoint or a `redact` function, unless the agent has the hook."""
        return self._rules.are_complete

    @property
    def settings_for_span_values(self) -> Settings:
        """The settings for values that were computed from nothing but what the spans show."""
        return self._rules.settings

    @functools.cached_property
    def settings_for_any_values(self) -> Settings:
        """The settings for values that may come from a checkpoint or from a live call."""
        if self.are_rules_known or self._app is None:
            return self.settings_for_span_values
        return settings_hiding_all_but(self.settings_for_span_values, _values_in_spans(self._app))

    def settings_for_step(
        self,
        state: RecordedValues,
        classes: ClassLookup,
        has_more_than_spans: bool = False,
        secrets: Iterable[str] = (),
    ) -> LazySettings:
        """Return a function that gives the settings for what an action computes from `state`.

        Args:
            state: The state before the step. Every copy of one of its secrets is hidden.
            classes: How to find the user's classes, whose fields may be secret.
            has_more_than_spans: Whether a checkpoint supplied something that spans do not show.
            secrets: More texts to hide.
        """

        def get_settings() -> Settings:
            if has_more_than_spans:
                settings = self.settings_for_any_values
            else:
                settings = self.settings_for_span_values
            return settings_hiding_as_in_calls(settings, state.searchable_values(classes), secrets)

        return functools.cache(get_settings)

    @functools.cached_property
    def annotations(self) -> list[Mapping[str, str]]:
        """The annotations of the checkpoints that are consulted, which have the hook's rules."""
        return self._given_annotations + [
            row["state"].get(CHECKPOINT_METADATA_KEY, {}).get("annotations", {})
            for row in self._read_checkpoints()
            if row is not None
        ]

    @functools.cached_property
    def _rules(self) -> _HookRules:
        settings, are_complete = combined_rules(self._hooks, self.annotations)
        return _HookRules(settings, are_complete or _has_default_rules(self._app))

    def _read_checkpoints(self) -> list[Any]:
        store, app, step = self._store, self._app, self._step
        if store is None or app is None:
            return []
        with unguarded():
            rows = [store.peek(app.partition_key, app.app_id)]
            if step is not None:  # In a fork, the step may belong to the original app.
                rows.append(store.peek(step.app.partition_key, step.app.app_id, step.sequence_id))
        return rows


def _has_default_rules(app: App | None) -> bool:
    """Return whether the spans say that the hook of every turn had only the default rules."""
    if app is None or not app.steps:
        return False
    owners = {step.app for step in app.line()}
    turns = [turn for owner in owners for turn in owner.turns if turn.span is not None]
    return bool(turns) and all(turn[names.DEFAULT_RULES] for turn in turns)


def _values_in_spans(app: App) -> Iterator[tuple[str, Any]]:
    """Yield each value that the app's spans show, after the JSON pointer at which they show it."""
    yield "", state_at(app).state
    for step in app.line():
        for attribute in (names.INPUTS, names.RESULT):
            document, _ = step.json_attribute(attribute)
            yield "", document
        for patch in step.recorded_patches():
            for operation in patch.operations or ():
                yield operation["path"], operation.get("old")
                yield operation["path"], operation.get("value")


def without_secrets(difference: Difference, settings: Settings) -> Difference:
    """Return `difference` with its secrets hidden, since a replay's output often goes to a log."""
    subject = settings.redactor.scrub(difference.subject)
    if difference.change is None:
        pattern = difference.pattern and settings.redactor.scrub(difference.pattern)
        return difference._replace(subject=subject, pattern=pattern)
    change = dict(difference.change)
    if change["path"]:
        change["path"] = subject
    keys = pointer_keys(difference.subject) or ["value"]
    for side in ("old", "value"):
        if side in change:
            change[side] = _export_at(keys, change[side], settings)
    return difference._replace(subject=subject, change=change)


def _export_at(keys: list[str], value: Any, settings: Settings) -> Any:
    """Return `value` as a hook would export it at the place in the state that `keys` lead to."""
    # The rules also depend on the names above a value, so it is nested under them for the export.
    top_key, *inner_keys = keys
    for key in reversed(inner_keys):
        value = {key: value}
    value = exported(settings, top_key, value).plain
    for _ in inner_keys:
        if type(value) is dict:  # Otherwise an outer level was replaced by a marker.
            value = next(iter(value.values()))
    return value
