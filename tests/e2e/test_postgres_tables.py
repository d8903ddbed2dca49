"""Apache Burr's tables as they really are, narrow roles, interrupts and forks."""

import asyncio
import os
import signal
import uuid
from datetime import timedelta

import burr.core
import psycopg
import pytest
from burr.integrations.persisters import b_psycopg2

from burr_core import State
from burr_core.errors import CheckpointConflictError
from burr_core.persistence.postgres import AsyncPostgreSQLPersister, PostgreSQLPersister
from tests.core.conformance import ready
from tests.core.interrupts import at_every_point, interrupt, save_next
from tests.core.test_locks import fork_to, numbers
from tests.e2e.servers import eventually
from tests.support import count, looping, rows, steps

their_count = burr.core.action(["n"], ["n"])(lambda state: state.increment(n=1))


@pytest.fixture
def database(postgres):
    """The arguments of `from_values` for a new database, with `sql` to run statements in it."""
    name, where = f"d{uuid.uuid4().hex}", psycopg.conninfo.conninfo_to_dict(postgres.conninfo)
    with psycopg.connect(postgres.conninfo, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
    with psycopg.connect(postgres.conninfo, dbname=name, autocommit=True) as connection:

        class Values(dict):
            sql = connection.execute

        yield Values(db_name=name, user="burr", password="", host=where["host"], port=where["port"])


def apache_table(database, name):
    """One step in a table of Apache Burr's, which cannot name its index in a schema."""
    theirs = b_psycopg2.PostgreSQLPersister.from_values(**database, table_name=name.split(".")[-1])
    theirs.initialize()
    looping(their_count, theirs, host=burr.core).with_identifiers(partition_key="").build().step()
    if "." in name:
        database.sql("CREATE SCHEMA agents; ALTER TABLE state SET SCHEMA agents")
        theirs.table_name = name
    return theirs


@pytest.mark.parametrize("name", ["burr_state", "BurrState", "agents.state", "Agents.State"])
def test_apache_burrs_table_is_found_and_shared(database, name):
    theirs = apache_table(database, name)
    with ready(PostgreSQLPersister.from_values(**database, table_name=name)) as ours:
        assert looping(count, ours).build().step()[2]["n"] == 2
    assert theirs.load("", "app")["state"]["n"] == 2
    theirs.cleanup()


@pytest.mark.parametrize("name", ["BurrState", "agents.state"])
@pytest.mark.parametrize("is_used", [False, True])
def test_our_table_under_the_quoted_name_opens_unless_it_is_empty(database, caplog, name, is_used):
    with ready(PostgreSQLPersister.from_values(**database, table_name=name)) as ours:
        steps(looping(count, ours).build(), 5 * is_used)
    assert database.sql("SELECT to_regclass(quote_ident(%s))", [name]).fetchone()[0]
    apache_table(database, name).cleanup()
    with PostgreSQLPersister.from_config(database | {"table_name": name}) as ours:
        assert ours.load(None, "app")["state"]["n"] == (5 if is_used else 1)
    assert ("hold checkpoints" in caplog.text) == is_used


def test_jsonb_gives_every_value_back(database):
    theirs = apache_table(database, "burr_state")
    values = {"a": "\0", "b": [1e16, 1e-7, 1.0], "c": (-0.0,), "d": {"\ud83d": 2**70}, "e": "😀"}
    with PostgreSQLPersister.from_values(**database) as ours:
        ours.save(None, "odd", 0, "work", State(values), "completed")
        assert repr(ours.load(None, "odd")["state"]) == repr(values)
    assert database.sql("SELECT state->>'e' FROM burr_state WHERE app_id = 'odd'").fetchone() == (
        "😀",
    )
    theirs.cleanup()


@pytest.mark.parametrize("maker", ["apache", "ours"])
def test_a_role_with_only_select_and_insert(database, caplog, maker):
    if maker == "apache":
        apache_table(database, "burr_state").cleanup()
    else:
        with ready(PostgreSQLPersister.from_values(**database)) as owners:
            looping(count, owners).build().step()
    role = f"r{uuid.uuid4().hex}"
    database.sql(f"CREATE ROLE {role} LOGIN; GRANT SELECT, INSERT ON burr_state TO {role}")
    with PostgreSQLPersister.from_values(**database | {"user": role}) as store:
        steps(looping(count, store).build(), 2)
        store.initialize()
        looping(count, store, app_id="child").with_spawning_parent("app", 0).build().step()
        assert [state["n"] for _, _, state in rows(store)] == [1, 2, 3]
        assert "will leave its sub-application" in caplog.text
        with PostgreSQLPersister.from_values(**database, compact=True) as owners:
            looping(count, owners).build().step()
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match="compact"):
            store.load(None, "app")


def test_the_async_store_from_values(database):
    async def use():
        async with AsyncPostgreSQLPersister.from_values(**database, use_pool=True, max_size=2) as a:
            await a.initialize()
        async with await AsyncPostgreSQLPersister.from_config(database) as awaited:
            return await awaited.is_initialized()

    assert asyncio.run(use())


def holds_no_lock(database):
    return not database.sql("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'").fetchall()


@pytest.mark.parametrize("compact", [False, True])
def test_an_interrupt_at_every_point(database, compact):
    with ready(PostgreSQLPersister.from_values(**database, compact=compact)) as store:
        save_next(store)
        for _kept in at_every_point(store, interrupt):
            eventually(lambda: holds_no_lock(database))
            save_next(store)
        assert numbers(store) == list(range(len(numbers(store)))) and len(numbers(store)) > 30


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_forked_child_does_not_keep_a_dead_parents_lock(database):
    store, (waiting, release) = PostgreSQLPersister.from_values(**database), os.pipe()

    def fork_and_die_in_a_save():
        with ready(store)._transaction(("", "app")):
            fork_to(lambda: (save_next(store, "child"), os.read(waiting, 1)))
            os.kill(os.getpid(), signal.SIGKILL)

    os.waitpid(fork_to(fork_and_die_in_a_save), 0)
    try:
        eventually(lambda: store.load(None, "child") and holds_no_lock(database), 30)
    finally:
        os.write(release, b".")
        store.cleanup()


def test_expiry_whatever_the_servers_date_style_and_zone(database):
    for setting in ("datestyle = 'SQL, MDY'", "timezone = 'America/Los_Angeles'"):
        database.sql(f"ALTER DATABASE {database['db_name']} SET {setting}")
    apache_table(database, "burr_state").cleanup()
    with PostgreSQLPersister.from_values(**database) as store:
        save_next(store, "ours")
        assert store.delete_idle(timedelta(hours=1)) == 0
        database.sql("UPDATE burr_state SET created_at = created_at - interval '2 days'")
        assert store.delete_idle(timedelta(days=1)) == 2


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE state ALTER app_id TYPE UUID USING app_id::uuid",
        "CREATE TABLE part () INHERITS (state); CREATE FUNCTION route() RETURNS trigger AS "
        "$$ BEGIN INSERT INTO part VALUES (NEW.*); RETURN NULL; END $$ LANGUAGE plpgsql; "
        "CREATE TRIGGER route BEFORE INSERT ON state FOR EACH ROW EXECUTE FUNCTION route()",
    ],
    ids=["ids are UUIDs", "a trigger routes the rows"],
)
def test_a_table_that_its_owner_has_adapted(database, change):
    apache_table(database, "state").cleanup()
    database.sql(f"DELETE FROM state; {change}")
    with ready(PostgreSQLPersister.from_values(**database, table_name="state")) as store:
        app_id = str(uuid.uuid4())
        stale, app = (looping(count, store, app_id=app_id).build() for _ in range(2))
        steps(app, 3)
        with pytest.raises(CheckpointConflictError):
            stale.step()
        assert store.load(None, app_id)["state"]["n"] == 3
    assert database.sql("SELECT COUNT(*) FROM state").fetchone() == (3,)
