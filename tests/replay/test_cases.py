"""One step as a test."""

import codecs
import json
import re
import shutil

import pytest
from pydantic import BaseModel

from burr_core import action
from burr_core.visibility import trace
from burr_otel import OTelHook
from burr_otel.reading import TraceError
from burr_otel.replay import accept_case, replay_case, save_case
from burr_otel.replay.cases.files import MAX_BYTES
from burr_otel.testing import assert_case
from tests.fixtures.replayed import graph
from tests.otel.captured import prose
from tests.replay.recorded import record
from tests.support import ROOT, count, looping, raises

KEY = "sk-" + "a1B2" * 8
STORED = ROOT / "tests/fixtures/case_v1.json"


@trace(external=True)
def rate(currency):
    return {"per_euro": (160, "live")}


def quoting(divisor=100, currency="JPY"):
    @action(["price", "log"], ["amount", "log"])
    def work(state, copies):
        amount = state["price"] * copies * rate(currency)["per_euro"][0] / divisor
        return state.update(amount=amount).append(log="見積もり")

    return work


@pytest.fixture
def case(tmp_path):
    state = {"price": 3, "log": ["hello"], "manual": prose(5000)}
    history = record(quoting(), state, inputs={"copies": 2})
    path = tmp_path / "cases" / "yen.json"
    assert save_case(history.app("app"), 0, path) == []
    return path


def test_the_file_is_small_and_readable(case):
    data = json.loads(text := case.read_text(encoding="utf-8"))
    assert data["burr_otel_case"] == 1 and "personal data" in data["note"]
    assert data["expected"] == {"set": {"amount": 9.6}, "appended": {"log": ["見積もり"]}}
    assert (data["state"], data["inputs"]) == ({"price": 3, "log": ["hello"]}, {"copies": 2})
    assert data["calls"][0]["arguments"] == {"currency": "JPY"}
    assert "見積もり" in text and len(text) < 1500


def test_it_fails_with_the_difference_until_that_is_accepted(case):
    assert_case(looping(quoting()), case)
    with pytest.raises(AssertionError, match=r"work has changed in .*\n  /amount 9\.6 → 960\.0"):
        assert_case(looping(quoting(1)), case)
    assert accept_case(looping(quoting(1)), case).verdict == "changed"
    assert_case(looping(quoting(1)), case)
    assert replay_case(looping(quoting()), case).verdict == "changed"


def test_accepting_other_arguments_keeps_the_answer(case):
    accept_case(looping(quoting(currency="USD")), case)
    assert_case(looping(quoting(currency="USD")), case)
    assert json.loads(case.read_bytes())["expected"]["set"] == {"amount": 9.6}


def test_what_is_accepted_is_redacted_by_the_agent_s_hook(case):
    work = action([], ["ssn"])(lambda state: state.update(ssn="078-05-1120"))
    accept_case(today := looping(work, hooks=[OTelHook(redact_names=["ssn"])]), case)
    assert "078" not in case.read_text(encoding="utf-8")
    assert_case(today, case)


class Session(BaseModel):
    _cookie: str = "Private"


def test_a_private_attribute_stays_in_the_database(tmp_path, store):
    history = record(count, {"n": 0, "session": Session()}, times=2, app={"store": store})
    save_case(history.app("app"), 1, path := tmp_path / "case.json", store=store)
    assert "session" in path.read_text() and "Private" not in path.read_text()


def test_a_call_with_no_answer_cannot_be_accepted(case):
    twice, before = action([], [])(lambda s: rate("JPY") and rate("JPY") and s), case.read_bytes()
    with pytest.raises(TraceError, match="Save a case from a new run"):
        accept_case(looping(twice), case)
    assert case.read_bytes() == before


def test_a_failure_is_kept_and_its_cure_accepted(tmp_path, mode):
    broken, path = mode.action(raises(KeyError("n"))), tmp_path / "case.json"
    save_case(record(broken, mode=mode, fails=KeyError).app("app"), 0, path)
    assert_case(looping(broken), path)
    with pytest.raises(AssertionError, match="no longer fails"):
        assert_case(looping(), path)
    accept_case(looping(), path)
    assert_case(looping(), path)


def test_a_key_that_was_left_out_is_asked_for(case):
    needy = action(["manual"], [])(lambda state: state)
    with pytest.raises(AssertionError, match=r"cannot be checked(.|\n)*--full"):
        assert_case(looping(needy), case)


@pytest.mark.parametrize("options", [{}, {"max_step_bytes": 0}])
def test_it_has_no_secret_even_from_the_database(tmp_path, store, options):
    repeat = trace(external=True)(lambda text: text)
    work = action(["text"], ["echo"])(lambda state, said: state.update(echo=repeat(said)))
    state = {"text": f"{prose(20_000)} {KEY}", "password": "hunter2-hunter2", "mine": "Mine-1"}
    options |= {"inputs": {"said": f"Use {KEY}"}, "app": {"store": store}, "exclude": ["/mine"]}
    app = record(work, state, times=2, **options).app("app")
    gaps = save_case(app, 1, path := tmp_path / "case.json", store=store, full=True)
    assert not any(secret in path.read_text() for secret in (KEY, "hunter2", "Mine-1"))
    assert gaps and replay_case(looping(work), path).verdict == "skipped"


def test_a_value_that_is_filled_in_by_hand_makes_it_run(tmp_path):
    work = action(["password"], ["n"])(lambda state: state.update(n=len(state["password"])))
    save_case(record(work, {"password": "hunter22"}).app("app"), 0, path := tmp_path / "case.json")
    assert "put a value there" in replay_case(looping(work), path).reasons[0]
    data = json.loads(path.read_text()) | {"state": {"password": "12345678"}, "unknown": {}}
    path.write_text(json.dumps(data))
    assert_case(looping(work), path)


def test_the_database_has_what_the_spans_cut(tmp_path, store):
    work = action(["text"], ["n"])(lambda state: state.update(n=len(state["text"])))
    history = record(work, {"text": prose(50_000)}, app={"store": store}, max_step_bytes=0)
    path = tmp_path / "case.json"
    assert save_case(history.app("app"), 0, path)
    assert save_case(history.app("app"), 0, path, store=store) == []
    assert_case(looping(work), path)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: json.dumps(json.loads(text), sort_keys=True).encode(),
    ],
)
def test_as_an_editor_saves_it(case, saved):
    case.write_bytes(saved(case.read_text(encoding="utf-8")))
    assert_case(looping(quoting()), case)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text[:200], "is damaged"),
        (lambda text: "", "is damaged"),
        (lambda text: "[" * 100_000, "is damaged"),
        (lambda text: "[]", "is not a case"),
        (lambda text: text.replace('_case": 1', '_case": 3'), "Upgrade burr-otel"),
        (lambda text: text.replace('"set"', '"sets"'), "has 'sets'"),
        (lambda text: text.replace('"action": "work",', ""), "has no 'action'"),
        (lambda text: re.sub(r'(?<="arguments": ){[^}]*}', "null", text), "a call needs"),
        (lambda text: text.replace('"function"', '"f"'), "a call needs"),
        (lambda text: text.replace('"work"', '"wrok"'), "no action 'wrok'.*'work'"),
    ],
)
def test_a_damaged_case(case, damage, words):
    case.write_text(damage(case.read_text(encoding="utf-8")), encoding="utf-8")
    with pytest.raises(TraceError, match=words) as caught:
        replay_case(looping(count), case)
    assert "\n" not in str(caught.value)


def test_a_file_past_the_limit_is_not_read(case):
    with case.open("ab") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(TraceError, match="over 64 MiB"):
        replay_case(looping(), case)


def test_the_stored_case_still_opens(tmp_path):
    assert_case(graph(), shutil.copy(STORED, tmp_path))
    with pytest.raises(AssertionError, match=r'/total "5\.00" → "0\.05"'):
        assert_case(graph(divisor=100), STORED)
