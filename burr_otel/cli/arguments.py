"""This module defines the commands of `burr-otel` and their options, and parses a command line.

Each `add_...` function adds a group of options to a command's parser. The table `_COMMANDS` says
which groups each command has.
"""

from __future__ import annotations

import os
from argparse import Action, ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import NamedTuple

from burr_otel.analysis.search import SORTS
from burr_otel.analysis.statistics import GROUPINGS
from burr_otel.cli import parsers
from burr_otel.cli.filter_options import add_filters
from burr_otel.cli.replay_options import (
    add_case_options,
    add_experiment_options,
    add_fork_options,
    add_replay_options,
)
from burr_otel.cli.source_options import (
    add_database_options,
    add_source_options,
    default_traces_for_help,
)
from burr_otel.setup.configure import default_traces_file

_AGENT_HELP = "module:name of a Graph, or of a function that returns one or an unbuilt builder"


def _add_demo_options(command: ArgumentParser) -> None:
    help_text = f"the file to write its spans to (default: {default_traces_for_help()})"
    command.add_argument("--traces", metavar="FILE", action="append", help=help_text)


def _add_runs_options(command: ArgumentParser) -> None:
    command.add_argument(
        "--sort", choices=SORTS, help="put the highest first (default: the oldest first)"
    )


def _add_stats_options(command: ArgumentParser) -> None:
    command.add_argument(
        "--by",
        choices=GROUPINGS,
        default="action",
        help="what each row stands for (default: %(default)s)",
    )


def _add_show_options(command: ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--steps",
        metavar="N:M",
        type=parsers.step_range,
        help="show only these steps, both ends included",
    )
    add("--errors", action="store_true", help="show only the steps that failed")
    add("--hide", metavar="KEY", action="append", default=[], help="a key or pointer to leave out")
    add("--calls", action="store_true", help="show each call with its prompt and its answer")
    add("--chat", action="store_true", help="show the transcript of the longest list of messages")
    add("--chat-key", metavar="KEY", help="show the transcript of the list at this key or pointer")
    add("-f", "--follow", action="store_true", help="keep showing new steps, until Ctrl-C")


def _add_full(command: ArgumentParser) -> None:
    command.add_argument("--full", action="store_true", help="do not fold long values")


def _add_other_partition(command: ArgumentParser) -> None:
    command.add_argument("--other-partition", metavar="KEY", help="the second app's partition key")


def _add_state_options(command: ArgumentParser) -> None:
    command.add_argument("--at", metavar="N", type=int, help="a sequence id (default: the last)")


def _add_output(command: ArgumentParser) -> None:
    command.add_argument("-o", "--output", metavar="FILE", required=True, help="the file to write")


def _add_against(command: ArgumentParser) -> None:
    help_text = "open on the comparison with this app, which need not be related"
    command.add_argument("--against", dest="other", metavar="APP", help=help_text)


def _add_page_command_options(command: ArgumentParser) -> None:
    help_text = "Nothing is imported or opened. Without these, the pages use $AGENT and $DB."
    add = command.add_argument_group(
        "for the commands that the pages offer", help_text
    ).add_argument
    add("--agent", help=_AGENT_HELP)
    add("--db", metavar="PATH", help="the SQLite file with the checkpoints")
    add("--table", help="the persister's table_name")


def _add_port(command: ArgumentParser) -> None:
    help_text = (
        f"0 picks a free one (default: {parsers.DEFAULT_PORT}, or a free one if that is taken)"
    )
    command.add_argument("--port", metavar="N", type=parsers.port, help=help_text)


class _StoreOnce(Action):
    """Stores an option's value, and refuses a second one, which would silently replace it."""

    def __call__(
        self, parser: ArgumentParser, options: Namespace, value: object, flag: str | None = None
    ) -> None:
        if getattr(options, self.dest) is not None:
            parser.error(f"{flag} may be given only once")
        setattr(options, self.dest, value)


def _add_erase_options(command: ArgumentParser) -> None:
    add = command.add_argument_group("what to erase").add_argument
    help_text = "every app of this partition, such as one user's"
    add("--partition", metavar="KEY", action=_StoreOnce, help=help_text)
    help_text = "one app; add --partition if several partitions have the id"
    add("--app", metavar="ID", action=_StoreOnce, help=help_text)
    help_text = "the apps with no step since this time, such as 90d or 2026-03-01"
    add("--idle-since", metavar="TIME", type=parsers.moment, help=help_text)
    command.add_argument("-y", "--yes", action="store_true", help="do not ask first")
    help_text = "rewrite a large SQLite file too, though agents' saves may time out meanwhile"
    command.add_argument("--vacuum", action="store_true", help=help_text)

    add = command.add_argument_group("where the spans are").add_argument
    help_text = f"a file or a folder; may be repeated (default: {default_traces_for_help()})"
    add("--traces", metavar="PATH", action="append", help=help_text)
    help_text = "a Jaeger that has the spans too; it cannot delete them, so the exit status is 3"
    add("--jaeger", metavar="URL", type=parsers.url, help=help_text)


def _check_erase_options(parser: ArgumentParser, options: Namespace) -> None:
    has_names = options.partition is not None or options.app is not None
    if has_names == (options.idle_since is not None):
        parser.error("erase takes either --partition KEY, --app ID or --idle-since TIME")


class _Command(NamedTuple):
    usage: str
    """The command's name, followed by its positional arguments."""
    summary: str
    option_groups: list[Callable[[ArgumentParser], None]]


_COMMANDS = [
    _Command(
        "demo",
        "run a scripted agent, fork it, and read it back from its spans",
        [_add_demo_options],
    ),
    _Command(
        "runs",
        "list the apps in the traces, or find some",
        [_add_runs_options, add_filters, add_source_options],
    ),
    _Command(
        "stats",
        "count steps, errors, times, tokens and cost",
        [_add_stats_options, add_filters, add_source_options],
    ),
    _Command(
        "show APP",
        "show an app's turns: steps, why each ran, diffs, errors",
        [_add_show_options, _add_full, add_source_options],
    ),
    _Command(
        "lineage APP", "show the fork tree that an app belongs to", [_add_full, add_source_options]
    ),
    _Command(
        "diff APP OTHER",
        "show where two apps parted, and how they differ",
        [_add_other_partition, _add_full, add_source_options],
    ),
    _Command(
        "blame APP KEY",
        "list every step that changed a key or a JSON pointer",
        [_add_full, add_source_options],
    ),
    _Command(
        "state APP",
        "show the state after a step, from spans or from checkpoints",
        [_add_state_options, _add_full, add_source_options, add_database_options],
    ),
    _Command(
        "export APP", "write the spans of an app and its family", [_add_output, add_source_options]
    ),
    _Command(
        "report APP",
        "write one self-contained HTML page",
        [
            _add_output,
            _add_against,
            _add_other_partition,
            add_source_options,
            _add_page_command_options,
        ],
    ),
    _Command(
        "ui",
        "serve the viewer on loopback, until Ctrl-C",
        [_add_port, add_source_options, _add_page_command_options],
    ),
    _Command(
        "replay AGENT",
        "check recorded steps against the current code, with no external call",
        [add_replay_options, add_filters, add_source_options, add_database_options],
    ),
    _Command(
        "case APP",
        "save a conversation, or one step, as a test",
        [add_case_options, _add_output, add_source_options, add_database_options],
    ),
    _Command(
        "fork AGENT APP",
        "fork an app with other values, and run the fork live",
        [add_fork_options, add_source_options],
    ),
    _Command(
        "experiment AGENT",
        "run conversations again with the current code, and compare their scores",
        [add_experiment_options, add_filters, add_source_options, add_database_options],
    ),
    _Command(
        "erase",
        "remove a user's apps, one app or the idle ones from trace files and checkpoints",
        [_add_erase_options, add_database_options],
    ),
]


def _add_common_options(command: ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="answer in JSON")
    command.add_argument(
        "--jaeger-ui",
        metavar="URL",
        type=parsers.url,
        default=os.environ.get("BURR_OTEL_JAEGER_UI") or None,
        help=f"where links point (default: --jaeger, or {parsers.DEFAULT_JAEGER})",
    )


def _build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="burr-otel",
        description="See what a stateful agent did, and why, from its traces.",
        epilog="Exit status: 0 answered, 1 error, 2 bad usage, 3 answered but incomplete, "
        "4 a replay found a change, or an experiment found the agent worse.",
    )
    parser.add_argument("--version", action="version", version=version("burr-otel"))
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for usage, summary, option_groups in _COMMANDS:
        name, *positionals = usage.split()
        command = subparsers.add_parser(name, help=summary, description=summary)
        # Code that all commands share reads these options, even if the command lacks them.
        command.set_defaults(
            app=None, other=None, apps=[], jaeger=None, db=None, full=False, follow=False
        )
        for positional in positionals:
            help_text = _AGENT_HELP if positional == "AGENT" else None
            command.add_argument(positional.lower(), metavar=positional, help=help_text)
        _add_common_options(command)
        for add_options in option_groups:
            add_options(command)
    return parser


def parse(argv: Sequence[str] | None) -> Namespace:
    """Return the options in `argv`, or in the process's arguments if it is None.

    Raises:
        SystemExit: The usage is wrong (status 2), or `--help` or `--version` was given.
    """
    parser = _build_parser()
    options, leftovers = parser.parse_known_args(argv)
    if options.command in ("replay", "experiment"):
        # App ids may follow the options, but argparse takes a positional list only in one piece.
        apps = [word for word in leftovers if not (word.startswith("-") or os.path.isfile(word))]
        options.apps = [*options.apps, *apps]
        leftovers = [word for word in leftovers if word not in apps]
    if options.command == "replay":
        if options.accept and not options.case:
            parser.error("--accept is for --case")
        if options.case and options.apps:
            parser.error("--case takes no app: a case holds its own recording")
    if options.command == "case" and options.at is not None and (options.check or options.chat_key):
        parser.error("--check and --chat-key are for a whole conversation, so leave out --at")
    if options.command == "show" and options.calls and (options.chat or options.chat_key):
        parser.error("--calls shows steps, so it cannot be used with --chat")
    if options.command == "erase":
        _check_erase_options(parser, options)
    # A shell expands `--traces *.json` to several paths, and all but the first are left over.
    if options.traces and all(map(os.path.exists, leftovers)):
        options.traces = [*options.traces, *leftovers]
    elif leftovers:
        parser.error(f"unrecognized arguments: {' '.join(leftovers)}")
    elif options.command != "erase":  # That command can do without the default file.
        options.traces = [default_traces_file()]
    if options.command == "demo" and len(options.traces) > 1:
        parser.error("the demo writes one traces file")
    return options
