"""Prepares values for a case, so that it has no secret which the app's hook would have hidden.

A checkpoint supplies what the spans lost, such as a truncated text. But a checkpoint hides nothing,
and a case may be committed or shared, so it gets only as much as that hook would have exported.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from burr_core import serde
from burr_core.serde.plain import as_plain
from burr_core.serde.type_names import DEFAULT, UNKNOWN
from burr_otel.export_rules import Settings
from burr_otel.history.call_answers import CallRecord
from burr_otel.history.gaps import REDACTION_CAUSES, SECRET_CAUSES, Gap, GapCause, GapKind
from burr_otel.history.live_values import ClassLookup
from burr_otel.history.patches import is_exclusion_marker
from burr_otel.history.recorded_values import (
    WHOLLY_UNKNOWN,
    RecordedValue,
    RecordedValues,
    texts_in,
)
from burr_otel.notation.text import dumps
from burr_otel.replay.agent import Agent
from burr_otel.replay.privacy import Privacy
from burr_otel.shown_values import (
    Shown,
    exported,
    redacted,
    redacted_key,
    settings_hiding_copies,
    shown,
)

_DELIBERATE_CAUSES = REDACTION_CAUSES | {GapCause.PRIVATE_FIELD}
"""The causes for which a value is hidden on purpose, so that a case must not show it either."""


class CaseValueChooser:
    """Chooses the values for one case, by the rules in `privacy`."""

    def __init__(self, privacy: Privacy, classes: ClassLookup) -> None:
        self._privacy = privacy
        self._classes = classes
        self._exported: dict[RecordedValue, RecordedValue] = {}
        """A cache. A key counts as unchanged only if it is one object before and after the step."""

    def choose(
        self, stored: dict[str, RecordedValue], from_spans: RecordedValues, secrets: Iterable[str]
    ) -> dict[str, RecordedValue]:
        """Return the state to write into the case.

        Args:
            stored: The state from the checkpoints. Some of its values may be from the spans.
            from_spans: The same state as the spans have it.
            secrets: Texts to hide wherever they occur.
        """
        searchable = {
            key: self._searchable(value)
            for key, value in stored.items()
            if value.is_from_checkpoint
        }
        settings = settings_hiding_copies(
            self._privacy.settings_for_span_values, searchable, secrets
        )
        chosen = {}
        for key, value in stored.items():
            span_value = from_spans.values.get(key)
            if not value.is_from_checkpoint:
                chosen[key] = value
            elif span_value is not None and _is_better_from_spans(span_value):
                chosen[key] = span_value
            else:
                if value not in self._exported:
                    self._exported[value] = self._export(value, span_value, settings)
                chosen[key] = self._exported[value]
        return chosen

    def _searchable(self, value: RecordedValue) -> Any:
        """Return a checkpoint's value in a form that can be searched for secrets."""
        if value.first_gap(self._classes):
            return as_plain(value.plain)
        return value.live(self._classes)

    def _export(
        self, value: RecordedValue, span_value: RecordedValue | None, settings: Settings
    ) -> RecordedValue:
        """Return a checkpoint's `value` as a case may hold it, with a gap if anything is hidden."""
        key = value.key
        if value.first_gap(self._classes):  # Only its class says which of its fields are private.
            return _with_gap(key, span_value, GapKind.KEY_NEEDS_ITS_CLASS)
        live = value.live(self._classes)
        unredacted = shown(live, key)
        safe = exported(settings, key, live)
        is_shown_by_spans = span_value is not None and span_value.plain == unredacted.plain
        if not self._privacy.are_rules_known and not is_shown_by_spans:
            return _with_gap(key, span_value, GapKind.KEY_NEEDS_HOOK_RULES)
        stored_form = {key: value.plain}  # This form may have attributes that spans leave out.
        if safe.plain != unredacted.plain or redacted(settings, stored_form) != stored_form:
            gap = Gap.of_key(GapKind.KEY_UNKNOWN, key, cause=GapCause.REDACTED)
            return RecordedValue(key, safe.plain, safe.types, {"": gap})
        if not unredacted.is_whole or f"{UNKNOWN} private" in unredacted.types.values():
            gap = Gap.of_key(GapKind.KEY_UNKNOWN, key, cause=GapCause.PRIVATE_FIELD)
            return RecordedValue(key, safe.plain, {}, {"": gap})
        if DEFAULT in unredacted.types.values():
            # A private field has its default value, which the stored form would reveal.
            safe_value = RecordedValue(key, safe.plain, safe.types)
            return safe_value.with_unknown_types_as_gaps(GapKind.KEY_UNKNOWN)
        needs_no_deserializer = type(value.plain) is not dict and serde.KEY not in dumps(
            value.plain
        )
        return RecordedValue(key, value.plain, {} if needs_no_deserializer else value.types)


def _with_gap(key: str, span_value: RecordedValue | None, kind: GapKind) -> RecordedValue:
    """Return a value that is marked as unknown, and shows no more than the spans do."""
    plain = WHOLLY_UNKNOWN if span_value is None else span_value.plain
    return RecordedValue(key, plain, {}, {"": Gap.of_key(kind, key)})


def _is_better_from_spans(value: RecordedValue) -> bool:
    """Return whether the spans have `value` whole, or else hide a part of it on purpose.

    A whole value is taken from the spans because their form is the easier one to read.
    """
    if not value.gaps or any(gap.cause in _DELIBERATE_CAUSES for gap in value.gaps.values()):
        return True
    return any(
        text == "<not shown>" or is_exclusion_marker(text) for _, text in texts_in(value.plain)
    )


def as_expected(value: RecordedValue) -> RecordedValue:
    """Return `value` without its gaps for secrets, since an expected secret matches any secret."""
    gaps = {pointer: gap for pointer, gap in value.gaps.items() if gap.cause not in SECRET_CAUSES}
    return RecordedValue(value.key, value.plain, value.types, gaps)


def as_saved(key: str, current: Shown, settings: Settings) -> RecordedValue:
    """Return a value of the current code as a case holds it, redacted."""
    value = RecordedValue(key, redacted_key(settings, key, current.plain), current.types)
    for pointer, text in texts_in(value.plain):
        if is_exclusion_marker(text):
            value.gaps[pointer] = Gap.of_key(GapKind.KEY_UNKNOWN, key, cause=GapCause.EXCLUDED)
    return value.with_unknown_types_as_gaps(GapKind.KEY_UNKNOWN)


def with_upgrades(
    saved: RecordedValues,
    original: RecordedValues,
    upgraded: RecordedValues,
    agent: Agent,
    settings: Settings,
) -> RecordedValues:
    """Return the state `saved` with the changes that the upgrade made to its copy `original`."""
    values = {}
    for key, value in upgraded.values.items():
        if value is original.values.get(key):
            values[key] = saved.values[key]
        elif value.plain is WHOLLY_UNKNOWN:
            values[key] = value
        else:
            values[key] = as_saved(key, value.as_shown_now(agent.classes), settings)
    return saved._replace(values=values)


def call_for_case(record: CallRecord) -> CallRecord:
    """Return a call's record without its answer from the checkpoint, which has the secrets."""
    dropped_fields = "stored", "returned_at", "hidden_at", "replayed"
    return {name: part for name, part in record.items() if name not in dropped_fields}
