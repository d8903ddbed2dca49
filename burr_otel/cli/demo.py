"""The demo: run, pause, fail, resume and fork an agent, then read it back from its spans."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import sqlite3
import sys
from typing import Any

from burr_core import Application, ApplicationBuilder
from burr_core.persistence import SQLitePersister
from burr_otel import OTelHook, configure
from burr_otel.analysis import History, compare
from burr_otel.cli import demo_agent
from burr_otel.cli.trace_commands import Answer
from burr_otel.reading import TraceError, read_file
from burr_otel.setup.components import otlp_endpoint
from burr_otel.setup.configure import default_traces_file
from burr_otel.views import as_json, turns
from burr_otel.views.terminal import Terminal
from burr_otel.views.text import JaegerUrls

DATABASE = "burr-demo.db"


def answer(traces_file: str, urls: JaegerUrls) -> Answer:
    try:
        history, run_id, fork_id = play(traces_file)
    except sqlite3.Error as error:
        raise TraceError(f"The demo cannot use {DATABASE} in this folder: {error}") from None
    return Answer(
        lambda out: present(out, urls, history, run_id, fork_id, traces_file),
        lambda: {
            "run": as_json.show(history.app(run_id)),
            "fork": as_json.show(history.app(fork_id)),
        },
    )


def play(traces_file: str) -> tuple[History, str, str]:
    """Run the story, and return its traces with the app ids of the run and the fork."""
    provider: Any = configure("burr-otel-demo", traces_file=traces_file)
    run_id = f"ticket-{os.urandom(3).hex()}"
    fork_id, hook = f"{run_id}-strict", OTelHook("support")

    with SQLitePersister(DATABASE) as store:
        store.initialize()

        def build(app_id: str, **fork: Any) -> Application[Any]:
            """Each turn starts from the database, as a new process would."""
            return (
                ApplicationBuilder[Any]()
                .with_graph(demo_agent.support_graph())
                .with_identifiers(app_id=app_id)
                .initialize_from(store, True, demo_agent.INITIAL_STATE, "classify", **fork)
                .with_state_persister(store)
                .with_hooks(hook)
                .build()
            )

        build(run_id).run(
            halt_before=["approve"], inputs={"message": "Order A-1042 leaks. Refund, please."}
        )
        with contextlib.suppress(ConnectionError):
            build(run_id).run(inputs={"approver": "support lead", "payments_up": False})
        build(run_id).run()
        build(
            fork_id,
            fork_from_app_id=run_id,
            fork_from_sequence_id=1,
            override_state_values={"refund_window_days": 7},
        ).run()

    provider.force_flush()
    history = History(read_file(traces_file)) if os.path.exists(traces_file) else None
    if history is None or not {("", run_id), ("", fork_id)} <= history.apps.keys():
        raise TraceError(
            f"The demo's spans did not reach {traces_file}. Is sampling or OTEL_SDK_DISABLED set?"
        )
    return history, run_id, fork_id


def present(
    out: Terminal, urls: JaegerUrls, history: History, run_id: str, fork_id: str, traces_file: str
) -> None:
    run, fork = history.app(run_id), history.app(fork_id)

    def heading(words: str) -> None:
        out.line()
        out.line((words, "bold underline"))

    out.line("A support agent handles a refund. Its model is a script, not an LLM.")
    out.line(f"Checkpoints are in {DATABASE}. All below is read back from {traces_file}.")
    if otlp_endpoint():
        heading("In Jaeger")
        out.line("the run           ", urls.trace(run.turns[0].trace_id))
        out.line("the fork's step   ", urls.step(fork.steps[0]))
    heading(f"It pauses for approval, fails, and is resumed: burr-otel show {run_id}")
    turns.show(out, run)
    heading(f"A fork with a shorter refund window: burr-otel show {fork_id}")
    turns.show(out, fork)
    heading(f"What that changed: burr-otel diff {run_id} {fork_id}")
    out.diff(compare(run, fork))
    heading("In a browser")
    out.line("`report` writes the viewer's pages as one file. With the ui extra, `ui` serves them.")
    heading("Try next")
    command = os.path.relpath(sys.argv[0]) if sys.argv[0].endswith("burr-otel") else "burr-otel"
    command = "burr-otel" if shutil.which("burr-otel") else command
    source = "" if traces_file == default_traces_file() else f" --traces {shlex.quote(traces_file)}"
    agent = f"{demo_agent.__name__}:support_graph"
    for question in (
        "runs --error",
        f"show {run_id} --chat",
        f"blame {fork_id} refund_window_days",
        f"report {run_id} -o report.html",
        f"replay {agent} --run check_policy --run reply",
        f"case {run_id} --at 2 -o eligible.json",
        f"fork {agent} {run_id} --at 1 --set refund_window_days=3 --as {run_id}-3 --db {DATABASE}",
    ):
        out.line(f"  {shlex.quote(command)} {question}{source}")
