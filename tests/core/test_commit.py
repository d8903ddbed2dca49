"""The commit phase: hooks with `commits` store a step before the others hear of it."""

import asyncio
from dataclasses import dataclass

import pytest

from burr_core import ApplicationBuilder, action, lifecycle, when
from burr_core.persistence import (
    AsyncDevNullPersister,
    CheckpointConflictError,
    DevNullPersister,
    InMemoryPersister,
    PersisterHook,
)
from tests.support import count, looping, raises, rows


class Listener(lifecycle.PostRunStepHook):
    def __init__(self):
        self.heard = []

    def post_run_step(self, sequence_id, first_attempt, status, state, result, exception):
        self.heard.append((sequence_id, first_attempt, status, state["n"], type(exception)))


class FailsOnce(InMemoryPersister):
    has_failed = False

    def save(self, *args, **kwargs):
        if not self.has_failed:
            self.has_failed = True
            raise OSError("disk full")
        super().save(*args, **kwargs)


def counting(mode):
    return mode.action(lambda state: state.increment(n=1), ["n"], ["n"])


def test_an_ordinary_hook_hears_that_a_step_was_not_saved(mode):
    listener = Listener()
    app = mode.build(looping(counting(mode), mode.store(FailsOnce()), hooks=[listener]))
    with pytest.raises(OSError, match="disk full"):
        mode.step(app)
    mode.step(app)
    assert listener.heard == [(0, 0, "unsaved", 0, OSError), (0, 0, "completed", 1, type(None))]


@pytest.mark.parametrize("commits", [True, False])
def test_only_a_hook_that_commits_undoes_the_step_by_raising(mode, commits):
    class Refuses(lifecycle.PostRunStepHook):
        def post_run_step(self):
            raise OSError

    Refuses.commits = commits
    app = looping(counting(mode), hooks=[Refuses()]).build()
    with pytest.raises(OSError):
        mode.step(app)
    assert (app.state["n"], app.sequence_id) == ((0, None) if commits else (1, 0))


@pytest.mark.parametrize("fails_first", [True, False])
def test_the_app_goes_on_when_one_of_two_stores_fails_once(mode, fails_first):
    sound, flaky = InMemoryPersister(), FailsOnce()
    hooks = [PersisterHook(store) for store in ((flaky, sound) if fails_first else (sound, flaky))]
    app = looping(counting(mode), hooks=hooks).build()
    with pytest.raises(OSError, match="disk full"):
        mode.step(app)
    mode.step(app), mode.step(app)
    later = [(1, "completed", {"n": 1}), (2, "completed", {"n": 2})]
    first = (0, "failed", {"n": 0}) if fails_first else (0, "completed", {"n": 1})
    assert (rows(flaky), rows(sound)) == (later, [first, *later])


def test_an_app_that_lost_a_race_stays_refused_beside_another_hook_that_commits(store):
    class Approves(lifecycle.PostRunStepHook):
        commits = True

        def post_run_step(self):
            pass

    winner, loser = (looping(store=store, hooks=[Approves()]).build() for _ in range(2))
    winner.step()
    for _ in range(2):
        with pytest.raises(CheckpointConflictError):
            loser.step()
    assert rows(store) == [(0, "completed", {"n": 1})]


def test_a_hook_that_commits_and_encloses_is_told_that_it_runs_first(caplog):
    class Transaction(Listener):
        commits = encloses = True

    looping(hooks=[Transaction()]).build()
    assert "Transaction both commits and encloses" in caplog.text


def test_later_hooks_see_what_one_changes_in_its_dict(mode):
    heard = []

    class Scrubs(lifecycle.PostRunStepHook):
        @lifecycle.takes_dict
        def post_run_step(self, keywords):
            keywords["result"] = "scrubbed"

    class ByKeyword(lifecycle.PostRunStepHook):
        def post_run_step(self, result):
            heard.append(result)

    class ByEvent(lifecycle.PostRunStepHook):
        @lifecycle.takes_event(lifecycle.StepEnded)
        def post_run_step(self, ended):
            heard.append(ended.result)

    mode.step(looping(counting(mode), hooks=[Scrubs(), ByKeyword(), ByEvent()]).build())
    assert heard == ["scrubbed"] * 2


def test_a_failed_step_is_undone_inside_a_dataclass_that_is_also_a_dict():
    @dataclass
    class Cart(dict):
        lines: list

    @action(["cart"], [])
    def work(state):
        state["cart"].lines.append("tea")
        raise KeyError

    app = looping(work, DevNullPersister(), state={"cart": Cart([])}).build()
    with pytest.raises(KeyError):
        app.step()
    assert app.state["cart"].lines == []


def test_first_attempt_stays_through_failures_and_a_resume(store):
    in_context = []

    @action(["n"], ["n"])
    def work(state, __context):
        in_context.append(__context.first_attempt)
        if __context.sequence_id in (1, 2):
            raise KeyError
        return state.increment(n=1)

    listener = Listener()
    app = looping(work, store, hooks=[listener]).build()
    app.step()
    for _ in range(2):
        with pytest.raises(KeyError):
            app.step()
    resumed = looping(work, store, hooks=[listener]).build()
    resumed.step(), resumed.step()
    assert in_context == [heard[1] for heard in listener.heard] == [0, 1, 1, 1, 4]


def test_the_async_store_that_keeps_nothing_works_as_the_others_do():
    async def use():
        async with AsyncDevNullPersister() as store:
            app = await looping(store=store.copy()).abuild()
            await app.astep()
            return (
                app.state["n"],
                await store.prune(None, "app", 1),
                await store.delete(None, "app"),
            )

    assert asyncio.run(use()) == (1, 0, 0)


@pytest.mark.parametrize("resumes", [False, True])
def test_an_action_that_takes_a_failed_ones_place_has_its_own_first_attempt(store, resumes):
    @action(reads=[], writes=["key"])
    def invoice(state, __context):
        return state.update(key=__context.first_attempt)

    builder = (
        ApplicationBuilder()
        .with_actions(invoice, order=count, charge=action([], [])(raises(KeyError("card"))))
        .with_transitions(("order", "charge", when(card=True)), ("order", "invoice"))
        .with_identifiers("app")
        .initialize_from(store, True, {"n": 0, "card": True}, "order")
        .with_state_persister(store)
    )
    app = builder.build()
    with pytest.raises(KeyError):
        app.run()
    app = builder.build() if resumes else app
    app.update_state(app.state.update(card=False, __PRIOR_STEP="order"))
    assert app.step()[2]["key"] == 2
