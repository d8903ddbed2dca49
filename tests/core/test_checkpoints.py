import asyncio
import dataclasses
import sqlite3
import threading

import pytest

from burr_core import ApplicationBuilder, action
from burr_core.errors import CheckpointConflictError, NotInitializedError, ResumeError, SerdeError
from burr_core.persistence import AsyncSQLitePersister, InMemoryPersister, SQLitePersister
from burr_core.types import ParentPointer
from tests.support import as_async, count, looping, raises, rows, run_python, steps, visible


@dataclasses.dataclass
class Cart:
    items: list


def two_steps(store, resume=True, second=count, **fork):
    return (
        ApplicationBuilder()
        .with_actions(first=count, second=second)
        .with_transitions(("first", "second"))
        .with_identifiers(app_id=fork.pop("app_id", "app"))
        .initialize_from(store, resume, {"n": 0}, "first", **fork)
        .with_state_persister(store)
    )


@pytest.mark.parametrize(
    "error", [ValueError, KeyboardInterrupt, SystemExit, asyncio.CancelledError]
)
def test_a_failed_step_stores_the_state_before_it_and_runs_again(mode, store, error):
    def spoil(state):
        state["items"].append("half done")
        state["cart"].items.append("half done")
        raise error

    clean = {"items": [], "cart": Cart([])}
    app = mode.build(looping(mode.action(spoil), mode.store(store), state=clean))
    with pytest.raises(error):
        mode.step(app)
    assert clean == visible(app.state) == {"items": [], "cart": Cart([])}
    mended = mode.action(lambda state: state.append(items="done"), writes=["items"])
    mode.step(mode.build(looping(mended, mode.store(store))))
    assert rows(store) == [(0, "failed", clean), (1, "completed", clean | {"items": ["done"]})]


def test_a_sync_action_under_an_async_call_is_stored_with_its_new_state(store):
    asyncio.run(looping(count, store).build().astep())
    assert rows(store) == [(0, "completed", {"n": 1})]


def test_when_the_save_fails_the_app_has_not_advanced(mode, store, burr_spans):
    values = iter([object(), 1])
    work = mode.action(lambda state: state.update(n=next(values)), writes=["n"])
    app = mode.build(looping(work, mode.store(store), hooks=[burr_spans.hook()]))
    with pytest.raises(SerdeError, match=r"'n' \(object\)"):
        mode.step(app)
    assert app.state == {"n": 0}
    [span] = burr_spans.steps
    assert not span.status.is_ok
    assert (span.attributes["burr.step.status"], span.attributes["burr.state.diff"]) == (
        "unsaved",
        "[]",
    )
    mode.step(app)
    assert rows(store) == [(0, "completed", {"n": 1})]


@pytest.mark.parametrize("compact", [False, True])
def test_a_full_or_locked_database_is_an_error_and_is_rolled_back(tmp_path, compact):
    store = SQLitePersister(tmp_path / "db", connect_kwargs={"timeout": 0.01}, compact=compact)
    store.initialize()
    grow = action([], ["text"])(lambda state: state.append(text="x" * 50_000))
    app = steps(looping(grow, store).build(), 2)

    store.connection.execute("PRAGMA max_page_count = 1")
    with pytest.raises(sqlite3.OperationalError, match="full"):
        app.step()
    store.connection.execute("PRAGMA max_page_count = 100000")
    other = sqlite3.connect(tmp_path / "db")
    other.execute("BEGIN IMMEDIATE")
    with pytest.raises(sqlite3.OperationalError, match="locked"):
        app.step()
    other.close()

    app.step()
    assert [len(state["text"]) for _, _, state in rows(store)] == [1, 2, 3]


def test_a_failing_save_does_not_mask_the_actions_error(mode, store, monkeypatch):
    monkeypatch.setattr(store, "save", raises(OSError("disk")))
    with pytest.raises(KeyError):
        mode.step(mode.build(looping(mode.action(raises(KeyError())), mode.store(store))))


def test_a_save_runs_off_the_loop_and_outlasts_a_cancellation(store):
    saving, go_on, save = threading.Event(), threading.Event(), store.save

    def slow_save(*args):
        saving.set()
        assert go_on.wait(30)
        save(*args)

    store.save = slow_save

    async def cancel_mid_save():
        app = await looping(count, as_async(store)).abuild()
        step = asyncio.ensure_future(app.astep())
        await asyncio.to_thread(saving.wait)
        step.cancel()
        await asyncio.sleep(0.01)
        go_on.set()
        with pytest.raises(asyncio.CancelledError):
            await step
        return app

    assert asyncio.run(cancel_mid_save()).state["n"] == 1
    assert rows(store) == [(0, "completed", {"n": 1})]


def test_a_commit_is_synced_to_disk_by_default(store):
    assert store.connection.execute("PRAGMA synchronous").fetchone() == (3,)


@pytest.mark.parametrize("other_action", ["work", "another"])
def test_of_two_processes_that_resume_one_app_one_wins(store, tmp_path, other_action):
    steps(looping(count, store).build(), 1)
    loser = looping(count, store).build()
    code = f"""
        from burr_core import ApplicationBuilder
        from burr_core.persistence import SQLitePersister
        from tests.support import count
        store = SQLitePersister("state.db")
        builder = ApplicationBuilder().with_actions({other_action}=count).with_identifiers("app")
        builder.initialize_from(store, False, {{}}, "{other_action}")
        builder.with_state_persister(store).build().step()
    """
    run_python(code, tmp_path)
    for _ in range(2):
        with pytest.raises(CheckpointConflictError, match="Step 1 of app 'app'"):
            loser.step()
    assert [row[0] for row in rows(store)] == [0, 1]


def test_resuming_from_an_older_step_points_to_forks(store):
    steps(looping(count, store).build(), 3)
    with pytest.raises(ResumeError, match="fork_from_app_id"):
        looping(count, store).with_identifiers(sequence_id=1).build()
    assert looping(count, store).with_identifiers(sequence_id=2).build().state["n"] == 3


def test_what_cannot_be_found_is_named(store):
    two_steps(store).build().step()
    with pytest.raises(ResumeError, match="'nobody'"):
        two_steps(store, app_id="fork", fork_from_app_id="nobody").build()
    with pytest.raises(ResumeError, match="'app' at sequence id 7"):
        two_steps(store, app_id="fork", fork_from_app_id="app", fork_from_sequence_id=7).build()
    with pytest.raises(ResumeError, match="action 'first'"):
        looping(count, store).build()


@pytest.mark.parametrize(("asked", "resolved"), [(0, 0), (None, 2)])
def test_a_fork_knows_where_it_branched_and_is_made_only_once(store, asked, resolved):
    parent = steps(looping(count, store).build(), 3)
    builder = looping(
        count,
        store,
        app_id="fork",
        fork_from_app_id="app",
        fork_from_sequence_id=asked,
        override_state_values={"n": 100},
    )
    steps(builder.build(), 1)
    parent.step()
    again = steps(builder.build(), 1)
    assert rows(store, "fork") == [
        (resolved + 1, "completed", {"n": 101}),
        (resolved + 2, "completed", {"n": 102}),
    ]
    assert again.parent_pointer == ParentPointer("app", None, resolved)
    assert looping(count, store, app_id="fork").build().parent_pointer == again.parent_pointer
    assert looping(count, store).build().parent_pointer is None


def test_a_fork_into_an_unrelated_history_is_refused(store):
    for app_id in ("app", "other"):
        steps(looping(count, store, app_id=app_id).build(), 1)
    with pytest.raises(ResumeError, match="history of its own"):
        looping(count, store, app_id="other", fork_from_app_id="app").build()


def test_a_fork_may_read_one_store_and_write_another(store):
    steps(looping(count, store).build(), 1)
    own = InMemoryPersister()
    builder = looping(count, store, app_id="fork", fork_from_app_id="app").with_state_persister(own)
    builder.build().step()
    assert builder.build().step()[2]["n"] == 3


@pytest.mark.parametrize("second", [count, action([], [])(raises(KeyError()))])
def test_without_resume_at_next_action_the_stored_state_starts_at_the_entrypoint(store, second):
    app = two_steps(store, second=second).build()
    with pytest.raises(KeyError) if second is not count else store:
        app.run()
    resumed = two_steps(store, resume=False).build()
    assert (resumed.get_next_action().name, resumed.state["n"]) == ("first", app.state["n"])


def test_a_retry_leaves_the_entrypoint_as_it_was(store):
    with pytest.raises(KeyError):
        two_steps(store, second=action([], [])(raises(KeyError()))).build().run()
    app = two_steps(store).build()
    assert app.step()[0].name == "second"
    app.reset_to_entrypoint()
    assert app.get_next_action().name == "first"


def test_one_builder_builds_twice(store):
    builder = looping(count, store, app_id=None)
    apps = [steps(builder.build(), 1), steps(builder.build(), 1)]
    assert [rows(store, app.uid) for app in apps] == [[(0, "completed", {"n": 1})]] * 2


@pytest.mark.parametrize("in_memory", [False, True])
def test_an_edit_in_place_reaches_no_checkpoint_parent_or_default(store, in_memory):
    store = InMemoryPersister() if in_memory else store
    default = {"items": [[]]}
    edit = action([], [])(lambda state: state["items"][0].append(1) or state)
    steps(looping(edit, store, state=default).build(), 2)
    steps(looping(edit, store, app_id="fork", fork_from_app_id="app").build(), 1)
    assert [state for _, _, state in rows(store)] == [{"items": [[1]]}, {"items": [[1, 1]]}]
    assert default == {"items": [[]]}


def test_the_stamp_stays_out_of_the_apps_state(store, burr_spans):
    steps(looping(count, store, hooks=[burr_spans.hook()]).build(), 1)
    stored = store.load(None, "app")["state"]
    assert "__CHECKPOINT" in stored
    assert "__CHECKPOINT" not in looping(state=stored.get_all()).build().state
    assert looping(count, store).build().state == {
        "n": 1,
        "__SEQUENCE_ID": 0,
        "__PRIOR_STEP": "work",
    }


def test_a_store_that_is_not_ready_says_what_to_call(tmp_path):
    with pytest.raises(NotInitializedError, match=r"initialize\(\)"):
        looping(count, SQLitePersister(tmp_path / "db")).build()
    with pytest.raises(RuntimeError, match=r"initialize\(\)"):
        asyncio.run(looping(count, AsyncSQLitePersister(tmp_path / "db")).abuild())


def test_sync_and_async_stores_are_not_mixed_up(store):
    with pytest.raises(ValueError, match="abuild"):
        looping(count, as_async(store)).build()
    with pytest.raises(ValueError, match="arun"):
        asyncio.run(looping(count, as_async(store)).abuild()).step()
