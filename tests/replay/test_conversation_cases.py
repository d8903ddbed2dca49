"""A whole conversation is saved as a case, and checks what the outside world sees."""

import asyncio
import contextlib
import datetime
import json
from pathlib import Path

import pytest
import time_machine

from burr_core import action
from burr_core.visibility import trace
from burr_otel import OTelHook
from burr_otel.reading import TraceError
from burr_otel.replay import accept_case, replay_case, save_case
from burr_otel.testing import assert_case, cases_in
from burr_otel.views.review import describe_difference
from tests.fixtures import refunds
from tests.fixtures.refunds import builder
from tests.hosts import APACHE
from tests.replay.forking import ring
from tests.support import ROOT, looping

KEY = "sk-" + "a1b2c3d4" * 4
STORED = ROOT / "tests/fixtures/case_conversation_v2.json"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cases" / "c1.json"


@pytest.fixture
def case(shop, path):
    with time_machine.travel(datetime.datetime(2024, 3, 1, 12)):
        assert save_case(shop.record(), None, path) == []
    yield path
    assert shop.mock.requests == []


def finding(agent, path, **options):
    verdict = replay_case(agent, path, **options)
    if verdict.differences:
        return f"{verdict.turn}: {describe_difference(verdict.differences[0])}"
    return " ".join([verdict.verdict, *verdict.reasons])


def renaming_key(old, new):
    return lambda s: s.update(**{new: s[old]}).wipe(delete=[old]) if old in s else s


def test_the_file_is_readable_and_private(case):
    data = json.loads(case.read_text())
    assert (data["burr_otel_case"], data["state"], data["chat"]) == (
        2,
        {"messages": []},
        "/messages",
    )
    assert [(turn["inputs"], turn["expected"]) for turn in data["turns"][1:3]] == [
        ({"text": "Please refund A-5"}, {"pause": "before approve"}),
        ({"approved": True}, {"replies": ["Paid: R-1"], "pause": "before listen"}),
    ]
    assert data["turns"][2]["calls"][0]["arguments"]["amount"] == 50
    assert case.stat().st_mode & 0o777 == 0o600


def test_the_stored_case_still_runs(shop):
    assert finding(builder, STORED) == "same"
    assert finding(builder(fee=1), STORED) == "2: /amount 50 → 49"
    assert shop.mock.requests == []


@pytest.mark.parametrize("names", [{}, {"quote": "estimate"}, {"amount": "total"}])
def test_inner_names_may_change(case, names):
    assert finding(builder(**names), case) == "same"


def test_a_key_of_the_first_state_needs_migrate(case):
    upgraded = builder(chat="history", migrate=renaming_key("messages", "history"))
    assert finding(upgraded, case) == "same"
    assert finding(builder(chat="history").graph_builder, case) != "same"


@pytest.mark.parametrize("guard", [True, False])
def test_another_amount_or_prompt_fails_it_and_nothing_goes_out(case, guard):
    assert finding(builder(fee=1), case, guard=guard) == "3: pay() is called with amount 50 → 49"
    assert finding(builder(tone="late"), case, guard=guard).startswith("4: in openai.chat")
    with pytest.raises(AssertionError, match=r"Turn 3 has changed in .*c1.json:\n  pay\(\)"):
        assert_case(builder(fee=1), case, guard=guard)


@trace(external=True)
def check():
    return True


@trace(external=True)
def charge(amount=5):
    return True


def saying(text, *functions):
    @action(["chat"], ["chat", "log"])
    def work(state):
        for function in functions:
            function()
        if text:
            state = state.append(chat=refunds.said("assistant", text))
        return state.update(log=[refunds.said("assistant", "A note")] * 9 if text == "Hi" else [])

    return work


def two_steps(first=(check,), second=(charge,), text="Hello", wait="wait"):
    return ring(**{wait: saying(None), "one": saying(None, *first), "two": saying(text, *second)})


def fail():
    raise KeyError("amount")


@pytest.mark.parametrize(
    "today, expected",
    [
        ({"first": (check, charge), "second": ()}, "same"),
        ({"first": (charge,), "second": (check,)}, "1: calls charge() before check(), where it"),
        ({"second": ()}, "1: makes fewer calls of charge()"),
        ({"second": (charge, charge)}, "1: makes a call of charge() that was not recorded"),
        ({"second": (lambda: charge(6),)}, "1: charge() is called with amount 5 → 6"),
        ({"text": "Hi"}, '1: the reply "Hello" → "Hi"'),
        ({"text": None}, '1: the assistant no longer says "Hello"'),
        ({"second": (fail,)}, "1: now fails with KeyError: 'amount'"),
    ],
)
def test_what_the_outside_world_sees_is_checked_and_can_be_accepted(desk, path, today, expected):
    desk.record(two_steps(), {"chat": []}, [{}, {}])
    save_case(desk.app(), None, path)
    assert finding(two_steps(**today), path).startswith(expected)
    if "not recorded" in expected or "fails" in expected:
        before = path.read_bytes()
        with pytest.raises(TraceError, match=r"c1\.json cannot be accepted. In turn 1, today's"):
            accept_case(two_steps(**today), path)
        assert path.read_bytes() == before
        return
    accept_case(two_steps(**today), path)
    assert finding(two_steps(**today), path) == "same"
    assert (finding(two_steps(), path) == "same") == (expected == "same")


def test_a_renamed_pause_or_entrypoint_needs_renamed(desk, path):
    def graph(first="first", last="last"):
        return ring(**{first: saying("Hello"), last: saying(None)})

    desk.record(graph(), {"chat": []}, halt_before=["first", "last"])
    save_case(desk.app(), None, path)
    assert "no action 'last', at which turn 1 paused" in finding(graph(last="end"), path)
    assert "no action 'first', at which turn 1 began" in finding(graph(first="begin"), path)
    today = refunds.ApplicationBuilder().with_graph(graph("begin", "end"))
    today.initialize_from(None, True, {}, "begin", renamed={"first": "begin", "last": "end"})
    assert finding(today, path) == "same"


def test_a_new_key_of_the_first_state_comes_from_the_builder(desk, path):
    desk.record(ring(work=saying("Hello")), {"chat": []})
    save_case(desk.app(), None, path)
    work = action(["greeting"], ["chat"])(
        lambda state: state.append(chat=refunds.said("assistant", state["greeting"]))
    )
    today = refunds.ApplicationBuilder().with_graph(ring(work=work)).with_state(greeting="Hello")
    assert finding(today, path) == "same"


def test_a_checked_key_is_compared_and_follows_migrate(shop, path):
    with pytest.raises(TraceError, match=r"no key 'amuont'\. Did you mean 'amount'"):
        save_case(shop.record(), None, path, check="amuont")
    save_case(shop.history.app("c1"), None, path, check=["amount", "reference"])
    assert finding(builder, path) == "same"
    assert finding(builder(fee=1), path) == "2: /amount 50 → 49"
    assert finding(builder(fee=1), path, ignore="amount").startswith("3: pay()")
    assert finding(builder(amount="total"), path) == "2: /amount loses 50"
    renamed = {"amount": "total", "migrate": renaming_key("amount", "total")}
    assert finding(builder(**renamed), path) == "same"
    assert finding(builder(fee=1, **renamed), path) == "2: /total 50 → 49"

    accept_case(builder(fee=1, **renamed), path)
    assert finding(builder(fee=1, amount="total"), path) == "same"
    assert finding(builder(amount="total"), path) == "2: /total 49 → 50"
    assert shop.mock.requests == []


def test_accept_keeps_the_answers_of_a_reworded_prompt(case):
    assert accept_case(refunds.rude, case).verdict == "changed"
    assert finding(refunds.rude, case) == "same" != finding(builder, case)
    assert "A kind. answer to Hello" in case.read_text()


@pytest.mark.parametrize("has_store", [False, True])
def test_a_secret_stays_out_and_a_dummy_can_take_its_place(shop, path, has_store):
    app = shop.record(turns=["Hello", f"Please refund, with the key {KEY} A-5", True])
    assert save_case(app, None, path, store=shop.store if has_store else None, check="text") == []
    assert KEY not in path.read_text() and finding(builder, path) == "same"
    assert finding(refunds.rude, path).startswith("1: in openai.chat")
    skipped = finding(builder(fee=1), path)
    assert skipped.startswith("skipped The turn differs (pay() at /amount, 50 → 49)")
    data = json.loads(path.read_text())
    turn = data["turns"][1]
    turn["inputs"]["text"] = turn["inputs"]["text"].replace("[REDACTED]", "dummy")
    del turn["unknown"]
    path.write_text(json.dumps(data))
    assert finding(builder, path) == "same" and finding(builder(fee=1), path).startswith("3: pay")


@pytest.mark.parametrize("has_store", [False, True])
def test_a_secret_in_the_first_state_or_in_an_answer_stays_out_too(desk, path, has_store):
    @trace(external=True)
    def log_in(api_key):
        return {"access_token": KEY[::-1], "user": "ada"}

    def graph(is_strict=False):
        @action(["api_key"], ["session"])
        def work(state):
            assert not is_strict or state["api_key"].startswith("sk-")
            return state.update(session=log_in(state["api_key"]))

        return ring(work=work)

    desk.record(graph(), {"api_key": KEY})
    save_case(desk.app(), None, path, store=desk.store if has_store else None, check="session")
    assert KEY not in path.read_text() and KEY[::-1] not in path.read_text()
    assert finding(graph(), path) == "same"
    assert "may be a secret that the case lacks" in finding(graph(is_strict=True), path)


def test_a_secret_that_nothing_reads_makes_no_difference_uncertain(desk, path):
    desk.record(two_steps(), {"chat": [], "api_key": KEY})
    save_case(desk.app(), None, path)
    assert finding(two_steps(text="Hi"), path).startswith("1: the reply")


@pytest.mark.parametrize("step", [None, 0])
@pytest.mark.parametrize("has_store", [False, True])
@pytest.mark.parametrize(
    "rules",
    [{"redact_names": ["ssn"]}, {"redact_patterns": [r"Zebra-\w+"]}, {"exclude": ["/ssn"]}],
    ids=str,
)
def test_accept_writes_nothing_that_the_hook_hides(desk, path, rules, has_store, step):
    def graph(level, ssn):
        return ring(work=action([], ["ssn", "level"])(lambda s: s.update(ssn=ssn, level=level)))

    desk.record(graph(1, None), {}, **rules)
    options = {"check": ["ssn", "level"]} if step is None else {}
    save_case(desk.app(), step, path, store=desk.store if has_store else None, **options)
    today = graph(2, "Zebra-Quartz7731")
    if not has_store or "redact_patterns" in rules:
        with pytest.raises(TraceError, match="rules that the case lacks"):
            accept_case(today, path)
        today = refunds.ApplicationBuilder().with_graph(today).with_hooks(OTelHook(**rules))
    accept_case(today, path)
    assert "Zebra" not in path.read_text() and '"level": 2' in path.read_text()
    assert replay_case(today, path).verdict == ("skipped" if "exclude" in rules else "same")


@trace(external=True)
async def ask_about(prompt):
    return f"An answer about {prompt.split()[-1]}"


def asking(*prompts, together=False):
    @action(["chat"], ["chat"])
    async def work(state):
        if together:
            answers = await asyncio.gather(*map(ask_about, prompts))
        else:
            answers = [await ask_about(prompt) for prompt in prompts]
        return state.append(chat=refunds.said("assistant", "; ".join(answers)))

    return ring(work=work)


def test_accept_keeps_each_answer_with_its_own_call_or_refuses(desk, path):
    desk.record(asking("Tell me about cats", "Tell me about dogs", together=True), {"chat": []})
    save_case(desk.app(), None, path)
    for today, problem in [
        (asking("Describe fish", "Describe birds", together=True), "several that fit equally"),
        (asking("Describe dogs"), "less often, and with other arguments"),
    ]:
        with pytest.raises(TraceError, match=problem):
            accept_case(today, path)
    accept_case(asking("Describe dogs", "Describe cats", together=True), path)
    [reply] = json.loads(path.read_text())["turns"][0]["expected"]["replies"]
    assert reply == "An answer about dogs; An answer about cats"


@pytest.mark.parametrize("role", ["assistant", "bot"])
@pytest.mark.parametrize("key, chat_key", [("messages", None), ("seen", "seen")])
def test_the_replies_are_not_taken_from_a_scratchpad(desk, path, role, key, chat_key):
    def graph(reply):
        @action([], [key, "scratch"])
        def work(state, text):
            notes = [refunds.said("user", text), *[refunds.said("assistant", "Hmm")] * 3]
            return state.update(**{key: [notes[0], refunds.said(role, reply)]}, scratch=notes)

        return ring(work=work)

    desk.record(graph("Hello"), {}, [{"text": "Hi"}])
    save_case(desk.app(), None, path, chat_key=chat_key)
    assert finding(graph("Hello"), path) == "same"
    assert finding(graph("Go away"), path) == '1: the reply "Hello" → "Go away"'


def test_the_command_says_which_replies_it_checks(shop, desk, export, ask):
    shop.record(), desk.record(two_steps(text=None), {"chat": []})
    export()
    assert "It checks the replies in /messages." in ask("case", "c1", "-o", "c1.json").out
    assert "the case checks none" in ask("case", "app", "-o", "app.json").err
    assert "never had a list at /text" in ask("case", "c1", "-o", "c", "--chat-key", "text").err


def test_the_command_warns_if_the_last_turn_did_not_end(export, ask):
    app = looping(hooks=[OTelHook()]).with_identifiers("app").build()
    app.step()
    export()
    assert "did not run to its end" not in ask("case", "app", "-o", "app.json").err
    with contextlib.closing(app.iterate()) as steps:
        next(steps)
    export()
    assert "did not run to its end" in ask("case", "app", "-o", "app.json").err


def test_what_cannot_be_compared_is_skipped(shop, desk, path, tmp_path):
    save_case(shop.record(record_calls="none"), None, path)
    assert finding(builder, path).startswith("skipped") and shop.mock.requests == []

    desk.record(ring(work=saying("Hello")), {"chat": []})
    save_case(desk.app(), None, path)
    writing = ring(work=saying("Hello", lambda: (tmp_path / "out").write_text("x")))
    assert finding(writing, path).startswith("skipped The guard stopped an attempt to write")
    assert not (tmp_path / "out").exists()


def test_apache_burr_is_refused_with_the_reason(case):
    with pytest.raises(TraceError, match="Apache Burr can neither"):
        replay_case(looping(APACHE.action([], [])(lambda state: state), host=APACHE), case)


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda data: data.update(burr_otel_case=3), "version 3. Upgrade"),
        (lambda data: data.update(rules={"names": 1}), "'rules' are not those of a hook"),
        (lambda data: data.update(turns=[]), "it has no turn"),
        (lambda data: data.pop("state"), "it has no 'state'"),
        (lambda data: data.pop("chat"), "expects replies, and the case has no 'chat'"),
        (lambda data: data["turns"].append(1), "item 5 of 'turns', it is not an object"),
        (lambda data: data["turns"][0].update(input={}), "it has 'input', and takes only"),
        (lambda data: data["turns"][0]["expected"].update(pause="listen"), "'pause' is not"),
        (lambda data: data["turns"][0]["expected"].update(replies=[1]), "'replies' is not text"),
        (lambda data: data["turns"][0]["expected"].update(state={"a": 1}), "not in the case's"),
        (lambda data: data["turns"][2]["calls"][0].pop("arguments"), "a call needs"),
        (lambda data: data["turns"][0]["calls"][0].update(returned=None), "a call needs"),
    ],
)
def test_a_damaged_case_gets_one_line(case, damage, message):
    data = json.loads(case.read_text())
    damage(data)
    case.write_text(json.dumps(data))
    with pytest.raises(TraceError, match=message):
        replay_case(builder, case)


def test_the_commands_take_folders_with_both_kinds_of_case(shop, export, ask):
    shop.record(), shop.record("c2", ["Hello"])
    export()
    assert ask("case", "c1", "-o", "cases/c1.json", "--check", "amount").status == 0
    assert ask("case", "c2", "-o", "cases/more/c2.json").status == 0
    assert ask("case", "c2", "--at", 1, "-o", "cases/step.json").status == 0
    assert cases_in("cases") == ["cases/c1.json", "cases/more/c2.json", "cases/step.json"]
    assert_case(builder, "cases")

    command = "replay", "tests.fixtures.refunds:with_a_fee", "--case", "cases"
    answer = ask(*command)
    assert answer.status == 4 and answer.out.splitlines() == [
        "cases/c1.json: changed in turn 2, /amount 50 → 49",
        "3 cases: 2 same, 1 changed, 0 skipped.",
    ]
    first = ask(*command, "--json").data["steps"][0]
    assert (first["file"], first["turn"], first["verdict"]) == ("cases/c1.json", 2, "changed")

    saved = Path("cases/c1.json").read_bytes()
    Path("cases/z.json").write_text("{")
    answer = ask(*command, "--accept")
    assert answer.status == 1 and answer.err.count("\n") == 1 and "z.json is damaged" in answer.err
    assert Path("cases/c1.json").read_bytes() == saved
    Path("cases/z.json").unlink()
    hopeless = json.loads(saved)
    del hopeless["turns"][0]["calls"]
    Path("cases/a.json").write_text(json.dumps(hopeless))
    answer = ask(*command, "--accept")
    assert "now expected in cases/c1.json." in answer.out
    assert answer.status == 1 and "cases/a.json cannot be accepted" in answer.err
    Path("cases/a.json").unlink()
    assert ask(*command).status == 0 and shop.mock.requests == []

    Path("empty").mkdir()
    assert "has no case" in ask(*command[:3], "empty").err
