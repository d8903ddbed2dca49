"""`show --follow`: what is there, and then each step as it arrives."""

from __future__ import annotations

import gc
import json
import sys
import time
from collections import Counter
from collections.abc import Hashable

from burr_otel import names
from burr_otel.analysis import App, Step, chat
from burr_otel.cli.trace_commands import Asked
from burr_otel.history.gap_messages import describe_all
from burr_otel.history.gaps import Cause
from burr_otel.reading import TraceError
from burr_otel.reading.errors import is_half_written
from burr_otel.views import as_json, turns
from burr_otel.views.terminal import Terminal

_SECONDS_BETWEEN_LOOKS = 0.2
_SECONDS_BETWEEN_SEARCHES = 2.0  # of Jaeger
_SECONDS_FOR_STRAGGLERS = 3.0


class Follower:
    def __init__(self, asked: Asked, out: Terminal, errors: Terminal) -> None:
        self._asked, self._out, self._errors = asked, out, errors
        self._chosen = asked.selection()
        self._told: set[Hashable] = set()
        self._first_seen: dict[Hashable, float] = {}
        self._turn_shown: Hashable = None
        self._turn_numbers: dict[Hashable, int] = {}
        self._last_number = 0

    def run(self) -> None:
        """Until it is interrupted."""
        options, source = self._asked.options, self._asked.source
        if source.is_a_stream:
            raise TraceError("--follow needs files or Jaeger, since a pipe is read to its end.")
        is_due = False
        while True:
            try:
                if source.refresh() or is_due:
                    source.stop_showing_progress()
                    is_due = self._look()
            except TraceError as error:  # a file may come, and a server may come back
                self._say("waiting: ", str(error))
            gc.collect()  # the command runs without the collector
            time.sleep(_SECONDS_BETWEEN_SEARCHES if options.jaeger else _SECONDS_BETWEEN_LOOKS)

    def _is_new(self, *what: Hashable) -> bool:
        is_new = what not in self._told
        self._told.add(what)
        return is_new

    def _say(self, heading: str, words: str) -> None:
        if self._is_new(heading, words):
            self._errors.line((heading, "yellow"), words)

    def _look(self) -> bool:
        """Print what is new, and say whether a step was held back."""
        options, archive = self._asked.options, self._asked.source.archive
        for gap in archive.gaps:
            self._say("incomplete: ", gap)
        for warning in archive.warnings:
            if not is_half_written(warning):  # the rest is on its way
                self._say("warning: ", warning)
        history = archive.history((options.partition, options.app))
        if not history.apps_named(options.app, options.partition):
            self._say("waiting: ", f"The traces have no app {options.app!r} yet.")
            return False
        app = history.app(options.app, options.partition)
        late = [step for step in app.steps if self._awaits_more(step)]
        until = late[0].order if late else float("inf")
        if options.chat or options.chat_key is not None:
            self._messages(app, until)
        else:
            self._steps(app, until)
        self._out.flush()
        sys.stdout.flush()
        return bool(late)

    def _awaits_more(self, step: Step) -> bool:
        """Its continuations, or the step before it, may be in a batch that is still on its way."""
        if ("step", step.span.key) in self._told:
            return False
        if not step.gap_before and all(
            patch.loss != Cause.LOST_CONTINUATION for patch in step.recorded()
        ):
            return False
        since = self._first_seen.setdefault(step.span.key, time.monotonic())
        return time.monotonic() < since + _SECONDS_FOR_STRAGGLERS

    def _steps(self, app: App, until: float) -> None:
        chosen, is_json = self._chosen, self._asked.options.json
        for number, turn, steps in chosen.turns(app):
            key = turn.span.key if turn.span else turn.steps[0].span.parent
            if key not in self._turn_numbers:  # earlier turns go when an old file does
                self._turn_numbers[key] = self._last_number = max(number, self._last_number + 1)
            new = [s for s in steps if s.order < until and self._is_new("step", s.span.key)]
            is_over = turn.span is not None and all(step.order < until for step in steps)
            has_ended = is_over and self._is_new("turn", key)
            for step in new:
                if (
                    "step",
                    (step[names.ORIGIN_TRACE_ID], step[names.ORIGIN_SPAN_ID]),
                ) in self._told:
                    step.gap_before = None  # that step was printed, and its file has gone since
                for gap in describe_all([step.gap_before, *step.inexactness(chosen.shows)]):
                    self._say("incomplete: ", gap)
            if is_json:
                for step in new:
                    print(json.dumps(as_json.step(step, chosen)))
            elif new or has_ended:
                is_continued, self._turn_shown = self._turn_shown == key, key
                if not is_continued:
                    turns.heading(self._out, self._turn_numbers[key], turn, has_ended)
                turns.steps(self._out, turn, new, chosen)
                if has_ended:
                    turns.ending(self._out, turn, with_outcome=is_continued)

    def _messages(self, app: App, until: float) -> None:
        talk, counts = chat(app, self._asked.options.chat_key), Counter[Step]()
        for message in talk.messages:
            counts[step := message.step] += 1
            is_ready = step.app is not app or step.order < until
            if is_ready and self._chosen.has(step) and self._is_new(step.span.key, counts[step]):
                if self._asked.options.json:
                    print(json.dumps(as_json.message(message)))
                else:
                    turns.transcript(self._out, [message])
        under_way = describe_all(app.gaps_at_end())
        for gap in talk.gaps if until == float("inf") else ():
            if gap not in under_way:
                self._say("incomplete: ", gap)
