"""Implements the commands that answer from recorded data, without importing the user's code.

Each function calls `burr_otel.analysis`, and returns an `Answer` that says how to print the result
as text and as JSON. An app is one application in the traces, and a turn is one call of a method
such as `run()` on it.
"""

from __future__ import annotations

import functools
import gzip
import json
import os
from argparse import Namespace
from collections.abc import Callable

from burr_otel import analysis
from burr_otel.analysis import App, Step
from burr_otel.analysis.export import family_spans
from burr_otel.cli.answer import Answer
from burr_otel.cli.invocation import Invocation
from burr_otel.history.gap_messages import describe_gaps
from burr_otel.history.model_calls import INSTALL_PRICES_HINT, prices_version
from burr_otel.reading import TraceError, checkpoints
from burr_otel.reading.output import write_output
from burr_otel.views import as_json, lists, turns
from burr_otel.views.calls import CallPrinter
from burr_otel.views.selection import Selection
from burr_otel.views.step_details import StepDetails
from burr_otel.views.terminal import Terminal
from burr_otel.views.text import counted


def runs(invocation: Invocation) -> Answer:
    """List the apps that pass the filters."""
    sort = invocation.options.sort
    if sort == "cost" and prices_version() is None:
        raise TraceError(INSTALL_PRICES_HINT)
    matches = analysis.search(invocation.source.archive, sort=sort, **invocation.filters())
    for warning in matches.warnings:
        invocation.warn(warning)
    return Answer(
        lambda out: lists.runs(out, matches, sort), lambda: as_json.runs(matches), matches.gaps
    )


def stats(invocation: Invocation) -> Answer:
    """Add up the steps, errors, times, tokens and cost of the apps that pass the filters."""
    archive = invocation.source.archive
    statistics = analysis.stats(archive, invocation.options.by, **invocation.filters())
    for warning in statistics.found.warnings:
        invocation.warn(warning)
    return Answer(
        lambda out: lists.stats(out, statistics), lambda: as_json.stats(statistics), statistics.gaps
    )


def show(invocation: Invocation) -> Answer:
    """Show an app's turns and steps, or with `--chat` its messages."""
    options = invocation.options
    app = invocation.load_apps().app
    selection = invocation.selection()
    if options.steps:
        # A transcript includes the steps that a fork inherited from its ancestors.
        steps = app.line() if invocation.wants_chat else app.steps
        _check_step_range(app, steps, selection)
    if invocation.wants_chat:
        return _show_chat(app, options.chat_key, selection)

    details = StepDetails(app)
    gaps = selection.gaps(app)
    if options.calls or options.json:
        for step in filter(selection.includes, app.steps):
            gaps += describe_gaps(details.gaps(step, with_result=options.json))

    def print_text(out: Terminal) -> None:
        print_calls = None
        if options.calls:
            print_calls = functools.partial(CallPrinter(out).print_step, details.calls)
        turns.show(out, app, selection, print_calls)

    return Answer(print_text, lambda: as_json.show(app, selection, details), gaps)


def _check_step_range(app: App, steps: list[Step], selection: Selection) -> None:
    """Raise TraceError unless one of `steps` is in the selected range."""
    if any(selection.in_range(step) for step in steps):
        return
    hint = "It has no steps at all."
    if steps:
        sequence_ids = [step.sequence_id for step in steps]
        hint = f"Its steps run from {min(sequence_ids)} to {max(sequence_ids)}."
    raise TraceError(f"{app.app_id!r} has no step in that range. {hint}")


def _show_chat(app: App, chat_key: str | None, selection: Selection) -> Answer:
    chat = analysis.chat(app, chat_key)
    messages = [message for message in chat.messages if selection.includes(message.step)]
    return Answer(
        lambda out: turns.transcript_with_feedback(out, app, chat.messages, selection),
        lambda: as_json.chat(app, chat.pointer, messages),
        chat.gaps,
    )


def lineage(invocation: Invocation) -> Answer:
    """Show the tree of forks that an app belongs to."""
    history, app, _ = invocation.load_apps()
    family = analysis.lineage(history, app)
    return Answer(
        lambda out: out.lineage(family, app),
        lambda: as_json.lineage(family, invocation.urls),
        family.gaps,
    )


def diff(invocation: Invocation) -> Answer:
    """Show where two apps diverged, and how their states differ."""
    _, app, other = invocation.load_apps()
    comparison = analysis.compare(app, other or app)
    return Answer(
        lambda out: out.diff(comparison), lambda: as_json.diff(comparison), comparison.gaps
    )


def blame(invocation: Invocation) -> Answer:
    """List the steps that changed one key of an app's state."""
    changes = analysis.blame(invocation.load_apps().app, invocation.options.key)
    return Answer(lambda out: out.blame(changes), lambda: as_json.blame(changes), changes.gaps)


def state(invocation: Invocation) -> Answer:
    """Show an app's state after a step, rebuilt from its spans."""
    snapshot = analysis.state_at(invocation.load_apps().app, invocation.options.at)
    return Answer(
        lambda out: out.state(snapshot),
        lambda: snapshot.state,
        snapshot.gaps,
        has_gaps_in_json=False,
    )


def stored_state(options: Namespace) -> Answer:
    """Show an app's state after a step, from its checkpoint in `--db`. No spans are read."""
    with checkpoints.open_store(options.db, options.table) as store:
        checkpoint = checkpoints.read_checkpoint(store, options.app, options.at, options.partition)
    return Answer(
        lambda out: out.checkpoint(checkpoint), lambda: checkpoint.state, has_gaps_in_json=False
    )


def export(invocation: Invocation) -> Answer:
    """Write the spans of an app, its ancestors, their forks and their children as OTLP JSON."""
    path = os.path.expanduser(invocation.options.output)
    invocation.source.refuse_as_output(path, "export")
    history, app, _ = invocation.load_apps(with_originals=True)
    exported = family_spans(history, app)
    json_lines = "".join(
        json.dumps({"resourceSpans": [resource]}, separators=(",", ":")) + "\n"
        for resource in exported.resources
    )
    if path == "-":
        return Answer(
            lambda out: print(json_lines, end=""),
            lambda: {"resourceSpans": exported.resources},
            exported.gaps,
        )

    content = json_lines.encode()
    if path.endswith(".gz"):
        content = gzip.compress(content)
    write_output(path, content, "export")

    def print_text(out: Terminal) -> None:
        top_level_ids = [member.app_id for member in exported.apps if member.spawned_by is None]
        spans = counted(exported.span_count, "span")
        out.line(
            f"Wrote {spans} of {counted(len(exported.apps), 'app')} to "
            f"{path}. It holds values of {', '.join(top_level_ids)}, which may be personal data."
        )

    app_ids = [member.app_id for member in exported.apps]
    data = {"file": path, "spans": exported.span_count, "apps": app_ids}
    return Answer(print_text, lambda: data, exported.gaps)


COMMANDS: dict[str, Callable[[Invocation], Answer]] = {
    "runs": runs,
    "stats": stats,
    "show": show,
    "lineage": lineage,
    "diff": diff,
    "blame": blame,
    "state": state,
    "export": export,
}
