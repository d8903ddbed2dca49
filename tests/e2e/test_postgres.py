import asyncio
import contextlib
import json
import signal
import threading
import uuid

import psycopg
import psycopg2
import pytest
from psycopg_pool import ConnectionPool

from burr_core import action
from burr_core.errors import CheckpointConflictError, NotInitializedError
from burr_core.persistence.postgres import AsyncPostgreSQLPersister, PostgreSQLPersister
from burr_otel.setup.file_exporter import encode
from tests.core.conformance import BetweenALoadAndItsSave, Conformance, ready, save
from tests.core.relay import Relay
from tests.e2e.conftest import command_line
from tests.e2e.servers import PgBouncer
from tests.fixtures import stored
from tests.otel.captured import capturing
from tests.replay.forking import Desk
from tests.replay.recorded import again, record
from tests.replay.test_fork_calls import Receipt, mapping
from tests.replay.test_guard import doing
from tests.support import ROOT, count, free_port, looping, rows, steps, visible


def table():
    return f'order-"%s {uuid.uuid4().hex}'


@pytest.fixture(params=[False, True], ids=["plain", "compact"])
def compact(request):
    return request.param


class TestConformance(Conformance):
    @pytest.fixture(params=[PostgreSQLPersister, AsyncPostgreSQLPersister])
    def persister(self, request, postgres, compact):
        persister = ready(request.param(postgres.conninfo, table(), compact=compact))
        yield persister
        persister.cleanup()


class TestAnotherWorker(BetweenALoadAndItsSave):
    @pytest.fixture
    def worker(self, postgres):
        name = table()
        with contextlib.ExitStack() as stack:
            yield lambda compact: stack.enter_context(
                ready(PostgreSQLPersister(postgres.conninfo, name, compact=compact))
            )


def test_a_save_takes_three_round_trips(postgres, compact):
    with (
        Relay(postgres.conninfo) as relay,
        ready(PostgreSQLPersister(relay.conninfo, table(), compact=compact)) as s,
    ):
        save(s, "app", 0, n=0)
        assert relay.trips_of(lambda: save(s, "app", 1, n=1)) == 3
        assert relay.trips_of(lambda: s.load(None, "app")) == 4
        assert relay.trips_of(lambda: save(s, "app", 2, n=2)) == 3


def test_a_database_in_sql_ascii(postgres, compact):
    name, state = f"d{uuid.uuid4().hex}", {"n": 0, "said": "é 見"}
    with psycopg.connect(postgres.conninfo, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name} ENCODING 'SQL_ASCII' TEMPLATE template0")
    with ready(PostgreSQLPersister(f"{postgres.conninfo} dbname={name}", compact=compact)) as store:
        for _ in range(2):
            looping(count, store, state=state, app_id="café").build().step()
        assert visible(store.load(None, "café")["state"]) == state | {"n": 2}
        assert [(app.app_id, app.status) for app in store.list_apps()] == [("café", "completed")]


def test_two_workers_behind_pgbouncer_in_transaction_mode(postgres, compact, tmp_path):
    name = table()
    with (
        PgBouncer(tmp_path, postgres) as pooler,
        ready(PostgreSQLPersister(pooler.conninfo, name, compact=compact)) as one,
        ready(PostgreSQLPersister(pooler.conninfo, name, compact=compact)) as other,
    ):
        for worker in [one, other] * 10:
            steps(looping(count, worker).build(), 2)
        assert one.load(None, "app")["state"]["n"] == 40


def test_the_command_reads_a_state_by_url(postgres, compact, tmp_path):
    with ready(PostgreSQLPersister(postgres.conninfo, name := table(), compact=compact)) as store:
        steps(looping(count, store, state={"n": 0, "pair": (1, 2)}).build(), 3)
    port = psycopg.conninfo.conninfo_to_dict(postgres.conninfo)["port"]
    for place in (postgres.conninfo, f"postgresql+psycopg://burr@127.0.0.1:{port}/postgres"):
        done = command_line(
            tmp_path, "state", "app", "--at", 1, "--json", "--db", place, "--table", name
        )
        assert json.loads(done.stdout) == {"n": 2, "pair": [1, 2]}
    closed = f"postgres://me:hunter2@127.0.0.1:{free_port()}/x"
    refused = command_line(tmp_path, "state", "app", "--db", closed, check=False).stderr
    assert refused.count("\n") == 1 and "refused" in refused and "hunter2" not in refused


@action(["n", "password"], ["n"])
def work(state):
    return state.increment(n=len(state["password"]))


def counting():
    return looping(work)


def test_replay_and_fork_take_their_states_from_it(postgres, compact, tmp_path):
    spans = capturing()
    with ready(PostgreSQLPersister(postgres.conninfo, name := table(), compact=compact)) as store:
        state = {"n": 0, "password": ("hunter22", "\x00")}
        steps(looping(work, store, state=state, hooks=[spans.hook()]).build(), 2)
        (tmp_path / "burr-traces.jsonl").write_text(json.dumps(encode(spans.finished)) + "\n")
        agent, database = f"{__name__}:counting", ("--db", postgres.conninfo, "--table", name)
        replayed = command_line(tmp_path, "replay", agent, "--run", "work", *database)
        assert "2 same, 0 changed, 0 skipped" in replayed.stdout
        forking = "fork", agent, "app", "--at", 0, "--as", "twig", "--set", "n=10", "--turns", 1
        assert "4 → 12" in command_line(tmp_path, *forking, *database, check=False).stdout
        assert store.load(None, "twig")["state"]["n"] == 12


def test_a_fork_saves_its_children_through_the_guard(postgres, compact, burr_spans):
    with ready(PostgreSQLPersister(postgres.conninfo, table(), compact=compact)) as store:
        desk = Desk(burr_spans, store)
        graph = mapping(lambda amount: Receipt(number=str(amount)))
        desk.record(graph, {"amounts": [1]}, [{}, {}])
        done = desk.fork(graph, {"amounts": list(range(8))}, at=0, turns=1)
        assert done.stopped is None and len(store.load(None, "twig")["state"]["receipts"]) == 8
        assert sum(app.startswith("twig.") for app in store.list_app_ids(None)) == 8
        deleting = mapping(lambda amount: store.delete(None, "app"))
        assert "use PostgreSQL" in desk.fork(deleting).stopped and store.load(None, "app")


def test_a_restart_between_steps_goes_unnoticed(postgres, compact):
    with ready(
        PostgreSQLPersister(
            postgres.conninfo, table(), compact=compact, pool_kwargs={"min_size": 4}
        )
    ) as store:
        app = steps(looping(count, store).build(), 3)
        postgres.stop()
        postgres.start()
        steps(app, 3)
        assert [state["n"] for _, _, state in rows(store)] == [1, 2, 3, 4, 5, 6]


def test_a_load_after_a_restart_goes_through_too(postgres, compact):
    options = {"compact": compact, "pool_kwargs": {"min_size": 1, "max_size": 1}}
    with ready(PostgreSQLPersister(postgres.conninfo, table(), **options)) as store:
        save(store, "app", 0, n=1)
        postgres.stop()
        postgres.start()
        assert store.load(None, "app")["state"] == {"n": 1}


def test_a_crash_under_load_loses_and_doubles_no_row(postgres, compact):
    returned, errors, crashing = (
        [],
        [],
        threading.Timer(0.2, lambda: (postgres.stop(signal.SIGQUIT), postgres.start())),
    )
    with ready(PostgreSQLPersister(postgres.conninfo, table(), compact=compact)) as store:
        app = looping(count, store).build()
        crashing.start()
        for _ in range(20_000):
            is_last = not crashing.is_alive()
            try:
                returned.append(app.step()[2]["n"])
            except psycopg.OperationalError as error:
                errors.append(error)
            except CheckpointConflictError:  # the commit that seemed to fail had gone through
                app = looping(count, store).build()
            if is_last:
                break
        crashing.join()
        kept = [state["n"] for _, _, state in rows(store)]
    assert kept == list(range(1, len(kept) + 1)) and set(returned) <= set(kept)
    assert len(kept) - len(returned) <= len(errors)


def test_set_up_errors_name_their_cause(postgres):
    with (
        PostgreSQLPersister(postgres.conninfo, table()) as store,
        pytest.raises(NotInitializedError),
    ):
        looping(count, store).build()
    with pytest.raises(psycopg.OperationalError, match="refused"):
        PostgreSQLPersister(f"host=127.0.0.1 port={free_port()}").initialize()
    with pytest.raises(ValueError, match="bytes long"):
        PostgreSQLPersister(postgres.conninfo, "x" * 60)


@pytest.mark.parametrize("name", ["plain_v1", "compact_v1"])
def test_the_stored_fixture_still_opens(postgres, name):
    with psycopg.connect(postgres.conninfo) as connection:
        connection.execute((ROOT / "tests" / "fixtures" / f"{name}.postgres.sql").read_text())
    with PostgreSQLPersister(postgres.conninfo, name, compact=name.startswith("compact")) as store:
        assert [(n, status, state["n"]) for n, status, state in rows(store)] == stored.STEPS
        stored.assert_same(visible(store.load(None, "app", 0)["state"]), {"n": 1} | stored.values())
        assert looping(count, store, app_id="fork").build().step()[2]["n"] == 102


@pytest.mark.parametrize("driver", ["psycopg", "pool", "async", "psycopg2"])
@pytest.mark.parametrize("is_open", [False, True])
def test_a_replay_does_not_reach_the_database(postgres, driver, is_open):
    name = f"t{uuid.uuid4().hex}"
    insert = f"INSERT INTO {name} VALUES (5)"
    with (
        psycopg.connect(postgres.conninfo, autocommit=True) as connection,
        ConnectionPool(postgres.conninfo, min_size=1) as pool,
        contextlib.closing(psycopg2.connect(postgres.conninfo)) as old,
    ):
        connection.execute(f"CREATE TABLE {name} (amount int)")
        old.autocommit, cursor = True, old.cursor()
        opened = asyncio.run(psycopg.AsyncConnection.connect(postgres.conninfo, autocommit=True))

        async def pay_async():
            own = opened if is_open else await psycopg.AsyncConnection.connect(postgres.conninfo)
            await own.execute(insert)

        def pay():
            if driver == "psycopg":
                (connection if is_open else psycopg.connect(postgres.conninfo)).execute(insert)
            elif driver == "pool":
                with pool.connection() as pooled:
                    pooled.execute(insert)
            elif driver == "async":
                asyncio.run(pay_async())
            else:
                (cursor if is_open else psycopg2.connect(postgres.conninfo).cursor()).execute(
                    insert
                )

        [words] = again(doing(pay), record(doing(int)))
        assert "The guard stopped an attempt to use PostgreSQL" in words and "in pay" in words
        cursor.execute(f"SELECT COUNT(*) FROM {name}")
        assert cursor.fetchall() == [(0,)]
        asyncio.run(opened.close())
