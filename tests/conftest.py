import asyncio
import os
import signal
import threading
import time

import pytest
from hypothesis import HealthCheck, settings

from burr_core.persistence import SQLitePersister
from burr_otel import faults
from tests.clock import Clock
from tests.hosts import APACHE, CORE
from tests.support import MODES

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

for name in [name for name in os.environ if name.startswith(("OTEL_", "BURR_OTEL_"))]:
    del os.environ[name]
os.environ["NO_PROXY"] = "127.0.0.1,localhost"
# Without these, litellm fetches files from the internet, and LangChain may report to LangSmith.
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"
os.environ["LANGSMITH_TRACING"] = "false"


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """Many tests wait for a time-out, so one more worker than cores keeps the cores busy."""
    return min((os.cpu_count() or 1) + 1, 8)


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Where this test's commands keep their indexes."""
    folder = tmp_path_factory.getbasetemp() / "caches" / os.urandom(8).hex()
    monkeypatch.setenv("BURR_OTEL_CACHE_DIR", str(folder))
    return folder / "index"


@pytest.fixture(autouse=True)
def raise_plugin_faults():
    with faults.raising():
        yield


@pytest.fixture(params=MODES, ids=lambda mode: mode.name)
def mode(request):
    return request.param


@pytest.fixture(params=[CORE, APACHE], ids=lambda host: host.name)
def host(request):
    return request.param


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(time, "sleep", clock.sleep)
    monkeypatch.setattr(asyncio, "sleep", clock.asleep)
    return clock


@pytest.fixture
def press_ctrl_c():
    """Return a function that interrupts the main thread, as Ctrl-C does.

    A shell starts a background job with SIGINT ignored, so this installs Python's usual handler.
    """
    if not hasattr(signal, "pthread_kill"):
        pytest.skip("This needs POSIX signals.")
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    signal.signal(signal.SIGINT, previous_handler)


@pytest.fixture
def store(tmp_path):
    with SQLitePersister(tmp_path / "state.db") as persister:
        persister.initialize()
        yield persister
