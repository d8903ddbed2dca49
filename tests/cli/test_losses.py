"""With spans lost, repeated, reordered or damaged, an answer is right or says that it is not."""

import contextvars
import json
import random
import re
import shutil
import sqlite3
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from burr_core import action
from burr_core.persistence import CheckpointConflictError, InMemoryPersister
from burr_otel import OTelHook
from burr_otel.analysis import blame, compare, state_at
from burr_otel.history import gap_messages
from burr_otel.history.gaps import GapCause
from burr_otel.reading import TraceError
from tests.hosts import ANY_THREAD, APACHE, CORE
from tests.otel.captured import history_of, prose
from tests.strategies import edit_in_place, trees
from tests.support import ROOT, chain, count, exact, looping, steps, visible

REMEDIES = [gap_messages.FIND_MISSING_SPANS, *gap_messages.REMEDIES.values()]
LONG = st.integers(0, 3).map(lambda seed: prose(2500, seed))


def play(data, host):
    """A conversation of several requests and a fork of it, with values that need continuations."""

    def edit(state):
        values = json.loads(json.dumps(visible(state)))
        edit_in_place(data, values, trees() | LONG | st.lists(LONG, max_size=2))
        if type(values.get("log")) is str and data.draw(st.booleans()):
            values["log"] += prose(300, len(values["log"]))
        return type(state)(values)

    store, hooks = host.InMemoryPersister(), [OTelHook(max_bytes=2048)]
    work, states = host.action([], [])(edit), {}
    fork = {"fork_from_app_id": "app", "fork_from_sequence_id": 1}
    for app_id, source in (("app", {}), ("app", {}), ("fork", fork)):
        start = {"log": prose(3000)}
        builder = looping(work, store, state=start, app_id=app_id, hooks=hooks, host=host, **source)
        app = (builder.with_contract("warn") if host is CORE else builder).build()
        for _ in range(2):
            app.step()
            states[app_id, app.sequence_id] = exact(visible(app.state))
    return states


def answers(spans, places):
    """For each question, what it answers and its gaps. An error counts as a gap."""
    history = history_of(spans)

    def state(app_id, at):
        found = state_at(history.app(app_id), at)
        return exact(found.state), found.gaps

    def blamed():
        found = blame(history.app("fork"), "log")
        changes = [[(op["path"], op.get("value")) for op in t.operations] for t in found.changes]
        return changes, found.gaps

    def compared():
        found = compare(history.app("app"), history.app("fork"))
        return exact(found.differences), found.gaps

    questions = {place: lambda place=place: state(*place) for place in places}
    found = {}
    for name, ask in (questions | {"blame": blamed, "diff": compared}).items():
        try:
            found[name] = ask()
        except TraceError:
            found[name] = None, [gap_messages.FIND_MISSING_SPANS]
    return found


@settings(max_examples=80)
@given(data=st.data())
def test_every_answer_is_right_or_marked_and_marked_only_after_a_loss(host, burr_spans, data):
    burr_spans.clear()
    states = play(data, host)
    sent = burr_spans.finished
    right = answers(sent, states)
    assert all(not gaps for _, gaps in right.values())
    assert {place: right[place][0] for place in states} == states

    # A last turn that is lost whole leaves no sign, so each app's last run span arrives.
    may_be_lost = [span for span in sent if span not in (burr_spans.runs[3], burr_spans.runs[5])]
    lost = data.draw(st.sets(st.sampled_from(range(len(may_be_lost))), max_size=3))
    arrived = [span for span in sent if all(span is not may_be_lost[n] for n in lost)]
    arrived += [arrived[n] for n in data.draw(st.lists(st.integers(0, len(arrived) - 1)))]
    random.Random(data.draw(st.integers())).shuffle(arrived)

    for question, (answer, gaps) in answers(arrived, states).items():
        assert gaps or answer == right[question][0]
        assert lost or not gaps
        assert all(any(remedy in gap for remedy in REMEDIES) for gap in gaps)
        if question in states and answer is not None:
            truth = json.loads(states[question])
            for key, value in json.loads(answer).items():
                assert f"Key {key!r}" in str(gaps) or exact(value) == exact(truth[key])


@pytest.fixture
def long_step(burr_spans, export):
    work = action([], ["doc", "n"])(lambda state, note: state.update(doc=prose(20_000), n=1))
    looping(work, hooks=[OTelHook()]).build().step({"note": prose(9000, 1)})
    export()


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text.replace(prose(20_000)[9000:9040], "x" * 40),
        lambda text: text.replace(
            'index", "value": {"intValue": "1"', 'index", "value": {"intValue": "2"'
        ),
        lambda text: re.sub(r'(continuation.text", "value": \{"stringValue": "\w)\w', r"\1", text),
    ],
    ids=["scrubbed", "misplaced", "shortened"],
)
def test_a_damaged_continuation_is_a_gap_until_a_good_copy_arrives(long_step, traces, ask, damage):
    good = traces.read_text()
    traces.write_text(damage(good))
    answer = ask("state", "app", "--json")
    assert (answer.status, answer.data["n"]) == (3, 1)
    assert gap_messages.REMEDIES[GapCause.DAMAGED] in answer.err
    assert answer.data["doc"].endswith("more characters]")
    traces.write_text(damage(good) + good + damage(good))
    assert ask("state", "app", "--json").data["doc"] == prose(20_000)


def test_a_lost_piece_of_the_inputs_leaves_the_state_exact(long_step, burr_spans, export, ask):
    export(burr_spans.finished[:-1])
    assert ask("state", "app").status == 0
    assert "inputs of step 0" in ask("show", "app").err


def test_a_continuation_gives_away_a_last_turn_that_is_lost(burr_spans, export, ask):
    work = action([], ["doc"])(lambda state: state.update(doc=prose(9000, state["__SEQUENCE_ID"])))
    steps(looping(work, hooks=[OTelHook()]).build(), 2)
    lost = burr_spans.runs[1], burr_spans.steps[1]
    export([span for span in burr_spans.finished if span not in lost])
    assert "The last turn of app is missing" in ask("state", "app").err


def test_a_backend_that_cuts_attributes_is_named_as_the_cause(burr_spans, export, traces, ask):
    looping(state={"n": 0, "doc": prose(4000)}, hooks=[OTelHook()]).build().step()
    export()
    traces.write_text(traces.read_text().replace(prose(4000)[2000:] + '\\"}]', ""))
    assert "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT" in ask("state", "app").err


@pytest.mark.parametrize("length", [3000, 5000, 30_000])
def test_every_view_shows_the_words_that_changed(burr_spans, export, ask, traces, length):
    store, prompt = InMemoryPersister(), prose(length) + "."
    work = action([], [])(lambda state: state)
    looping(work, store, state={"prompt": prompt}, hooks=[OTelHook()]).build().step()
    fork = {"fork_from_app_id": "app", "override_state_values": {"prompt": prompt + " NEVER POLL"}}
    looping(work, store, app_id="fork", hooks=[OTelHook()], **fork).build().step()
    export()
    for command in (["show", "fork"], ["diff", "app", "fork"], ["blame", "fork", "prompt"]):
        answer = ask(*command)
        assert answer.status == 0 and f"{prompt[-20:]}{{+ NEVER POLL+}}" in answer.out
    assert ask("report", "fork", "-o", "page.html").status == 0
    assert "<ins> NEVER POLL</ins>" in (traces.parent / "page.html").read_text()


def test_show_gives_a_bulky_value_no_more_room_than_its_neighbours(burr_spans, export, ask):
    message = {"image": "A" * 50_000, "text": "What is this?"}
    looping(state={"n": 0, "message": message}, hooks=[OTelHook()]).build().step()
    export()
    [line] = [line for line in ask("show", "app").out.splitlines() if "/message" in line]
    assert '"text": "What is this?"' in line and len(line) < 250


def test_show_gives_the_start_of_a_value_that_gave_way(burr_spans, export, ask):
    looping(state={"n": 0, "book": "Chapter one. " * 40_000}, hooks=[OTelHook()]).build().step()
    export()
    [line] = [line for line in ask("show", "app").out.splitlines() if "/book" in line]
    assert '"Chapter one. Chapter' in line and "more characters]" in line


def test_the_stored_continuations_still_open(traces, ask):
    shutil.copy(ROOT / "tests" / "fixtures" / "traces_continued_v1.jsonl", traces)
    answer = ask("state", "app", "--json")
    text = " ".join(f"第{n}句" for n in range(600))
    vector = "<excluded: 3 items, crc32 f5b23b59>"
    assert (answer.status, answer.data) == (0, {"text": f"{text} and an end", "vector": vector})


def subsets(items):
    return (lost for size in range(len(items) + 1) for lost in combinations(items, size))


@pytest.mark.parametrize("steps_before", [0, 1])
@pytest.mark.parametrize("loser_fails", [False, True])
@pytest.mark.parametrize("loser_starts_first", [False, True])
def test_a_race_gives_the_winners_state_or_a_gap(
    burr_spans, store, export, ask, steps_before, loser_fails, loser_starts_first
):
    def build(work, who):
        app = looping(work, store, state={"n": 0, "who": ""}, hooks=[OTelHook()]).build()
        app.update_state(app.state.update(who=who))
        return app

    def lose(state):
        if loser_starts_first:  # The winner is another worker, so its spans are not below ours.
            contextvars.Context().run(steps, winner, 2)
        if loser_fails:
            raise KeyError("no")
        return state.update(n=100)

    steps(build(count, "nobody"), steps_before)
    winner, loser = build(count, "winner"), build(action([], ["n"])(lose), "loser")
    if not loser_starts_first:
        steps(winner, 2)
    with pytest.raises(CheckpointConflictError):
        loser.step()

    sent = burr_spans.finished
    export()
    [listed] = ask("runs", "--json").data["apps"]
    assert (listed["outcome"], listed["next_action"]) == ("step", "work")
    of_winner = [span for span in sent[2 * steps_before :] if span.status.is_ok]
    assert len(of_winner) == 4
    for lost in subsets(of_winner):
        export([span for span in sent if span not in lost])
        answer = ask("state", "app", "--json")
        assert answer == ask("state", "app", "--json", "--no-index")
        assert "loser" not in answer.out and answer.data.get("n") != 100
        assert answer.status == 3 or answer.data == visible(winner.state)
        assert ask("runs").status == 3 or answer.status == 0
        assert lost or answer.status == 0


def test_a_gap_is_not_bridged_to_the_loser_of_a_race(burr_spans, store, export, ask):
    steps(looping(store=store, hooks=[OTelHook()]).build(), 1)
    winner, loser = (looping(store=store, hooks=[OTelHook()]).build() for _ in range(2))
    steps(winner, 3)
    loser.update_state(loser.state.update(n=100))
    with pytest.raises(CheckpointConflictError):
        loser.step()
    export([span for span in burr_spans.finished if span is not burr_spans.steps[2]])
    answer = ask("state", "app", "--at", 1, "--json")
    assert (answer.status, answer.data) == (0, {"n": 2})


def test_a_race_on_apache_burr(burr_spans, tmp_path, export, ask):
    store = APACHE.SQLitePersister(str(tmp_path / "db"), connect_kwargs=ANY_THREAD)
    store.initialize()

    def build(n):
        work = APACHE.action([], ["n"])(lambda state: state.update(n=n))
        return looping(work, store, hooks=[OTelHook()], host=APACHE).build()

    build(1).step()
    winner, loser = build(2), build(100)
    winner.step()
    with pytest.raises(sqlite3.IntegrityError):
        loser.step()
    export()
    answer = ask("state", "app", "--json")
    assert (answer.status, answer.data) == (0, {"n": 2})
    export(burr_spans.finished[:2] + burr_spans.finished[4:])
    answer = ask("state", "app", "--json")
    assert (answer.status, answer.data) == (3, {"n": 1}) and "another worker" in answer.err


def test_a_step_refused_after_a_deletion_has_no_winner(burr_spans, store, export, ask):
    app = steps(looping(store=store, hooks=[OTelHook()]).build(), 1)
    store.delete(None, "app")
    with pytest.raises(CheckpointConflictError):
        app.step()
    export()
    answer = ask("state", "app", "--json")
    assert (answer.status, answer.data) == (0, {"n": 1})


def test_a_turn_without_steps_does_not_hide_a_lost_step(burr_spans, export, ask):
    app = chain(OTelHook(), first=count, last=count).build()
    app.run(halt_after=["last"])
    app.step()
    export()
    assert len(burr_spans.runs) == 2 and ask("state", app.uid).status == 0
    export([span for span in burr_spans.finished if span is not burr_spans.steps[1]])
    assert "The last step" in ask("state", app.uid).err
