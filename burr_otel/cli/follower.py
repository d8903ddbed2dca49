"""Implements `show --follow`, which prints an app's steps so far and then each new one.

Whenever the traces change, the follower rebuilds the app and prints what it has not printed yet.
Spans are exported in batches, so a step may arrive before the previous step, or before its own
continuations (extra spans that carry the rest of a large value). Such a step and all later ones
are held back for a few seconds, so that they are not reported as incomplete too early.
"""

from __future__ import annotations

import functools
import gc
import json
import math
import sys
import time
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import NoReturn, TypeVar

from burr_otel import names
from burr_otel.analysis import App, Feedback, Step, Turn, chat
from burr_otel.cli.invocation import Invocation
from burr_otel.history.attributes import string_list, whole_text
from burr_otel.history.gap_messages import describe_gaps
from burr_otel.history.gaps import GapCause
from burr_otel.reading import TraceError
from burr_otel.reading.attributes import KEPT_NAMES
from burr_otel.reading.errors import is_half_written
from burr_otel.reading.spans import SpanKey
from burr_otel.views import as_json, turns
from burr_otel.views.calls import CallPrinter
from burr_otel.views.step_details import StepDetails
from burr_otel.views.terminal import Terminal

_FILE_POLL_SECONDS = 0.2
_JAEGER_POLL_SECONDS = 2.0
_HOLD_BACK_SECONDS = 3.0

_Item = TypeVar("_Item", bound=Hashable)


class Follower:
    """Polls the traces, and prints each step or message of one app once."""

    def __init__(self, invocation: Invocation, out: Terminal, errors: Terminal) -> None:
        self._options = invocation.options
        self._source = invocation.source
        self._wants_chat = invocation.wants_chat
        self._selection = invocation.selection()
        self._out = out
        self._errors = errors
        self._call_printer = CallPrinter(out)

        self._printed_steps: set[SpanKey] = set()
        self._printed_messages: set[tuple[SpanKey, int]] = set()
        """Each message is identified by its step, and its position among that step's messages."""
        self._printed_feedback: set[Feedback] = set()
        self._printed_notices: set[tuple[str, str]] = set()
        self._held_back_since: dict[SpanKey, float] = {}

        self._turn_numbers: dict[SpanKey, int] = {}
        self._last_turn_number = 0
        self._ended_turns: set[SpanKey] = set()
        self._current_turn: SpanKey | None = None
        """The turn whose heading was printed last."""

    def run_forever(self) -> NoReturn:
        """Follow the app until the user interrupts the command.

        Raises:
            TraceError: The traces come from a pipe.
        """
        source = self._source
        if source.is_a_stream:
            raise TraceError(
                "--follow needs files or Jaeger, because a pipe must be read to its end first."
            )
        poll_seconds = _JAEGER_POLL_SECONDS if self._options.jaeger else _FILE_POLL_SECONDS
        is_holding_back = False
        while True:
            try:
                if source.refresh() or is_holding_back:
                    source.stop_showing_progress()
                    is_holding_back = self._print_updates()
            except TraceError as error:
                # A missing file may yet be created, and a server may come back.
                self._print_notice("waiting: ", str(error))
            gc.collect()  # The command has turned automatic garbage collection off.
            time.sleep(poll_seconds)

    def _print_notice(self, label: str, message: str) -> None:
        if _add_if_new(self._printed_notices, (label, message)):
            self._errors.line((label, "yellow"), message)

    def _print_updates(self) -> bool:
        """Print what is new in the traces, and return whether any step was held back."""
        options, archive = self._options, self._source.archive
        for gap in archive.gaps:
            self._print_notice("incomplete: ", gap)
        for warning in archive.warnings:
            if not is_half_written(warning):  # The rest of a half-written line is on its way.
                self._print_notice("warning: ", warning)

        history = archive.history((options.partition, options.app))
        if not history.apps_named(options.app, options.partition):
            self._print_notice("waiting: ", f"The traces have no app {options.app!r} yet.")
            return False
        app = history.app(options.app, options.partition)

        held_back = [step for step in app.steps if self._should_hold_back(step)]
        # A step is ready to print if its `sort_key`, which is a time, is before the cutoff.
        cutoff = held_back[0].sort_key if held_back else math.inf
        if self._wants_chat:
            self._print_new_messages(app, cutoff)
        else:
            details = StepDetails(app)
            for number, turn, steps in self._selection.turns(app):
                self._print_turn_updates(number, turn, steps, cutoff, details)
        self._out.flush()
        sys.stdout.flush()
        return bool(held_back)

    def _should_hold_back(self, step: Step) -> bool:
        """Return whether `step` lacks spans that may still be on their way."""
        if step.span.key in self._printed_steps:
            return False
        if not step.gap_before and not _lacks_continuation(step):
            return False
        since = self._held_back_since.setdefault(step.span.key, time.monotonic())
        return time.monotonic() < since + _HOLD_BACK_SECONDS

    def _print_turn_updates(
        self, number: int, turn: Turn, steps: list[Step], cutoff: float, details: StepDetails
    ) -> None:
        """Print the new ones among a turn's `steps`, and the turn's end if that is new."""
        # A turn's own span arrives only when the turn ends. Its steps name it as their parent.
        turn_key = turn.span.key if turn.span else turn.steps[0].span.parent
        if turn_key not in self._turn_numbers:
            # When an old file is deleted, its turns vanish and `number` drops. The numbers that
            # are printed must keep rising.
            self._last_turn_number = max(number, self._last_turn_number + 1)
            self._turn_numbers[turn_key] = self._last_turn_number

        new_steps = []
        for step in steps:
            if step.sort_key < cutoff and _add_if_new(self._printed_steps, step.span.key):
                new_steps.append(step)
        is_complete = turn.span is not None and all(step.sort_key < cutoff for step in steps)
        has_just_ended = is_complete and _add_if_new(self._ended_turns, turn_key)
        for step in new_steps:
            self._print_gaps(step, details)

        new_feedback = self._take_new_feedback(turn.feedback) if is_complete else []

        if self._options.json:
            for step in new_steps:
                print(json.dumps(as_json.detailed_step(step, self._selection, details)))
        elif new_steps or has_just_ended or new_feedback:
            # The turn's outcome goes in its heading. If that is printed already, it goes last.
            has_heading = self._current_turn == turn_key
            self._current_turn = turn_key
            if not has_heading:
                turns.heading(self._out, self._turn_numbers[turn_key], turn, is_complete)
            print_calls = None
            if self._options.calls:
                print_calls = functools.partial(self._call_printer.print_step, details.calls)
            turns.steps(self._out, turn, new_steps, self._selection, print_calls)
            if has_just_ended:
                turns.ending(self._out, turn, with_outcome=has_heading)
            turns.feedback(self._out, new_feedback, replaced=())

    def _take_new_feedback(self, entries: Iterable[Feedback]) -> list[Feedback]:
        """Return the feedback that has not been printed, and count it as printed."""
        # The index of a turn changes when an old file is deleted.
        return [
            one for one in entries if _add_if_new(self._printed_feedback, one._replace(turn=None))
        ]

    def _print_gaps(self, step: Step, details: StepDetails) -> None:
        """Print a notice for each reason why `step` is not known exactly."""
        previous_step_key = (step[names.ORIGIN_TRACE_ID], step[names.ORIGIN_SPAN_ID])
        if previous_step_key in self._printed_steps:
            # The previous step was printed before its file was deleted, so the user missed nothing.
            step.gap_before = None
        gaps = [step.gap_before, *step.gaps_in_changes(self._selection.shows_change)]
        gaps += step.gaps_in_counts
        if self._options.calls or self._options.json:
            gaps += details.gaps(step, with_result=self._options.json)
        for gap in describe_gaps(gaps):
            self._print_notice("incomplete: ", gap)

    def _print_new_messages(self, app: App, cutoff: float) -> None:
        transcript = chat(app, self._options.chat_key)
        messages_per_step = Counter[Step]()
        for message in transcript.messages:
            step = message.step
            messages_per_step[step] += 1
            is_inherited = step.app is not app  # A fork's early steps belong to its ancestors.
            is_ready = is_inherited or step.sort_key < cutoff
            if not is_ready or not self._selection.includes(step):
                continue
            if not _add_if_new(self._printed_messages, (step.span.key, messages_per_step[step])):
                continue
            if self._options.json:
                print(json.dumps(as_json.message(message)))
            else:
                turns.transcript(self._out, [message])

        if cutoff == math.inf:
            if not self._options.json:
                turns.feedback(self._out, self._take_new_feedback(app.feedback), replaced=())
            # An app that is still running always lacks its end, so that is not worth a notice.
            expected_gaps = describe_gaps(app.gaps_at_end())
            for gap in transcript.gaps:
                if gap not in expected_gaps:
                    self._print_notice("incomplete: ", gap)


def _lacks_continuation(step: Step) -> bool:
    continued = string_list(step[names.CONTINUED])
    losses = (
        whole_text(step.span, step.pieces, name)[1] for name in continued if name in KEPT_NAMES
    )
    return GapCause.LOST_CONTINUATION in losses


def _add_if_new(seen: set[_Item], item: _Item) -> bool:
    """Add `item` to `seen`, and return whether it was new."""
    is_new = item not in seen
    seen.add(item)
    return is_new
