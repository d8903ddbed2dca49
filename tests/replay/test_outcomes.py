"""What a named action does today, against what it did."""

import dataclasses
import threading

import numpy
import pytest
from pydantic import BaseModel, Field

from burr_core import ApplicationBuilder, action
from burr_core.integrations.pydantic import PydanticTypingSystem
from burr_otel import OTelHook
from burr_otel.analysis import History
from burr_otel.reading import read_file
from burr_otel.replay import replay
from burr_otel.views.review import totals
from tests.otel.captured import history_of, prose
from tests.replay.recorded import again, findings, record
from tests.support import ROOT, count, looping, raises, steps

KEY = "sk-" + "a1B2" * 8


def setting(**values):
    return action([], list(values))(lambda state: state.update(**values))


def test_each_step_is_judged_from_its_recorded_state(mode):
    def adding(at_two):
        def body(state):
            return state.increment(n=at_two if state["n"] == 2 else 1)

        return mode.action(body, ["n"], ["n"])

    history = record(adding(1), mode=mode, times=4)
    assert again(adding(1), history) == ["same"] * 4
    assert again(adding(10), history) == ["same", "same", "/n 3 → 12", "same"]


@pytest.mark.parametrize(
    ("then", "now", "words"),
    [
        (1, 1.0, "/x 1 → 1.0"),
        (1, True, "/x 1 → true"),
        ([1], (1,), "/x is a tuple, where it was plain"),
        ((1,), {1}, "/x is a set, where it was a tuple"),
        ([1], [1, 2], "/x gains 2"),
        ({"a": 1, "b": 2}, {"a": 1}, "/x/b loses 2"),
    ],
)
def test_what_counts_as_a_change(then, now, words):
    history = record(setting(x=then))
    assert again(setting(x=then), history) == ["same"]
    assert again(setting(x=now), history) == [words]


def test_an_edit_in_place_a_removal_and_doing_nothing_are_seen():
    def doing(body):
        return action(["log"], ["log"])(lambda state: (body(state), state)[1])

    history = record(doing(lambda state: state["log"].append("a")), {"log": []}, times=2)
    assert again(doing(lambda state: state["log"].append("a")), history) == ["same", "same"]
    assert again(doing(lambda state: state["log"].append("b")), history)[1] == '/log/1 "a" → "b"'
    assert again(doing(lambda state: None), history)[1] == '/log/1 loses "a"'
    wiping = action([], [])(lambda state: state.wipe(delete=["log"]))
    assert again(wiping, history)[0] == '/log loses ["a"]'


def test_results_and_inputs():
    def scoring(factor):
        return action([], [])(lambda state, given: ({"score": given[1] * factor}, state))

    history = record(scoring(2), inputs={"given": (0, 3)})
    assert again(scoring(2), history) == ["same"]
    assert again(scoring(3), history) == ["result/score 6 → 9"]
    needy = action([], [])(lambda state, given, other: state)
    assert "now fails" in (words := again(needy, history)[0]) and "other" in words


def test_failures(mode):
    def failing(error):
        return mode.action(raises(error))

    fine = mode.action(lambda state: state)
    history = record(failing(KeyError("order")), mode=mode, fails=KeyError)
    assert again(failing(KeyError("order")), history) == ["same"]
    assert again(fine, history) == ["no longer fails with KeyError: 'order'"]
    assert again(failing(ValueError("no")), history) == [
        "fails with ValueError: no, where it failed with KeyError: 'order'"
    ]
    assert again(failing(ValueError("no")), record(fine, mode=mode)) == [
        "now fails with ValueError: no"
    ]


def test_an_error_s_message_counts_as_far_as_it_is_known():
    def failing(*message):
        return action([], [])(raises(ValueError(*message)))

    def failed(*message, **options):
        return record(failing(*message), fails=ValueError, **options)

    assert "fails with ValueError: no" in again(failing("no"), failed())[0]
    assert again(failing(object()), failed(object())) == ["same"]
    for history in (failed("long " * 99), failed("long", capture="keys")):
        assert again(failing("long " * 98), history)[0].startswith(
            "skipped: The step fails with the same error"
        )


class Letter(BaseModel):
    body: str = Field(repr=False)


@pytest.mark.parametrize(
    "make", [lambda n: Letter(body=str(n)), lambda n: numpy.full(5000, n)], ids=["field", "array"]
)
def test_the_database_shows_a_change_that_spans_would_not(store, make):
    history = record(setting(x=make(1)), app={"store": store})
    assert again(setting(x=make(2)), history)[0].startswith("skipped")
    assert again(setting(x=make(1)), history, store=store) == ["same"]
    assert again(setting(x=make(2)), history, store=store) == [
        "/x differs where spans do not show it"
    ]


def test_the_answer_hides_what_the_agent_s_hook_hides(store):
    state = {"api_key": "plainword99Q"}
    history = record(setting(person={}), state, app={"store": store})
    today = looping(setting(person={"ssn": "078-05-1120"}), hooks=[OTelHook(redact_names=["ssn"])])
    [words] = findings(replay(today, history, "work", store=store))
    assert "[REDACTED]" in words and "078" not in words
    failing = action([], [])(raises(ValueError("refused plainword99Q")))
    assert again(failing, history, store=store) == ["now fails with ValueError: refused [REDACTED]"]


def test_a_long_text_shows_the_words_that_differ():
    text = prose(20_000)
    history = record(setting(prompt=f"{text} Answer in French. {text}"))
    [words] = again(setting(prompt=f"{text} Answer in Spanish. {text}"), history)
    assert "[-French.-]{+Spanish.+}" in words or "[-French-]{+Spanish+}" in words
    assert len(words) < 300


@dataclasses.dataclass
class Line:
    cents: int


class Basket(BaseModel):
    lines: list[Line] = []
    total: float = 0.0


def test_typed_state_after_a_resume_and_in_a_fork(burr_spans, store):
    def builder(divisor, app_id="app", **fork):
        @action.pydantic(reads=["lines"], writes=["lines", "total"])
        def add(state: Basket, line: Line) -> Basket:
            state.lines.append(line)
            state.total = sum(one.cents for one in state.lines) / divisor
            return state

        return (
            ApplicationBuilder()
            .with_actions(add)
            .with_transitions(("add", "add"))
            .with_typing(PydanticTypingSystem(Basket))
            .with_identifiers(app_id)
            .initialize_from(store, True, dict(Basket()), "add", **fork)
            .with_state_persister(store)
            .with_hooks(OTelHook())
        )

    for cents in (0, 200):
        builder(100).build().step({"line": Line(cents)})
    fork = {"fork_from_app_id": "app", "override_state_values": {"lines": [Line(700)]}}
    builder(100, "twig", **fork).build().step({"line": Line(100)})
    history = history_of(burr_spans.finished)
    for source in (None, store):
        assert findings(replay(builder(100), history, "add", store=source)) == ["same"] * 3
    for source in (None, store):
        assert findings(replay(builder(1), history.app("twig"), "add", store=source))[0].startswith(
            "/total 8.0 → 800.0"
        )


@pytest.mark.parametrize(
    ("value", "options", "reason"),
    [
        (f"My key is {KEY}", {}, "redacted"),
        ("plain", {"capture": "keys"}, "capture"),
        ("plain", {"exclude": ["/text"]}, "exclude"),
        ("plain", {"redact": lambda pointer, value: "x" if value == "plain" else value}, "redact"),
        (prose(50_000), {"max_step_bytes": 0}, "max_step_bytes"),
    ],
    ids=["secret", "keys only", "excluded", "rewritten", "too large"],
)
def test_what_spans_lack_is_skipped_and_the_database_has_it(store, value, options, reason):
    work = action(["text"], ["n"])(lambda state: state.update(n=len(state["text"])))
    history = record(work, {"text": value}, times=2, app={"store": store}, **options)
    for words in again(work, history):
        assert words.startswith("skipped: ") and reason in words and "--db" in words
    assert again(work, history, store=store) == ["same", "same"]
    longer = action(["text"], ["n"])(lambda state: state.update(n=len(state["text"]) + 1))
    today = looping(longer, hooks=[OTelHook(**options)])
    shown = f"{len(value)} → {len(value) + 1}"
    if "capture" in options:
        shown = '"[REDACTED]" → "[REDACTED]"'
    assert findings(replay(today, history, "work", store=store))[1] == f"/n {shown}"


def test_a_key_in_doubt_matters_only_to_an_action_that_uses_it():
    history = record(count, {"n": 0, "lock": threading.Lock()})
    assert again(count, history) == ["same"]
    declared = action(["n", "lock"], ["n"])(lambda state: state.increment(n=1))
    sneaky = action(["n"], ["n"])(lambda state: state.increment(n=1 + state["lock"].locked()))
    quoting = action([], [])(lambda state: raises(ValueError(state["lock"]))())
    for work in (declared, sneaky, quoting):
        [words] = again(work, history)
        assert words.startswith("skipped: Key 'lock'")


def test_an_outcome_that_is_redacted_is_never_the_same():
    history = record(setting(api_key="one-secret-value"))
    [words] = again(setting(api_key="another-secret-value"), history)
    assert words.startswith("skipped") and "another" not in words


def test_today_s_secrets_stay_out_of_the_answer():
    history = record(setting(note="none"))
    for work in (setting(note=f"use {KEY}"), action([], [])(raises(ValueError(f"bad key {KEY}")))):
        [words] = again(work, history)
        assert "[REDACTED]" in words and KEY not in words


def test_a_redacted_input_is_taken_from_the_checkpoint_that_has_it(store):
    work = action([], ["said"])(lambda state, message: state.update(said=[message]))
    history = record(work, inputs={"message": f"Use {KEY} please"}, app={"store": store})
    [words] = again(work, history)
    assert "Input 'message' is redacted" in words and "--db" in words
    assert again(work, history, store=store) == ["same"]


def test_a_lost_step_is_a_gap_and_what_follows_it_is_skipped(burr_spans):
    steps(looping(hooks=[OTelHook()]).build(), 3)
    kept = [span for span in burr_spans.finished if span is not burr_spans.steps[1]]
    review = replay(looping(), history_of(kept), "work")
    assert [step.verdict for step in review.steps] == ["same", "skipped"] and review.gaps


def test_a_checkpoint_of_another_run_under_that_id_is_not_used(store):
    history = record(count, times=2)
    steps(looping(count, store, state={"n": 50}, hooks=[OTelHook()]).build(), 2)
    review = replay(looping(), history, "work", store=store)
    assert findings(review) == ["same", "same"]


def test_traces_that_recorded_no_types_are_skipped():
    history = History(read_file(ROOT / "tests/fixtures/traces_v1.jsonl"))
    name = (app := history.app("twig")).steps[0].action
    today = ApplicationBuilder().with_actions(**{name: count}).with_transitions((name, name))
    for words in findings(replay(today, app, name)):
        assert words.startswith("skipped") and "Record the step again" in words


def test_on_either_runtime(host, mode):
    def adding(amount):
        return mode.action(lambda state: state.increment(n=amount), ["n"], ["n"], host)

    history = record(adding(1), mode=mode, times=2, app={"host": host})
    assert again(adding(1), history, host) == ["same", "same"]
    assert again(adding(2), history, host) == ["/n 1 → 2", "/n 2 → 3"]
    assert again(mode.action(raises(KeyError(1)), host=host), history, host)[0] == (
        "now fails with KeyError: 1"
    )


def test_only_a_step_with_a_next_attempt_points_to_it():
    work = action([], [])(raises(KeyboardInterrupt()))
    history = record(work, times=2, fails=KeyboardInterrupt)
    first, last = again(work, history)
    assert first.endswith("Replay its next attempt.")
    assert "was interrupted" in last and "next attempt" not in last


def test_the_summary_of_a_replay_that_skipped_every_step():
    work = action([], [])(raises(KeyboardInterrupt()))
    review = replay(looping(work), record(work, fails=KeyboardInterrupt), "work")
    assert totals(review, True) == "1 step: 0 same, 0 changed, 1 skipped. No action ran."
