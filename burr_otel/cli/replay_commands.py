"""The commands that import the user's agent, and the one that saves a step for them."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider

from burr_otel import configure, names
from burr_otel import replay as library
from burr_otel.analysis import App, History, compare, search
from burr_otel.cli.trace_commands import Answer, Asked
from burr_otel.reading import TraceError, checkpoints
from burr_otel.reading.paths import trace_files
from burr_otel.replay import Review
from burr_otel.replay.agent import Agent
from burr_otel.setup.components import config_file, otlp_endpoint
from burr_otel.setup.file_exporter import encode
from burr_otel.views import as_json
from burr_otel.views import review as wording
from burr_otel.views.terminal import Terminal

if TYPE_CHECKING:
    from burr_otel.reading.checkpoints import Store

FAILED, INCOMPLETE, CHANGED = 1, 3, 4


def _store(options: Namespace) -> contextlib.AbstractContextManager[Store | None]:
    if options.db is None:
        return contextlib.nullcontext()
    return checkpoints.opened(options.db, options.table)


@contextlib.contextmanager
def _users_code(without_telemetry: bool) -> Iterator[None]:
    """What it prints must not get into the answer. It may set up an SDK when it is imported."""
    before = os.environ.get(variable := "OTEL_SDK_DISABLED")
    if without_telemetry:
        os.environ[variable] = "true"
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.environ.pop(variable, None)
        os.environ.update({} if before is None else {variable: before})


def _reviewed(review: Review, closing: str, status: int | None = None) -> Answer:
    def as_text(out: Terminal) -> None:
        for line in wording.lines(review):
            out.line(line)
        out.line((closing, "bold"))

    found = CHANGED if review.changed else INCOMPLETE if review.skipped else 0
    status = found if status is None else status
    return Answer(as_text, lambda: wording.as_json(review), review.gaps, status)


def replay(asked: Asked) -> Answer:
    options, archive = asked.options, asked.source.archive
    apps: Any = search(archive, **asked.filters()) if not options.apps else _named(asked)
    with _store(options) as store, _users_code(without_telemetry=True):
        progress = asked.source.progress("Replaying apps")
        review = library.replay(
            options.agent, apps, options.run, store=store, progress=progress, guard=options.guard
        )
    for warning in review.warnings:
        asked.warn(warning)
    return _reviewed(review, wording.totals(review))


def _named(asked: Asked) -> list[App]:
    options = asked.options
    history = asked.source.archive.history(*((options.partition, id) for id in options.apps))
    apps = list(dict.fromkeys(history.app(id, options.partition) for id in options.apps))
    kept = set(search(history, **asked.filters()))
    return [app for app in apps if app in kept]


def replay_cases(options: Namespace) -> Answer:
    judge = library.accept_case if options.accept else library.replay_case
    with _users_code(without_telemetry=True):
        review = Review([judge(options.agent, path, guard=options.guard) for path in options.case])
    if not options.accept:
        return _reviewed(review, wording.counts(review))
    accepted = [
        p for p, step in zip(options.case, review.steps, strict=True) if step.verdict != "same"
    ]
    closing = f"Today's outcome is now expected in {', '.join(accepted)}."
    return _reviewed(review, closing if accepted else "Today's outcome is expected already.", 0)


def case(asked: Asked) -> Answer:
    options, app = asked.options, asked.apps()[1]
    asked.source.refuse_as_output(options.output, "case")
    with _store(options) as store, _users_code(without_telemetry=True):
        gaps = library.save_case(
            app, options.at, options.output, store=store, full=options.full, agent=options.agent
        )

    def as_text(out: Terminal) -> None:
        out.line(f"Wrote {options.output}. It is redacted, but may hold personal data: read it.")
        out.line(f"To run it: burr-otel replay AGENT --case {shlex.quote(options.output)}")

    return Answer(as_text, lambda: {"file": options.output}, gaps)


class _Kept(SpanProcessor):
    def __init__(self) -> None:
        self.spans: list[ReadableSpan] = []

    def on_end(self, span: ReadableSpan) -> None:
        self.spans.append(span)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return True


def fork(asked: Asked) -> Answer:
    options, (history, app, _) = asked.options, asked.apps()
    with checkpoints.opened(options.db, options.table) as store, _users_code(False):
        agent, kept = Agent(options.agent), _Kept()
        provider = _provider(asked, app)
        provider.add_span_processor(kept)
        row = store.peek(app.partition_key, app.app_id)
        values = {
            key: _value(key, text, row and row["state"].get(key)) for key, text in options.set
        }
        done = library.fork(
            *(agent, app, options.at, options.new_id, store, values),
            halt_before=options.halt_before,
            turns=options.turns,
            max_steps=options.max_steps,
        )
    provider.force_flush()
    history.spans.add(encode(kept.spans))
    history = History(history.spans)
    for note in done.notes:
        asked.warn(note)
    if (ran := history.apps.get((done.partition_key, done.app_id))) is None or not ran.steps:
        if done.error is not None:
            raise TraceError(f"The fork failed with {type(done.error).__name__}, and left no span.")
        raise TraceError(f"{done.app_id} ran, but left no span to compare. Is sampling on?")
    original = history.apps[app.partition_key, app.app_id]
    [until] = [step for step in original.line() if step.span.key == done.until.span.key]
    both = compare(original, ran, until=until)
    error = done.error and (ran.turns[-1].error or ran.head.error or type(done.error).__name__)

    def as_text(out: Terminal) -> None:
        out.diff(both)
        if error:
            out.line((f"{ran.app_id} failed with {error}", "bold red"))
        elif done.next_action:
            out.line(f"{ran.app_id} is paused before {done.next_action}.")

    more = {"app_id": ran.app_id, "next_action": done.next_action, "error": error}
    return Answer(as_text, lambda: more | as_json.diff(both), both.gaps, FAILED if error else 0)


def _value(key: str, text: str, current: Any) -> Any:
    """A shell takes the quotes off, so where the state has a text, other words are text too."""
    try:
        return json.loads(text)
    except ValueError:
        if text[:1] not in ("{", "[", '"') and (current is None or type(current) is str):
            return text
        raise TraceError(f"The value of {key!r} is not JSON: {text}") from None


def _provider(asked: Asked, app: App) -> TracerProvider:
    """The agent's own, else one for the `OTEL_*` variables, else one for the file that was read."""
    options, path = asked.options, None
    is_told = otlp_endpoint() or config_file() or os.environ.get("OTEL_TRACES_EXPORTER")
    is_set_up = not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    if not (is_told or is_set_up or options.jaeger or asked.source.is_a_stream):
        files = trace_files(options.traces[:1])
        path = next((file.name for file in files if file.is_named), None)
        if path is None or path.endswith(".gz"):
            path = os.path.join(os.path.dirname(files[0].name), "forks.jsonl")
            asked.warn(f"The fork's spans go to {path}.")
    provider = configure(app.turns[-1][names.SERVICE], traces_file=path)
    if not isinstance(provider, TracerProvider):
        raise TraceError("fork needs the SDK's TracerProvider, and the agent has set up another.")
    return provider
