"""Implements `burr-otel demo`, which runs a small support agent and then shows its traces.

The agent handles a refund. It pauses for approval, fails, and is resumed. Then it is forked: a
second app starts from one of its checkpoints, with one value changed. All that the demo prints
about the two apps is read back from their spans.
"""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import sqlite3
import sys
from typing import Any, NamedTuple

from burr_core import Application, ApplicationBuilder
from burr_core.persistence import SQLitePersister
from burr_otel import OTelHook, configure
from burr_otel.analysis import App, History, compare
from burr_otel.cli import demo_agent
from burr_otel.cli.answer import Answer
from burr_otel.reading import TraceError, read_file
from burr_otel.setup.components import otlp_endpoint
from burr_otel.setup.configure import default_traces_file
from burr_otel.views import as_json, turns
from burr_otel.views.terminal import Terminal
from burr_otel.views.text import JaegerUrls

DATABASE = "burr-demo.db"


class _DemoApps(NamedTuple):
    original: App
    fork: App


def run_demo(traces_file: str, urls: JaegerUrls) -> Answer:
    """Run the agent and its fork, and return a tour of their traces.

    Raises:
        TraceError: The database cannot be used, or the spans did not reach `traces_file`.
    """
    provider: Any = configure("burr-otel-demo", traces_file=traces_file)
    # The id is random, so that the demo can run again with the same database.
    original_id = f"ticket-{os.urandom(3).hex()}"
    fork_id = f"{original_id}-strict"
    try:
        _run_agent(original_id, fork_id)
    except sqlite3.Error as error:
        raise TraceError(f"The demo cannot use {DATABASE} in this folder: {error}") from None
    provider.force_flush()
    apps = _read_apps(traces_file, original_id, fork_id)
    return Answer(
        lambda out: _print_tour(out, urls, apps, traces_file),
        lambda: {"run": as_json.show(apps.original), "fork": as_json.show(apps.fork)},
    )


def _run_agent(original_id: str, fork_id: str) -> None:
    hook = OTelHook("support")
    with SQLitePersister(DATABASE) as store:
        store.initialize()

        def load(app_id: str, **fork_options: Any) -> Application[Any]:
            """Build the app from its last checkpoint, as a new process would."""
            return (
                ApplicationBuilder[Any]()
                .with_graph(demo_agent.support_graph())
                .with_identifiers(app_id=app_id)
                .initialize_from(
                    store,
                    resume_at_next_action=True,
                    default_state=demo_agent.INITIAL_STATE,
                    default_entrypoint="classify",
                    **fork_options,
                )
                .with_state_persister(store)
                .with_hooks(hook)
                .build()
            )

        # The customer writes, and the agent pauses for approval.
        load(original_id).run(
            halt_before=["approve"], inputs={"message": "Order A-1042 leaks. Refund, please."}
        )
        # The refund is approved, but the payment service is down.
        with contextlib.suppress(ConnectionError):
            load(original_id).run(inputs={"approver": "support lead", "payments_up": False})
        # The agent resumes at the step that failed.
        load(original_id).run()
        # The fork starts just before the policy check, with a shorter refund window.
        load(
            fork_id,
            fork_from_app_id=original_id,
            fork_from_sequence_id=1,
            override_state_values={"refund_window_days": 7},
        ).run()


def _read_apps(traces_file: str, original_id: str, fork_id: str) -> _DemoApps:
    if os.path.exists(traces_file):
        history = History(read_file(traces_file))
        # Apps are keyed by partition key and app id. The demo's partition key is empty.
        if ("", original_id) in history.apps and ("", fork_id) in history.apps:
            return _DemoApps(history.app(original_id), history.app(fork_id))
    raise TraceError(
        f"The demo's spans did not reach {traces_file}. Is sampling or OTEL_SDK_DISABLED set?"
    )


def _print_tour(out: Terminal, urls: JaegerUrls, apps: _DemoApps, traces_file: str) -> None:
    original, fork = apps

    def heading(title: str) -> None:
        out.line()
        out.line((title, "bold underline"))

    out.line("A support agent handles a refund. Its model is a script, not an LLM.")
    out.line(f"Its checkpoints are in {DATABASE}. Everything below is read from {traces_file}.")
    if otlp_endpoint():
        heading("In Jaeger")
        out.line("the first turn         ", urls.trace(original.turns[0].trace_id))
        out.line("the fork's first step  ", urls.step(fork.steps[0]))

    heading(f"The agent pauses for approval, fails, and resumes: burr-otel show {original.app_id}")
    turns.show(out, original)
    heading(f"A fork runs with a shorter refund window: burr-otel show {fork.app_id}")
    turns.show(out, fork)
    heading(f"The outcomes differ: burr-otel diff {original.app_id} {fork.app_id}")
    out.diff(compare(original, fork))

    heading("In a browser")
    out.line("`burr-otel report` writes the viewer's pages into one HTML file.")
    out.line("`burr-otel ui` serves them, if the ui extra is installed.")
    heading("Try next")
    for command in _suggested_commands(original.app_id, fork.app_id, traces_file):
        out.line(f"  {command}")


def _suggested_commands(app_id: str, fork_id: str, traces_file: str) -> list[str]:
    """Return command lines that the user can paste into a shell after the demo."""
    agent = f"{demo_agent.__name__}:support_graph"
    subcommands = [
        "runs --error",
        f"show {app_id} --chat",
        f"blame {fork_id} refund_window_days",
        f"report {app_id} -o report.html",
        f"replay {agent} --run check_policy --run reply",
        f"case {app_id} --at 2 -o eligible.json",
        f"fork {agent} {app_id} --at 1 --set refund_window_days=3 --as {app_id}-3 --db {DATABASE}"
        " --live scripted_model",
    ]
    traces_option = ""
    if traces_file != default_traces_file():
        traces_option = f" --traces {shlex.quote(traces_file)}"
    program = shlex.quote(_program_name())
    return [f"{program} {subcommand}{traces_option}" for subcommand in subcommands]


def _program_name() -> str:
    """Return "burr-otel", or the path that started this program if it is not on PATH."""
    if sys.argv[0].endswith("burr-otel") and not shutil.which("burr-otel"):
        return os.path.relpath(sys.argv[0])
    return "burr-otel"
