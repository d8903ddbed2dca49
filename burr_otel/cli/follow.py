"""`show --follow`: what is there, and then each step as it arrives."""

from __future__ import annotations

import contextlib
import gc
import json
import os
import sys
import time
from collections.abc import Hashable

from burr_otel.analysis import App, Step, chat, remedies
from burr_otel.cli.answers import Asked
from burr_otel.reading import TraceError
from burr_otel.reading.paths import expanded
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

    def run(self) -> None:
        """Until it is interrupted."""
        options, source = self._asked.options, self._asked.source
        if source.is_a_stream:
            raise TraceError("--follow needs files or Jaeger, since a pipe is read to its end.")
        is_due = False
        while True:
            if options.jaeger or any(os.path.exists(expanded(one)) for one in options.traces):
                if source.refresh() or is_due:
                    source.stop_showing_progress()
                    is_due = self._look()
                    gc.collect()  # the command runs without the collector
            else:
                self._say("waiting: ", f"{options.traces[0]} is not there yet.")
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
        if not step.gap and all(patch.loss != remedies.LOST_PIECE for patch in step.recorded()):
            return False
        since = self._first_seen.setdefault(step.span.key, time.monotonic())
        return time.monotonic() < since + _SECONDS_FOR_STRAGGLERS

    def _steps(self, app: App, until: float) -> None:
        chosen, is_json = self._chosen, self._asked.options.json
        for number, turn, steps in chosen.turns(app):
            key = turn.span.key if turn.span else turn.steps[0].span.parent
            new = [s for s in steps if s.order < until and self._is_new("step", s.span.key)]
            is_over = turn.span is not None and all(step.order < until for step in steps)
            has_ended = is_over and self._is_new("turn", key)
            for gap in (gap for step in new for gap in (step.gap, *step.inexactness(chosen.shows))):
                if gap:
                    self._say("incomplete: ", gap)
            if is_json:
                for step in new:
                    print(json.dumps(as_json.step(step, chosen)))
            elif new or has_ended:
                is_continued, self._turn_shown = self._turn_shown == key, key
                if not is_continued:
                    turns.heading(self._out, number, turn, has_ended)
                turns.steps(self._out, turn, new, chosen)
                if has_ended:
                    turns.ending(self._out, turn, with_outcome=is_continued)

    def _messages(self, app: App, until: float) -> None:
        with contextlib.suppress(TraceError):  # no list has a message yet
            counts: dict[Step, int] = {}
            for message in chat(app, self._asked.options.chat_key).messages:
                step = message.step
                counts[step] = counts.get(step, 0) + 1
                is_ready = step.app is not app or step.order < until
                if (
                    is_ready
                    and self._chosen.has(step)
                    and self._is_new(step.span.key, counts[step])
                ):
                    if self._asked.options.json:
                        print(json.dumps(as_json.message(message)))
                    else:
                        turns.transcript(self._out, [message])
