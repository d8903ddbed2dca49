"""What every persister must do. A test module imports these and supplies `persister`."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from uuid import UUID

import pytest

from burr_core import State
from burr_core.errors import CheckpointConflictError, SerdeError
from tests.support import count, looping, rows, steps


class Blocking:
    """Lets one suite drive async persisters too."""

    def __init__(self, persister):
        self._persister = persister

    def is_async(self):
        return False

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
