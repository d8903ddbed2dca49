"""This module builds the parser from the table of commands, and parses a command line."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from importlib.metadata import version

from burr_otel.cli import parsers
from burr_otel.cli.command_options import AGENT_HELP
from burr_otel.cli.command_table import COMMANDS
from burr_otel.setup.configure import default_traces_file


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
    for usage, summary, option_groups in COMMANDS:
        name, *positionals = usage.split()
        command = subparsers.add_parser(name, help=summary, description=summary)
        # Code that all commands share reads these options, even if the command lacks them.
        command.set_defaults(
            app=None, other=None, apps=[], jaeger=None, db=None, full=False, follow=False
        )
        for positional in positionals:
            help_text = AGENT_HELP if positional == "AGENT" else None
            command.add_argument(positional.lower(), metavar=positional, help=help_text)
        _add_common_options(command)
        for add_options in option_groups:
            add_options(command)
    return parser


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
