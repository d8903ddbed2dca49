"""What every persister must do. A test module imports these and supplies `persister`."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest

from burr_core import State
from burr_core.errors import CheckpointConflictError, SerdeError
from burr_core.parallelism import map_reduce_action
from tests.support import count, looping, rows, steps


class Blocking:
    """Lets one suite drive async persisters too."""

    def __init__(self, persister):
        self._persister = persister

    def is_async(self):
        return False

    def walk(self, *app):
        async def listed():
            return [row async for row in self._persister.walk(*app)]

        return asyncio.run(listed())

    def __getattr__(self, name):
        method = getattr(self._persister, name)
        return lambda *args, **kwargs: asyncio.run(method(*args, **kwargs))


def ready(persister):
    persister = Blocking(persister) if persister.is_async() else persister
    persister.initialize()
    persister.initialize()
    return persister


def save(persister, app_id, sequence_id, partition_key=None, position="work", **values):
    persister.save(partition_key, app_id, sequence_id, position, State(values), "completed")


class Conformance:
    def test_a_row_comes_back_whole(self, persister):
        values = {
            "z": (1, b"x"),
            "a": "'; DROP TABLE x; -- %s ? {plain} \x00 \ud83d é",
            "big": 1e22,
        }
        persister.save("it's", 'a"b%', 3, "work", State(values), "failed")
        row = persister.load("it's", 'a"b%')
        assert repr(row.pop("state")) == repr(values)
        assert row.pop("created_at").startswith("20")
        assert row == {
            "partition_key": "it's",
            "app_id": 'a"b%',
            "sequence_id": 3,
            "position": "work",
            "status": "failed",
        }

    def test_what_is_not_there_is_none(self, persister):
        save(persister, "app", 1)
        assert (
            persister.load(None, "app", 0)
            is persister.load("other", "app")
            is persister.load(None, "x")
            is None
        )
        assert persister.load("other", None) is None and persister.list_app_ids("other") == []

    def test_none_and_empty_are_one_partition(self, persister):
        save(persister, "app", 0, None)
        save(persister, "app", 1, "")
        assert persister.load(None, "app")["sequence_id"] == 1
        assert persister.load("", "app", 0)["partition_key"] == ""
        assert persister.list_app_ids("") == persister.list_app_ids(None) == ["app"]

    def test_ids_that_are_not_text(self, persister):
        looping(count, persister, app_id=7).with_identifiers(partition_key=0).build().step()
        assert persister.load(0, 7)["app_id"] == "7" and persister.list_app_ids(0) == ["7"]
        fork = looping(count, persister, fork_from_app_id=7, fork_from_partition_key=0)
        assert [fork.build().step()[2]["n"] for _ in range(2)] == [2, 3]

    @pytest.mark.parametrize("app_id", [7, UUID(int=7)])
    def test_every_method_takes_an_id_that_is_not_text(self, persister, app_id):
        for n in range(3):
            save(persister, app_id, n, n=n)
        assert persister.prune(None, app_id, 1) == 2
        row = persister.load(None, app_id)
        assert (row["app_id"], row["state"]) == (str(app_id), {"n": 2})
        assert persister.delete(None, app_id) == 1

    def test_the_latest_in_a_partition_is_the_last_one_written(self, persister):
        for app_id, sequence_id in [("b", 5), ("c", 9), ("a", 0), ("b", 6)]:
            save(persister, app_id, sequence_id)
            assert persister.load(None, None)["app_id"] == app_id
        assert persister.list_app_ids(None) == ["b", "a", "c"]

    def test_of_many_writers_of_a_step_one_wins(self, persister):
        def attempt(n):
            try:
                save(persister, "app", 0, position=f"action {n}", n=n)
            except CheckpointConflictError:
                return None
            return {"n": n}

        with ThreadPoolExecutor(8) as pool:
            winners = list(filter(None, pool.map(attempt, range(8))))
        assert winners == [persister.load(None, "app")["state"]]

    def test_a_stale_writer_cannot_save_over_or_under_a_later_step(self, persister):
        save(persister, "app", 0, n=0)
        persister.load(None, "app")
        save(persister, "app", 2, n=2)
        for taken in (1, 2):
            persister.load(None, "app")
            with pytest.raises(CheckpointConflictError):
                save(persister, "app", taken, position="other", n=-1)
        save(persister, "app", 3, n=3)
        assert [state["n"] for _, _, state in rows(persister)] == [0, 2, 3]

    def test_threads_share_one_persister(self, persister):
        with ThreadPoolExecutor(8) as pool:
            list(
                pool.map(
                    lambda n: steps(looping(count, persister, app_id=str(n)).build(), 10), range(8)
                )
            )
        for n in range(8):
            assert [state["n"] for _, _, state in rows(persister, str(n))] == list(range(1, 11))

    def test_a_refused_value_stores_nothing(self, persister):
        for sequence_id in range(3):
            save(persister, "app", sequence_id, items=[1])
        with pytest.raises(SerdeError, match="'items'"):
            save(persister, "app", 3, n=2, items=[1, object()])
        save(persister, "app", 3, n=2, items=[1, 2])
        assert rows(persister)[-2:] == [
            (2, "completed", {"items": [1]}),
            (3, "completed", {"n": 2, "items": [1, 2]}),
        ]

    def test_prune_keeps_the_last_steps_and_spares_forks(self, persister):
        app = steps(looping(count, persister).build(), 6)
        fork = looping(
            count, persister, app_id="fork", fork_from_app_id="app", fork_from_sequence_id=1
        )
        fork.build().step()
        with pytest.raises(ValueError, match="keep_last"):
            persister.prune(None, "app", 0)
        assert (persister.prune(None, "app", 2), persister.prune(None, "app", 2)) == (4, 0)
        app.step()
        assert [(n, state["n"]) for n, _, state in rows(persister)] == [(4, 5), (5, 6), (6, 7)]
        assert fork.build().step()[2]["n"] == 4

    def test_delete_takes_sub_applications_and_spares_forks(self, persister):
        steps(looping(count, persister).build(), 2)
        for child, parent in [("child", "app"), ("grandchild", "child")]:
            looping(count, persister, app_id=child).with_spawning_parent(parent, 0).build().step()
        forks = [
            looping(count, persister, app_id=f"{of}.fork", fork_from_app_id=of)
            for of in ("app", "child")
        ]
        for fork in forks:
            fork.build().step()
        assert persister.delete(None, "app") == 4
        assert sorted(persister.list_app_ids(None)) == ["app.fork", "child.fork"]
        assert [fork.build().step()[2]["n"] for fork in forks] == [4, 3]
        assert looping(count, persister).build().step()[2]["n"] == 1

    def test_a_status_of_the_users_own_loads_again(self, persister):
        persister.save(None, "app", 0, "work", State({"n": 1}), "paused")
        assert persister.load(None, "app")["status"] == "paused"

    def test_apps_are_listed_across_partitions(self, persister):
        for app_id, sequence_id, partition in [("a", 0, "p"), ("a", 0, None), ("a", 4, "p")]:
            save(persister, app_id, sequence_id, partition, f"action {sequence_id}")
        looping(count, persister, app_id="child").with_spawning_parent("a", 0).build().step()
        apps = persister.list_apps()
        assert [(*app[:5], app.spawned_by) for app in apps] == [
            ("", "child", 0, "work", "completed", ("", "a")),
            ("p", "a", 4, "action 4", "completed", None),
            ("", "a", 0, "action 0", "completed", None),
        ]
        assert apps[1].created_at == persister.load("p", "a")["created_at"]
        assert persister.list_apps("p", "other") == [apps[1]]
        assert persister.list_apps(None) == [apps[0], apps[2]]

    def test_walking_an_app(self, persister):
        for sequence_id in (2, 3, 7):
            save(persister, "app", sequence_id, n=sequence_id)
        assert [row["state"]["n"] for row in persister.walk(None, "app")] == [2, 3, 7]
        assert list(persister.walk("other", "app")) == []

    def test_deleting_a_partition(self, persister):
        for app_id, partition in [("a", "gone"), ("b", "gone"), ("a", "kept"), ("a", None)]:
            save(persister, app_id, 0, partition)
        child = looping(count, persister, app_id="child").with_identifiers(partition_key="else")
        child.with_spawning_parent("a", 0, "gone").build().step()
        assert persister.delete_partition("gone") == 3
        assert [app.partition_key for app in persister.list_apps()] == ["", "kept"]

    def test_idle_apps_go_with_their_children_and_active_families_stay(self, persister):
        def child_of(parent):
            builder = looping(count, persister, app_id=f"{parent}'s child")
            builder.with_spawning_parent(parent, 0).build().step()

        for app_id in ("idle", "active", "waiting"):
            save(persister, app_id, 0)
        child_of("idle"), child_of("active")
        since = datetime.now(ZoneInfo("Asia/Tokyo"))
        save(persister, "active", 1)
        child_of("waiting")
        assert persister.delete_idle(timedelta(hours=1)) == 0
        assert persister.delete_idle(since) == 2
        assert not any("idle" in app.app_id for app in persister.list_apps())
        for wrong in (datetime.now(), timedelta(days=-30), 30):
            with pytest.raises(ValueError, match="time zone"):
                persister.delete_idle(wrong)
        assert persister.delete_idle(timedelta(0)) == 5

    @pytest.mark.parametrize("start", ["saved", "resumed", "forked"])
    def test_a_request_in_flight_cannot_bring_a_deleted_user_back(self, persister, start):
        app = steps(looping(count, persister).build(), 2)
        if start == "resumed":
            app = looping(count, persister).build()
        elif start == "forked":
            app = looping(count, persister, app_id="fork", fork_from_app_id="app").build()
        persister.delete_partition(None)
        for _ in range(2):
            with pytest.raises(CheckpointConflictError, match="has been deleted"):
                app.step()
        assert persister.list_apps() == [] and app.state["n"] == 2

    def test_nor_can_it_write_into_the_users_new_conversation(self, persister):
        stale = steps(looping(count, persister).build(), 3)
        persister.delete(None, "app")
        looping(count, persister, state={"n": 100}).build().step()
        with pytest.raises(CheckpointConflictError, match="has been deleted"):
            stale.step()
        assert rows(persister) == [(0, "completed", {"n": 101})]

    def test_nor_do_the_children_of_its_map_stay(self, persister):
        work = map_reduce_action(count, [State({"n": 0})] * 2, lambda state, _: state, [], [], [])
        app = steps(looping(work, persister).build(), 1)
        persister.delete_partition(None)
        with pytest.raises(CheckpointConflictError, match="has been deleted"):
            app.step()
        assert persister.list_apps() == []

    def test_pruning_does_not_stop_an_app_or_a_fork_in_flight(self, persister):
        app = steps(looping(count, persister).build(), 3)
        source = {"fork_from_app_id": "app", "fork_from_sequence_id": 0}
        fork = looping(count, persister, app_id="fork", **source).build()
        persister.prune(None, "app", keep_last=1)
        assert (app.step()[2]["n"], fork.step()[2]["n"]) == (4, 2)


class BetweenALoadAndItsSave:
    """Another worker acts there. A test module supplies `worker(compact)`, on one database."""

    @pytest.fixture
    def ours(self, worker):
        store = worker(True)
        for n in range(2):
            save(store, "app", n, text="ours", items=[n])
        assert store.load(None, "app")["sequence_id"] == 1
        return store

    @pytest.mark.parametrize("is_compact", [False, True])
    def test_it_takes_the_step(self, worker, ours, is_compact):
        save(worker(is_compact), "app", 2, position="other", text="theirs")
        with pytest.raises(CheckpointConflictError):
            save(ours, "app", 2, text="ours", items=[1, 2])
        assert ours.load(None, "app")["state"] == {"text": "theirs"}

    @pytest.mark.parametrize("is_compact", [False, True])
    @pytest.mark.parametrize("deed", ["adds a step", "rewrites the app", "deletes it", "prunes it"])
    def test_our_save_is_whole_after(self, worker, ours, is_compact, deed):
        other = worker(is_compact)
        if deed == "adds a step":
            save(other, "app", 2, text="theirs")
        elif deed == "prunes it":
            assert other.prune(None, "app", 1) == 1
        else:
            other.delete(None, "app")
            for n in range(2 if deed == "rewrites the app" else 0):
                save(other, "app", n, text="theirs", items=[n])
        save(ours, "app", 3, text="ours", items=[1, 2])
        assert other.load(None, "app")["state"] == {"text": "ours", "items": [1, 2]}

    @pytest.mark.parametrize("is_compact", [False, True])
    @pytest.mark.parametrize("steps", [1, 40], ids=["one step", "past a snapshot"])
    @pytest.mark.parametrize("then_prunes", [False, True])
    def test_our_load_sees_the_steps_that_it_added(
        self, worker, ours, is_compact, steps, then_prunes
    ):
        other = worker(is_compact)
        for n in range(2, 2 + steps):
            save(other, "app", n, text=f"{n:04}" * 500, items=[*range(n)])
        if then_prunes:
            other.prune(None, "app", 2)
        assert ours.load(None, "app")["state"] == {"text": f"{n:04}" * 500, "items": [*range(n)]}
        save(ours, "app", n + 1, text="ours", items=[*range(n + 1)])
        expected = {"text": "ours", "items": [*range(n + 1)]}
        assert worker(True).load(None, "app")["state"] == expected

    @pytest.mark.parametrize("is_compact", [False, True])
    @pytest.mark.parametrize("steps", [0, 1, 2, 3])
    def test_our_load_sees_an_app_that_it_wrote_again(self, worker, ours, is_compact, steps):
        other = worker(is_compact)
        other.delete(None, "app")
        for n in range(steps):  # The row of step 1 is the same as ours, but its snapshot is not.
            save(other, "app", n, text="theirs", items=[n])
        loaded = ours.load(None, "app")
        if steps:
            assert loaded["state"] == {"text": "theirs", "items": [steps - 1]}
        else:
            assert loaded is None

    def test_our_load_of_a_step_that_it_pruned_finds_nothing(self, worker, ours):
        save(other := worker(True), "app", 2, text="theirs")
        other.prune(None, "app", 1)
        assert ours.load(None, "app", 1) is None
        assert ours.load(None, "app")["state"] == {"text": "theirs"}

    def test_of_many_that_loaded_one_step_one_wins(self, worker, ours):
        stores = [worker(n % 3 > 0) for n in range(6)]
        for step in range(2, 12):

            def attempt(n, step=step):
                with contextlib.suppress(CheckpointConflictError):
                    save(stores[n], "app", step, position=f"action {n}", items=[step, n])
                    return {"items": [step, n]}

            for store in stores:
                store.load(None, "app")
            with ThreadPoolExecutor(6) as pool:
                winners = list(filter(None, pool.map(attempt, range(6))))
            assert winners == [ours.load(None, "app")["state"]]
