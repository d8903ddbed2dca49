"""Verdicts and privacy follow from gaps as data, and never from words."""

import json
import marshal
import threading

import pytest
from pydantic import BaseModel

from burr_core import action
from burr_core.visibility import trace
from burr_otel.history import gap_messages
from burr_otel.history.gaps import Gap, GapCause, GapKind, StepRef
from burr_otel.replay import replay, replay_case, save_case
from burr_otel.views import review as review_view
from tests.otel.captured import prose
from tests.replay.recorded import again, record
from tests.support import looping, raises

KEY = "sk-" + "a1B2" * 8
WORDS = ["Doubtful", "<Doubtful>", "UnknownValue", "<UnknownValue>"]


@trace(external=True)
def echo(text):
    return "heard"


def writing(text):
    return action([], ["note"])(lambda state: state.update(note=text))


def calling(text):
    return action([], ["note"])(lambda state: state.update(note=echo(text)))


def failing(text):
    return action([], ["note"])(raises(ValueError(text)))


@pytest.mark.parametrize("word", WORDS)
@pytest.mark.parametrize(
    ("then", "now"), [(writing, writing), (calling, calling), (writing, failing)]
)
@pytest.mark.parametrize("has_unknown_value", [False, True])
def test_a_text_that_names_the_placeholder_is_a_change(then, now, word, has_unknown_value):
    history = record(then("sure"), {"lock": threading.Lock()} if has_unknown_value else {})
    [step] = replay(looping(now(word)), history, "work").steps
    assert step.verdict == "changed" and not step.reasons


@pytest.mark.parametrize(
    "use",
    [lambda lock: [lock], echo, lambda lock: "".join([lock]), json.dumps],
    ids=["stored", "passed to a call", "joined", "serialized"],
)
def test_an_unknown_value_that_is_passed_on_is_no_change(use):
    history = record(calling("sure"), {"lock": threading.Lock()})
    work = action([], ["note"])(lambda state: state.update(note=use(state["lock"])))
    assert again(work, history)[0].startswith("skipped: ")


class Session(BaseModel):
    _cookie: str = "Private"


def mask(pointer, value):
    return "***" if value == "ann@example.org" else value


@action(["n"], ["n", "reply"])
def answer(state):
    return state.increment(n=1).update(reply=f"Use {KEY}")


def outcomes(history, store, path):
    """Return all that replays and a case decide, without the words of their gaps."""
    builder = looping(answer)
    reviews = [replay(builder, history, "work", store=source) for source in (None, store)]
    verdicts = [[step.verdict for step in review.steps] for review in reviews]
    group_counts = [len(list(review_view.lines(review))) for review in reviews]
    cases = []
    for source in (None, store):
        save_case(history.app("app"), 1, path, store=source, full=True)
        case = json.loads(path.read_text())
        cases.append(
            (case | {"unknown": list(case["unknown"])}, replay_case(builder, path).verdict)
        )
    return verdicts, group_counts, cases


@pytest.mark.parametrize(
    "nonsense",
    ["", "Blah.", gap_messages.REMEDIES[GapCause.REDACTED]],
    ids=["nothing", "one word", "the words for a secret"],
)
def test_rewording_changes_no_verdict_and_nothing_that_is_private(
    tmp_path, store, monkeypatch, nonsense
):
    state = {
        "n": 0,
        "password": "hunter2-hunter2",
        "email": "ann@example.org",
        "session": Session(),
        "manual": prose(50_000),
    }
    history = record(answer, state, times=2, app={"store": store}, redact=mask, max_step_bytes=0)
    path = tmp_path / "case.json"
    expected = outcomes(history, store, path)
    assert expected[0] == [["skipped", "skipped"], ["same", "same"]]
    usual_text = path.read_text()

    for table in ("SENTENCES", "REMEDIES", "REPLAY_REMEDIES", "PROBLEMS"):
        reworded = dict.fromkeys(getattr(gap_messages, table), nonsense)
        monkeypatch.setattr(gap_messages, table, reworded)
    assert outcomes(history, store, path) == expected
    text = path.read_text()
    assert text != usual_text
    assert not any(secret in text for secret in (KEY, "hunter2", "ann@", "Private"))


@pytest.mark.parametrize("kind", GapKind)
def test_every_kind_has_a_message_and_survives_the_index(kind):
    inner = Gap(GapKind.STEPS_MISSING, StepRef("app", 3), first_sequence_id=1)
    for cause in GapCause:
        gap = Gap(kind, StepRef("app", 4, "work"), "/a~1b", cause, "pay", "{odd}", 2, inner)
        assert gap_messages.describe_gap(gap)
        assert Gap.from_data(marshal.loads(marshal.dumps(gap.as_data()))) == gap


def test_every_cause_has_words():
    assert {*gap_messages.REMEDIES, *gap_messages.PROBLEMS} == set(GapCause)
