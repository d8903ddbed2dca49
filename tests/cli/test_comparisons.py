"""`diff` on branches that are paused, or that differ only in what is new in every run."""

import time
import uuid
from datetime import datetime, timedelta, timezone

import pytest

from burr_core import ApplicationBuilder, action
from burr_core.visibility import trace
from burr_otel import OTelHook
from burr_otel.analysis import compare
from tests.otel.captured import history_of
from tests.support import looping, steps


@pytest.fixture
def chat_app(burr_spans, store):
    """Build an app whose turns have two steps. The second one uses `tone`."""
    listen = action([], ["heard"])(lambda state, message: state.update(heard=message))
    reply = action(["heard", "tone", "log"], ["log"])(
        lambda state: state.append(log=state["heard"] + state["tone"])
    )

    def play(app_id, messages, halt_before="listen", **fork):
        app = (
            ApplicationBuilder()
            .with_actions(listen=listen, reply=reply)
            .with_transitions(("listen", "reply"), ("reply", "listen"))
            .with_identifiers(app_id)
            .initialize_from(store, True, {"tone": ".", "log": []}, "listen", **fork)
            .with_state_persister(store)
            .with_hooks(OTelHook())
            .build()
        )
        for message in messages:
            app.run(halt_before=[halt_before], inputs={"message": message})

    play("root", "abcd")
    return lambda *turns, **options: play(
        "fork", *turns, fork_from_app_id="root", fork_from_sequence_id=1, **options
    )


@pytest.mark.parametrize(("halt", "later_steps"), [("listen", 4), ("reply", 5)])
def test_a_fork_that_is_only_paused_has_no_difference(chat_app, export, ask, halt, later_steps):
    chat_app("b", halt)
    export()
    for apps, paused, other in ((["root", "fork"], "B", "A"), (["fork", "root"], "A", "B")):
        printed = ask("diff", *apps).out
        assert f"{paused} is paused before {halt}" in printed
        assert f"{other} has {later_steps} later steps" in printed
        assert "Their steps make the same changes.\nNo difference was found" in printed
        data = ask("diff", *apps, "--json").data
        assert data["pause"]["so_far"]["differences"] == [] != data["differences"]


def test_a_paused_fork_is_compared_at_the_end_of_the_same_turn(chat_app, export, ask):
    chat_app("b", override_state_values={"tone": "!"})
    export()
    so_far = ask("diff", "root", "fork", "--json").data["pause"]["so_far"]
    assert {change["path"]: change["value"] for change in so_far["differences"]} == {
        "/tone": "!",
        "/log/1": "b!",
    }
    assert so_far["a"]["steps"] == so_far["b"]["steps"] == 2


def test_a_fork_that_differs_and_pauses_within_a_turn(chat_app, export, ask):
    chat_app("x", "reply")
    export()
    so_far = ask("diff", "root", "fork", "--json").data["pause"]["so_far"]
    assert [change["path"] for change in so_far["differences"]] == ["/heard"]


def test_branches_that_went_equally_far_have_no_pause(chat_app, export, ask):
    chat_app("bcx")
    export()
    assert ask("diff", "root", "fork", "--json").data["pause"] is None


KNOWN = [str(uuid.uuid4()) for _ in range(2)]


@trace(external=True)
def look_up():
    return str(uuid.uuid4())


@trace(external=True)
def look_up_all():
    yield str(uuid.uuid4())


@pytest.mark.parametrize(
    ("make_value", "differs"),
    [
        (lambda is_fork: uuid.uuid4(), False),
        (lambda is_fork: f"Order {uuid.uuid4()} of {datetime.now()}", False),
        (lambda is_fork: [datetime.now(timezone.utc), time.time()], False),
        (lambda is_fork: {uuid.uuid4().hex: f"ticket_{str(uuid.uuid4()).upper()}"}, False),
        (
            lambda is_fork: [datetime.now().isoformat(timespec="milliseconds"), time.time_ns()],
            False,
        ),
        (lambda is_fork: dict.fromkeys("ab" if is_fork else "ba"), True),
        (lambda is_fork: list(look_up_all()), True),
        (lambda is_fork: f"{'Found ' * 30}{look_up()}", True),
        (lambda is_fork: KNOWN[is_fork], True),
        (lambda is_fork: look_up(), True),
        (lambda is_fork: datetime.now() + timedelta(days=is_fork), True),
        (lambda is_fork: [new := uuid.uuid4(), uuid.uuid4() if is_fork else new], True),
    ],
)
def test_new_ids_and_the_clock_are_no_difference(burr_spans, store, make_value, differs):
    def build(app_id, **fork):
        work = action([], ["value"])(lambda state: state.update(value=make_value(bool(fork))))
        state = {"known": KNOWN}
        return looping(work, store, state=state, app_id=app_id, hooks=[OTelHook()], **fork).build()

    root = build("root")
    root.step()
    root.update_state(root.state.wipe(delete=["value"]))
    root.step()
    fork = build("fork", fork_from_app_id="root", fork_from_sequence_id=0)
    fork.update_state(fork.state.wipe(delete=["value"]))
    steps(fork, 1)
    history = history_of(burr_spans.finished)
    comparison = compare(history.app("root"), history.app("fork"))
    assert comparison.differences and (comparison.b.first_differing_step is not None) == differs
    assert comparison.first_other_ids is (None if differs else comparison.b.steps[0])


def test_an_id_that_was_looked_up_without_a_record_still_names_its_step(burr_spans, export, ask):
    for app_id, customer in zip("ab", KNOWN, strict=True):
        work = action([], ["customer"])(lambda state, found=customer: state.update(customer=found))
        looping(work, app_id=app_id, hooks=[OTelHook()]).build().step()
    export()
    assert "Random ids or times first differ at step 0 (work) of B." in ask("diff", "a", "b").out
    assert ask("diff", "a", "b", "--json").data["first_other_ids"]["app_id"] == "b"


@pytest.mark.parametrize(("padding", "is_shortened"), [("", False), ("room " * 80, True)])
def test_a_difference_within_a_shortened_value_is_shown(
    burr_spans, export, ask, padding, is_shortened
):
    @action([], ["messages"])
    def answer(state, nights):
        return state.append(messages={"parts": [{"text": f"{padding}for {nights} nights"}]})

    for app_id, nights in (("a", 28), ("b", 3)):
        builder = looping(answer, state={"messages": []}, hooks=[OTelHook()])
        builder.with_identifiers(app_id).build().step({"nights": nights})
    export()
    first_step = ask("diff", "a", "b").out.partition("First step")[2].partition("Final state")[0]
    assert ("~ /messages/-/parts/0/text: " in first_step) == is_shortened
    assert ("[-28-]{+3+} nights" if is_shortened else "for 28 nights") in first_step
