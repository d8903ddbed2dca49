"""Code that has no side effects does not trip the guard."""

import _thread
import asyncio
import functools
import logging
import logging.handlers
import mmap
import os
import queue
import shutil
import sqlite3
import sys
import tempfile
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
from pathlib import Path

import httpx
import langsmith
import pytest
from execnet.gateway_base import WorkerPool, get_execmodel
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as OverGrpc
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as OverHttp
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from burr_otel import OTelHook
from burr_otel.replay.guard import Guard
from tests.e2e.servers import eventually
from tests.otel.captured import capturing
from tests.otel.receivers import receiver
from tests.replay.bank import bank
from tests.replay.recorded import again, record
from tests.replay.test_guard import doing
from tests.support import looping, run


def temporary_files():
    with tempfile.TemporaryFile() as nameless, tempfile.NamedTemporaryFile("w") as named:
        nameless.write(b"a"), named.write("a")
    with tempfile.TemporaryDirectory() as folder:
        (inner := Path(folder, "a", "b")).mkdir(parents=True)
        shutil.copy(__file__, inner)
        sqlite3.connect(inner / "db").execute("CREATE TABLE t (a)").connection.close()
        shutil.rmtree(inner.parent.rename(Path(folder, "c")))
    descriptor, path = tempfile.mkstemp()
    os.write(descriptor, b"a"), os.close(descriptor), os.remove(path)


async def threads_and_tasks():
    await asyncio.gather(asyncio.to_thread(int), asyncio.sleep(0))


HARMLESS = {
    "reading": lambda: (Path(__file__).read_text(), os.listdir()),
    "printing": lambda: (print("a"), print("a", file=sys.stderr), Path(os.devnull).write_text("a")),
    "a folder that exists": lambda: os.makedirs(Path(__file__).parent, exist_ok=True),
    "tempfile": temporary_files,
    "in-memory SQLite": lambda: sqlite3.connect(":memory:").execute("CREATE TABLE t (a)"),
    "asyncio": lambda: asyncio.run(threads_and_tasks()),
    "a ThreadPool": lambda: (pool := ThreadPool(1), pool.map(abs, [1]), pool.close(), pool.join()),
    "a pool": lambda: list(ThreadPoolExecutor(2).map(abs, [1, 2])),
}


@pytest.mark.parametrize("effect", HARMLESS)
def test_harmless_code_is_the_same(effect, host):
    work = doing(HARMLESS[effect], host=host)
    assert again(work, record(work, app={"host": host}), host) == ["same"]


def test_a_temporary_folder_that_the_agent_keeps_serves_a_second_replay():
    folder, before = functools.cache(tempfile.mkdtemp), tempfile.gettempdir()
    notes = functools.cache(lambda: open(Path(folder(), "notes"), "w"))  # noqa: SIM115
    work = doing(lambda: (Path(folder(), "cache").write_text("a"), notes().write("a")))
    assert [again(work, record(doing(int))) for _ in "ab"] == [["same"]] * 2
    assert tempfile.gettempdir() == before != os.path.dirname(folder())
    notes().close()


def test_a_loop_that_a_step_started_serves_the_program_afterwards():
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    assert again(doing(thread.start), record(doing(int))) == ["same"]
    with bank() as server:
        asyncio.run_coroutine_threadsafe(httpx.AsyncClient().post(server.url), loop).result(60)
    loop.call_soon_threadsafe(loop.stop), thread.join(), loop.close()
    assert len(server.payments) == 1


def test_a_log_handler_with_a_thread_of_its_own(tmp_path):
    class Queued(logging.Handler):
        def emit(self, record):
            lines.put(record.getMessage())

        def write(self):
            (tmp_path / "log").write_text(lines.get())

    lines, log = queue.Queue(), logging.Logger("agent")
    log.addHandler(handler := Queued())
    (writer := threading.Thread(target=handler.write)).start()
    assert again(doing(lambda: (log.warning("a"), writer.join())), record(doing(int))) == ["same"]
    assert (tmp_path / "log").read_text() == "a"


def test_an_in_memory_database_that_is_open_already():
    connection = sqlite3.connect(":memory:")
    work = doing(lambda: connection.execute("SELECT 1"))
    assert again(work, record(work)) == ["same"]


@pytest.mark.parametrize(
    "options",
    [{"access": mmap.ACCESS_READ}, {"access": mmap.ACCESS_COPY}, {"prot": mmap.PROT_READ}],
)
def test_a_mapping_that_cannot_change_its_file(tmp_path, options):
    (path := tmp_path / "index").write_bytes(b"0")
    with path.open("r+b") as file:
        work = doing(lambda: mmap.mmap(file.fileno(), 0, **options).read())
        assert again(work, record(work)) == ["same"]


@pytest.mark.parametrize("is_open", [False, True])
def test_logging(tmp_path, is_open):
    log = logging.Logger("agent")
    log.addHandler(
        logging.handlers.RotatingFileHandler(tmp_path / "log", "a", 9, 1, delay=not is_open)
    )
    assert again(doing(lambda: [log.warning("paying") for _ in "ab"]), record(doing(int))) == [
        "same"
    ]
    log.handlers[0].close()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["paying\n"] * 2


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_spans_of_earlier_work_are_still_exported(protocol):
    with receiver(protocol) as collector:
        url = collector.variables["OTEL_EXPORTER_OTLP_ENDPOINT"]
        exporter = OverGrpc(url) if protocol == "grpc" else OverHttp(f"{url}/v1/traces")
        spans = capturing(None, BatchSpanProcessor(exporter, schedule_delay_millis=10))
        span = spans.tracer.start_span("earlier work")
        work = doing(lambda: (span.end(), eventually(lambda: collector.spans)))
        assert again(work, record(doing(int))) == ["same"]
        spans.provider.shutdown()


def test_a_telemetry_thread_that_the_step_starts():
    def trace_a_call():
        client = langsmith.Client(server.url, api_key="x", info={})
        client.create_run("call", {}, "llm", id=(run_id := uuid.uuid4()), **ordered(run_id))
        eventually(lambda: server.payments)

    def ordered(run_id):
        return {"trace_id": run_id, "dotted_order": f"20260101T000000000000Z{run_id}"}

    with bank() as server:
        assert again(doing(trace_a_call), record(doing(int))) == ["same"]


def test_an_unknown_background_thread_is_stopped_and_does_not_count():
    errors, in_the_step = [], threading.Event()

    def heartbeat():
        in_the_step.wait(60)
        try:
            httpx.post(server.url)
        except httpx.TransportError as error:
            errors.append(str(error))

    with bank() as server:
        (thread := threading.Thread(target=heartbeat)).start()
        work = doing(lambda: (in_the_step.set(), thread.join()))
        assert again(work, record(doing(int))) == ["same"]
    assert server.payments == [] and "A replay is running" in errors[0]


FIRST_USE = """
from burr_core import GraphBuilder, action

@action([], [])
async def work(state):
    import ctypes.util, platform, uuid
    import helper, httpx, openai, urllib3

    import tempfile
    tempfile.mkdtemp()
    ctypes.util.find_library("c"), platform.processor(), uuid.getnode()
    in_memory = httpx.MockTransport(lambda request: httpx.Response(200, json={"data": []}))
    client = httpx.AsyncClient(transport=in_memory)
    model = openai.AsyncOpenAI(base_url="http://127.0.0.1:1", api_key="x", http_client=client)
    await model.models.list()
    return state

graph = GraphBuilder().with_actions(work).with_transitions(("work", "work")).build()
"""


def test_lazy_imports_and_a_clients_first_request(burr_spans, export, tmp_path):
    looping(doing(int), hooks=[OTelHook()]).build().step()
    export()
    (tmp_path / "agent.py").write_text(FIRST_USE)
    (tmp_path / "helper.py").touch()
    command = [sys.executable, "-m", "burr_otel", "replay", "agent:graph", "--run", "work"]
    (temporary := tmp_path / "temporary").mkdir()
    done = run(command, tmp_path, PYTHONDONTWRITEBYTECODE="", TMPDIR=temporary)
    assert os.listdir(temporary) == []
    assert "1 same" in done.stdout and done.stderr == ""
    assert not list(tmp_path.glob("__pycache__/helper*"))


def test_the_thread_of_pytest_xdist_may_write_while_a_case_runs(tmp_path):
    def append():
        with (tmp_path / "out").open("a") as file:
            file.write("written")

    def attempt(outcomes):
        try:
            outcomes.put(append())
        except PermissionError as error:
            outcomes.put(error)

    outcomes = queue.SimpleQueue()
    with Guard([]):
        _thread.start_new_thread(attempt, (outcomes,))
        assert isinstance(outcomes.get(timeout=60), PermissionError)
        WorkerPool(get_execmodel("thread")).spawn(append).get(timeout=60)
    assert (tmp_path / "out").read_text() == "written"
