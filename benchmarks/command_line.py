"""The commands on the reference fleet, copied under new ids."""

import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import report
from tests.support import ROOT, environment

MEASURED_COMMAND = """
import sys
from burr_otel.cli import run_and_exit
try:
    run_and_exit()
finally:
    print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0], file=sys.stderr)
"""
FIRST_QUESTIONS = ["show k1-c002", "runs", "stats", "runs --text refund"]
ABOUT_ONE_APP = [
    "show k1-c000",
    "show k1-c000 --chat",
    "state k1-c000",
    "blame k1-c000 /order/currency",
    "lineage k1-c001",
    "diff k1-c001 k1-c001-fork",
]
SEARCHES = [
    "runs",
    "runs --error --since 7d --sort cost",
    "runs --text refund",
    "stats",
    "runs --where order.currency=='JPY'",
    "runs --ever amount>5000",
]


class Commands:
    """Runs `burr-otel` as an installed command runs: with its bytecode cached."""

    def __init__(self, folder):
        self._folder = folder
        self._variables = environment(
            BURR_OTEL_CACHE_DIR=folder / "cache",
            PYTHONPYCACHEPREFIX=folder / "bytecode",
            PYTHONDONTWRITEBYTECODE="",
        )

    def once(self, *arguments):
        """Its seconds, and its most memory in MB."""
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-c", MEASURED_COMMAND, *map(str, arguments)],
            cwd=ROOT,
            env=self._variables,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        assert done.returncode in (0, 3), done.stderr
        return time.perf_counter() - start, int(done.stderr.split()[-1]) / 1000

    def seconds(self, *arguments, rounds=5):
        return statistics.median(self.once(*arguments)[0] for _ in range(rounds))


def write_fleet(folder, *options):
    command = [sys.executable, "-m", "examples.reference", "--folder", folder, *options]
    subprocess.run(command, cwd=ROOT, env=environment(), check=True, stdout=subprocess.DEVNULL)
    return folder / "traces.jsonl"


def write_copies(source, target, spans):
    """Whole copies of a fleet, until there are this many spans. Returns how many there are."""
    text = source.read_text()
    each = len(re.findall(r'"startTimeUnixNano"', text))
    parts = re.split(
        r'(?<=Id":")[0-9a-f]{4}|(?<=_id","value":\{"stringValue":")[0-9a-f]{4}(?=[0-9a-f]{12})',
        text,
    )
    with target.open("w") as file:
        for number in range(copies := -(-spans // each)):
            renamed = f"{number:04x}".join(parts)
            file.write(re.sub(r'(?<="stringValue":")(?=c\d{3}[".-])', f"k{number}-", renamed))
    return copies * each


def seconds_to_parse(traces):
    """Return how long `json.loads` takes for all the lines of a file."""
    start = time.perf_counter()
    with traces.open("rb") as file:
        for line in file:
            json.loads(line)
    return time.perf_counter() - start


def index_megabytes(cache):
    return max(path.stat().st_size for path in (cache / "index").iterdir()) / 1e6


def command_line():
    """burr-otel on the reference fleet, copied under new ids"""
    with tempfile.TemporaryDirectory() as name:
        commands = Commands(folder := Path(name))
        fleet = write_fleet(folder / "fleet")
        commands.once("runs", "--traces", fleet)
        for size in (100_000, 1_000_000):
            traces = folder / "copies.jsonl"
            label = f"{write_copies(fleet, traces, size):,} spans"
            report(f"{label}: the file", traces.stat().st_size / 1e6, "MB")
            report(f"{label}: json.loads of every line", seconds_to_parse(traces), "s")
            for question in FIRST_QUESTIONS:
                shutil.rmtree(folder / "cache")
                seconds, memory = commands.once(*question.split(), "--traces", traces)
                report(f"{label}: first {question}", seconds, "s")
                report(f"{label}: most memory for that", memory, "MB")
                report(f"{label}: the index after that", index_megabytes(folder / "cache"), "MB")
            # Of the searches below, only this one still lacks its notes.
            seconds, _ = commands.once("runs", "--where", "amount>0", "--traces", traces)
            report(f"{label}: then the first runs --where", seconds, "s")
            report(f"{label}: start-up, as --version", commands.seconds("--version"), "s")
            for question in (*ABOUT_ONE_APP, *SEARCHES):
                rounds = 5 if question in ABOUT_ONE_APP or size == 100_000 else 1
                taken = commands.seconds(*question.split(), "--traces", traces, rounds=rounds)
                report(f"{label}: {question}", taken, "s")
