"""This module defines the options that say where a command's spans and checkpoints are."""

from __future__ import annotations

from argparse import ArgumentParser

from burr_otel.cli import parsers
from burr_otel.reading import jaeger
from burr_otel.reading.checkpoints import DEFAULT_TABLE
from burr_otel.setup.configure import default_traces_file


def add_source_options(command: ArgumentParser) -> None:
    """Add the options that name trace files or a Jaeger server."""
    group = command.add_argument_group("where the spans are")
    files_or_jaeger = group.add_mutually_exclusive_group()
    add = group.add_argument
    files_or_jaeger.add_argument(
        "--traces",
        metavar="PATH",
        action="append",
        help="a file, a folder, or - for standard input; may be repeated "
        f"(default: {default_traces_for_help()})",
    )
    add("--no-index", action="store_true", help="read all spans into memory, and keep no index")
    files_or_jaeger.add_argument(
        "--jaeger", metavar="URL", type=parsers.url, help="read from this Jaeger instead of files"
    )
    add(
        "--header",
        metavar="'NAME: VALUE'",
        type=parsers.header,
        action="append",
        default=[],
        help="with --jaeger: send this header; may be repeated",
    )
    add(
        "--days",
        type=parsers.positive_up_to(parsers.MAX_DAYS, float),
        help=f"with --jaeger: how many days back to search (default: {jaeger.DEFAULT_DAYS:g}, or "
        "more if a filter on time needs it)",
    )
    add(
        "--limit",
        type=parsers.positive_up_to(100_000, int),
        help=f"with --jaeger: traces per request (default: {jaeger.DEFAULT_LIMIT})",
    )


def add_app_options(command: ArgumentParser) -> None:
    """Add the options that say which app is meant, for a command that takes one app id."""
    add = command.add_argument_group("if several apps have the id APP").add_argument
    add("--service", metavar="NAME", help="take the one that this service ran")
    add("--partition", metavar="KEY", help="take the one with this partition key")


def default_traces_for_help() -> str:
    """Return the default traces file, as it must be written in a help text."""
    return default_traces_file().replace("%", "%%")  # argparse formats a help text with `%`.


def add_database_options(command: ArgumentParser, required: bool = False) -> None:
    """Add the options that name a store of checkpoints."""
    add = command.add_argument_group("where the checkpoints are").add_argument
    add("--db", metavar="PATH_OR_URL", required=required, help="a SQLite file, or postgresql://...")
    add("--table", default=DEFAULT_TABLE, help="the persister's table_name (default: %(default)s)")
