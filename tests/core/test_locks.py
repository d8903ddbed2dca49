"""No interrupt and no fork, at any point of a save, leaves a lock held."""

import os
import signal
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from burr_core.persistence import InMemoryPersister, SQLitePersister
from tests.core.conformance import ready
from tests.core.interrupts import at_every_point, interrupt, save_next
from tests.support import run_python

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")


def numbers(store, app_id="app"):
    return [row["state"]["n"] for row in store.walk(None, app_id)]


@pytest.mark.parametrize("compact", [False, True])
def test_an_interrupt_at_every_point(tmp_path, compact):
    with (
        ready(SQLitePersister(tmp_path / "db", compact=compact)) as store,
        SQLitePersister(tmp_path / "db", connect_kwargs={"timeout": 0}) as other,
        ThreadPoolExecutor(1) as thread,
    ):
        save_next(store)
        for _kept in at_every_point(store, interrupt):
            save_next(other, "other")
            thread.submit(save_next, store).result(60)
        assert (
            numbers(store) == list(range(len(numbers(store)))) and len(numbers(other, "other")) > 30
        )


def test_ctrl_c_while_a_save_waits_for_the_lock(store, press_ctrl_c):
    with closing(sqlite3.connect(store.db_path, check_same_thread=False, timeout=0)) as other:

        def press_and_let_go():
            press_ctrl_c()
            other.rollback()

        other.execute("BEGIN IMMEDIATE")
        threading.Timer(0.3, press_and_let_go).start()
        with pytest.raises(KeyboardInterrupt):
            save_next(store)
        assert not store.connection.in_transaction and numbers(store) == []
        other.execute("BEGIN IMMEDIATE")


def fork_to(work):
    """The child's id. It exits with 0 if `work` returns, and is ended if that hangs."""
    if (child := os.fork()) == 0:
        signal.alarm(60)
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return child


@pytest.mark.parametrize("kind", ["file", "memory"])
def test_children_can_save_whenever_a_saving_thread_is_forked(tmp_path, kind):
    store = ready(SQLitePersister(tmp_path / "db") if kind == "file" else InMemoryPersister())
    connection, is_done = getattr(store, "connection", None), threading.Event()

    def keep_saving():
        while not is_done.wait(0.001):
            save_next(store)

    with ThreadPoolExecutor(1) as thread:
        saving = thread.submit(keep_saving)
        children = [fork_to(lambda n=n: save_next(store, f"child {n}")) for n in range(12)]
        statuses = [os.waitpid(child, 0)[1] for child in children]
        is_done.set()
        saving.result()
    assert statuses == [0] * 12 and numbers(store) == list(range(len(numbers(store))))
    if kind == "file":
        assert store.connection is connection and len(store.list_apps()) == 13
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    store.cleanup()


def test_a_fork_at_every_point_leaves_the_parents_save_whole(store):
    save_next(store)
    points = len(list(at_every_point(store, lambda: os.waitpid(fork_to(store.cleanup), 0))))
    assert points > 30 and numbers(store) == list(range(points + 2))


def test_a_childs_saves_outlive_the_parents_connection(store):
    save_next(store)
    (saved, has_saved), (closed, has_closed) = os.pipe(), os.pipe()

    def save_twice():
        save_next(store)
        os.write(has_saved, b".")
        os.read(closed, 1)
        save_next(store)

    child = fork_to(save_twice)
    os.close(has_saved)
    os.read(saved, 1)
    store.cleanup()
    os.write(has_closed, b".")
    assert os.waitpid(child, 0)[1] == 0 and numbers(store) == [0, 1, 2]
    for end in (saved, closed, has_closed):
        os.close(end)


def test_ctrl_c_while_a_fork_waits_for_a_save(tmp_path):
    code = """
        import os, signal, threading
        from burr_core.persistence import SQLitePersister
        from tests.core.test_locks import fork_to

        store, is_inside, may_end = SQLitePersister("db"), threading.Event(), threading.Event()
        store.initialize()

        def save_slowly():
            with store._transaction(("", "app")):
                is_inside.set()
                may_end.wait()

        threading.Thread(target=save_slowly).start()
        is_inside.wait()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        os.register_at_fork(before=lambda: signal.setitimer(signal.ITIMER_REAL, 0.2))
        print(os.waitpid(fork_to(store.list_apps), 0)[1])
        may_end.set()
    """
    assert run_python(code, tmp_path).stdout == "0\n"
