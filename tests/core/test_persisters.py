import asyncio
import gc
import pickle
import shutil
import sqlite3
import tracemalloc
from contextlib import closing
from pathlib import Path

import burr.core
import burr.core.persistence
import pytest

from burr_core import State
from burr_core.errors import CheckpointConflictError, CorruptCheckpointError
from burr_core.persistence import (
    AsyncDevNullPersister,
    AsyncInMemoryPersister,
    AsyncSQLitePersister,
    DevNullPersister,
    InMemoryPersister,
    SQLitePersister,
)
from burr_core.types import ParentPointer
from tests.core.conformance import Conformance, ready
from tests.fixtures import stored
from tests.hosts import ANY_THREAD
from tests.support import ROOT, count, looping, rows, steps, visible

KINDS = {
    "memory": lambda path: InMemoryPersister(),
    "async-memory": lambda path: AsyncInMemoryPersister(),
    "sqlite": SQLitePersister,
    "sqlite-in-memory": lambda path: SQLitePersister(":memory:"),
    "compact": lambda path: SQLitePersister(path, compact=True),
    "async-sqlite": AsyncSQLitePersister,
    "async-compact": lambda path: AsyncSQLitePersister(path, compact=True),
}


class TestConformance(Conformance):
    @pytest.fixture(params=KINDS)
    def persister(self, request, tmp_path):
        persister = ready(KINDS[request.param](tmp_path / "db"))
        yield persister
        persister.cleanup()


@pytest.mark.parametrize("compact", [False, True])
@pytest.mark.parametrize("name", ["order", "my-table", 'a"b', "it's {x} ?"])
def test_any_table_name_works(name, compact):
    store = ready(SQLitePersister(":memory:", name, compact=compact))
    steps(looping(count, store).build(), 2)
    assert store.load(None, "app")["state"]["n"] == 2


@pytest.mark.parametrize(
    "text", ["{not json", "[1]", '{"a": {"__burr_serde__": "nobody"}}', b"\xff"]
)
def test_a_corrupt_row_names_the_app_and_the_step(store, text):
    steps(looping(count, store).build(), 2)
    with store.connection:
        store.connection.execute("UPDATE burr_state SET state = ? WHERE sequence_id = 1", (text,))
    with pytest.raises(CorruptCheckpointError, match="'app' at sequence id 1"):
        looping(count, store).build()


def test_a_file_store_travels_and_a_memory_store_says_that_it_cannot(store):
    steps(looping(count, store).build(), 1)
    assert rows(pickle.loads(pickle.dumps(store))) == rows(store.copy()) == rows(store)
    for local in (InMemoryPersister(), SQLitePersister(":memory:")):
        with pytest.raises(TypeError, match="another process"):
            pickle.dumps(local)


def test_dev_null_stores_nothing():
    steps(looping(count, nothing := DevNullPersister()).build(), 1)
    assert looping(count, nothing).build().state == {"n": 0}
    assert asyncio.run(AsyncDevNullPersister().load(None, "app")) is None


def test_apache_burr_and_we_resume_each_other(tmp_path):
    theirs = burr.core.persistence.SQLitePersister(str(tmp_path / "db"), connect_kwargs=ANY_THREAD)
    theirs.initialize()
    their_count = burr.core.action(["n"], ["n"])(lambda state: state.increment(n=1))
    for _ in range(2):
        looping(their_count, theirs, host=burr.core).build().step()
        looping(count, ours := SQLitePersister(tmp_path / "db")).build().step()
    assert [state["n"] for _, _, state in rows(ours)] == [1, 2, 3, 4]


@pytest.mark.parametrize("name", ["plain_v1", "compact_v1"])
def test_stored_fixtures_still_open(tmp_path, name):
    path = shutil.copy(ROOT / "tests" / "fixtures" / f"{name}.sqlite", tmp_path)
    store = SQLitePersister(path, compact=name.startswith("compact"))
    assert [(n, status, state["n"]) for n, status, state in rows(store)] == stored.STEPS
    stored.assert_same(visible(store.load(None, "app", 0)["state"]), {"n": 1} | stored.values())
    fork = steps(looping(count, store, app_id="fork").build(), 1)
    assert (fork.parent_pointer, fork.state["n"]) == (ParentPointer("app", None, 1), 102)
    assert store.delete(None, "app") == len(stored.STEPS) + 1


def test_a_stamp_from_a_newer_release_is_refused(store):
    store.save(
        None,
        "app",
        0,
        "work",
        State({"__CHECKPOINT": {"v": 1, "app_id": "app", "sequence_id": 0}}),
        "completed",
    )
    with closing(sqlite3.connect(store.db_path)) as other, other:
        other.execute("""UPDATE burr_state SET state = replace(state, '"v":1', '"v":2')""")
    with pytest.raises(CorruptCheckpointError, match="newer burr-otel"):
        looping(count, store).build()


def test_a_connection_on_which_the_user_has_a_transaction_open(store):
    with closing(sqlite3.connect(store.db_path)) as connection:
        connection.execute("CREATE TABLE theirs (x)")
        connection.execute("INSERT INTO theirs VALUES (1)")
        looping(count, SQLitePersister(store.db_path, connection=connection)).build().step()
        assert rows(store) == [(0, "completed", {"n": 1})]


def test_an_async_store_from_values_is_awaited_or_entered(tmp_path):
    async def use():
        async with AsyncSQLitePersister.from_values(tmp_path / "db") as entered:
            await entered.initialize()
        awaited = await AsyncSQLitePersister.from_config({"db_path": tmp_path / "db"})
        async with awaited:
            return await awaited.is_initialized()

    assert asyncio.run(use())
    assert type(asyncio.run(AsyncSQLitePersister.from_values(":memory:"))) is AsyncSQLitePersister


def test_an_async_store_creates_the_tables_of_a_given_name(tmp_path):
    async def use():
        async with AsyncSQLitePersister(tmp_path / "db", "first") as first:
            await first.create_table_if_not_exists("second")
        async with AsyncSQLitePersister(tmp_path / "db", "second") as second:
            return await second.is_initialized()

    assert asyncio.run(use())


def test_a_busy_database_is_explained_and_initializing_does_not_wait_for_it(store):
    with closing(sqlite3.connect(store.db_path)) as other:
        other.execute("BEGIN IMMEDIATE")
        with SQLitePersister(store.db_path, connect_kwargs={"timeout": 0}) as hasty:
            hasty.initialize()
            with pytest.raises(sqlite3.OperationalError, match=r"state\.db.*locked.*timeout"):
                looping(count, hasty).build().step()


def test_an_erased_partition_is_not_left_in_the_file(store):
    builder = looping(count, store, state={"n": 0, "said": "private " * 5000})
    steps(builder.with_identifiers(partition_key="user").build(), 2)
    store.delete_partition("user")
    store.cleanup()
    assert not any(b"private" in path.read_bytes() for path in Path(store.db_path).parent.iterdir())


def test_a_deleted_app_is_refused_in_every_mode_and_through_a_second_persister(store, mode):
    looping(count, store).build().step()
    builder = looping(mode.action(count, ["n"], ["n"]), mode.store(store))
    app = mode.build(builder.with_state_persister(mode.store(store.copy())))
    store.delete_partition(None)
    with pytest.raises(CheckpointConflictError, match="has been deleted"):
        mode.step(app)
    assert store.list_apps() == []


def test_an_app_may_move_to_another_store(store):
    looping(count, store).build().step()
    other = InMemoryPersister()
    looping(count, store).with_state_persister(other).build().step()
    assert rows(other) == [(1, "completed", {"n": 2})]


def test_a_store_whose_save_takes_no_keywords_still_works():
    class Plain(InMemoryPersister):
        def save(self, partition_key, app_id, sequence_id, position, state, status):
            super().save(partition_key, app_id, sequence_id, position, state, status)

    steps(looping(count, store := Plain()).build(), 2)
    assert len(rows(store)) == 2


@pytest.mark.parametrize("as_uri", [False, True])
def test_only_its_owner_can_read_a_new_database(tmp_path, as_uri):
    path = tmp_path / "new state.db"
    place = {"db_path": path.as_uri(), "connect_kwargs": {"uri": True}} if as_uri else {}
    with ready(SQLitePersister(**{"db_path": path} | place)) as store:
        looping(count, store).build().step()
        modes = {file.name: file.stat().st_mode & 0o777 for file in tmp_path.iterdir()}
    assert modes == {f"new state.db{suffix}": 0o600 for suffix in ("", "-wal", "-shm")}
    path.chmod(0o660)
    ready(SQLitePersister(path)).cleanup()
    assert path.stat().st_mode & 0o777 == 0o660


def test_cleanup_frees_the_cached_states(tmp_path):
    store = ready(SQLitePersister(tmp_path / "db", compact=True))
    tracemalloc.start()
    for n in range(20):
        store.save(None, f"app {n}", 0, "work", State({"text": str(n) * 100_000}), "completed")
    held = tracemalloc.get_traced_memory()[0]
    store.cleanup()
    gc.collect()
    left = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held > 2_000_000 and left < held / 10


@pytest.mark.parametrize("compact", [False, True])
def test_no_byte_of_an_erased_user_stays_in_the_files(tmp_path, compact):
    with ready(SQLitePersister(tmp_path / "db", compact=compact)) as store:
        steps(looping(count, store, state={"n": 0, "name": "zebra"}).build(), 3)
        assert any(b"zebra" in file.read_bytes() for file in tmp_path.iterdir())
        store.delete_partition(None)
        assert not any(b"zebra" in file.read_bytes() for file in tmp_path.iterdir())
