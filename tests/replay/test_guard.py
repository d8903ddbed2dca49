"""A replay has no side effects. Each test aims at a server or a file of its own."""

import asyncio
import contextlib
import contextvars
import csv
import mmap
import multiprocessing
import os
import queue
import shutil
import socket
import sqlite3
import subprocess
import sys
import threading
import time
import urllib.request
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
from pathlib import Path

import aiohttp
import aiosqlite
import anthropic
import grpc
import httpx
import numpy as np
import openai
import pytest
import requests
import uvloop
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import TraceServiceStub

from burr_core import Condition, action
from burr_otel import OTelHook
from burr_otel.reading import TraceError
from burr_otel.replay import accept_case, replay, replay_case, save_case
from burr_otel.testing import assert_case
from tests.hosts import ANY_THREAD, APACHE, CORE
from tests.otel.captured import history_of
from tests.otel.receivers import receiver
from tests.replay.bank import bank as running_bank
from tests.replay.recorded import again, findings, record
from tests.support import MODES, chain, count, looping, run, steps

HERE = f"{Path(__file__).name}:"


@pytest.fixture
def bank():
    with running_bank() as found:
        yield found


def doing(effect, mode=MODES[0], host=CORE):
    def body(state):
        effect()
        return state

    return mode.action(body, host=host)


def awaiting(effect):
    @action([], [])
    async def work(state):
        await effect()
        return state

    return work


def stopped(work, host=CORE):
    """Replay `work` in the place of a step that did nothing, and return why it is skipped."""
    [words] = again(work, record(doing(lambda: None, host=host), app={"host": host}), host)
    assert words.startswith("skipped: The guard stopped") and HERE in words, words
    return words


def test_an_unmarked_payment_is_not_made_again(bank, mode, host):
    def pay():
        urllib.request.urlopen(bank.url, b"5").close()

    work = doing(pay, mode, host)
    history = record(work, mode=mode, times=2, app={"host": host})
    line = f"{HERE}{pay.__code__.co_firstlineno + 1}, in pay."
    for words in again(work, history, host):
        assert f"connect to 127.0.0.1:{bank.port}" in words and line in words
        assert words.startswith("skipped") and "--no-guard" in words
        assert ("@trace(external=True)" in words) == (host is CORE)
    assert len(bank.payments) == 2
    assert again(work, history, host, guard=False) == ["same", "same"]
    pay()
    assert len(bank.payments) == 5


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "TLS"])
@pytest.mark.parametrize("library", ["httpx", "urllib3"])
def test_through_a_pool_that_is_open_already(library, tls):
    with running_bank(tls) as bank, httpx.Client(verify=bank.context) as client:
        pool = requests.urllib3.PoolManager(**{"ssl_context": bank.context} if tls else {})
        request = client.request if library == "httpx" else pool.request
        request("POST", bank.url)
        assert "send data to 127.0.0.1" in stopped(doing(lambda: request("POST", bank.url)))
        request("POST", bank.url)
        assert len(bank.payments) == 2


async def by_aiohttp(url):
    async with aiohttp.ClientSession() as session:
        await session.post(url)


async def in_a_group(url):
    await asyncio.gather(*(httpx.AsyncClient().post(url) for _ in "ab"), return_exceptions=True)


ASYNC_REQUESTS = {
    "httpx": lambda url: httpx.AsyncClient().post(url),
    "by a host name": lambda url: httpx.AsyncClient().post(url.replace("127.0.0.1", "localhost")),
    "aiohttp": by_aiohttp,
    "gather": in_a_group,
    "to_thread": lambda url: asyncio.to_thread(requests.post, url),
    # These are no model calls, which a replay would answer from the record.
    "openai": lambda url: openai.AsyncOpenAI(base_url=url, api_key="x").files.delete("f"),
    "anthropic": lambda url: anthropic.AsyncAnthropic(base_url=url, api_key="x").models.list(),
}


@pytest.mark.parametrize("client", ASYNC_REQUESTS)
def test_an_async_client(bank, client):
    assert "connect to" in stopped(awaiting(lambda: ASYNC_REQUESTS[client](bank.url)))
    assert bank.payments == []


def test_uvloop(bank):
    stopped(doing(lambda: uvloop.run(by_aiohttp(bank.url))))
    assert bank.payments == []


@pytest.mark.parametrize("new_loop", [asyncio.new_event_loop, uvloop.new_event_loop])
def test_an_open_async_client_on_a_loop_in_another_thread(bank, new_loop):
    loop, client = new_loop(), httpx.AsyncClient()
    (thread := threading.Thread(target=loop.run_forever)).start()

    def pay():
        asyncio.run_coroutine_threadsafe(client.post(bank.url), loop).result(60)

    try:
        pay()
        [words] = again(doing(pay), record(doing(lambda: None)))
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
    assert "The guard stopped" in words and len(bank.payments) == 1


def test_in_a_context_of_its_own(bank):
    stopped(doing(lambda: contextvars.Context().run(requests.post, bank.url)))
    assert bank.payments == []


TELEMETRY = """
def in_a_closure(function, *arguments):
    def wrapper():
        function(*arguments)
    return [wrapper]

def call(function, *arguments):
    function(*arguments)
"""


@pytest.mark.parametrize("how", ["in a closure", "as an argument"])
def test_work_that_a_telemetry_library_has_wrapped(bank, how):
    library = {"__name__": "braintrust.logger"}
    exec(compile(TELEMETRY, "site-packages/braintrust/logger.py", "exec"), library)
    work, *arguments = library["call"], requests.post, bank.url
    if how == "in a closure":
        work, *arguments = library["in_a_closure"](*arguments)
    stopped(doing(lambda: ThreadPoolExecutor(1).submit(work, *arguments).result()))
    stopped(doing(lambda: threading.Thread(target=work, args=arguments).start()))
    assert bank.payments == []


def test_an_action_that_waits_for_the_work_that_was_stopped(bank):
    def in_a_thread():
        answers = queue.Queue()
        threading.Thread(target=lambda: answers.put(requests.post(bank.url))).start()
        answers.get()

    async def in_a_task():
        async def pay():
            await answers.put(requests.post(bank.url))

        answers, task = asyncio.Queue(), asyncio.create_task(pay())
        await answers.get(), await task

    stopped(doing(in_a_thread)), stopped(awaiting(in_a_task))
    assert bank.payments == []


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_steps_that_wait_for_a_worker_which_the_stop_has_ended(bank):
    orders = queue.Queue()
    put = orders.put

    def serve():
        while True:
            requests.post(orders.get())
            orders.task_done()

    threading.Thread(target=serve, daemon=True).start()
    words = again(doing(lambda: (put(bank.url), orders.join())), record(doing(int), times=3))
    assert all("The guard stopped" in one for one in words) and bank.payments == []


def test_an_older_thread_that_reports_its_error_to_the_action(bank):
    asked, answer = threading.Event(), Future()

    def serve():
        asked.wait(60)
        try:
            requests.post(bank.url)
        except OSError as error:
            answer.set_exception(error)

    threading.Thread(target=serve).start()
    stopped(doing(lambda: (asked.set(), answer.result(60))))
    assert bank.payments == []


def test_the_verdict_does_not_depend_on_what_the_action_catches(bank):
    def stubborn():
        for _ in range(3):
            with contextlib.suppress(BaseException):
                requests.post(bank.url)

    def wrapping():
        try:
            requests.post(bank.url)
        except BaseException as error:
            raise RuntimeError("the bank is down") from error

    for effect in (stubborn, wrapping):
        stopped(doing(effect))
    assert bank.payments == []


def test_a_datagram():
    with socket.socket(type=socket.SOCK_DGRAM) as server, socket.socket(type=server.type) as client:
        server.bind(("127.0.0.1", 0))
        server.setblocking(False)
        stopped(doing(lambda: client.sendto(b"5", server.getsockname())))
        with pytest.raises(BlockingIOError):
            server.recv(1)


@pytest.mark.parametrize("is_async", [False, True])
def test_grpc(is_async):
    request = ExportTraceServiceRequest(resource_spans=[{}])
    with receiver("grpc") as server:
        target = server.variables["OTEL_EXPORTER_OTLP_ENDPOINT"].removeprefix("http://")

        async def call():
            async with grpc.aio.insecure_channel(target) as own:
                await TraceServiceStub(own).Export(request)

        with grpc.insecure_channel(target) as channel:
            (export := TraceServiceStub(channel).Export)(request)
            assert "gRPC" in stopped(awaiting(call) if is_async else doing(lambda: export(request)))
        assert len(server.resources) == 1


FILE_EFFECTS = {
    "append": lambda path: open(path, "a").write("5"),  # noqa: SIM115
    "create": lambda path: path.with_name("new").write_text("5"),
    "os.open": lambda path: os.open(path, os.O_RDWR),
    "truncate": lambda path: os.truncate(path, 0),
    "delete": lambda path: path.unlink(),
    "move": lambda path: path.rename(path.with_name("new")),
    "copy": lambda path: shutil.copy(path, path.with_name("new")),
    "link": lambda path: path.with_name("new").symlink_to(path),
    "chmod": lambda path: path.chmod(0o400),
    "make a folder": lambda path: path.with_name("new").mkdir(),
    "delete a tree": lambda path: shutil.rmtree(path.parent, ignore_errors=True),
    "subprocess": lambda path: subprocess.run(["rm", path]),
    "shell": lambda path: os.system(f"rm '{path}'"),
    "async subprocess": lambda path: asyncio.run(asyncio.create_subprocess_exec("rm", path)),
    "spawn": lambda path: multiprocessing.get_context("spawn").Process(target=path.unlink).start(),
    "a thread that is not joined": lambda path: threading.Timer(0.1, path.unlink).start(),
    "work that is not awaited": lambda path: ThreadPoolExecutor(1).submit(path.unlink),
    "a ThreadPool": lambda path: ThreadPool(1).apply(path.unlink),
    "a new database": lambda path: sqlite3.connect(path.with_name("new")),
    "attach": lambda path: sqlite3.connect(":memory:").executescript(f"ATTACH '{path}2' AS other"),
}


@pytest.mark.parametrize("effect", FILE_EFFECTS)
def test_files_and_processes(tmp_path, effect):
    (ledger := tmp_path / "ledger").write_text("1")
    before = ledger.stat().st_mode
    stopped(doing(lambda: FILE_EFFECTS[effect](ledger)))
    assert os.listdir(tmp_path) == ["ledger"]
    assert (ledger.read_text(), ledger.stat().st_mode) == ("1", before)


@pytest.mark.parametrize("how", ["text", "print", "csv", "bytes", "descriptor"])
def test_a_file_that_is_open_already(tmp_path, how):
    is_binary = how in ("bytes", "descriptor")
    with open(
        path := tmp_path / "ledger", "ab" if is_binary else "a", 0 if is_binary else -1
    ) as file:
        rows = None if is_binary else csv.writer(file, lineterminator="")
        write = {
            "text": lambda: file.write("5"),
            "print": lambda: print(5, end="", file=file),
            "csv": lambda: rows.writerow([5]),
            "bytes": lambda: file.write(b"5"),
            "descriptor": lambda: os.write(file.fileno(), b"5"),
        }[how]
        write()
        assert "ledger" in stopped(doing(write))
        write()
    assert path.read_text() == "55"


def test_a_child_process_that_is_running_already(tmp_path):
    with open(path := tmp_path / "ledger", "w") as ledger:
        cat = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=ledger, text=True)
    with cat, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(abs, -1).result() == 1
        stopped(doing(lambda: print(5, file=cat.stdin, flush=True)))
        stopped(doing(lambda: pool.submit(os.remove, path).result()))
        stopped(doing(cat.terminate))
        assert pool.submit(abs, -2).result() == 2
    assert (path.read_text(), cat.returncode) == ("", 0)


@pytest.mark.parametrize("how", ["connection", "cursor", "script", "in its own thread"])
def test_a_sqlite_connection_that_is_open_already(tmp_path, how):
    insert, path = "INSERT INTO payments VALUES (5)", tmp_path / "bank.db"
    with ThreadPoolExecutor(1) as pool:
        call = (
            (lambda f, *a: pool.submit(f, *a).result()) if "thread" in how else lambda f, *a: f(*a)
        )
        connection = call(lambda: sqlite3.connect(path, isolation_level=None))
        cursor = call(connection.execute, "CREATE TABLE payments (amount)")

        def pay():
            method = {"cursor": cursor.execute, "script": connection.executescript}
            call(method.get(how, connection.execute), insert)

        pay()
        assert "SQLite database" in stopped(doing(pay))
        pay()
        assert call(lambda: connection.execute("SELECT * FROM payments").fetchall()) == [(5,), (5,)]
        call(connection.close)


def test_aiosqlite(tmp_path):
    async def pay():
        async with aiosqlite.connect(tmp_path / "bank.db") as connection:
            await connection.execute("CREATE TABLE payments (amount)")

    stopped(awaiting(pay))
    assert os.listdir(tmp_path) == []


def test_an_aiosqlite_connection_that_is_open_already(tmp_path):
    async def connect():
        return await aiosqlite.connect(tmp_path / "bank.db")

    async def pay():
        await connection.execute("CREATE TABLE payments (amount)")

    connection = asyncio.run(connect())
    try:
        assert "in pay" in stopped(awaiting(pay))
    finally:
        asyncio.run(connection.close())
    assert (tmp_path / "bank.db").stat().st_size == 0


def test_a_descriptor_that_is_open_already(tmp_path):
    descriptor = os.open(path := tmp_path / "ledger", os.O_CREAT | os.O_WRONLY)
    assert "ledger" in stopped(doing(lambda: os.write(descriptor, b"5")))
    with open(descriptor, "wb") as file:
        stopped(doing(lambda: np.ones(1).tofile(file)))
    assert path.read_text() == ""


def test_an_apache_burr_app_within_an_action_does_not_save(tmp_path):
    store = APACHE.SQLitePersister(str(tmp_path / "inner.db"), connect_kwargs=ANY_THREAD)
    store.initialize()

    def inner():
        builder = looping(doing(lambda: None, host=APACHE), host=APACHE, app_id="inner")
        builder.with_identifiers(partition_key="user").with_state_persister(store).build().step()

    stopped(doing(inner, host=APACHE), APACHE)
    assert store.list_app_ids("user") == []


def paying_worker(bank, survives, queue_class=queue.Queue):
    """Return a queue, and a thread that pays for each order in it until it gets None."""
    orders = queue_class()

    def serve():
        while orders.get():
            time.sleep(0.15)  # The queue is empty while the worker prepares the payment.
            with contextlib.suppress(survives):
                requests.post(bank.url)

    return orders, threading.Thread(target=serve, daemon=True)


@pytest.mark.parametrize(
    "queue_class", [queue.Queue, queue.LifoQueue, queue.PriorityQueue, queue.SimpleQueue]
)
def test_a_worker_thread_that_reads_a_queue(bank, queue_class):
    orders, worker = paying_worker(bank, OSError, queue_class)
    worker.start()
    stopped(doing(lambda: orders.put(5)))
    assert bank.payments == []
    orders.put(5)
    while not orders.empty():
        time.sleep(0.01)
    orders.put(0), worker.join()
    assert len(bank.payments) == 1


@pytest.mark.parametrize("queue_class", [queue.Queue, queue.SimpleQueue])
def test_an_order_that_passes_through_two_queues(bank, queue_class):
    orders, worker = paying_worker(bank, OSError, queue_class)
    inbox = queue_class()

    def forward():
        for order in iter(inbox.get, None):
            orders.put(order)

    forwarder = threading.Thread(target=forward, daemon=True)
    worker.start(), forwarder.start()
    stopped(doing(lambda: inbox.put(5)))
    inbox.put(None), forwarder.join(), orders.put(0), worker.join()
    assert bank.payments == []


def test_a_slow_job_in_a_multiprocessing_thread_pool(bank):
    with ThreadPool(2) as pool:
        stopped(
            doing(lambda: pool.apply_async(lambda: (time.sleep(0.15), requests.post(bank.url))))
        )
    assert bank.payments == []


def test_a_worker_thread_that_an_earlier_step_started(bank):
    orders, worker = paying_worker(bank, survives=BaseException)
    work = doing(lambda: orders.put(5) if worker.is_alive() else worker.start())
    first, second = again(work, record(doing(int), times=2))
    orders.put(None), worker.join()
    assert first == "same" and "The guard stopped" in second and bank.payments == []


WITH_A_WORKER_TASK = """\
import asyncio, os, threading, httpx
from burr_core import GraphBuilder, action

loop, orders, done = asyncio.new_event_loop(), [], threading.Event()

async def serve():
    while not orders:
        await asyncio.sleep(0.01)
    try:
        httpx.post(os.environ["BANK"])
    finally:
        done.set()

threading.Thread(target=loop.run_forever, daemon=True).start()
asyncio.run_coroutine_threadsafe(serve(), loop)
work = action([], [])(lambda state: (orders.append(5), done.wait(60), state)[-1])
graph = GraphBuilder().with_actions(work=work).with_transitions(("work", "work")).build()
"""


def test_a_task_that_the_agent_starts_when_it_is_imported(burr_spans, export, tmp_path, bank):
    looping(doing(int), hooks=[OTelHook()]).build().step()
    export()
    (tmp_path / "agent.py").write_text(WITH_A_WORKER_TASK)
    command = [sys.executable, "-m", "burr_otel", "replay", "agent:graph", "--run", "work"]
    assert "Ran work" in run(command, tmp_path, check=False, BANK=bank.url).stdout
    assert bank.payments == []


def test_a_thread_that_outlives_the_replay_stays_guarded_and_a_pool_does_not(bank):
    replay_is_over, pool = threading.Event(), ThreadPoolExecutor(1)
    late = threading.Thread(target=lambda: replay_is_over.wait(60) and requests.post(bank.url))
    work = doing(lambda: (late.start(), pool.submit(int).result()))
    again(work, record(doing(lambda: None)))
    replay_is_over.set(), late.join()
    assert bank.payments == []
    assert pool.submit(requests.post, bank.url).result().ok


def test_a_condition(burr_spans, bank):
    is_paid = Condition.lmda(lambda state: requests.post(bank.url).ok, [])
    builder = chain(count=count).with_transitions(("count", "count", is_paid))
    steps(builder.with_hooks(OTelHook()).build(), 2)
    paid = len(bank.payments)
    assert "The guard stopped" in findings(replay(builder, history_of(burr_spans.finished)))[1]
    assert len(bank.payments) == paid


def test_a_case(bank, tmp_path, host):
    work = doing(lambda: requests.post(bank.url), host=host)
    save_case(record(work, app={"host": host}).app("app"), 0, path := tmp_path / "case.json")
    today, saved = looping(work, host=host), path.read_text()
    assert replay_case(today, path).verdict == "skipped"
    with pytest.raises(AssertionError, match=f"The guard stopped .*{HERE}"):
        assert_case(today, path)
    with pytest.raises(TraceError, match="The guard stopped"):
        accept_case(today, path)
    assert (len(bank.payments), path.read_text()) == (1, saved)
    assert_case(today, path, guard=False)
    assert len(bank.payments) == 2


ACCOUNTS = """\
import atexit, os, httpx
from burr_core import GraphBuilder, action

client, outbox = httpx.Client(), []
client.post(os.environ["BANK"], content=b"hello")
atexit.register(lambda: [client.post(os.environ["BANK"], content=mail) for mail in outbox])

@action([], [])
def work(state):
    outbox.append(b"receipt")
    client.post(os.environ["BANK"], content=b"5")
    return state

def graph():
    open("built", "w").close()
    return GraphBuilder().with_actions(work).with_transitions(("work", "work")).build()
"""


def test_the_command(burr_spans, export, tmp_path, bank):
    looping(doing(lambda: None), hooks=[OTelHook()]).build().step()
    export()
    save_case(history_of(burr_spans.finished).app("app"), 0, tmp_path / "case.json")
    (tmp_path / "accounts.py").write_text(ACCOUNTS)
    command = [sys.executable, "-m", "burr_otel", "replay", "accounts:graph"]
    for options in (["--run", "work"], ["--case", "case.json", "case.json"]):
        done = run([*command, *options], tmp_path, check=False, BANK=bank.url)
        assert done.returncode == 3 and "at accounts.py:11, in work." in done.stdout, done.stderr
    assert bank.payments == [b"hello"] * 2
    run([*command, "--run", "work", "--no-guard"], tmp_path, BANK=bank.url)
    assert bank.payments[2:] == [b"hello", b"5", b"receipt"]


@pytest.mark.parametrize("access", [mmap.ACCESS_DEFAULT, mmap.ACCESS_WRITE])
def test_mapping_an_open_file_into_memory_to_write_it(tmp_path, access):
    (path := tmp_path / "ledger").write_bytes(b"0")
    with path.open("r+b") as file:
        words = stopped(doing(lambda: mmap.mmap(file.fileno(), 0, access=access).write(b"5")))
    assert f"write to {path}" in words and path.read_bytes() == b"0"
