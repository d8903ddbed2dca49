"""Chooses, for a case, between a value from the spans and the same value from a checkpoint."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from burr_core import serde
from burr_core.serde.plain import as_plain
from burr_core.serde.type_names import DEFAULT, UNKNOWN
from burr_otel.export_rules import Settings
from burr_otel.history.gaps import REDACTIONS, Cause, Gap, GapKind
from burr_otel.history.live_values import Classes
from burr_otel.history.patches import is_excluded
from burr_otel.history.recorded_values import ABSENT, Known, Value, texts_in
from burr_otel.notation.text import dumps
from burr_otel.replay.privacy import Privacy
from burr_otel.shown_values import exported, hiding_copies, redacted, shown

_PRIVATE = REDACTIONS | {Cause.PRIVATE_FIELD}
"""The causes for which a value is hidden on purpose, so that a case must not show it either."""


class CaseValues:
    """A checkpoint supplies what the spans lost, as far as the app's hook would export it."""

    def __init__(self, privacy: Privacy, classes: Classes) -> None:
        self._privacy, self._classes = privacy, classes
        self._exportable: dict[Value, Value] = {}

    def __call__(
        self, stored: dict[str, Value], from_spans: Known, secrets: Iterable[str]
    ) -> dict[str, Value]:
        """Return the state to write into the case."""
        live = {key: self._searchable(value) for key, value in stored.items() if value.is_stored}
        settings = hiding_copies(self._privacy.for_span_values, live, secrets)
        chosen = {}
        for key, value in stored.items():
            own = from_spans.values.get(key)
            if not value.is_stored:
                chosen[key] = value
            elif own is not None and _is_better_from_spans(own):
                chosen[key] = own
            else:
                if value not in self._exportable:  # so that an unchanged key stays one object
                    self._exportable[value] = self._from_checkpoint(value, own, settings)
                chosen[key] = self._exportable[value]
        return chosen

    def _searchable(self, value: Value) -> Any:
        return (
            as_plain(value.plain) if value.first_gap(self._classes) else value.live(self._classes)
        )

    def _from_checkpoint(self, value: Value, own: Value | None, settings: Settings) -> Value:
        key = value.key
        if value.first_gap(self._classes):  # Only its class says which of its fields are private.
            return _left_out(key, own, GapKind.KEY_NEEDS_ITS_CLASS)
        live = value.live(self._classes)
        whole, safe = shown(live, key), exported(settings, key, live)
        if not self._privacy.are_rules_known and (own is None or own.plain != whole.plain):
            return _left_out(key, own, GapKind.KEY_NEEDS_HOOK_RULES)
        as_stored = {key: value.plain}  # This form may have attributes that spans leave out.
        if safe.plain != whole.plain or redacted(settings, as_stored) != as_stored:
            gap = Gap.of_key(GapKind.KEY_UNKNOWN, key, cause=Cause.REDACTED)
            return Value(key, safe.plain, safe.types, {"": gap})
        if not whole.is_whole or f"{UNKNOWN} private" in whole.types.values():
            gap = Gap.of_key(GapKind.KEY_UNKNOWN, key, cause=Cause.PRIVATE_FIELD)
            return Value(key, safe.plain, {}, {"": gap})
        if DEFAULT in whole.types.values():  # The stored form has the private default itself.
            return Value(key, safe.plain, safe.types).with_unknown_types_as_gaps(
                GapKind.KEY_UNKNOWN
            )
        is_plain = type(value.plain) is not dict and serde.KEY not in dumps(value.plain)
        return Value(key, value.plain, {} if is_plain else value.types)


def _left_out(key: str, own: Value | None, kind: GapKind) -> Value:
    return Value(key, ABSENT if own is None else own.plain, {}, {"": Gap.of_key(kind, key)})


def _is_better_from_spans(value: Value) -> bool:
    """Spans are easier to read, and a case must not show what the hook was told to hide."""
    is_hidden = any(gap.cause in _PRIVATE for gap in value.gaps.values())
    is_marked = any(text == "<not shown>" or is_excluded(text) for _, text in texts_in(value.plain))
    return not value.gaps or is_hidden or is_marked
