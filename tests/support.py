"""Small apps, and the four ways to run a step."""

import asyncio
import inspect
import itertools
import json
import os
import socket
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import jsonpatch

import burr_core
from burr_core import ApplicationBuilder, action
from burr_core.action import streaming_action
from burr_core.persistence.async_wrapper import ThreadedPersister

ROOT = Path(__file__).parent.parent


@dataclass(frozen=True)
class Mode:
    name: str
    is_async: bool
    streams: bool

    def action(self, body, reads=(), writes=(), host=None):
        """An action of this mode that does `body(state)`."""

        def plain(state, payload=None):
            return body(state)

        async def coroutine(state, payload=None):
            await asyncio.sleep(0)
            return body(state)

        def generator(state, payload=None):
            yield {"item": 0}, None
            yield {}, body(state)

        async def async_generator(state, payload=None):
            yield {"item": 0}, None
            await asyncio.sleep(0)
            yield {}, body(state)

        if self.streams:
            decorate = host.streaming_action if host else streaming_action
            return decorate(list(reads), list(writes))(
                async_generator if self.is_async else generator
            )
        decorate = host.action if host else action
        return decorate(list(reads), list(writes))(coroutine if self.is_async else plain)

    def store(self, persister):
        return as_async(persister) if self.is_async else persister

    def build(self, builder):
        uses_async = builder.state_persister is not None and builder.state_persister.is_async()
        return asyncio.run(builder.abuild()) if uses_async else builder.build()

    def step(self, app, **inputs):
        """Take one step, and return the state."""
        name = app.get_next_action().name

        async def take():
            try:
                if not self.streams:
                    return (await app.astep(inputs))[2]
                return (await (await app.astream_result([name], inputs=inputs))[1].get())[1]
            except (KeyboardInterrupt, SystemExit, asyncio.CancelledError) as error:
                return error  # these would tear the loop down

        if not self.is_async:
            return (
                app.stream_result([name], inputs=inputs)[1].get()[1]
                if self.streams
                else app.step(inputs)[2]
            )
        outcome = asyncio.run(take())
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome


MODES = [
    Mode("sync", False, False),
    Mode("async", True, False),
    Mode("stream", False, True),
    Mode("async-stream", True, True),
]


def as_async(persister):
    twin = ThreadedPersister()
    twin.sync = persister
    return twin


@action(reads=["n"], writes=["n"])
def count(state):
    return state.update(n=state["n"] + 1)


def looping(
    work=count, store=None, *, state=None, app_id="app", hooks=(), host=burr_core, **resume
):
    """A builder for an app whose one action, `work`, follows itself."""
    state = {"n": 0} if state is None else state
    builder = (
        host.ApplicationBuilder()
        .with_actions(work=work)
        .with_transitions(("work", "work"))
        .with_identifiers(app_id=app_id)
        .with_hooks(*hooks)
    )
    if store is None:
        return builder.with_state(**state).with_entrypoint("work")
    return builder.initialize_from(store, True, state, "work", **resume).with_state_persister(store)


def chain(*hooks, state=None, **actions):
    """A builder for actions that run one after another."""
    order = list(actions)
    return (
        ApplicationBuilder()
        .with_actions(**actions)
        .with_transitions(*itertools.pairwise(order))
        .with_state(**({"n": 0} if state is None else state))
        .with_entrypoint(order[0])
        .with_hooks(*hooks)
    )


def steps(app, times):
    for _ in range(times):
        app.step()
    return app


def raises(error):
    def body(*args, **kwargs):
        raise error

    body.__signature__ = inspect.signature(lambda state: None)
    return body


def visible(state):
    return {key: value for key, value in state.items() if not key.startswith("__")}


def rows(store, app_id="app"):
    """Each stored step as (sequence id, status, state)."""
    newest = store.load(None, app_id)
    found = [store.load(None, app_id, n) for n in range(newest["sequence_id"] + 1 if newest else 0)]
    return [(row["sequence_id"], row["status"], visible(row["state"])) for row in found if row]


def patch_of(span, name="diff"):
    return json.loads(span.attributes.get(f"burr.state.{name}", "[]"))


def apply_span(state, span):
    return jsonpatch.apply_patch(state, patch_of(span, "edits") + patch_of(span))


def exact(value):
    """Text that tells 1, 1.0 and True apart."""
    return json.dumps(value, sort_keys=True)


def environment(**variables):
    return os.environ | {"PYTHONPATH": str(ROOT)} | {k: str(v) for k, v in variables.items()}


def run_python(code, folder, *arguments, check=True, launcher=(), **variables):
    script = Path(folder) / "program.py"
    script.write_text(textwrap.dedent(code))
    return run([*launcher, sys.executable, script, *arguments], folder, check=check, **variables)


def run(command, folder, check=True, **variables):
    done = subprocess.run(
        list(map(str, command)),
        cwd=folder,
        env=environment(**variables),
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def spans_in(path):
    """The spans of a file of OTLP JSON lines, with their attributes as a dict."""
    return [
        span for line in Path(path).read_text().splitlines() for span in spans_of(json.loads(line))
    ]


def spans_of(request):
    return [
        span
        | {
            "attributes": {
                pair["key"]: next(iter(pair["value"].values()))
                for pair in span.get("attributes", ())
            }
        }
        for resource in request["resourceSpans"]
        for scope in resource["scopeSpans"]
        for span in scope["spans"]
    ]
