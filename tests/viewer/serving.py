"""The real `burr-otel ui` in a process of its own, and conversations for it to show."""

import contextlib
import json
import signal
import subprocess
import sys

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from burr_otel import OTelHook
from burr_otel.setup.file_exporter import FileExporter
from examples.reference.fleet import Fleet
from tests.fleet import async_store, finish
from tests.support import environment


class Address(str):
    """A viewer's URL without a path. `printed` is the one with the token."""

    printed: str

    def with_token(self, path):
        """Return the URL of a page, for a client that has no cookie yet."""
        return f"{self}{path}{'&' if '?' in path else '?'}{self.printed.partition('?')[2]}"


@contextlib.contextmanager
def viewer(folder, *options, **variables):
    """Give its `Address`. It must end at Ctrl-C, and print no traceback."""
    command = [sys.executable, "-m", "burr_otel", "ui", "--port", "0", "--json", *map(str, options)]
    with (
        open(folder / "viewer.log", "w+") as log,
        subprocess.Popen(
            command,
            cwd=folder,
            env=environment(BURR_OTEL_CACHE_DIR=folder / "cache", **variables),
            stdout=subprocess.PIPE,
            stderr=log,
            # A shell starts a job in the background with Ctrl-C ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process,
    ):
        try:
            printed = json.loads(process.stdout.readline())["url"]
            address = Address(printed.partition("/?")[0])
            address.printed = printed
            yield address
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130
        finally:
            process.kill()
        log.seek(0)
        assert "Traceback" not in (told := log.read()), told


@contextlib.contextmanager
def help_desk(traces, database=":memory:"):
    """The reference agent, as a `Fleet` whose spans are added to this file."""
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(FileExporter(traces)))
    with async_store(database) as store:
        yield Fleet(store, [OTelHook("help desk", tracer_provider=provider)])
    provider.shutdown()


def talk(fleet, app_id, steps, language="en", **fork):
    """Until it has reached so many steps. Returns the last sequence id of each turn."""
    ends = finish(fleet.play_turns(app_id, language, 1, **fork))
    while ends[-1] + 1 < steps:
        ends += finish(fleet.play_turns(app_id, language, 1, **fork))
    return ends


def write_conversations(traces, steps_by_id):
    with help_desk(traces) as fleet:
        for app_id, steps in steps_by_id.items():
            talk(fleet, app_id, steps)
