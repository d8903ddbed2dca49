"""This module reads feedback from spans, and works out which app and which turn it is about.

Feedback is a `gen_ai.evaluation.result` event. It is either *sent*, on a span of its own that
`burr_otel.feedback()` made, or it was put inside a step by another library, such as an evaluator.
"""

from __future__ import annotations

import bisect
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from burr_otel import names
from burr_otel.history.times import local_time
from burr_otel.reading.span_content import SCORES
from burr_otel.reading.spans import AppKey, Span

FeedbackValue = bool | int | float | str

_BOOLEANS = {(1, "true"): True, (0, "false"): False}
_MAX_EXACT_INTEGER = 2**53
_MAX_STEPS_IN_TURN = 1_000_000  # A damaged span could have any sequence id.


class Feedback(NamedTuple):
    """One rating, label or score of a conversation."""

    name: str
    value: FeedbackValue
    label: str | None
    """The word for a numeric `value`, such as "relevant", if an evaluator gave both."""
    comment: str | None
    time: int
    """When the feedback was given, in nanoseconds since 1970."""
    sequence_id: int | None
    """The step that the feedback names, or that it lies in."""
    is_sent: bool
    """True if it came from `burr_otel.feedback()`, and False if it lies within the turn's spans."""
    turn: int | None = None
    """The index of its turn in `App.turns`, or None if that turn is not among them."""
    within: tuple[AppKey, ...] = ()
    """The children between the feedback and the step that lists it, as for a score in a map."""

    @property
    def given(self) -> datetime:
        """When the feedback was given, in the local time zone."""
        return local_time(self.time)


class TurnExtent(NamedTuple):
    """When a turn began, and the sequence ids of its steps."""

    start: int
    sequence_ids: range


def feedback_on(span: Span) -> Iterator[Feedback]:
    """Yield the feedback among the events of `span`. A failed evaluation has no value to yield."""
    for time, fields in span.attributes.get(SCORES, ()):
        name = fields.get(names.EVALUATION_NAME)
        label = _text(fields.get(names.EVALUATION_LABEL))
        value: FeedbackValue | None = _number(fields.get(names.EVALUATION_VALUE))
        if value is None:
            value, label = _value_of_label(label), None
        elif (value, label) in _BOOLEANS:
            value, label = bool(value), None
        if name and value is not None:
            comment = _text(fields.get(names.EVALUATION_EXPLANATION))
            sequence_id = span.attributes.get(names.FEEDBACK_SEQUENCE_ID)
            is_sent = span.role == "feedback"
            yield Feedback(str(name), value, label, comment, time, sequence_id, is_sent)


def _text(value: Any) -> str | None:
    return None if value is None else str(value)


def _value_of_label(label: str | None) -> FeedbackValue | None:
    """Return a label as a number or a bool if it spells one, as the fields of a web form do."""
    if label is None:
        return None
    if re.fullmatch(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?", label.strip()):
        return _number(label)
    return {"true": True, "false": False}.get(label.strip().lower(), label)


def _number(value: Any) -> bool | int | float | None:
    if isinstance(value, bool):
        return value
    try:
        number = float(value)  # Some backends turn numbers into text.
    except (TypeError, ValueError, OverflowError):
        return None
    if not math.isfinite(number):
        return None
    if number.is_integer() and abs(number) < _MAX_EXACT_INTEGER:
        return int(number)
    return number


def sent_feedback_by_app(
    spans: Iterable[Span], apps: Collection[AppKey]
) -> dict[AppKey, list[Span]]:
    """Group the spans of sent feedback by the app that each is about.

    A span with no partition key is about the only app that has its id. A span that is about none
    of `apps` stays under the key that it names.
    """
    spans_by_key: dict[AppKey, list[Span]] = {}
    for span in spans:
        spans_by_key.setdefault(span.app_key, []).append(span)
    owners: dict[str, list[AppKey]] = {
        app_id: [] for partition_key, app_id in spans_by_key if not partition_key
    }
    for key in apps if owners else ():
        if key[1] in owners:
            owners[key[1]].append(key)
    for app_id, keys in owners.items():
        if len(keys) == 1:
            moved = spans_by_key.pop(("", app_id))
            spans_by_key.setdefault(keys[0], []).extend(moved)
    return spans_by_key


def placed_feedback(
    in_turns: Iterable[Feedback], sent_spans: Iterable[Span], turns: Sequence[TurnExtent]
) -> list[Feedback]:
    """Return all the feedback on one app, oldest first, each with its turn.

    Args:
        in_turns: The feedback that lies within the app's own spans, which has its turn already.
        sent_spans: The spans of the feedback that was sent for the app.
        turns: The app's turns, in order.
    """
    ordered_spans = sorted(sent_spans, key=lambda span: span.key)
    sent = [feedback for span in ordered_spans for feedback in feedback_on(span)]
    if sent:
        finder = _TurnFinder(turns)
        sent = [feedback._replace(turn=finder.turn_of(feedback)) for feedback in sent]
    return sorted([*in_turns, *sent], key=lambda feedback: feedback.time)


class _TurnFinder:
    """Finds the turn that sent feedback is about."""

    def __init__(self, turns: Sequence[TurnExtent]) -> None:
        self._turns = turns
        self._in_order = sorted(range(len(turns)), key=self._start)
        # An app id that was started again has several turns with one sequence id.
        self._by_sequence_id: defaultdict[int, list[int]] = defaultdict(list)
        for index in self._in_order:
            for sequence_id in turns[index].sequence_ids[-_MAX_STEPS_IN_TURN:]:
                self._by_sequence_id[sequence_id].append(index)

    def _start(self, index: int) -> int:
        return self._turns[index].start

    def turn_of(self, feedback: Feedback) -> int | None:
        """Return the index of the latest turn that the feedback can have been about when given."""
        candidates = self._in_order
        if feedback.sequence_id is not None:
            candidates = self._by_sequence_id[feedback.sequence_id]
        earlier_count = bisect.bisect_right(candidates, feedback.time, key=self._start)
        if earlier_count:
            return candidates[earlier_count - 1]
        # Either the sender's clock is behind the agent's, or the rated turn is missing.
        if candidates and (feedback.sequence_id is not None or self._by_sequence_id[0]):
            return candidates[0]
        return None


def latest_values(feedback: Iterable[Feedback]) -> dict[str, FeedbackValue]:
    """Return the latest value of each name. `feedback` must have the oldest first."""
    return dict(sorted({one.name: one.value for one in feedback}.items()))


def without_replaced(feedback: Sequence[Feedback]) -> list[Feedback]:
    """Leave out the sent feedback that was sent again later, with the same name and turn."""
    latest = {(one.name, one.turn): one for one in feedback if one.is_sent}
    return [one for one in feedback if not one.is_sent or latest[one.name, one.turn] is one]
