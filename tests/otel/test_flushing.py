"""No span is lost to a flush, an exit, a signal or a short outage."""

import signal
import subprocess
import sys
import time

import httpx
import pytest

from tests.e2e.servers import eventually
from tests.otel.receivers import receiver
from tests.otel.test_configure import PRELUDE, program
from tests.support import environment, free_port, spans_in

ONLY_WHEN_FLUSHED = {"OTEL_BSP_SCHEDULE_DELAY": 600_000}


@pytest.mark.parametrize(
    "ending",
    ["assert provider.force_flush(60_000); os._exit(0)", "assert not provider.force_flush(100)"],
    ids=["a long flush", "a flush that times out, and the exit"],
)
def test_a_slow_collector_gets_every_span(tmp_path, ending):
    body = f"import os\nprovider = burr_otel.configure()\ntake(6)\n{ending}"
    with receiver("http/protobuf") as collector:
        collector.before_each = lambda: time.sleep(0.8) or 200
        done = program(tmp_path, body, OTEL_BSP_MAX_EXPORT_BATCH_SIZE=2, **collector.variables)
    assert (len(collector.spans), done.stderr) == (12, "")


def test_a_short_outage_loses_nothing(tmp_path):
    body = """
        provider = burr_otel.configure()
        take(3)
        assert not provider.force_flush()
        take(2)
        assert any(provider.force_flush() for _ in range(5))
    """
    statuses = [500, 500]
    with receiver("http/protobuf") as collector:
        collector.before_each = lambda: statuses.pop() if statuses else 200
        done = program(tmp_path, body, **collector.variables)
    assert (len(collector.spans), len(done.stderr.splitlines())) == (10, 1)


HANDLERS = {
    "none": ("", "", -signal.SIGTERM),
    "set before": ("signal.signal(SIGTERM, lambda *_: sys.exit(7))", "", 7),
    "set after": ("", "signal.signal(SIGTERM, lambda *_: sys.exit(7))", 7),
    "set after, and calls ours": (
        "",
        "ours = signal.signal(SIGTERM, lambda *given: (ours(*given), os._exit(7)))",
        7,
    ),
    "ignored": ("signal.signal(SIGTERM, signal.SIG_IGN)", "", 0),
}


@pytest.mark.parametrize(("before", "after", "status"), HANDLERS.values(), ids=HANDLERS)
def test_sigterm_flushes_and_then_has_its_usual_effect(tmp_path, before, after, status):
    body = f"""
        import os, signal, sys
        from signal import SIGTERM
        {before}
        own = signal.getsignal(SIGTERM)
        burr_otel.configure()
        assert own is signal.SIG_DFL or signal.getsignal(SIGTERM) is own
        {after}
        take(2)
        signal.raise_signal(SIGTERM)
    """
    done = program(tmp_path, body, check=False, **ONLY_WHEN_FLUSHED)
    assert (done.returncode, done.stderr) == (status, "")
    assert len(spans_in(tmp_path / "burr-traces.jsonl")) == 4


SERVER = """
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

def turn(request):
    burr_otel.configure()  # by now uvicorn has its own handler, and this is not the main thread
    return Response(take(2))

api = Starlette(routes=[Route("/", turn)])
"""


def test_sigterm_under_uvicorn(tmp_path):
    (tmp_path / "server.py").write_text(PRELUDE + SERVER)
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", "server:api", "--port", str(port)]
    client = httpx.Client(transport=httpx.HTTPTransport(retries=8), timeout=60)
    with subprocess.Popen(command, cwd=tmp_path, env=environment(**ONLY_WHEN_FLUSHED)) as server:
        try:
            eventually(lambda: client.get(f"http://127.0.0.1:{port}/").is_success)
            server.terminate()
            assert server.wait(60) == -signal.SIGTERM
        finally:
            server.kill()
    assert len(spans_in(tmp_path / "burr-traces.jsonl")) == 4
