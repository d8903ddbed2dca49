"""The command line's grammar."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace, _ArgumentGroup
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any

from burr_otel.analysis.filters import FILTERS
from burr_otel.analysis.search import SORTS
from burr_otel.analysis.statistics import GROUPINGS
from burr_otel.cli import parsers
from burr_otel.reading import jaeger
from burr_otel.reading.checkpoints import DEFAULT_TABLE
from burr_otel.setup.configure import default_traces_file


def _sources(command: ArgumentParser) -> None:
    group = command.add_argument_group("where the spans are")
    add, either = group.add_argument, group.add_mutually_exclusive_group().add_argument
    either(
        "--traces",
        metavar="PATH",
        action="append",
        help=f"a file, a folder or -; may be repeated (default: {_default_for_help()})",
    )
    add("--no-index", action="store_true", help="read the files whole, and keep no index of them")
    either("--jaeger", metavar="URL", type=parsers.url, help="read from Jaeger")
    add("--service", help="with --jaeger: search only this service")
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
        type=parsers.up_to(3650, float),
        help=f"with --jaeger: how far back (default: {jaeger.DEFAULT_DAYS:g}, or to --since)",
    )
    add(
        "--limit",
        type=parsers.up_to(100_000, int),
        help=f"with --jaeger: traces a search (default: {jaeger.DEFAULT_LIMIT})",
    )
    _add_filter(group, "partition")


def _default_for_help() -> str:
    return default_traces_file().replace("%", "%%")


def _filters(command: ArgumentParser) -> None:
    group = command.add_argument_group("filters", "An app is kept if all of them hold.")
    for name in FILTERS:
        if name != "partition":  # Every command that reads spans has it, as a source option.
            _add_filter(group, name)


def _add_filter(group: _ArgumentGroup, name: str) -> None:
    """Add the flag of the filter that `analysis/filters.py` defines under `name`."""
    definition = FILTERS[name]
    flag = "--" + name.replace("_", "-")
    if definition.is_switch:
        group.add_argument(flag, action="store_true", help=definition.help)
        return
    settings: dict[str, Any] = {}
    if definition.is_repeatable:
        settings.update(action="append")
    if definition.is_value_optional:
        settings.update(nargs="?", const=True)
    if definition.choices:
        settings.update(choices=definition.choices)
    parse_value = parsers.argument_type(definition.parse)
    group.add_argument(
        flag, metavar=definition.metavar, type=parse_value, help=definition.help, **settings
    )


def _database(command: ArgumentParser, required: bool = False) -> None:
    add = command.add_argument_group("where the checkpoints are").add_argument
    add("--db", metavar="PATH_OR_URL", required=required, help="a SQLite file, or postgresql://...")
    add("--table", default=DEFAULT_TABLE, help="the persister's table_name (default: %(default)s)")


def _demo(command: ArgumentParser) -> None:
    words = f"where its spans go (default: {_default_for_help()})"
    command.add_argument("--traces", metavar="FILE", action="append", help=words)


def _runs(command: ArgumentParser) -> None:
    command.add_argument("--sort", choices=SORTS, help="the most first (default: the oldest first)")


def _stats(command: ArgumentParser) -> None:
    command.add_argument("--by", choices=GROUPINGS, default="action", help="default: %(default)s")


def _show(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--steps", metavar="N:M", type=parsers.step_range, help="only these, both ends included")
    add("--errors", action="store_true", help="only the steps that failed")
    add("--hide", metavar="KEY", action="append", default=[], help="a key or pointer to leave out")
    add("--chat", action="store_true", help="the transcript of the longest list of messages")
    add("--chat-key", metavar="KEY", help="the transcript of the list at this key or pointer")
    add("-f", "--follow", action="store_true", help="go on with new steps, until Ctrl-C")


def _full(command: ArgumentParser) -> None:
    command.add_argument("--full", action="store_true", help="do not fold long values")


def _other_partition(command: ArgumentParser) -> None:
    command.add_argument("--other-partition", metavar="KEY", help="the second app's partition key")


def _at(command: ArgumentParser) -> None:
    command.add_argument("--at", metavar="N", type=int, help="a sequence id (default: the last)")


def _output(command: ArgumentParser) -> None:
    command.add_argument("-o", "--output", metavar="FILE", required=True)


def _against(command: ArgumentParser) -> None:
    words = "open on the comparison with this app, which need not be of the family"
    command.add_argument("--against", dest="other", metavar="APP", help=words)


def _in_commands(command: ArgumentParser) -> None:
    words = "Nothing is imported or opened. Without these, the pages use $AGENT and $DB."
    add = command.add_argument_group("for the commands that the pages offer", words).add_argument
    add("--agent", help=_AGENT)
    add("--db", metavar="PATH", help="the SQLite file with the checkpoints")
    add("--table", help="the persister's table_name")


def _port(command: ArgumentParser) -> None:
    words = f"0 picks a free one (default: {parsers.DEFAULT_PORT}, or a free one if that is taken)"
    command.add_argument("--port", metavar="N", type=parsers.port, help=words)


def _replay(command: ArgumentParser) -> None:
    add = command.add_argument
    add("apps", metavar="APP", nargs="*", help="default: all that pass the filters")
    words = "run this action again; may be repeated"
    add("--run", metavar="ACTION", action="append", default=[], help=words)
    add(
        "--case",
        metavar="FILE",
        nargs="+",
        action="extend",
        help="run saved cases, and read no spans",
    )
    add("--accept", action="store_true", help="make today's outcome the one that a case expects")
    words = "let side effects outside @trace(external=True) functions really happen"
    add("--no-guard", dest="guard", action="store_false", help=words)


def _case(command: ArgumentParser) -> None:
    command.add_argument("--at", metavar="N", type=int, required=True, help="a sequence id")
    command.add_argument(
        "--full", action="store_true", help="keep long keys that it did not declare"
    )
    words = "with --db: the agent, for the classes in the state and the rules of its hook"
    command.add_argument("--agent", help=words)


def _fork(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--at", metavar="N", type=int, required=True, help="go on from the state after this step")
    add("--as", metavar="NEW_ID", dest="new_id", required=True, help="the fork's app id")
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    add(
        "--set",
        metavar="KEY=JSON",
        type=parsers.assignment,
        **several,
        help="a value for the state",
    )
    add("--halt-before", metavar="ACTION", action="append", default=[], help="stop there for good")
    add("--turns", metavar="N", type=parsers.count, default=0, help="feed it N more recorded turns")
    add(
        "--max-steps", metavar="N", type=parsers.count, default=100, help="in a turn (default: 100)"
    )
    _database(command, required=True)


_AGENT = "module:name of a Graph, or of a function that returns one or an unbuilt builder"

_COMMANDS: dict[str, tuple[str, list[Callable[[ArgumentParser], None]]]] = {
    "demo": ("run a scripted agent, fork it, and read it back from its spans", [_demo]),
    "runs": ("list the apps in the traces, or find some", [_runs, _filters, _sources]),
    "stats": ("steps, errors, times, tokens and cost", [_stats, _filters, _sources]),
    "show APP": ("an app's turns: steps, why each ran, diffs, errors", [_show, _full, _sources]),
    "lineage APP": ("the fork tree that an app belongs to", [_full, _sources]),
    "diff APP OTHER": (
        "where two apps parted, and how they differ",
        [_other_partition, _full, _sources],
    ),
    "blame APP KEY": ("every step that changed a key or a JSON pointer", [_full, _sources]),
    "state APP": (
        "the state after a step, from spans or from checkpoints",
        [_at, _full, _sources, _database],
    ),
    "export APP": ("write the spans of an app and its family", [_output, _sources]),
    "report APP": (
        "write one self-contained HTML page",
        [_output, _against, _other_partition, _sources, _in_commands],
    ),
    "ui": ("serve the viewer on loopback, until Ctrl-C", [_port, _sources, _in_commands]),
    "replay AGENT": (
        "hold recorded steps against today's code, with no external call",
        [_replay, _filters, _sources, _database],
    ),
    "case APP": ("save one step as a test", [_case, _output, _sources, _database]),
    "fork AGENT APP": ("fork with other values, and run it live", [_fork, _sources]),
}


def _parser() -> ArgumentParser:
    top = ArgumentParser(
        prog="burr-otel",
        description="See what a stateful agent did, and why, from its traces.",
        epilog="Exit status: 0 answered, 1 error, 2 bad usage, 3 answered but incomplete, "
        "4 a replay found a change.",
    )
    top.add_argument("--version", action="version", version=version("burr-otel"))
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for usage, (summary, parts) in _COMMANDS.items():
        name, *positionals = usage.split()
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(app=None, other=None, jaeger=None, db=None, full=False, follow=False)
        command.set_defaults(apps=[])
        for positional in positionals:
            command.add_argument(
                positional.lower(),
                metavar=positional,
                help=_AGENT if positional == "AGENT" else None,
            )
        command.add_argument("--json", action="store_true", help="answer in JSON")
        command.add_argument(
            "--jaeger-ui",
            metavar="URL",
            type=parsers.url,
            default=os.environ.get("BURR_OTEL_JAEGER_UI") or None,
            help=f"where links point (default: --jaeger, or {parsers.DEFAULT_JAEGER})",
        )
        for add_part in parts:
            add_part(command)
    return top


def parse(argv: Sequence[str] | None) -> Namespace:
    """Exits with status 2 on bad usage."""
    parser = _parser()
    options, others = parser.parse_known_args(argv)
    if options.command == "replay":
        # Apps may follow the options, and argparse takes a list only in one piece.
        apps = [word for word in others if word[:1] != "-" and not os.path.isfile(word)]
        options.apps, others = [*options.apps, *apps], [w for w in others if w not in apps]
        if options.accept and not options.case:
            parser.error("--accept is for --case")
        if options.case and options.apps:
            parser.error("--case takes no app: a case holds its own step")
    if others and not (options.traces and all(map(os.path.exists, others))):
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    # The others are what a shell made of `--traces *.json`.
    options.traces = [*options.traces, *others] if options.traces else [default_traces_file()]
    if options.command == "demo" and options.traces[1:]:
        parser.error("the demo writes one traces file")
    return options
