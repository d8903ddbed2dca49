"""Runs a command: read the spans, ask the question, print the answer and what it lacks."""

from __future__ import annotations

import gc
import json
import os
import sqlite3
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console
from rich.progress import Progress

from burr_otel import analysis
from burr_otel.analysis import App, History
from burr_otel.analysis.model import gaps_in
from burr_otel.cli import arguments, demo
from burr_otel.reading import Spans, TraceError, read_file, read_jaeger
from burr_otel.views import as_json
from burr_otel.views.terminal import Terminal
from burr_otel.views.text import JaegerUrls

FAILED, INCOMPLETE = 1, 3
_GAPS_LISTED = 20


class Answer(NamedTuple):
    as_text: Callable[[Terminal], None]
    as_data: Callable[[], Any]
    gaps: Sequence[str] = ()


def _read(options: Namespace) -> Spans:
    if options.jaeger:
        wanted = filter(None, (options.app, options.other))
        return read_jaeger(
            options.jaeger,
            wanted,
            service=options.service,
            days=options.days,
            limit=options.limit,
            headers=dict(options.header),
        )
    console = Console(stderr=True)
    if not console.is_terminal:
        return read_file(options.traces)
    with Progress(console=console, transient=True) as bar:
        task = bar.add_task("Reading spans")
        return read_file(
            options.traces, lambda done, size: bar.update(task, completed=done, total=size or None)
        )


def _other(options: Namespace, history: History) -> App:
    """The second app of a command. It may be a fork in another partition."""
    partition_key = options.other_partition
    if partition_key is None and (options.partition, options.other) in history.apps:
        partition_key = options.partition
    return history.app(options.other, partition_key)


def _answer(options: Namespace, history: History, urls: JaegerUrls) -> Answer:
    if options.command == "runs":
        apps = [
            app for app in history.apps.values() if options.partition in (None, app.partition_key)
        ]
        if not apps and options.partition is not None:
            raise TraceError(f"The traces have no app in partition {options.partition!r}.")
        gaps = [
            gap
            for app in apps
            for gap in (*(step.gap for step in app.steps), *app.gaps_at_end())
            if gap
        ]
        return Answer(
            lambda out: out.runs(apps), lambda: {"apps": list(map(as_json.summary, apps))}, gaps
        )
    app = history.app(options.app, options.partition)
    history.warnings += [
        f"The app id {named.app_id} was started {len(named.restarts) + 1} times. "
        "`show` and the counts cover all of them; any other answer, the last."
        for named in dict.fromkeys([app, _other(options, history) if options.other else app])
        if named.restarts
    ]
    if options.command == "show":
        lost_inputs = (gap for step in app.steps for gap in step.gaps_in_inputs())
        gaps = [*gaps_in(app.steps), *lost_inputs, *app.gaps_at_end()]
        return Answer(lambda out: out.show(app), lambda: as_json.show(app), gaps)
    if options.command == "lineage":
        family = analysis.lineage(history, app)
        return Answer(
            lambda out: out.lineage(family, app), lambda: as_json.lineage(family, urls), family.gaps
        )
    if options.command == "diff":
        both = analysis.compare(app, _other(options, history))
        return Answer(lambda out: out.diff(both), lambda: as_json.diff(both), both.gaps)
    if options.command == "blame":
        blamed = analysis.blame(app, options.key)
        return Answer(lambda out: out.blame(blamed), lambda: as_json.blame(blamed), blamed.gaps)
    if options.command == "state":
        snapshot = analysis.state_at(app, options.at)
        return Answer(lambda out: out.state(snapshot), lambda: snapshot.state, snapshot.gaps)
    return _report(options, history, app, urls)


def _report(options: Namespace, history: History, app: App, urls: JaegerUrls) -> Answer:
    from burr_otel.views import report  # Jinja is slow to import

    target = Path(options.output)
    if not options.jaeger and target.exists() and target.samefile(options.traces):
        raise TraceError(f"The report would overwrite the traces in {target}. Name another file.")
    against = _other(options, history) if options.other else None
    page, gaps = report.render(history, app, against, urls)
    target.write_text(page, encoding="utf-8")
    return Answer(lambda out: out.line(f"Wrote {target}"), lambda: {"file": str(target)}, gaps)


def _demo(options: Namespace, urls: JaegerUrls) -> Answer:
    try:
        history, run_id, fork_id = demo.play(options.traces)
    except sqlite3.Error as error:
        raise TraceError(f"The demo cannot use {demo.DATABASE} in this folder: {error}") from None
    return Answer(
        lambda out: demo.present(out, urls, history, run_id, fork_id, options.traces),
        lambda: {
            "run": as_json.show(history.app(run_id)),
            "fork": as_json.show(history.app(fork_id)),
        },
    )


def _run(options: Namespace, urls: JaegerUrls, errors: Terminal) -> int:
    if options.command == "demo":
        answer = _demo(options, urls)
        gaps = []
    else:
        history = History(_read(options))
        try:
            answer = _answer(options, history, urls)
        finally:
            for warning in history.warnings:
                errors.line(("warning: ", "yellow"), warning)
        gaps = list(dict.fromkeys([*history.gaps, *answer.gaps]))
    if options.json:
        data = answer.as_data() if options.command == "state" else answer.as_data() | {"gaps": gaps}
        print(json.dumps(data, indent=2 if sys.stdout.isatty() else None))
    else:
        answer.as_text(out := Terminal(urls))
        out.flush()
    sys.stdout.flush()
    for gap in gaps[:_GAPS_LISTED]:
        errors.line(("incomplete: ", "red"), gap)
    if len(gaps) > _GAPS_LISTED:
        errors.line(("incomplete: ", "red"), f"and {len(gaps) - _GAPS_LISTED:,} more.")
    return INCOMPLETE if gaps else 0


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `burr-otel` command with these arguments, and return its exit status."""
    options = arguments.parser().parse_args(argv)
    urls = JaegerUrls(options.jaeger_ui or options.jaeger or arguments.DEFAULT_JAEGER)
    errors = Terminal(urls, stderr=True)
    try:
        return _run(options, urls, errors)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (ValueError, OSError) as error:
        errors.line(("error: ", "bold red"), str(error))
        return FAILED
    except KeyboardInterrupt:
        return 130


def run_and_exit() -> None:
    """Run the `burr-otel` command with the process's arguments, and exit."""
    gc.disable()  # nothing read becomes garbage, and looking for some would double the time
    status = main()
    gc.freeze()  # nor is there a need to look at exit
    raise SystemExit(status)
