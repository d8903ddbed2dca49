"""No command exports more than the app's own hook would."""

import itertools
import json
import shutil
import sys

import pytest
from pydantic import BaseModel, Field

from burr_core import ApplicationBuilder, GraphBuilder, action
from burr_core.integrations.pydantic import PydanticTypingSystem
from burr_core.persistence import SQLitePersister
from burr_otel import OTelHook
from burr_otel.analysis import compare, lineage, state_at
from burr_otel.export_rules import combined_rules
from burr_otel.history.apps import gaps_in
from burr_otel.history.gap_messages import describe_gaps
from burr_otel.replay import fork, replay, save_case
from burr_otel.shown_values import stored_secrets
from tests.fixtures import customer
from tests.otel.captured import exported, history_of, prose
from tests.replay.recorded import findings
from tests.support import ROOT, count, looping, run

SSN = "078-05-1120"


def graph(greeting="Hello"):
    @action(["ssn", "n"], ["n", "file", "said"])
    def work(state):
        file = {"ssn": state["ssn"], "turn": state["n"]}
        return state.increment(n=1).update(file=file, said=f"{greeting} {state['n']}")

    return GraphBuilder().with_actions(work).with_transitions(("work", "work")).build()


GRAPH = graph()


def hide_ssn(pointer, value):
    return "hidden" if pointer.endswith("/ssn") else value


RULES = {
    "names": {"redact_names": ["ssn"]},
    "patterns": {"redact_patterns": [r"\d{3}-\d\d-\d{4}"]},
    "exclude": {"exclude": ["/ssn", "/file/ssn"]},
    "function": {"redact": hide_ssn},
    "an older checkpoint": {"redact_names": ["ssn"]},
}


@pytest.fixture(params=RULES)
def kind(request):
    return request.param


@pytest.fixture
def recorded(burr_spans, store, kind):
    """Take three turns, and return the spans of each."""
    turns = []
    for _ in range(3):
        builder = ApplicationBuilder().with_graph(GRAPH).with_identifiers("app")
        builder.initialize_from(store, True, {"ssn": SSN, "n": 0}, "work")
        builder.with_state_persister(store).with_hooks(OTelHook(**RULES[kind])).build().step()
        turns.append(burr_spans.finished)
        assert SSN not in exported(burr_spans)
        burr_spans.clear()
    if kind == "an older checkpoint":
        store.connection.execute("UPDATE burr_state SET state = replace(state, 'rules_v1', 'none')")
        store.connection.commit()
    return turns


def app_in(*turns):
    return history_of([span for turn in turns for span in turn]).app("app")


def test_a_fork_of_a_bare_graph(recorded, store, burr_spans, kind):
    done = fork(graph("Goodbye"), app_in(*recorded), 0, "twig", store, {"ssn": "1" + SSN}, turns=1)
    assert done.state["file"]["ssn"].endswith(SSN) and SSN not in exported(burr_spans)
    are_rules_stored = kind not in ("function", "an older checkpoint")
    assert ("Goodbye 1" in exported(burr_spans)) == are_rules_stored == (done.notes == [])
    assert burr_spans.steps[0].attributes["burr.state.value.n"] == 2


def test_a_fork_that_hides_values_says_that_it_did(recorded, store, burr_spans, kind):
    fork(graph("Goodbye"), app_in(*recorded), 0, "twig", store, {"ssn": "1" + SSN}, turns=1)
    history = history_of([*itertools.chain(*recorded), *burr_spans.finished])
    twig = history.app("twig")
    [said] = [gap for gap in state_at(twig).gaps if "'said'" in gap] or [""]
    assert ("The fork hid the value" in said) == (kind in ("function", "an older checkpoint"))
    gaps = [*compare(history.app("app"), twig).gaps, *lineage(history, twig).gaps]
    gaps += describe_gaps(gaps_in(twig.steps))
    assert kind == "function" or "redact function" not in str(gaps)


def test_a_fork_of_a_builder_with_the_hook(recorded, store, burr_spans, kind):
    builder = ApplicationBuilder().with_graph(graph("Goodbye")).with_hooks(OTelHook(**RULES[kind]))
    done = fork(builder, app_in(*recorded), 0, "twig", store, {"ssn": "1" + SSN}, turns=1)
    assert SSN not in exported(burr_spans)
    assert "Goodbye 1" in exported(burr_spans) and done.notes == []


def test_a_case_after_the_first_turn_has_expired(recorded, store, tmp_path, kind):
    gaps = save_case(app_in(recorded[2]), 2, path := tmp_path / "case.json", store=store, full=True)
    assert SSN not in path.read_text() and any("'ssn'" in gap for gap in gaps)
    is_supplied = json.loads(path.read_text())["state"].get("n") == 2
    assert is_supplied == (kind not in ("function", "an older checkpoint"))

    agent = ApplicationBuilder().with_graph(GRAPH).with_hooks(OTelHook(**RULES[kind]))
    save_case(app_in(recorded[2]), 2, path, store=store, agent=agent)
    assert SSN not in path.read_text() and json.loads(path.read_text())["state"]["n"] == 2


def test_the_answer_of_a_replay(recorded, store):
    @action(["ssn"], ["file"])
    def work(state):
        if state["n"]:
            return state.update(file={"ssn": state["ssn"] + "0"})
        return state.update(file=None)

    review = replay(looping(work), app_in(*recorded), "work", store=store)
    assert len(review.changed) == 3
    assert SSN not in repr([(step.differences, step.reasons) for step in review.steps])


def test_an_error_in_a_replay_does_not_repeat_a_hidden_value(burr_spans, store):
    state = {"n": 0, "ssn": SSN}
    looping(count, store, state=state, hooks=[OTelHook(redact_names=["ssn"])]).build().step()
    looping(count, store, state=state, hooks=[OTelHook(redact_names=["ssn"])]).build().step()
    work = action(["ssn"], [])(lambda state: int(state["ssn"]))
    review = replay(looping(work), history_of(burr_spans.finished), "work", store=store)
    assert "now fails with ValueError" in findings(review)[1] and SSN not in findings(review)[1]


class Person(BaseModel):
    n: int = 0
    birthday: str = Field("1990-02-03", repr=False)


def test_the_private_keys_of_a_typed_state_stay_private_in_a_fork(burr_spans, store):
    builder = looping(count, store, state=dict(Person()), hooks=[OTelHook()])
    app = builder.with_typing(PydanticTypingSystem(Person)).build()
    app.step(), app.step()
    recorded = history_of(burr_spans.finished).app("app")
    fork(
        builder.graph_builder.build(), recorded, 0, "twig", store, {"birthday": "1990-04"}, turns=1
    )
    assert len(burr_spans.steps) == 3 and "1990-" not in exported(burr_spans)


def test_a_case_has_no_private_field_and_no_copy_of_a_secret(burr_spans, store, tmp_path):
    state = {"n": 0, "person": Person(), "password": "plum7harbor", "said": "Use plum7harbor"}
    for _ in range(2):
        burr_spans.clear()
        looping(count, store, state=state, hooks=[OTelHook()]).build().step()
    app = history_of(burr_spans.finished).app("app")
    save_case(app, 1, path := tmp_path / "case.json", store=store)
    assert "Use [REDACTED]" in (text := path.read_text())
    assert "1990" not in text and "plum7" not in text


def test_a_copy_of_a_secret_that_was_only_ever_an_input(burr_spans, store, tmp_path):
    def mailing(greeting):
        @action(["note"], ["note"])
        def work(state, password=None):
            return state.update(note=f"{greeting} {password or state['note']}")

        return work

    turns = []
    for inputs in ({"password": "plum7harbor"}, {}, {}):
        builder = looping(mailing("Hello"), store, state={"note": ""}, hooks=[OTelHook()])
        builder.build().step(inputs)
        turns.append(burr_spans.finished)
        burr_spans.clear()
    today = looping(mailing("Bye")).graph_builder.build()
    told = findings(replay(today, app_in(*turns), "work", store=store))[1]
    fork(today, app_in(*turns), 0, "twig", store, turns=1)
    save_case(app_in(turns[2]), 2, path := tmp_path / "case.json", store=store)
    for text in (told, exported(burr_spans), path.read_text()):
        assert "Hello [REDACTED]" in text and "plum7" not in text


def test_a_fork_exports_no_more_bytes_than_the_app(burr_spans, store):
    work = action([], ["text"])(lambda state: state.update(text=prose(40_000, state["n"])))
    app = looping(work, store, hooks=[OTelHook(max_step_bytes=0)]).build()
    app.step(), app.step()
    fork(
        looping(work), history_of(burr_spans.finished).app("app"), 0, "b", store, {"n": 1}, turns=1
    )
    assert len(burr_spans.steps) == 3 and not burr_spans.named("burr.continuation")


@pytest.mark.parametrize("kind", ["names"])
def test_the_commands(recorded, store, export, traces):
    export([span for turn in recorded[1:] for span in turn])
    command, db = [sys.executable, "-m", "burr_otel"], ["--db", store.db_path]
    agent = f"{__name__}:GRAPH"
    forking = ["fork", agent, "app", "--at", 1, "--as", "b", "--turns", 1, "--set", f"ssn=1{SSN}"]
    told = [
        run([*command, *arguments, *db], traces.parent, check=False)
        for arguments in (forking, ["case", "app", "--at", 1, "-o", "a.json", "--agent", agent])
    ]
    assert [done.returncode for done in told] == [3, 3], told
    written = traces.read_text() + (traces.parent / "a.json").read_text()
    assert '"b"' in written and SSN not in written + "".join(d.stdout + d.stderr for d in told)


def test_the_stored_fixture_still_has_its_rules_and_its_field_types(tmp_path, monkeypatch):
    path = shutil.copy(ROOT / "tests/fixtures/rules_and_field_types_v1.sqlite", tmp_path)
    with SQLitePersister(path) as store:
        state = store.load(None, "app")["state"]
        assert state["customer"] == customer.Customer(ssn=SSN, visits="3")
        settings, are_known = combined_rules([], [state["__CHECKPOINT"]["annotations"]])
        assert stored_secrets(state["__CHECKPOINT"]["annotations"]) == ["plum7harbor"]
        assert are_known and settings.excluded == (("notes", "*"),)
        assert (
            settings.redactor.is_secret("ssn") and settings.redactor.scrub("A-17") == "[REDACTED]"
        )
        monkeypatch.setattr(customer, "Customer", customer.LaterCustomer)
        assert store.load(None, "app")["state"]["customer"].visits == 3
