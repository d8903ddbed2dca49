"""Implements `replay` and `case`, and lists all the commands that may import the user's agent.

`replay` runs recorded steps with the current code, and compares the outcomes with the recorded
ones. `case` saves a step or a conversation in a file, which `replay --case` runs as a test. The
library in `burr_otel.replay` does the work. This module passes it the options, and prints results.
"""

from __future__ import annotations

import os
import shlex
from argparse import Namespace
from collections.abc import Callable
from typing import Any

from burr_otel import replay as library
from burr_otel.analysis import App, search
from burr_otel.cli.answer import CHANGED, FAILED, INCOMPLETE, SUCCESS, Answer
from burr_otel.cli.experiment_command import experiment
from burr_otel.cli.fork_command import fork
from burr_otel.cli.invocation import Invocation
from burr_otel.cli.user_code import optional_store, running_user_code
from burr_otel.reading import TraceError
from burr_otel.replay import Review
from burr_otel.replay.cases.commands import read_case
from burr_otel.replay.recorded_turns import RecordedConversation
from burr_otel.views import review as review_view
from burr_otel.views.terminal import Terminal

_MAX_PATHS_LISTED = 5


def replay(invocation: Invocation) -> Answer:
    """Replay the apps that pass the filters, out of the named ones or else out of all."""
    options = invocation.options
    apps: Any
    if options.apps:
        apps = _named_apps(invocation)
    else:
        apps = search(invocation.source.archive, **invocation.filters())
    with optional_store(options) as store, running_user_code(disable_telemetry=True):
        progress = invocation.source.progress_callback("Replaying apps")
        review = library.replay(
            options.agent,
            apps,
            options.run,
            store=store,
            progress=progress,
            guard=options.guard,
            ignore=options.ignore,
        )
    for warning in review.warnings:
        invocation.warn(warning)
    return _review_answer(review, review_view.totals(review, names_actions=bool(options.run)))


def _named_apps(invocation: Invocation) -> list[App]:
    """Return the apps on the command line that pass the filters, in order and without repeats."""
    partition_key, app_ids = invocation.options.partition, invocation.options.apps
    wanted = [(partition_key, app_id) for app_id in app_ids]
    history = invocation.source.archive.history(*wanted)
    apps = dict.fromkeys(history.app(app_id, partition_key) for app_id in app_ids)
    matches = set(search(history, **invocation.filters()))
    return [app for app in apps if app in matches]


def replay_cases(options: Namespace) -> Answer:
    """Replay the files of `--case`. With `--accept`, make each expect its current outcome."""
    paths = library.cases_in(*options.case)
    for path in paths:  # A damaged case must be found before any other is run or rewritten.
        read_case(path)
    with running_user_code(disable_telemetry=True):
        if options.accept:
            return _accept_cases(options, paths)
        keywords = {"guard": options.guard, "ignore": options.ignore}
        review = Review([library.replay_case(options.agent, path, **keywords) for path in paths])
    return _review_answer(review, review_view.counts(review))


def _accept_cases(options: Namespace, paths: list[str]) -> Answer:
    """Accept each case that can be accepted. The others are left as they are, and are listed."""
    review = Review()
    updated_paths = []
    for path in paths:
        try:
            verdict = library.accept_case(
                options.agent, path, guard=options.guard, ignore=options.ignore
            )
        except TraceError as error:
            review.gaps.append(str(error))
            continue
        review.steps.append(verdict)
        if verdict.verdict != "same":
            updated_paths.append(path)
    if not review.steps:
        raise TraceError(review.gaps[0])

    summary = (
        "No case was rewritten."
        if review.gaps
        else "Every case already expects the current outcome."
    )
    if len(updated_paths) > _MAX_PATHS_LISTED:
        summary = f"The current outcome is now expected in {len(updated_paths):,} cases."
    elif updated_paths:
        summary = f"The current outcome is now expected in {', '.join(updated_paths)}."
    if any(one.kind == "call" for verdict in review.steps for one in verdict.differences):
        summary += " A changed call keeps its recorded answer, so check that the answers still fit."
    return _review_answer(review, summary)._replace(status=FAILED if review.gaps else SUCCESS)


def _review_answer(review: Review, summary: str) -> Answer:
    """Return an answer that lists what a replay found, with `summary` as its last line."""

    def print_text(out: Terminal) -> None:
        for line in review_view.lines(review):
            out.line(line)
        out.line((summary, "bold"))

    status = SUCCESS
    if review.changed:
        status = CHANGED
    elif review.skipped:
        status = INCOMPLETE
    return Answer(print_text, lambda: review_view.as_json(review), review.gaps, status)


def case(invocation: Invocation) -> Answer:
    """Save an app, or one of its steps, as a case file."""
    options = invocation.options
    app = invocation.load_apps().app
    path = options.output
    invocation.source.refuse_as_output(path, "case")
    with optional_store(options) as store, running_user_code(disable_telemetry=True):
        gaps = library.save_case(
            app,
            options.at,
            path,
            store=store,
            full=options.full,
            agent=options.agent,
            check=options.check,
            chat_key=options.chat_key,
        )
    saved = read_case(path).content if os.path.isfile(path) else None
    chat_pointer = None
    if isinstance(saved, RecordedConversation):
        if saved.turns[-1].ended_by == "caller":
            invocation.warn(
                "The last turn did not run to its end, so the case checks only its completed steps."
            )
        if any(turn.replies for turn in saved.turns):
            chat_pointer = saved.chat_pointer
        elif not options.check:
            invocation.warn(
                "No reply of the assistant was found, so the case checks none. Name the list of "
                "messages with --chat-key, or the key that has the reply with --check."
            )

    def print_text(out: Terminal) -> None:
        out.line(f"Wrote {path}. Secrets are redacted, but check it for personal data.")
        if chat_pointer is not None:
            out.line(f"It checks the replies in {chat_pointer}. --chat-key names another list.")
        out.line(f"To run it: burr-otel replay AGENT --case {shlex.quote(path)}")

    return Answer(print_text, lambda: {"file": path}, gaps)


COMMANDS: dict[str, Callable[[Invocation], Answer]] = {
    "replay": replay,
    "case": case,
    "fork": fork,
    "experiment": experiment,
}
