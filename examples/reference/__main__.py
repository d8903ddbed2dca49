import argparse
import shlex
import sys
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

import burr_otel
from burr_core.persistence import SQLitePersister
from examples.reference.fleet import run_fleet
from examples.reference.planted import COMMANDS

parser = argparse.ArgumentParser(
    prog="python -m examples.reference",
    description="Run a fleet of help-desk conversations, and keep their traces and checkpoints.",
)
parser.add_argument("--folder", type=Path, default=Path("fleet"), help="default: %(default)s")
parser.add_argument("--conversations", type=int, default=200, help="default: %(default)s")
parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
parser.add_argument("--plant", action="store_true", help="run a release that has bugs to find")
options = parser.parse_args()

traces, database = options.folder / "traces.jsonl", options.folder / "checkpoints.db"
if options.conversations < 2:
    parser.error("--conversations must be 2 or more, since the second is the one that is forked.")
if traces.exists() or database.exists():
    sys.exit(f"{options.folder} holds a fleet already. Remove it, or name another with --folder.")
options.folder.mkdir(parents=True, exist_ok=True)

provider = burr_otel.configure("help-desk", traces_file=traces)
console = Console(stderr=True)
with (
    SQLitePersister(database, compact=True) as store,
    Progress(console=console, transient=True, disable=not console.is_terminal) as bar,
):
    store.initialize()
    task = bar.add_task("Conversations", total=options.conversations)
    hooks = [burr_otel.OTelHook("help desk")]
    planted = run_fleet(
        store, hooks, options.conversations, options.seed, lambda: bar.advance(task), options.plant
    )
provider.force_flush()

command = Path(sys.executable).with_name("burr-otel")
if command.is_relative_to(Path.cwd()):
    command = command.relative_to(Path.cwd())
print(f"The traces are in {traces}, and the checkpoints in {database}. Try:\n")
print(f"  export BURR_OTEL_TRACES_FILE={shlex.quote(str(traces))}")
questions = "runs --top-level", "show c001", "diff c001 c001-fork", "stats", "show c001 --chat"
finding = [f"{COMMANDS[what]}  # {what}: {app_id}" for what, app_id in planted.items()]
for question in finding or questions:
    print(f"  {shlex.quote(str(command))} {question}")
agent = f"examples.reference.releases:{'buggy' if options.plant else 'current'}"
print(f"  {shlex.quote(str(command))} ui --agent {agent} --db {shlex.quote(str(database))}")
