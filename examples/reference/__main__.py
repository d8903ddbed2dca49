"""Runs a fleet of conversations, and suggests some commands with which to explore it."""

import argparse
import asyncio
import shlex
import sys
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

import burr_otel
from burr_core.persistence import AsyncSQLitePersister
from examples.reference import mock_model, planted, tools
from examples.reference.fleet import run_fleet

COMMANDS = ["runs --top-level", "show {0}", "diff {0} {0}-fork", "stats", "show {0} --chat"]


def parse_options():
    parser = argparse.ArgumentParser(
        prog="python -m examples.reference",
        description="Run a fleet of help-desk conversations, and keep its traces and checkpoints.",
    )
    parser.add_argument("--folder", type=Path, default=Path("fleet"), help="default: %(default)s")
    parser.add_argument("--conversations", type=int, default=200, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    parser.add_argument("--plant", action="store_true", help="run a release that has bugs to find")
    parser.add_argument("--release", metavar="VERSION", help="the service.version of the spans")
    parser.add_argument("--feedback", action="store_true", help="let the students give stars")
    parser.add_argument(
        "--first", type=int, default=0, help="the first conversation's number, for a second fleet"
    )
    options = parser.parse_args()
    if options.conversations < 2:
        parser.error("--conversations must be 2 or more, since the second is forked.")
    if options.first < 0 or options.first % 20:
        parser.error("--first must be a multiple of 20, such as 1000.")
    return options


async def play(options, database):
    """Run the fleet under a progress bar, and return the ids of the planted conversations."""
    console = Console(stderr=True)
    async with AsyncSQLitePersister(database, compact=True) as store:
        await store.initialize()
        with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
            task = bar.add_task("Conversations", total=options.conversations)
            return await run_fleet(
                store,
                hooks=[burr_otel.OTelHook("help desk")],
                conversations=options.conversations,
                seed=options.seed,
                on_each=lambda: bar.advance(task),
                plant=options.plant,
                first=options.first,
                is_rated=options.feedback,
            )


def print_counts():
    usage = mock_model.usage()
    print(
        f"The mock model counted {usage['calls']:,} calls, {usage['input_tokens']:,} input tokens "
        f"and {usage['output_tokens']:,} output tokens. "
        f"The mock bank made {len(tools.bank.payments):,} payments."
    )


def print_commands(traces, database, planted_ids, forked_id):
    program = Path(sys.executable).with_name("burr-otel")
    if program.is_relative_to(Path.cwd()):
        program = program.relative_to(Path.cwd())
    if planted_ids:
        release = "buggy"
        commands = [
            f"{planted.COMMANDS[problem]}  # {problem}: {app_id}"
            for problem, app_id in planted_ids.items()
        ]
    else:
        release = "current"
        commands = [command.format(forked_id) for command in COMMANDS]
    ui = f"ui --agent examples.reference.releases:{release} --db {shlex.quote(str(database))}"

    print(f"The traces are in {traces}, and the checkpoints in {database}. Try:\n")
    print(f"  export BURR_OTEL_TRACES_FILE={shlex.quote(str(traces))}")
    for command in [*commands, ui]:
        print(f"  {shlex.quote(str(program))} {command}")


def main():
    options = parse_options()
    traces = options.folder / "traces.jsonl"
    database = options.folder / "checkpoints.db"
    if traces.exists() or database.exists():
        sys.exit(
            f"{options.folder} holds a fleet already. Remove it, or name another with --folder."
        )
    options.folder.mkdir(parents=True, exist_ok=True)

    provider = burr_otel.configure("help-desk", service_version=options.release, traces_file=traces)
    planted_ids = asyncio.run(play(options, database))
    provider.force_flush()

    print_counts()
    print_commands(traces, database, planted_ids, forked_id=f"c{options.first + 1:03}")


if __name__ == "__main__":
    main()
