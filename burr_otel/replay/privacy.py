"""Keeps what an app's hook hides out of the answers, cases and spans that commands write."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from burr_core.lifecycle import CHECKPOINT_METADATA_KEY
from burr_otel import OTelHook, names
from burr_otel.export_rules import Settings, combined_rules, hiding_all_but
from burr_otel.history.apps import App, Step
from burr_otel.history.live_values import Classes
from burr_otel.history.recorded_values import Known
from burr_otel.history.snapshots import state_at
from burr_otel.notation.text import pointer_keys
from burr_otel.replay.guard import unguarded
from burr_otel.replay.verdicts import Difference
from burr_otel.shown_values import exported, hiding_copies

if TYPE_CHECKING:
    from burr_otel.reading.checkpoints import Store


RULES_NOT_KNOWN = (
    "The checkpoints do not have all the rules of the app's hook, so values that its spans do not "
    "show are hidden. To see them, let AGENT be a builder that has the app's OTelHook."
)

Rules = Callable[[], Settings]
"""Gives the settings by which to hide values. It is called only if there is something to say."""


class Privacy:
    """The rules of one recorded app, from today's hooks and from the app's checkpoints.

    Nothing is read until the rules are needed. `step` is one whose checkpoint is consulted too.
    """

    def __init__(
        self,
        hooks: Sequence[OTelHook],
        app: App | None = None,
        store: Store | None = None,
        step: Step | None = None,
    ) -> None:
        self._hooks, self._app, self._store, self._step = hooks, app, store, step

    @functools.cached_property
    def _rules(self) -> tuple[Settings, bool]:
        rows = []
        if self._store is not None and self._app is not None:
            with unguarded():
                rows.append(self._store.peek(self._app.partition_key, self._app.app_id))
                if self._step is not None:
                    owner, number = self._step.app, self._step.sequence_id
                    rows.append(self._store.peek(owner.partition_key, owner.app_id, number))
        metadata = [
            row["state"].get(CHECKPOINT_METADATA_KEY, {}) for row in rows if row is not None
        ]
        return combined_rules(self._hooks, [m.get("annotations", {}) for m in metadata])

    @property
    def are_rules_known(self) -> bool:
        """False for an older checkpoint or a `redact` function, unless the agent has the hook."""
        return self._rules[1]

    @property
    def for_span_values(self) -> Settings:
        """The settings for values that were computed from nothing but what the spans show."""
        return self._rules[0]

    @functools.cached_property
    def for_any_values(self) -> Settings:
        """The settings for values that may come from a checkpoint or from a live call."""
        if self.are_rules_known or self._app is None:
            return self.for_span_values
        return hiding_all_but(self.for_span_values, _shown_in_spans(self._app))

    def for_step(
        self,
        known: Known,
        classes: Classes,
        has_more_than_spans: bool = False,
        secrets: Iterable[str] = (),
    ) -> Rules:
        """Return the rules for what today's code makes of this state. `secrets` are hidden too."""

        def settings() -> Settings:
            found = self.for_any_values if has_more_than_spans else self.for_span_values
            return hiding_copies(found, known.searchable_values(classes), secrets)

        return functools.cache(settings)


def _shown_in_spans(app: App) -> Iterator[tuple[str, Any]]:
    yield "", state_at(app).state
    for step in app.line():
        yield from (("", step.document(name)[0]) for name in (names.INPUTS, names.RESULT))
        for patch in step.recorded():
            for operation in patch.operations or ():
                yield from ((operation["path"], operation.get(side)) for side in ("old", "value"))


def without_secrets(difference: Difference, settings: Settings) -> Difference:
    """Hide the secrets in a difference, since the answer of a replay often ends up in a log."""
    subject = settings.redactor.scrub(difference.subject)
    if difference.change is None:
        pattern = difference.pattern and settings.redactor.scrub(difference.pattern)
        return difference._replace(subject=subject, pattern=pattern)
    change = difference.change | {"path": subject if difference.change["path"] else ""}
    first, *others = pointer_keys(difference.subject) or ["value"]
    for side in {"old", "value"} & change.keys():
        value = change[side]
        for key in reversed(others):  # Rules go by the names above a value too.
            value = {key: value}
        value = exported(settings, first, value).plain
        for _ in others:
            value = next(iter(value.values())) if type(value) is dict else value
        change[side] = value
    return difference._replace(subject=subject, change=change)
