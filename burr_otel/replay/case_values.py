"""Chooses, for a case, between a value from the spans and the same value from a checkpoint."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from burr_core import serde
from burr_core.serde.plain import as_plain
from burr_otel.export_rules import Settings
from burr_otel.history import remedies as of_spans
from burr_otel.history import skip_remedies as remedies
from burr_otel.history.live_values import Classes
from burr_otel.history.recorded_values import ABSENT, Known, Value, is_excluded, texts_in
from burr_otel.notation.text import dumps
from burr_otel.notation.types import UNKNOWN
from burr_otel.replay.privacy import Privacy
from burr_otel.values import exported, hiding_copies, redacted, shown

SECRETS = of_spans.REDACTED, of_spans.REDACTED_KEY
_PRIVATE = (*SECRETS, of_spans.REWRITTEN, of_spans.KEYS_ONLY, remedies.KEEP_OUT)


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
            return _left_out(key, own, "its class is not loaded")
        live = value.live(self._classes)
        whole, safe = shown(live, key), exported(settings, key, live)
        if not self._privacy.are_rules_known and (own is None or own.plain != whole.plain):
            return _left_out(key, own, "the rules of the app's hook are not all known")
        as_stored = {key: value.plain}  # This form may have attributes that spans leave out.
        if safe.plain != whole.plain or redacted(settings, as_stored) != as_stored:
            reason = remedies.for_unknown_type(f"Key {key!r}", "redacted")
            return Value(key, safe.plain, safe.types, {"": reason})
        if not whole.is_whole or f"{UNKNOWN} private" in whole.types.values():
            reason = remedies.for_unknown_type(f"Key {key!r}", "private")
            return Value(key, safe.plain, {}, {"": reason})
        is_plain = type(value.plain) is not dict and serde.KEY not in dumps(value.plain)
        return Value(key, value.plain, {} if is_plain else value.types)


def _left_out(key: str, own: Value | None, why: str) -> Value:
    reason = f"Key {key!r} was not taken from the database, since {why}. {remedies.NAME_THE_AGENT}"
    return Value(key, ABSENT if own is None else own.plain, {}, {"": reason})


def _is_better_from_spans(value: Value) -> bool:
    """Spans are easier to read, and a case must not show what the hook was told to hide."""
    is_hidden = any(why.endswith(_PRIVATE) for why in value.gaps.values())
    is_marked = any(text == "<not shown>" or is_excluded(text) for _, text in texts_in(value.plain))
    return not value.gaps or is_hidden or is_marked
