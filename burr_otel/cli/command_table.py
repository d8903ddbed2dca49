"""This module lists the commands of `burr-otel`, each with its options and its help.

The examples use the actions and the state keys of the demo's agent, so that a test can run them.
"""

from __future__ import annotations

from argparse import ArgumentParser
from collections.abc import Callable
from dataclasses import dataclass

from burr_otel.cli.command_options import (
    AGENT_HELP,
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
from burr_otel.cli.help_text import Example
from burr_otel.cli.replay_options import (
    add_case_options,
    add_experiment_options,
    add_fork_options,
    add_replay_options,
)
from burr_otel.cli.source_options import add_app_options, add_database_options, add_source_options

POSITIONALS = {
    "AGENT": AGENT_HELP,
    "APP": "the app id of a conversation, as `burr-otel runs` lists it",
    "OTHER": "the app id to compare it with, such as that of a fork",
    "KEY": "a state key, or a JSON pointer into the state, such as /order/price",
}
"""The help of each required positional argument, by its name."""


@dataclass(frozen=True, kw_only=True)
class Command:
    """The arguments and the help of one command."""

    name: str
    positionals: tuple[str, ...] = ()
    """The command's required positional arguments, which are keys of `POSITIONALS`."""
    more_usage: str = ""
    """What its usage line shows after those, such as the options that it requires."""
    option_groups: list[Callable[[ArgumentParser], None]]
    """The functions that add its options to its parser."""
    summary: str
    """The command's line in the list of commands."""
    description: str
    examples: list[Example]


COMMANDS = [
    Command(
        name="demo",
        option_groups=[add_demo_options],
        summary="run a scripted agent, and see what its traces show",
        description=(
            "Run a small support agent that pauses, fails, resumes and is forked, and show what "
            "its traces say. It needs no API key and no server. It writes a traces file, and its "
            "checkpoints go to burr-demo.db in the current folder."
        ),
        examples=[
            Example("Make some traces to try the other commands on.", "demo"),
            Example("Write the spans to another file.", "demo --traces demo.jsonl"),
        ],
    ),
    Command(
        name="runs",
        option_groups=[add_runs_options, add_filters, add_source_options],
        summary="list the apps in the traces, or find some",
        description=(
            "List the apps in the traces, one in each row. An app is one conversation, and the "
            "first column has the id that other commands take as APP."
        ),
        examples=[
            Example(
                "Find the conversations of the last two hours in which something failed.",
                "runs --error --since 2h",
            ),
            Example(
                "Find conversations by a value in their last state.",
                "runs --where 'order.price > 40'",
            ),
            Example(
                "Find those that mention a refund, with the slowest turn first.",
                "runs --text refund --sort slowest",
            ),
        ],
    ),
    Command(
        name="stats",
        option_groups=[add_stats_options, add_filters, add_source_options],
        summary="count steps, errors, times, tokens and cost",
        description=(
            "Add up the steps, errors, times, tokens and cost of the apps that pass the filters. "
            "To estimate cost from list prices, install burr-otel[prices]."
        ),
        examples=[
            Example("See which actions are slow or fail.", "stats"),
            Example(
                "See the tokens and the cost of each model in the last week.",
                "stats --by model --since 7d",
            ),
        ],
    ),
    Command(
        name="show",
        positionals=("APP",),
        option_groups=[add_show_options, add_full, add_app_options, add_source_options],
        summary="show each step of an app, and what it changed",
        description=(
            "Show each step of an app: why it ran, what it changed in the state, and any error. "
            "The steps are grouped into turns, and a turn is one call of a method such as run(). "
            "In the changes, + is an added value, ~ a changed one and - a removed one."
        ),
        examples=[
            Example("Show every step.", "show ticket-1"),
            Example("Read the conversation as a chat.", "show ticket-1 --chat"),
            Example(
                "Show steps 0 to 2 with their prompts and answers.",
                "show ticket-1 --steps 0:2 --calls",
            ),
        ],
    ),
    Command(
        name="lineage",
        positionals=("APP",),
        option_groups=[add_full, add_app_options, add_source_options],
        summary="show the tree of forks that an app belongs to",
        description=(
            "Show the tree of forks that an app belongs to. A fork is an app that starts from a "
            "step of another. Each is shown with that step and the values that it overrode."
        ),
        examples=[
            Example(
                "See where a conversation came from, and what was forked from it.",
                "lineage ticket-1",
            )
        ],
    ),
    Command(
        name="diff",
        positionals=("APP", "OTHER"),
        option_groups=[add_other_partition, add_full, add_app_options, add_source_options],
        summary="show where two apps diverge, and how they differ",
        description=(
            "Compare two apps, such as a conversation and its fork. The answer shows where they "
            "diverge, the first step at which they differ, and how their final states differ."
        ),
        examples=[
            Example("Compare a conversation with its fork.", "diff ticket-1 ticket-1-strict")
        ],
    ),
    Command(
        name="blame",
        positionals=("APP", "KEY"),
        option_groups=[add_full, add_app_options, add_source_options],
        summary="list the steps that changed a value in the state",
        description=(
            "List every change to one value in an app's state, with the step that made it. For a "
            "fork, this includes the steps that it inherited."
        ),
        examples=[
            Example("Find the step that set the key eligible.", "blame ticket-1 eligible"),
            Example("Follow one value inside a key.", "blame ticket-1 /order/price"),
        ],
    ),
    Command(
        name="state",
        positionals=("APP",),
        option_groups=[
            add_state_options,
            add_full,
            add_app_options,
            add_source_options,
            add_database_options,
        ],
        summary="show an app's state after a step",
        description=(
            "Show an app's state after a step, rebuilt from its spans. With --db, the state comes "
            "from the checkpoint instead, and includes any secrets that the spans hide."
        ),
        examples=[
            Example("Show the state after step 2.", "state ticket-1 --at 2"),
            Example("Print the last state as JSON.", "state ticket-1 --json"),
            Example(
                "Read the last checkpoint, with nothing redacted.",
                "state ticket-1 --db checkpoints.db",
            ),
        ],
    ),
    Command(
        name="export",
        positionals=("APP",),
        more_usage="-o FILE",
        option_groups=[add_output, add_app_options, add_source_options],
        summary="write the spans of an app and its relatives to a file",
        description=(
            "Write the spans of an app, its ancestors, their forks and their children as OTLP JSON "
            "lines, which --traces can read. A FILE that ends in .gz is compressed, and - means "
            "standard output."
        ),
        examples=[
            Example(
                "Save one conversation, to attach it to a bug report.",
                "export ticket-1 -o ticket-1.jsonl",
            ),
            Example(
                "Keep a compressed copy before Jaeger drops it.",
                "export ticket-1 --jaeger http://localhost:16686 -o kept.jsonl.gz",
            ),
        ],
    ),
    Command(
        name="report",
        positionals=("APP",),
        more_usage="-o FILE",
        option_groups=[
            add_output,
            add_against,
            add_other_partition,
            add_app_options,
            add_source_options,
            add_page_command_options,
        ],
        summary="write one app as an HTML file that needs no server",
        description=(
            "Write the viewer's pages for an app and its relatives into one HTML file, which opens "
            "in a browser without a server. The file holds their values, which may be personal "
            "data."
        ),
        examples=[
            Example("Write a page to send to a colleague.", "report ticket-1 -o report.html"),
            Example(
                "Write a page that opens on the comparison with another app.",
                "report ticket-1 --against ticket-1-strict -o comparison.html",
            ),
        ],
    ),
    Command(
        name="ui",
        option_groups=[add_ui_options, add_source_options, add_page_command_options],
        summary="browse the traces in a web browser",
        description=(
            "Serve the viewer to a browser on this machine, and print its URL. It shows new spans "
            "as they arrive, until you press Ctrl-C. It needs burr-otel[ui]."
        ),
        examples=[
            Example("Browse the default traces file.", "ui"),
            Example(
                "Browse a folder of trace files, on a port of your choice.",
                "ui --traces traces/ --port 8000",
            ),
            Example(
                "Browse what one service has sent to Jaeger.",
                "ui --jaeger http://localhost:16686 --service support",
            ),
        ],
    ),
    Command(
        name="replay",
        positionals=("AGENT",),
        more_usage="[APP ...]",
        option_groups=[add_replay_options, add_filters, add_source_options, add_database_options],
        summary="check recorded steps against the current code",
        description=(
            "Check whether the current code does what the recorded steps did. Without --run or "
            "--case, no action runs, and only the choice of each next action is checked. Calls to "
            "models and to external functions, which are those marked @trace(external=True), are "
            "not made but get their recorded answers."
        ),
        examples=[
            Example(
                "Run every recorded step again, with the graph in support.py.",
                "replay support:graph --run '*'",
            ),
            Example(
                "Run one action again, in one conversation.",
                "replay support:graph ticket-1 --run check_policy",
            ),
            Example(
                "Run a test that the command case has saved.",
                "replay support:graph --case refund.json",
            ),
        ],
    ),
    Command(
        name="case",
        positionals=("APP",),
        more_usage="-o FILE",
        option_groups=[
            add_case_options,
            add_output,
            add_app_options,
            add_source_options,
            add_database_options,
        ],
        summary="save a conversation, or one step, as a test",
        description=(
            "Save a conversation, or one of its steps, as a JSON file with its inputs, its "
            "recorded calls and its outcome. That file runs as a test, with no network, in "
            "`burr-otel replay AGENT --case FILE`."
        ),
        examples=[
            Example(
                "Save a whole conversation, and check a state key after each turn.",
                "case ticket-1 --check eligible -o refund.json",
            ),
            Example("Save only step 2.", "case ticket-1 --at 2 -o policy.json"),
        ],
    ),
    Command(
        name="fork",
        positionals=("AGENT", "APP"),
        more_usage="(--at N | --before N) --db PATH_OR_URL",
        option_groups=[add_fork_options, add_app_options, add_source_options],
        summary="run a conversation again from one of its steps",
        description=(
            "Start a new app in the database from one of APP's steps, finish that turn with the "
            "current code, and compare the two. Calls get their recorded answers, and only new "
            "model calls are really made. Any other side effect, such as a new call of an external "
            "function (one marked @trace(external=True)), stops the fork unless an option allows "
            "it."
        ),
        examples=[
            Example(
                "Run step 2 and the rest of its turn again, with the graph in support.py.",
                "fork support:graph ticket-1 --before 2 --db checkpoints.db",
            ),
            Example(
                "Go on after step 1 with another value in the state.",
                "fork support:graph ticket-1 --at 1 --db checkpoints.db \\\n"
                "    --set refund_window_days=60",
            ),
            Example(
                "Really call find_order, instead of using its recorded answer.",
                "fork support:graph ticket-1 --at 0 --db checkpoints.db \\\n    --live find_order",
            ),
        ],
    ),
    Command(
        name="experiment",
        positionals=("AGENT",),
        more_usage="[APP ...]",
        option_groups=[
            add_experiment_options,
            add_filters,
            add_source_options,
            add_database_options,
        ],
        summary="run whole conversations again, and compare scores",
        description=(
            "Run recorded conversations again with the current code, and compare the scores of the "
            "old and the new runs. Calls get their recorded answers, and only new model calls are "
            "really made, up to --max-calls. Any other side effect, such as a new call of an "
            "external function (one marked @trace(external=True)), stops that conversation unless "
            "an option allows it."
        ),
        examples=[
            Example(
                "Run the graph in support.py, and score it with a function in scores.py.",
                "experiment support:graph --score scores:is_polite",
            ),
            Example(
                "Run the conversations of the last week, and save both runs for the viewer.",
                "experiment support:graph --since 7d --max-calls 100 -o results.jsonl",
            ),
        ],
    ),
    Command(
        name="erase",
        more_usage="(--partition KEY | --app ID | --idle-since TIME)",
        option_groups=[add_erase_options, add_database_options],
        summary="remove apps from trace files and checkpoints",
        description=(
            "Remove one user's apps, one app or the idle apps from the trace files and, with --db, "
            "from the checkpoints. This cannot be undone, so the command first shows what it would "
            "remove, and asks."
        ),
        examples=[
            Example(
                "Remove every conversation of the user whose partition key is user-42.",
                "erase --partition user-42 --db checkpoints.db",
            ),
            Example("Remove one app.", "erase --app ticket-1-strict --db checkpoints.db"),
            Example(
                "Remove the conversations that have been idle for 90 days.",
                "erase --idle-since 90d --db checkpoints.db",
            ),
        ],
    ),
]
