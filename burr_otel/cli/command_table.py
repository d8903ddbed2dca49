"""This module lists the commands of `burr-otel`, each with its options and its help."""

from __future__ import annotations

from argparse import ArgumentParser
from collections.abc import Callable
from typing import NamedTuple

from burr_otel.cli.command_options import (
    add_against,
    add_demo_options,
    add_erase_options,
    add_full,
    add_other_partition,
    add_output,
    add_page_command_options,
    add_runs_options,
    add_show_options,
    add_state_options,
    add_stats_options,
    add_ui_options,
)
from burr_otel.cli.filter_options import add_filters
from burr_otel.cli.replay_options import (
    add_case_options,
    add_experiment_options,
    add_fork_options,
    add_replay_options,
)
from burr_otel.cli.source_options import add_app_options, add_database_options, add_source_options


class Command(NamedTuple):
    usage: str
    """The command's name, followed by its positional arguments."""
    summary: str
    option_groups: list[Callable[[ArgumentParser], None]]


COMMANDS = [
    Command(
        "demo", "run a scripted agent, fork it, and read it back from its spans", [add_demo_options]
    ),
    Command(
        "runs",
        "list the apps in the traces, or find some",
        [add_runs_options, add_filters, add_source_options],
    ),
    Command(
        "stats",
        "count steps, errors, times, tokens and cost",
        [add_stats_options, add_filters, add_source_options],
    ),
    Command(
        "show APP",
        "show an app's turns: steps, why each ran, diffs, errors",
        [add_show_options, add_full, add_app_options, add_source_options],
    ),
    Command(
        "lineage APP",
        "show the fork tree that an app belongs to",
        [add_full, add_app_options, add_source_options],
    ),
    Command(
        "diff APP OTHER",
        "show where two apps parted, and how they differ",
        [add_other_partition, add_full, add_app_options, add_source_options],
    ),
    Command(
        "blame APP KEY",
        "list every step that changed a key or a JSON pointer",
        [add_full, add_app_options, add_source_options],
    ),
    Command(
        "state APP",
        "show the state after a step, from spans or from checkpoints",
        [add_state_options, add_full, add_app_options, add_source_options, add_database_options],
    ),
    Command(
        "export APP",
        "write the spans of an app and its family",
        [add_output, add_app_options, add_source_options],
    ),
    Command(
        "report APP",
        "write one self-contained HTML page",
        [
            add_output,
            add_against,
            add_other_partition,
            add_app_options,
            add_source_options,
            add_page_command_options,
        ],
    ),
    Command(
        "ui",
        "serve the viewer on loopback, until Ctrl-C",
        [add_ui_options, add_source_options, add_page_command_options],
    ),
    Command(
        "replay AGENT",
        "check recorded steps against the current code, with no external call",
        [add_replay_options, add_filters, add_source_options, add_database_options],
    ),
    Command(
        "case APP",
        "save a conversation, or one step, as a test",
        [add_case_options, add_output, add_app_options, add_source_options, add_database_options],
    ),
    Command(
        "fork AGENT APP",
        "run a conversation again from one of its steps",
        [add_fork_options, add_app_options, add_source_options],
    ),
    Command(
        "experiment AGENT",
        "run conversations again with the current code, and compare their scores",
        [add_experiment_options, add_filters, add_source_options, add_database_options],
    ),
    Command(
        "erase",
        "remove a user's apps, one app or the idle ones from trace files and checkpoints",
        [add_erase_options, add_database_options],
    ),
]
