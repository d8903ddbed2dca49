import contextlib
import copy
import functools
import gc
import itertools
import json
import tracemalloc
import zlib
from collections import OrderedDict

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from burr_core import State, action, serde
from burr_core.errors import CorruptCheckpointError
from burr_core.persistence import SQLitePersister
from burr_core.persistence.compact import Row
from burr_core.serde.fields import parts_of_value
from burr_core.state import register_field_serde
from tests.core.conformance import BetweenALoadAndItsSave, ready, save
from tests.fixtures import stored
from tests.fixtures.stored import Colour, Order
from tests.strategies import KEYS, LEAVES, edit_in_place, trees
from tests.support import count, looping, rows, steps

ODD = st.sampled_from(
    ["red", Colour.RED, (1,), float("nan"), OrderedDict(a=1), {"a": 1}, Order(Colour.RED), b""]
)
ODD_KEYS = KEYS | st.sampled_from([1, "__burr_serde__"])
VALUES = trees(LEAVES | ODD, ODD_KEYS)

chat = action([], ["history"])(
    lambda state: state.append(history={"role": "user", "content": "x" * 500})
)


@settings(max_examples=150)
@given(st.data())
def test_every_step_loads_as_it_does_from_the_plain_table(tmp_path_factory, data):
    plain = ready(SQLitePersister(":memory:"))
    compact = ready(SQLitePersister(tmp_path_factory.mktemp("compact") / "db", compact=True))
    values, app_id, saved = copy.deepcopy(data.draw(st.dictionaries(KEYS, VALUES))), "app", []
    for sequence_id in range(data.draw(st.integers(2, 10))):
        edit_in_place(data, values, VALUES, ODD_KEYS)
        status = data.draw(st.sampled_from(["completed", "failed"]))
        for store in (plain, compact):
            store.save(None, app_id, sequence_id, "work", State(values), status)
        saved.append((app_id, sequence_id))
        event = data.draw(st.sampled_from(["", "", "fork", "new process", "request"]))
        if event == "fork":
            values = compact.load(None, *data.draw(st.sampled_from(saved)))["state"].get_all()
            app_id = f"fork {sequence_id}"
        elif event == "request":
            values = compact.load(None, app_id)["state"].get_all()
        elif event:
            compact = compact.copy()
    for step in saved:
        expected, loaded = (
            store.load(None, *step) | {"created_at": ""} for store in (plain, compact)
        )
        assert repr(loaded) == repr(expected)


def test_bytes_follow_the_change_even_when_each_step_is_a_new_process(tmp_path, burr_spans):
    for _ in range(300):
        with ready(SQLitePersister(tmp_path / "db", compact=True)) as store:
            looping(chat, store, hooks=[burr_spans.hook()]).build().step()
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 3 * 300 * 530


def test_snapshots_bound_the_replay():
    store = ready(SQLitePersister(":memory:", compact=True))
    steps(looping(count, store).build(), 300)
    snapshots = store.connection.execute(
        "SELECT sequence_id FROM burr_state_compact_v1 WHERE base IS NULL"
    ).fetchall()
    assert 4 <= len(snapshots) <= 10
    assert [state["n"] for _, _, state in rows(store)] == list(range(1, 301))


def test_a_field_serde_and_an_edit_inside_an_object():
    register_field_serde(
        "reversed", lambda value, **_: {"v": value[::-1]}, lambda row, **_: row["v"][::-1]
    )
    store, order = ready(SQLitePersister(":memory:", compact=True)), Order(Colour.RED)
    for n in range(4):
        order.lines.append(n)
        save(store, "app", n, order=order, reversed=order.lines)
    assert rows(store)[2][2] == {"order": Order(Colour.RED, [0, 1, 2]), "reversed": [0, 1, 2]}


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE burr_state_compact_v1 SET body = replace(body, '2', '7') WHERE sequence_id = 1",
        "UPDATE burr_state_compact_v1 SET base = NULL WHERE sequence_id = 2",
        "UPDATE burr_state_compact_v1 SET status = 'failed' WHERE sequence_id = 3",
        "DELETE FROM burr_state_compact_v1 WHERE sequence_id = 2",
        "DELETE FROM burr_state_compact_v1 WHERE sequence_id = 0",
    ],
)
def test_a_damaged_row_is_an_error_for_whoever_reads_it(damage, tmp_path):
    writer = ready(SQLitePersister(tmp_path / "db", compact=True))
    steps(looping(count, writer).build(), 4)
    with writer.connection:
        writer.connection.execute(damage)
    # The writer holds the state, so it reads no row again. It does notice that one is missing.
    for store in (writer.copy(), writer) if "DELETE" in damage else (writer.copy(),):
        with pytest.raises(CorruptCheckpointError, match="'app' at sequence id 3"):
            store.load(None, "app")


def test_switching_formats_keeps_the_history(tmp_path):
    for compact in (False, True, False, True):
        store = ready(SQLitePersister(tmp_path / "db", compact=compact))
        steps(looping(count, store).build(), 3)
    assert [state["n"] for _, _, state in rows(store)] == list(range(1, 13))
    assert store.connection.execute("SELECT COUNT(*) FROM burr_state").fetchone() == (6,)
    assert store.prune(None, "app", 8) == 4
    assert [state["n"] for _, _, state in rows(store)] == list(range(5, 13))


def test_a_writer_notices_that_another_rewrote_the_app(tmp_path):
    first, second = (ready(SQLitePersister(tmp_path / "db", compact=True)) for _ in range(2))
    for store, text in ((first, "old"), (second, "new")):
        store.delete(None, "app")
        save(store, "app", 0, text=text)
        save(store, "app", 1, text=text)
    save(first, "app", 2, text="old")
    assert first.load(None, "app")["state"] == {"text": "old"}


class TestAnotherWorker(BetweenALoadAndItsSave):
    @pytest.fixture
    def worker(self, tmp_path):
        with contextlib.ExitStack() as stack:
            yield lambda compact: stack.enter_context(
                ready(SQLitePersister(tmp_path / "db", compact=compact))
            )


@settings(max_examples=150)
@given(st.data())
def test_workers_that_take_turns_load_what_a_new_one_would(tmp_path_factory, data):
    path = tmp_path_factory.mktemp("workers") / "db"
    workers = [ready(SQLitePersister(path, compact=True)) for _ in range(2)]
    workers.append(SQLitePersister(path))
    saved = {}
    for _ in range(data.draw(st.integers(2, 16))):
        worker = data.draw(st.sampled_from(workers))
        deed = data.draw(st.sampled_from(["request"] * 4 + ["look back", "prune", "delete"]))
        if deed == "request":
            loaded = worker.load(None, "app")
            assert (loaded is None) == (not saved)
            values = loaded["state"].get_all() if loaded else {}
            assert repr(values) == saved.get(max(saved, default=0), "{}")
            edit_in_place(data, values, VALUES, ODD_KEYS)
            sequence_id = max(saved, default=-1) + 1
            worker.save(None, "app", sequence_id, "work", State(values), "completed")
            saved[sequence_id] = repr(values)
            edit_in_place(data, values, VALUES, ODD_KEYS)  # This must not reach the cache.
        elif deed == "look back" and saved:
            sequence_id = data.draw(st.sampled_from(list(saved)))
            assert repr(worker.load(None, "app", sequence_id)["state"]) == saved[sequence_id]
        elif deed == "prune":
            worker.prune(None, "app", 2)
            saved = dict(list(saved.items())[-2:])
        elif deed == "delete":
            worker.delete(None, "app")
            saved.clear()
    for worker in workers:
        worker.cleanup()


def test_a_worker_reads_only_the_rows_since_it_last_saw_the_app(tmp_path, monkeypatch):
    ours, other = (ready(SQLitePersister(tmp_path / "db", compact=True)) for _ in range(2))
    steps(looping(chat, ours).build(), 10)
    steps(looping(chat, other).build(), 2)
    checked, checksum = [], Row.checksum
    monkeypatch.setattr(
        Row, "checksum", lambda row, app: checked.append(row[0]) or checksum(row, app)
    )
    assert len(ours.load(None, "app")["state"]["history"]) == 12
    assert checked == [10, 11]


@pytest.mark.parametrize("options", [None, {}, {"tagged": True}], ids=["load", "peek", "tagged"])
@pytest.mark.parametrize("name", stored.values())
def test_no_part_of_a_loaded_state_is_shared_with_the_next_load(name, options):
    store = ready(SQLitePersister(":memory:", compact=True))
    save(store, "app", 0, value=stored.values()[name])
    expected = repr(store.peek(None, "app", tagged=True))
    read = store.load if options is None else functools.partial(store.peek, **options)
    pending = [read(None, "app")["state"]["value"]]
    for value in pending:
        if type(value) in (list, dict):
            pending += value if type(value) is list else value.values()
            value.clear()
        else:
            pending += [part for _, part in parts_of_value(value)]
    assert repr(store.peek(None, "app", tagged=True)) == expected


def bodies(store):
    sql = "SELECT body FROM burr_state_compact_v1 ORDER BY sequence_id"
    return [json.loads(body) for (body,) in store.connection.execute(sql)]


def test_objects_that_a_request_leaves_alone_are_not_stored_again():
    store = ready(SQLitePersister(":memory:", compact=True))
    save(store, "app", 0, orders=[Order(Colour.RED), Order(Colour.RED)], pair=(1, 2))
    state = store.load(None, "app")["state"]
    save(store, "app", 1, **state)
    state["orders"][1].lines.append(7)
    save(store, "app", 2, **state.update(pair={1, 2}))
    assert [[path for _, path, _ in edits] for edits in bodies(store)[1:]] == [
        [],
        [["orders", 1], ["pair"]],
    ]
    assert store.load(None, "app")["state"] == {"orders": state["orders"], "pair": {1, 2}}


class Basket:
    def __init__(self, items):
        self.items = items


def test_a_deserializer_that_keeps_and_edits_the_stored_data():
    def load_basket(stored, **_):
        stored["items"].append("loaded")
        return Basket(stored["items"])

    serde.serialize.register(Basket, lambda one, **_: {serde.KEY: "basket", "items": one.items})
    serde.deserializer.register("basket")(load_basket)
    store = ready(SQLitePersister(":memory:", compact=True))
    save(store, "app", 0, basket=Basket([]))
    save(store, "app", 1, **store.load(None, "app")["state"])
    assert store.peek(None, "app", tagged=True)["state"]["basket"]["items"] == ["loaded"]


def test_a_load_reads_at_most_a_few_times_the_state_though_each_request_is_a_new_process(tmp_path):
    for n in range(60):
        with ready(SQLitePersister(tmp_path / "db", compact=True)) as store:
            store.load(None, "app")
            save(store, "app", n, kept="k" * 100_000, found=f"{n:02}" * 6000)
            all_bodies = bodies(store)
    snapshots = [n for n, body in enumerate(all_bodies) if type(body) is dict]
    gaps = [later - earlier for earlier, later in itertools.pairwise(snapshots)]
    assert len(gaps) >= 3 and all(10 <= gap <= 16 for gap in gaps)


@pytest.mark.parametrize("base", [None, 0, 7])
@pytest.mark.parametrize("text", ["app", 'a"\\\n', "é😀\ud83d"])
def test_the_checksum_is_that_of_version_1(text, base):
    columns = json.dumps([text, 8, text, text, base], separators=(",", ":"))
    assert Row(8, text, text, base, "[]").checksum(text) == zlib.crc32(f"{columns}[]".encode())


def test_loads_keep_few_states_in_memory(tmp_path):
    with ready(SQLitePersister(tmp_path / "db", compact=True)) as store:
        for number in range(100):
            store.save(None, f"{number}", 0, "p", State({"text": "x" * 100_000}), "completed")
    gc.disable()
    tracemalloc.start()
    try:
        with SQLitePersister(tmp_path / "db", compact=True) as reader:
            for number in range(300):
                reader.load(None, f"{number % 100}")
        assert tracemalloc.get_traced_memory()[1] < 25 * 100_000
    finally:
        tracemalloc.stop()
        gc.enable()


def test_a_state_that_has_shrunk_gets_its_snapshot():
    store = ready(SQLitePersister(":memory:", compact=True))
    for n in range(100):
        store.save(None, "app", n, "p", State({"n": n or "x" * 2_000_000}), "completed")
    sql = "SELECT sequence_id FROM burr_state_compact_v1 WHERE base IS NULL"
    assert len(store.connection.execute(sql).fetchall()) == 2


def test_a_save_does_not_build_on_a_snapshot_that_was_deleted_since_the_load():
    store = ready(SQLitePersister(":memory:", compact=True))
    steps(looping(count, store).build(), 3)
    app = looping(count, store).build()
    with store.connection:
        store.connection.execute("DELETE FROM burr_state_compact_v1 WHERE sequence_id = 0")
    app.step()
    assert store.load(None, "app")["state"]["n"] == 4


def test_a_sequence_id_of_numpy():
    store = ready(SQLitePersister(":memory:", compact=True))
    for n in numpy.arange(2):
        store.save(None, "app", n, "p", State({"n": int(n)}), "completed")
    assert store.load(None, "app")["state"]["n"] == 1
