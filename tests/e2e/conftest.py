import json
import sys
import tempfile
from types import SimpleNamespace

import pytest

from tests.e2e.browser import chromium
from tests.e2e.servers import Collector, Jaeger, Postgres, eventually
from tests.e2e.viewing import fleet, show, watched  # noqa: F401
from tests.support import run, spans_in


@pytest.fixture(scope="session")
def jaeger(tmp_path_factory):
    with Jaeger(tmp_path_factory.mktemp("jaeger")) as server:
        yield server


@pytest.fixture(scope="session")
def collector(tmp_path_factory, jaeger):
    with Collector(tmp_path_factory.mktemp("collector"), jaeger) as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    with tempfile.TemporaryDirectory() as folder, Postgres(folder) as server:
        yield server


def command_line(folder, *arguments, **options):
    return run([sys.executable, "-m", "burr_otel", *arguments], folder, **options)


def wait_for(jaeger, sent):
    wanted = {}
    for span in sent:
        wanted.setdefault(span["traceId"], set()).add(span["spanId"])
    for trace_id, ids in wanted.items():
        eventually(lambda t=trace_id, w=ids: {span["spanId"] for span in jaeger.trace(t)} == w)


def send_demo(folder, jaeger, **variables):
    """Run the demo, and wait until Jaeger has every span that it also wrote to its file."""
    told = json.loads(command_line(folder, "demo", "--json", **variables).stdout)
    sent = spans_in(folder / "burr-traces.jsonl")
    wait_for(jaeger, sent)
    return SimpleNamespace(**told, sent=sent)


@pytest.fixture
def page():
    with chromium() as opened:
        yield opened
