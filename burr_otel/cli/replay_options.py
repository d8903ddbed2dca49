"""This module defines the options of the commands that may run the user's code."""

from __future__ import annotations

from argparse import ArgumentParser

from burr_otel.cli import parsers
from burr_otel.cli.source_options import add_database_options


def add_replay_options(command: ArgumentParser) -> None:
    """Add the options of `replay`."""
    add = command.add_argument
    add(
        "apps",
        metavar="APP",
        nargs="*",
        help="the ids of the apps to replay (default: all that pass the filters)",
    )
    help_text = "run this action again, or every action with '*'; may be repeated"
    add("--run", metavar="ACTION", action="append", default=[], help=help_text)
    add(
        "--case",
        metavar="FILE",
        nargs="+",
        action="extend",
        help="run saved cases or folders of them, and read no spans",
    )
    add("--accept", action="store_true", help="with --case: save the new outcome as expected")
    _add_ignore(command)
    _add_no_guard(command)


def _add_ignore(command: ArgumentParser) -> None:
    help_text = "a key or a JSON pointer whose differences do not count; may be repeated"
    command.add_argument("--ignore", metavar="POINTER", action="append", default=[], help=help_text)


def _add_no_guard(command: ArgumentParser) -> None:
    help_text = "let side effects outside @trace(external=True) functions really happen"
    command.add_argument("--no-guard", dest="guard", action="store_false", help=help_text)


def add_case_options(command: ArgumentParser) -> None:
    """Add the options of `case`."""
    command.add_argument(
        "--at", metavar="N", type=int, help="the step to save (default: the whole conversation)"
    )
    command.add_argument(
        "--check",
        metavar="KEY",
        action="append",
        default=[],
        help="a state key that a conversation's case checks after each turn; may be repeated",
    )
    help_text = "the key or pointer of the list with the replies (default: the most likely one)"
    command.add_argument("--chat-key", metavar="KEY", help=help_text)
    command.add_argument(
        "--full",
        action="store_true",
        help="with --at: keep the long values of keys that the action did not declare",
    )
    help_text = (
        "your agent, as module:name. It supplies the classes in the state, the rules of its hook "
        "for what to hide, and whether it runs on Apache Burr"
    )
    command.add_argument("--agent", help=help_text)


def add_fork_options(command: ArgumentParser) -> None:
    """Add the options of `fork`."""
    add = command.add_argument
    add_start = command.add_mutually_exclusive_group(required=True).add_argument
    add_start("--at", metavar="N", type=int, help="start from the state after this step")
    add_start("--before", metavar="N", type=int, help="start with this step, which may be 0")
    add(
        "--as",
        metavar="NEW_ID",
        dest="new_id",
        help="the fork's app id (default: a free one, such as APP-at-N)",
    )
    _add_set(command, "override a value in the fork's state")
    add(
        "--halt-before",
        metavar="ACTION",
        action="append",
        default=[],
        help="end the fork before this action; may be repeated",
    )
    add(
        "--turns",
        metavar="N",
        type=parsers.count,
        default=0,
        help="go on with the inputs of the next N recorded turns (default: 0)",
    )
    add(
        "--max-steps",
        metavar="N",
        type=parsers.count,
        help="the most steps per turn (default: 100 more than the recorded turn took)",
    )
    _add_call_options(command)
    add_database_options(command, required=True)


def _add_set(command: ArgumentParser, help_text: str) -> None:
    command.add_argument(
        "--set",
        metavar="KEY=JSON",
        type=parsers.assignment,
        nargs="+",
        action="extend",
        default=[],
        help=help_text,
    )


def _add_call_options(command: ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--live",
        metavar="NAME",
        action="append",
        default=[],
        help="make these calls for real, and never answer them from the record. NAME is an "
        "external function, a host name, 'models', or 'all', which also allows every other side "
        "effect; may be repeated",
    )
    add(
        "--answer",
        metavar="NAME=JSON",
        type=parsers.answer,
        action="append",
        default=[],
        help="what an external function returns if the record has no answer; may be repeated",
    )
    _add_no_guard(command)


def add_experiment_options(command: ArgumentParser) -> None:
    """Add the options of `experiment`."""
    add = command.add_argument
    help_text = "the ids of the apps to run again (default: all that pass the filters)"
    add("apps", metavar="APP", nargs="*", help=help_text)
    add(
        "--score",
        metavar="MODULE:FUNCTION",
        action="append",
        default=[],
        help="a function that takes a conversation and returns a bool or a number; may be repeated",
    )
    add(
        "--max-calls",
        metavar="N",
        type=parsers.count,
        default=500,
        help="the most live model calls, over all jobs (default: %(default)s)",
    )
    add(
        "--jobs",
        metavar="N",
        type=parsers.positive_up_to(256, int),
        default=4,
        help="how many processes run conversations (default: %(default)s)",
    )
    add("-o", "--output", metavar="FILE", help="save the results and both runs, for the viewer")
    _add_set(command, "override a value in the first state of each conversation")
    _add_ignore(command)
    _add_call_options(command)
