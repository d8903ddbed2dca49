"""Runs the `erase` command, which shows what it would remove, asks, and then removes it."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from typing import Any

from burr_otel.cli.answer import FAILED, SUCCESS, Answer
from burr_otel.erasure import Erasure, erase
from burr_otel.notation.text import without_credentials
from burr_otel.reading.paths import expand_path, find_rotated_parts
from burr_otel.reading.spans import AppKey
from burr_otel.setup.configure import default_traces_file
from burr_otel.views.terminal import Terminal
from burr_otel.views.text import counted

_MAX_LINES_LISTED = 20
_NO_TRACES = (
    "No trace file is searched, because there is none here. If you have any, pass --traces."
)
_NO_DATABASE = (
    "No checkpoint is removed. If you have a database, pass --db in the same run, because only "
    "the spans show which apps were built inside these."
)


def run_erase(options: Namespace, out: Terminal, errors: Terminal) -> Answer:
    """Erase what `options` name, if the user agrees."""

    def confirm(plan: Erasure) -> bool:
        # With --json, standard output holds only the answer.
        terminal = errors if options.json else out
        if not (options.json and options.yes):
            _print_plan(plan, terminal)
        if options.db is None and not options.json:
            terminal.line(_NO_DATABASE)
        if options.yes:
            return True
        for gap in plan.gaps[:_MAX_LINES_LISTED]:
            errors.line(("warning: ", "yellow"), gap)
        return _ask()

    places = _places(options)
    if not places:
        errors.line(("warning: ", "yellow"), _NO_TRACES)
    result = erase(
        places,
        partition_key=options.partition,
        app_id=options.app,
        idle_since=options.idle_since,
        db=options.db,
        table=options.table,
        vacuum=options.vacuum,
        confirm=confirm,
    )
    for warning in result.warnings[:_MAX_LINES_LISTED]:
        errors.line(("warning: ", "yellow"), warning)
    if len(result.warnings) > _MAX_LINES_LISTED:
        errors.line(("warning: ", "yellow"), "There are more, which --json lists.")
    if options.jaeger:
        result.gaps.insert(
            0,
            f"Jaeger cannot delete, so {without_credentials(options.jaeger)} keeps its spans until "
            "they expire, and a later command fetches them again. Shorten its retention time, or "
            "delete them in its storage.",
        )
    return Answer(
        lambda terminal: terminal.line(_summary(result)),
        lambda: _as_json(result),
        gaps=result.gaps if result.is_done else (),
        status=SUCCESS if result.is_done else FAILED,
    )


def _places(options: Namespace) -> list[str]:
    """Return the trace files. The default one may be missing if the data is somewhere else."""
    if options.traces:
        return list(options.traces)
    default_file = default_traces_file()
    if os.path.exists(expand_path(default_file)):
        return [default_file]
    # A file that has just been rotated is missing until the next span is written.
    rotated_parts = [part.name for part in find_rotated_parts(expand_path(default_file))]
    has_other_place = options.db is not None or options.jaeger
    if rotated_parts or (has_other_place and not os.environ.get("BURR_OTEL_TRACES_FILE")):
        return rotated_parts
    return [default_file]


def _print_plan(plan: Erasure, terminal: Terminal) -> None:
    terminal.line((f"This erases {counted(len(plan.apps), 'app')}:", "bold"))
    _print_some([_app_name(app) for app in sorted(plan.apps)], terminal)
    if plan.shared_apps:
        terminal.line(("These apps stay, and lose the turns that they ran for those:", "bold"))
        _print_some([_app_name(app) for app in sorted(plan.shared_apps)], terminal)
    terminal.line(("It removes:", "bold"))
    _print_some(
        [f"{counted(count, 'span')} from {name}" for name, count in plan.spans.items()], terminal
    )
    if plan.stored_apps:
        terminal.line(f"  the checkpoints of {counted(len(plan.stored_apps), 'app')}")
    terminal.line("  this account's indexes, which the next command builds again")
    terminal.flush()
    sys.stdout.flush()


def _print_some(lines: list[str], terminal: Terminal) -> None:
    for line in lines[:_MAX_LINES_LISTED]:
        terminal.line("  ", line)
    if len(lines) > _MAX_LINES_LISTED:
        terminal.line(f"  and {len(lines) - _MAX_LINES_LISTED:,} more")


def _app_name(app: AppKey) -> str:
    partition_key, app_id = app
    if not partition_key:
        return app_id
    return f"{app_id} in partition {partition_key}"


def _ask() -> bool:
    """Ask whether to go on. The end of standard input means no."""
    print("This cannot be undone. Erase? [y/N] ", end="", file=sys.stderr, flush=True)
    reply = "" if sys.stdin is None else sys.stdin.readline()
    if not (reply.endswith("\n") and sys.stdin.isatty()):  # No terminal has echoed the line's end.
        print(file=sys.stderr)
    return reply.strip().lower() in ("y", "yes")


def _summary(result: Erasure) -> str:
    if not result.is_done:
        return "Nothing was erased. Answer y, or pass --yes."
    if result.is_empty:
        return "Nothing was erased." if result.gaps else "Found nothing to erase."
    summary = (
        f"Erased {counted(len(result.apps), 'app')}: {counted(result.spans.total(), 'span')} in "
        f"{counted(len(result.spans), 'file')}"
    )
    if result.stored_apps:
        summary += f", and the checkpoints of {counted(len(result.stored_apps), 'app')}"
    if result.gaps:
        return f"{summary}. The erasure is incomplete."
    return f"{summary}."


def _as_json(result: Erasure) -> dict[str, Any]:
    def ids(app: AppKey) -> dict[str, Any]:
        return {"partition_key": app[0], "app_id": app[1]}

    return {
        "done": result.is_done,
        "apps": [
            ids(app) | {"in_database": app in result.stored_apps} for app in sorted(result.apps)
        ],
        "shared_apps": [ids(app) for app in sorted(result.shared_apps)],
        "files": [{"path": name, "spans": count} for name, count in result.spans.items()],
        "warnings": result.warnings,
    }
