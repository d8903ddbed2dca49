"""Runs the `burr-otel` command: picks the subcommand, prints its answer, and reports errors.

Reading traces creates many objects and little garbage, so searching for garbage would double a
command's time. `run_and_exit` therefore turns the garbage collector off, and the commands that
run for long or run the user's code turn it on again.
"""

from __future__ import annotations

import contextlib
import gc
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from types import ModuleType

from burr_core.errors import BurrError
from burr_core.visibility.external import refuse_until_exit
from burr_otel.cli import arguments, demo, parsers, trace_commands
from burr_otel.cli.answer import FAILED, INTERRUPTED, SUCCESS, Answer, print_answer
from burr_otel.cli.follower import Follower
from burr_otel.cli.invocation import Invocation
from burr_otel.cli.source import Source
from burr_otel.reading.index import IndexUnavailable
from burr_otel.views.terminal import Terminal
from burr_otel.views.text import JaegerUrls


def run_and_exit() -> None:
    """Run the `burr-otel` command with the process's arguments, and exit."""
    gc.freeze()
    gc.disable()
    command = sys.argv[1] if len(sys.argv) > 1 else None
    if command in ("replay", "fork"):
        from burr_otel.replay.guard import guard_until_exit

        # A thread that a replayed action started may outlive the replay. So external calls and
        # other side effects stay blocked until the process ends.
        if command == "replay":  # A fork does this itself, unless all of its calls are live.
            refuse_until_exit()
        with guard_until_exit():
            status = main()
    else:
        status = main()
    gc.freeze()  # Python collects garbage at exit, and this makes it skip all that was read.
    raise SystemExit(status)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `burr-otel` command, and return its exit status.

    Args:
        argv: The arguments after the program's name. The default is the process's own.

    Raises:
        SystemExit: The arguments are invalid, or they ask for `--help` or `--version`.
    """
    options = arguments.parse(argv)
    jaeger_ui = options.jaeger_ui or options.jaeger
    urls = JaegerUrls(jaeger_ui or parsers.DEFAULT_JAEGER, is_configured=bool(jaeger_ui))
    errors = Terminal(urls, stderr=True)
    try:
        return _run(options, urls, errors)
    except BrokenPipeError:
        # The reader has closed the pipe, as `| head` does. Python flushes standard output at exit,
        # which would fail again if it still led to the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return SUCCESS
    except (ValueError, OSError, BurrError, IndexUnavailable) as error:
        errors.line(("error: ", "bold red"), _error_message(error))
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED


def _error_message(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error)


def _run(options: Namespace, urls: JaegerUrls, errors: Terminal) -> int:
    """Run the subcommand that `options` names, print its answer, and return its exit status."""
    out = Terminal(urls, folds=not options.full)
    # The first four cases need no existing traces.
    if options.command == "demo":
        answer = demo.run_demo(options.traces[0], urls)
    elif options.command == "erase":
        answer = _load_erase_command().run_erase(options, out, errors)
    elif options.command == "state" and options.db is not None:
        answer = trace_commands.stored_state(options)
    elif options.command == "replay" and options.case:
        answer = _load_replay_commands().replay_cases(options)
    else:
        warn = _warning_printer(errors)
        with contextlib.closing(Source(options, warn)) as source:
            invocation = Invocation(options, source, urls, warn)
            if options.command == "ui":
                _load_viewer_commands().serve(invocation)
                return SUCCESS
            if options.follow:
                Follower(invocation, out, errors).run_forever()
            answer = _answer_from_traces(invocation)
    print_answer(answer, out, errors, as_json=options.json)
    return answer.exit_status


def _answer_from_traces(invocation: Invocation) -> Answer:
    """Read the traces, run the subcommand, and add what the traces lack to the answer's gaps."""
    source = invocation.source
    source.refresh()
    for warning in source.archive.warnings:
        invocation.warn(warning)
    command = _find_command(invocation.options.command)
    answer = command(invocation)
    return answer._replace(gaps=[*source.archive.gaps, *answer.gaps])


def _find_command(name: str) -> Callable[[Invocation], Answer]:
    command: Callable[[Invocation], Answer]
    if name in trace_commands.COMMANDS:
        command = trace_commands.COMMANDS[name]
    elif name == "report":
        command = _load_viewer_commands().report
    else:
        command = _load_replay_commands().COMMANDS[name]
    return command


def _load_replay_commands() -> ModuleType:
    from burr_otel.cli import replay_commands  # The other commands start sooner without it.

    gc.enable()  # The user's code may make any amount of garbage.
    return replay_commands


def _load_erase_command() -> ModuleType:
    from burr_otel.cli import erase_command  # The other commands start sooner without it.

    return erase_command


def _load_viewer_commands() -> ModuleType:
    from burr_otel.cli import viewer_commands  # It imports Jinja, which is slow.

    # A server runs for long, so it needs the collector. Most of what it reads stays in use, so
    # rare collections are enough.
    gc.set_threshold(100_000)
    gc.enable()
    return viewer_commands


def _warning_printer(errors: Terminal) -> Callable[[str], None]:
    """Return a function that prints each distinct warning to `errors` once."""
    printed: set[str] = set()

    def warn(warning: str) -> None:
        if warning not in printed:
            printed.add(warning)
            errors.line(("warning: ", "yellow"), warning)

    return warn
