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
from burr_otel.cli.help_text import PROGRAM, Example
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

    def command(arguments: str) -> None:
        out.line(("$ " + _command_line(arguments, traces_file), "bold"))

    def suggest(examples: list[Example]) -> None:
        for comment, arguments in examples:
            out.line((f"  # {comment}", "dim"))
            out.line(f"  {_command_line(arguments, traces_file)}")

    out.line("A support agent handles a refund. Its model is a script, not an LLM.")
    out.line(f"Its checkpoints are in {DATABASE}. Everything below is read from {traces_file}.")
    out.line(f"A conversation is called an app, and this one has the app id {original.app_id}.")
    if otlp_endpoint():
        heading("In Jaeger")
        out.line("the first turn         ", urls.trace(original.turns[0].trace_id))
        out.line("the fork's first step  ", urls.step(fork.steps[0]))

    heading("The agent pauses for approval, fails, and resumes")
    out.line("A turn is one call of run(). Each numbered step shows its action and why that ran.")
    out.line("Below it are the values that it added (+), changed (~) or removed (-) in the state.")
    command(f"show {original.app_id}")
    turns.show(out, original)
    heading("A fork runs with a shorter refund window")
    out.line("A fork is a new app that starts from a step of another.")
    command(f"show {fork.app_id}")
    turns.show(out, fork)
    heading("The outcomes differ")
    command(f"diff {original.app_id} {fork.app_id}")
    out.diff(compare(original, fork))

    heading("Try next")
    suggest(_next_commands(original.app_id, fork.app_id))
    heading("In a browser")
    suggest(_browser_commands(original.app_id))


def _next_commands(app_id: str, fork_id: str) -> list[Example]:
    agent = f"{demo_agent.__name__}:support_graph"
    return [
        Example("Find the conversations in which a step failed.", "runs --error"),
        Example("Read this one as a chat.", f"show {app_id} --chat"),
        Example(
            "See where the refund window of the fork came from.",
            f"blame {fork_id} refund_window_days",
        ),
        Example(
            "Check that two actions still do what was recorded. The model is not called.",
            f"replay {agent} --run check_policy --run reply",
        ),
        Example("Save step 2 as a test.", f"case {app_id} --at 2 -o eligible.json"),
        Example("Run that test.", f"replay {agent} --case eligible.json"),
        Example(
            "Fork with a window of 3 days, and compare the first turns. --live calls the model.",
            f"fork {agent} {app_id} --at 1 --set refund_window_days=3 --db {DATABASE}"
            " --live scripted_model",
        ),
    ]


def _browser_commands(app_id: str) -> list[Example]:
    return [
        Example(
            "Write the conversation and its forks into one HTML file, which you can then open.",
            f"report {app_id} -o report.html",
        ),
        Example("Browse all conversations, until Ctrl-C. This needs burr-otel[ui].", "ui"),
    ]


def _command_line(arguments: str, traces_file: str) -> str:
    """Return a command line that reads the demo's traces, and can be pasted into a shell."""
    line = f"{_program()} {arguments}"
    if traces_file != default_traces_file():
        line += f" --traces {shlex.quote(traces_file)}"
    return line


def _program() -> str:
    """Return "burr-otel", or the words that started this program if it is not on PATH."""
    if shutil.which(PROGRAM):
        return PROGRAM
    if sys.argv[0].endswith(PROGRAM):
        path = os.path.relpath(sys.argv[0])
        if not os.path.dirname(path):  # A shell would look for a bare name on PATH.
            path = os.path.join(os.curdir, path)
        return shlex.quote(path)
    return f"{shlex.quote(sys.executable)} -m burr_otel"
