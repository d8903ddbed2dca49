"""The servers that benchmarks talk to, each in a process of its own, on loopback."""

import contextlib
import os
import subprocess
import sys
import tempfile
import uuid

import psycopg
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from benchmarks.harness import sink
from tests.e2e.servers import Postgres
from tests.support import ROOT, environment

_RECEIVER = """
import sys
from tests.otel.receivers import receiver

with receiver("http/protobuf") as received:
    print(received.variables["OTEL_EXPORTER_OTLP_ENDPOINT"], flush=True)
    for _ in sys.stdin:
        print(len(received.spans), flush=True)
        received.spans.clear()
"""


@contextlib.contextmanager
def exporter():
    """Gives a context manager, in which spans go to a receiver. That gives a way to flush."""
    command, pipes = [sys.executable, "-c", _RECEIVER], dict.fromkeys(("stdin", "stdout"), -1)
    with subprocess.Popen(command, cwd=ROOT, env=environment(), text=True, **pipes) as child:
        endpoint = f"{child.stdout.readline().strip()}/v1/traces"
        processor = BatchSpanProcessor(OTLPSpanExporter(endpoint))

        @contextlib.contextmanager
        def exporting():
            sink.forward_to, sink.forwarded = processor, 0
            yield processor.force_flush
            sink.forward_to = None
            print(file=child.stdin, flush=True)
            assert int(child.stdout.readline()) == sink.forwarded > 0, "spans were lost"

        try:
            yield exporting
        finally:
            processor.shutdown()


@contextlib.contextmanager
def postgres():
    """The connection string of a new server, which has the default settings."""
    if "E2E_SERVERS" not in os.environ:
        install = ["bash", ROOT / "tests" / "e2e" / "install.sh"]
        os.environ["E2E_SERVERS"] = subprocess.check_output(install, text=True).strip()
    with tempfile.TemporaryDirectory() as folder, Postgres(folder) as server:
        yield server.conninfo


def new_database(server):
    name = f"d{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return psycopg.conninfo.make_conninfo(server, dbname=name)
