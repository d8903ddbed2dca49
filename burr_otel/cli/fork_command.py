"""Implements `fork`, which runs the user's agent from a recorded checkpoint with other values.

The fork is a new app, and its steps really run, under the guard. Its spans are exported like any
others. They are also collected in memory, so that the command can compare the fork with the
original app at once.
"""

from __future__ import annotations

import json
import os
from typing import TYPE_CHECKING, Any

from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider

from burr_otel import configure, names
from burr_otel import replay as library
from burr_otel.analysis import App, History, compare
from burr_otel.cli.answer import FAILED, INCOMPLETE, SUCCESS, Answer
from burr_otel.cli.invocation import Invocation
from burr_otel.cli.user_code import running_user_code
from burr_otel.reading import TraceError, checkpoints
from burr_otel.reading.paths import find_trace_files
from burr_otel.replay import Fork
from burr_otel.replay.agent import Agent
from burr_otel.setup.components import config_file, otlp_endpoint
from burr_otel.setup.file_exporter import encode
from burr_otel.views import as_json
from burr_otel.views.terminal import Terminal

if TYPE_CHECKING:
    from burr_otel.reading.checkpoints import Store


class _SpanCollector(SpanProcessor):
    def __init__(self) -> None:
        self.spans: list[ReadableSpan] = []

    def on_end(self, span: ReadableSpan) -> None:
        self.spans.append(span)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return True


def fork(invocation: Invocation) -> Answer:
    """Fork an app at one of its steps, run the fork, and show how it differs from the app."""
    options = invocation.options
    history, app, _ = invocation.load_apps()
    collector = _SpanCollector()
    with (
        checkpoints.open_store(options.db, options.table) as store,
        running_user_code(disable_telemetry=False),
    ):
        # The agent is imported first, because its module may set up a tracer provider.
        agent = Agent(options.agent)
        provider = _set_up_tracing(invocation, app)
        provider.add_span_processor(collector)
        result = library.fork(
            agent,
            app,
            options.before if options.at is None else options.at,
            _free_id(invocation, app, store) if options.new_id is None else options.new_id,
            store,
            _parse_assignments(options.set, store, app),
            before=options.at is None,
            halt_before=options.halt_before,
            turns=options.turns,
            max_steps=options.max_steps,
            live=options.live,
            answers=dict(options.answer),
            guard=options.guard,
        )
    provider.force_flush()
    for note in result.notes:
        invocation.warn(note)

    # A history does not notice added spans, so it is built again, with new apps and steps.
    history.spans.add(encode(collector.spans))
    history = History(history.spans)
    original = history.apps[app.partition_key, app.app_id]
    forked = history.apps.get((result.partition_key, result.app_id))
    if forked is not None and forked.steps:
        return _comparison_answer(original, forked, result)
    if result.stopped is not None:  # A condition or `migrate` was stopped before the first step.
        message = result.stopped
        return Answer(lambda out: out.line(message), lambda: _outcome(result), status=INCOMPLETE)
    if result.error is not None:
        raise TraceError(f"The fork failed with {type(result.error).__name__}, and left no span.")
    raise TraceError(f"{result.app_id} ran, but left no span to compare. Is sampling on?")


def _free_id(invocation: Invocation, app: App, store: Store) -> str:
    """Return an id for the fork that neither the database nor the traces have."""
    options = invocation.options
    place = f"before-{options.before}" if options.at is None else f"at-{options.at}"
    new_id = first_choice = f"{app.app_id}-{place}"
    number = 1
    while store.peek(app.partition_key, new_id) is not None or _is_traced(invocation, app, new_id):
        number += 1
        new_id = f"{first_choice}-{number}"
    return new_id


def _is_traced(invocation: Invocation, app: App, app_id: str) -> bool:
    history = invocation.source.archive.history((app.partition_key, app_id))
    return bool(history.apps_named(app_id, app.partition_key))


def _outcome(result: Fork, error: str | None = None) -> dict[str, Any]:
    return {
        "app_id": result.app_id,
        "next_action": result.next_action,
        "error": error,
        "stopped": result.stopped,
        "answered_calls": result.answered_calls,
        "live_calls": result.live_calls,
        "live_targets": result.live_targets,
    }


def _comparison_answer(original: App, forked: App, result: Fork) -> Answer:
    # The original is compared only up to the end of the turns that the fork ran. `result.until` is
    # that step in the old history, so it is looked up again by its span.
    [last_step] = [step for step in original.line() if step.span.key == result.until.span.key]
    comparison = compare(original, forked, until=last_step)
    error = None
    if result.error is not None:
        # The error's text is taken from the spans, where its secrets are redacted.
        error = forked.turns[-1].error or forked.head.error or type(result.error).__name__

    def print_text(out: Terminal) -> None:
        out.diff(comparison)
        if result.answered_calls or result.live_calls:
            out.line(_calls_sentence(result))
        if result.stopped:
            out.line((result.stopped, "bold yellow"))
            out.line(_how_to_go_on(forked, result))
        elif error:
            out.line((f"{forked.app_id} failed with {error}", "bold red"))
        elif result.next_action and comparison.pause is None:  # Otherwise `diff` has said so.
            out.line(f"{forked.app_id} is paused before {result.next_action}.")

    outcome = _outcome(result, error)
    status = SUCCESS
    if result.stopped:
        status = INCOMPLETE
    elif error:
        status = FAILED
    return Answer(print_text, lambda: outcome | as_json.diff(comparison), comparison.gaps, status)


def _calls_sentence(result: Fork) -> str:
    live = f"{result.live_calls:,} made live"
    if result.live_targets:
        parts = (f"{count:,} to {target}" for target, count in result.live_targets.items())
        live += f" ({', '.join(parts)})"
    return f"External calls: {result.answered_calls:,} answered without being made, {live}."


def _how_to_go_on(forked: App, result: Fork) -> str:
    """Return how to continue a fork that has stopped, without paying for its live calls again."""
    advice = "Then run the command again, which makes another fork. Give that one a new id."
    *earlier_steps, last_step = forked.steps
    if result.live_calls and earlier_steps and last_step.status == "unsaved":
        advice += (
            f" To keep the live answers of the earlier steps, fork {forked.app_id} instead, "
            f"with --before {last_step.sequence_id}."
        )
    return advice


def _parse_assignments(
    assignments: list[tuple[str, str]], store: Store, app: App
) -> dict[str, Any]:
    """Return the state values that the `--set KEY=JSON` options give."""
    last_checkpoint = store.peek(app.partition_key, app.app_id)
    stored_state = {} if last_checkpoint is None else last_checkpoint["state"]
    return {key: parse_state_value(key, text, stored_state.get(key)) for key, text in assignments}


def parse_state_value(key: str, text: str, stored_value: Any) -> Any:
    """Parse `text` as JSON, or take it as a plain string if the key may hold one.

    A shell removes the quotes from `--set name="Ada"`, so a string must work without them.
    """
    try:
        return json.loads(text)
    except ValueError:
        is_meant_as_json = text.startswith(("{", "[", '"'))
        may_hold_string = stored_value is None or type(stored_value) is str
        if may_hold_string and not is_meant_as_json:
            return text
        raise TraceError(f"The value of {key!r} is not JSON: {text}") from None


def _set_up_tracing(invocation: Invocation, app: App) -> TracerProvider:
    """Return the tracer provider for the fork's spans.

    This is the provider that the agent's module set up, or else one that follows the `OTEL_*`
    variables, or else one that writes to the traces file that was read.
    """
    were_files_read = not invocation.options.jaeger and not invocation.source.is_a_stream
    traces_file = None
    if were_files_read and not _is_tracing_configured():
        traces_file = _file_for_new_spans(invocation)
    provider = configure(app.turns[-1][names.SERVICE], traces_file=traces_file)
    if not isinstance(provider, TracerProvider):
        raise TraceError("fork needs the SDK's TracerProvider, but the agent set up another kind.")
    return provider


def _is_tracing_configured() -> bool:
    if otlp_endpoint() or config_file() or os.environ.get("OTEL_TRACES_EXPORTER"):
        return True
    # The global provider is a proxy until someone sets a real one.
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def _file_for_new_spans(invocation: Invocation) -> str:
    """Return the first `--traces` file, or `forks.jsonl` if that is a folder or is compressed."""
    files = find_trace_files(invocation.options.traces[:1])
    named_file = next((file.name for file in files if file.is_named), None)
    if named_file is not None and not named_file.endswith(".gz"):
        return named_file
    path = os.path.join(os.path.dirname(files[0].name), "forks.jsonl")
    invocation.warn(f"The fork's spans go to {path}.")
    return path
