"""This module builds the parser from the table of commands, and parses a command line."""

from __future__ import annotations

import os
import sys
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence
from importlib.metadata import version

from burr_otel.cli import parsers
from burr_otel.cli.command_table import COMMANDS, POSITIONALS, Command
from burr_otel.cli.help_text import PROGRAM, Example, example_section, paragraphs
from burr_otel.setup.configure import default_traces_file

_DESCRIPTION = (
    "See what a stateful agent did, and why, from its traces.",
    "An app is one conversation with your agent, and most commands take its app id as APP. They "
    "read the file that `burr_otel.configure()` writes, unless you pass --traces or --jaeger.",
)
_EXIT_STATUSES = (
    "The exit status is 0 for an answer, 1 for an error, 2 for bad usage and 3 for an incomplete "
    "answer. It is 4 if a replay found a change, or an experiment found the agent worse."
)
_FIRST_STEPS = [
    Example("Run a scripted agent, which writes some traces. It needs no API key.", "demo"),
    Example("List the conversations in the traces, with their app ids.", "runs"),
    Example("Show the steps of one. Put an id from that list in place of APP.", "show APP"),
    Example("See the options of a command, with examples.", "show --help"),
]


def _add_common_options(command: ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="answer in JSON")
    command.add_argument(
        "--jaeger-ui",
        metavar="URL",
        type=parsers.url,
        default=os.environ.get("BURR_OTEL_JAEGER_UI") or None,
        help="the Jaeger that links in the answer lead to "
        f"(default: $BURR_OTEL_JAEGER_UI, --jaeger or {parsers.DEFAULT_JAEGER})",
    )


def _build_parser() -> ArgumentParser:
    first_steps = example_section("to start", _FIRST_STEPS)
    parser = ArgumentParser(
        prog=PROGRAM,
        description=paragraphs(*_DESCRIPTION),
        epilog=f"{paragraphs(_EXIT_STATUSES)}\n\n{first_steps}",
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=version("burr-otel"))
    subparsers = parser.add_subparsers(
        title="commands", dest="command", required=True, metavar="COMMAND"
    )
    for definition in COMMANDS:
        command = subparsers.add_parser(
            definition.name,
            help=definition.summary,
            usage=_usage(definition),
            description=paragraphs(definition.description),
            epilog=example_section("examples", definition.examples),
            formatter_class=RawDescriptionHelpFormatter,
        )
        # Code that all commands share reads these options, even if the command lacks them.
        command.set_defaults(
            app=None, other=None, apps=[], jaeger=None, db=None, full=False, follow=False
        )
        for name in definition.positionals:
            command.add_argument(name.lower(), metavar=name, help=POSITIONALS[name])
        for add_options in definition.option_groups:
            add_options(command)
        _add_common_options(command)
    return parser


def _usage(command: Command) -> str:
    """Return a usage line that leaves out the optional flags, which would bury the rest."""
    words = [PROGRAM, command.name, *command.positionals, command.more_usage, "[options]"]
    return " ".join(filter(None, words))


def _check_erase_options(parser: ArgumentParser, options: Namespace) -> None:
    has_names = options.partition is not None or options.app is not None
    if has_names == (options.idle_since is not None):
        parser.error("erase takes either --partition KEY, --app ID or --idle-since TIME")


def parse(argv: Sequence[str] | None) -> Namespace:
    """Return the options in `argv`, or in the process's arguments if it is None.

    Raises:
        SystemExit: The usage is wrong (status 2), or `--help` or `--version` was given.
    """
    parser = _build_parser()
    if argv is None:
        argv = sys.argv[1:]
    if not argv:
        parser.exit(2, parser.format_help())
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
