"""Runs a command: read the spans, ask the question, print the answer and what it lacks."""

from __future__ import annotations

import contextlib
import gc
import json
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from types import ModuleType

from burr_core.errors import BurrError
from burr_core.visibility.external import refuse_until_exit
from burr_otel.cli import arguments, demo, parsers, trace_commands
from burr_otel.cli.follower import Follower
from burr_otel.cli.source import Source
from burr_otel.cli.trace_commands import Answer, Asked
from burr_otel.reading.index import Unavailable
from burr_otel.views.terminal import Terminal
from burr_otel.views.text import JaegerUrls

FAILED, INCOMPLETE = 1, 3
_GAPS_LISTED = 20


def _replay_commands() -> ModuleType:
    from burr_otel.cli import replay_commands  # The other commands start sooner without it.

    gc.enable()  # a user's code may make any amount of garbage
    return replay_commands


def _viewer_commands() -> ModuleType:
    from burr_otel.cli import viewer_commands  # Jinja is slow to import.

    gc.set_threshold(100_000)  # a server lives long, but most of what it reads stays in use
    gc.enable()
    return viewer_commands


def _ask(asked: Asked) -> Answer:
    asked.source.refresh()
    for warning in asked.source.archive.warnings:
        asked.warn(warning)
    name = asked.options.command
    module = _viewer_commands if name == "report" else _replay_commands
    answer: Answer = (trace_commands.QUESTIONS.get(name) or getattr(module(), name))(asked)
    return answer._replace(gaps=[*asked.source.archive.gaps, *answer.gaps])


def _warner(errors: Terminal) -> Callable[[str], None]:
    told = set()

    def warn(warning: str) -> None:
        if warning not in told:
            told.add(warning)
            errors.line(("warning: ", "yellow"), warning)

    return warn


def _run(options: Namespace, urls: JaegerUrls, errors: Terminal) -> int:
    out, warn = Terminal(urls, folds=not options.full), _warner(errors)
    if options.command == "demo":
        answer = demo.answer(options.traces[0], urls)
    elif options.command == "state" and options.db is not None:
        answer = trace_commands.stored_state(options)
    elif options.command == "replay" and options.case:
        answer = _replay_commands().replay_cases(options)
    else:
        with contextlib.closing(Source(options, warn)) as source:
            asked = Asked(options, source, urls, warn)
            if options.command == "ui":
                _viewer_commands().serve(asked)
                return 0
            if options.follow:
                Follower(asked, out, errors).run()
            answer = _ask(asked)
    gaps = list(dict.fromkeys(answer.gaps))
    if options.json:
        data = answer.as_data() if options.command == "state" else answer.as_data() | {"gaps": gaps}
        print(json.dumps(data, indent=2 if sys.stdout.isatty() else None))
    else:
        answer.as_text(out)
        out.flush()
    sys.stdout.flush()
    for gap in gaps[:_GAPS_LISTED]:
        errors.line(("incomplete: ", "red"), gap)
    if len(gaps) > _GAPS_LISTED:
        errors.line(("incomplete: ", "red"), f"and {len(gaps) - _GAPS_LISTED:,} more.")
    return answer.status or (INCOMPLETE if gaps else 0)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `burr-otel` command with these arguments, and return its exit status."""
    options = arguments.parse(argv)
    urls = JaegerUrls(options.jaeger_ui or options.jaeger or parsers.DEFAULT_JAEGER)
    errors = Terminal(urls, stderr=True)
    try:
        return _run(options, urls, errors)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (ValueError, OSError, BurrError, Unavailable) as error:
        words = str(error)
        if isinstance(error, OSError) and error.filename:
            words = f"{error.filename}: {error.strerror}."
        errors.line(("error: ", "bold red"), words)
        return FAILED
    except KeyboardInterrupt:
        return 130


def run_and_exit() -> None:
    """Run the `burr-otel` command with the process's arguments, and exit."""
    gc.freeze()
    gc.disable()  # little that is read becomes garbage, and looking for it would double the time
    if sys.argv[1:2] == ["replay"]:
        from burr_otel.replay.guard import guard_until_exit

        refuse_until_exit()  # a thread that an action started may outlive the replay
        with guard_until_exit():
            status = main()
    else:
        status = main()
    gc.freeze()  # nor is there a need to look at exit
    raise SystemExit(status)
