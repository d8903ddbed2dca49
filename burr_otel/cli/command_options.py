"""This module defines the options of the commands that do not run the user's code."""

from __future__ import annotations

from argparse import Action, ArgumentParser, Namespace

from burr_otel.analysis.search import SORTS
from burr_otel.analysis.statistics import GROUPINGS
from burr_otel.cli import parsers
from burr_otel.cli.source_options import default_traces_for_help

AGENT_HELP = (
    "your agent, as module:name. It is a Graph, or a function that returns a Graph or an unbuilt "
    "ApplicationBuilder"
)


def add_demo_options(command: ArgumentParser) -> None:
    """Add the options of `demo`."""
    help_text = f"the file to write its spans to (default: {default_traces_for_help()})"
    command.add_argument("--traces", metavar="FILE", action="append", help=help_text)


def add_runs_options(command: ArgumentParser) -> None:
    """Add the options of `runs`."""
    command.add_argument(
        "--sort",
        choices=SORTS,
        help="put the latest or the highest first (default: the oldest first)",
    )


def add_stats_options(command: ArgumentParser) -> None:
    """Add the options of `stats`."""
    command.add_argument(
        "--by",
        choices=GROUPINGS,
        default="action",
        help="what each row stands for (default: %(default)s)",
    )


def add_show_options(command: ArgumentParser) -> None:
    """Add the options of `show`."""
    add = command.add_argument
    add(
        "--steps",
        metavar="N:M",
        type=parsers.step_range,
        help="show only these steps, both ends included",
    )
    add("--errors", action="store_true", help="show only the steps that failed")
    help_text = "leave out the changes to this state key or JSON pointer; may be repeated"
    add("--hide", metavar="KEY", action="append", default=[], help=help_text)
    add("--calls", action="store_true", help="show each call with its prompt and its answer")
    add("--chat", action="store_true", help="show the transcript of the longest list of messages")
    add("--chat-key", metavar="KEY", help="show the transcript of the list at this key or pointer")
    add("-f", "--follow", action="store_true", help="keep showing new steps, until Ctrl-C")


def add_full(command: ArgumentParser) -> None:
    """Add `--full`, for a command that prints values."""
    command.add_argument("--full", action="store_true", help="do not shorten long values")


def add_other_partition(command: ArgumentParser) -> None:
    """Add `--other-partition`, for a command that takes a second app."""
    command.add_argument("--other-partition", metavar="KEY", help="the second app's partition key")


def add_state_options(command: ArgumentParser) -> None:
    """Add the options of `state`."""
    help_text = "the step's number, as `show` prints it (default: the last step)"
    command.add_argument("--at", metavar="N", type=int, help=help_text)


def add_output(command: ArgumentParser) -> None:
    """Add `--output`, for a command that must write a file."""
    command.add_argument("-o", "--output", metavar="FILE", required=True, help="the file to write")


def add_against(command: ArgumentParser) -> None:
    """Add `--against`, for `report`."""
    help_text = "open on the comparison with this app, which need not be related"
    command.add_argument("--against", dest="other", metavar="APP", help=help_text)


def add_page_command_options(command: ArgumentParser) -> None:
    """Add the options that fill in the commands which the viewer's pages offer for copying."""
    help_text = "Nothing is imported or opened. Without these, the pages use $AGENT and $DB."
    add = command.add_argument_group(
        "for the commands that the pages offer", help_text
    ).add_argument
    add("--agent", help=AGENT_HELP)
    add("--db", metavar="PATH", help="the SQLite file with the checkpoints")
    add("--table", help="the persister's table_name")


def add_ui_options(command: ArgumentParser) -> None:
    """Add the options of `ui`."""
    help_text = (
        "the port to listen on, or 0 for any free one "
        f"(default: {parsers.DEFAULT_PORT}, or a free one if that is taken)"
    )
    command.add_argument("--port", metavar="N", type=parsers.port, help=help_text)
    help_text = "start with the list of the apps that this service ran"
    command.add_argument("--service", metavar="NAME", help=help_text)
    help_text = "start with the list of the apps that have this partition key"
    command.add_argument("--partition", metavar="KEY", help=help_text)


class _StoreOnce(Action):
    """Stores an option's value, and refuses a second one, which would silently replace it."""

    def __call__(
        self, parser: ArgumentParser, options: Namespace, value: object, flag: str | None = None
    ) -> None:
        if getattr(options, self.dest) is not None:
            parser.error(f"{flag} may be given only once")
        setattr(options, self.dest, value)


def add_erase_options(command: ArgumentParser) -> None:
    """Add the options of `erase`."""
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
