"""A fork pays nothing again. Each test aims at a bank, a model or a file of its own."""

import asyncio
import json
import logging
import sys
import threading
import time
import uuid
from datetime import datetime, timedelta, timezone
from types import SimpleNamespace

import httpx
import pytest
from langchain_core.tools import tool
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from pydantic import BaseModel

from burr_core import Condition, GraphBuilder, Retry, action, on_error
from burr_core.parallelism import MapStates
from burr_core.persistence import SQLitePersister
from burr_core.visibility import trace
from burr_otel import OTelHook
from burr_otel.reading import TraceError
from burr_otel.replay import replay, replay_case, save_case
from tests.cli.models import say
from tests.otel.receivers import receiver
from tests.replay.bank import bank as running_bank
from tests.replay.forking import ring
from tests.replay.recorded import findings
from tests.sdks.server import MockModels
from tests.support import count, looping, rows, run


@pytest.fixture
def bank():
    with running_bank() as found, httpx.Client() as found.client:
        yield found


class Receipt(BaseModel):
    number: str


def payer(bank):
    @trace(external=True)
    def pay(amount, reference=None) -> Receipt:
        bank.client.post(bank.url, content=str(amount))
        return Receipt(number=f"{len(bank.payments)} for {reference}")

    return pay


def shop(bank, make_reference=lambda: None):
    """The model quotes, the caller approves in the next turn, and the bank pays."""
    pay = payer(bank)

    @action(["amount"], ["reference"])
    def quote(state):
        return state.update(reference=make_reference())

    @action(["amount", "reference"], ["receipts"])
    def settle(state, approved):
        return state.append(receipts=pay(state["amount"], state["reference"]).number)

    return ring(quote=quote, settle=settle)


def record_shop(desk, graph, rounds=1):
    turns = [{}, {"approved": True}] * rounds
    return desk.record(graph, {"amount": 5, "receipts": []}, turns, ["quote", "settle"])


@pytest.mark.parametrize(
    "make_reference",
    [
        lambda: "fixed",
        lambda: uuid.uuid4(),
        lambda: f"refund-{uuid.uuid4().hex[:12]}",
        lambda: datetime.now(timezone.utc),
        lambda: f"due {(datetime.now() + timedelta(days=30)).isoformat()}",
        time.time,
    ],
)
def test_a_recorded_approval_pays_nothing_again(desk, bank, make_reference):
    graph = shop(bank, make_reference)
    record_shop(desk, graph, rounds=2)
    done = desk.fork(graph, turns=3)
    assert (done.stopped, done.notes, done.answered_calls, done.live_calls) == (None, [], 2, 0)
    assert [receipt[0] for receipt in done.state["receipts"]] == ["1", "2"]
    assert len(bank.payments) == 2 and len(rows(desk.store, "twig")) == 4

    # The fork's spans have its calls, so that it can be replayed and forked in turn.
    assert findings(replay(graph, desk.app("twig"), "*", store=desk.store)) == ["same"] * 4
    assert desk.fork(graph, of="twig", at=0, turns=3).answered_calls == 2
    assert len(bank.payments) == 2


def test_a_payment_with_other_arguments_stops_the_fork_until_the_user_decides(desk, bank):
    graph = shop(bank, uuid.uuid4)
    record_shop(desk, graph)
    done = desk.fork(graph, {"amount": 6}, turns=1)
    assert done.stopped == (
        "The fork stopped in step 1 (settle). The recorded turn has no answer for this call of "
        "pay(). The recorded call differs in amount. To call it for real, pass --live pay. "
        "To give it an answer, pass --answer pay=JSON."
    )
    assert [row[:2] for row in rows(desk.store, "twig")] == [(0, "completed")]
    assert desk.fork(graph, {"reference": str(uuid.uuid4())}, at=0, turns=1).stopped

    answers = {"pay": {"number": "given"}}
    given = desk.fork(graph, {"amount": 6}, turns=1, answers=answers)
    assert (given.state["receipts"], given.notes) == (["given"], [])
    recorded = desk.fork(graph, turns=1, answers=answers)
    assert recorded.state["receipts"] != ["given"]
    assert "The --answer for pay() was not used." in recorded.notes[0]
    unfit = desk.fork(graph, {"amount": 6}, turns=1, answers={"pay": {}})
    assert "does not fit it: number: Field required" in unfit.stopped
    assert desk.fork(graph, {"amount": 6}, turns=1, guard=False).stopped
    assert bank.payments == [b"5"]
    for live in ("pay", "all"):
        assert desk.fork(graph, turns=1, live=live).stopped is None
    assert bank.payments == [b"5"] * 3


@pytest.mark.parametrize("kind", ["function", "coroutine", "generator", "async generator"])
def test_a_fork_s_trace_says_which_calls_did_not_really_run(desk, export, ask, kind):
    def function(amount):
        return [amount]

    async def coroutine(amount):
        return [amount]

    def generator(amount):
        yield amount

    async def async_generator(amount):
        yield amount

    name = kind.replace(" ", "_")
    pay = trace(external=True)(locals()[name])

    @action(["amount"], ["got"])
    async def work(state):
        answer = pay(state["amount"])
        if kind == "async generator":
            return state.update(got=[item async for item in answer])
        return state.update(got=list(await answer if kind == "coroutine" else answer))

    desk.record(graph := ring(work=work), {"amount": 5})
    recorded = desk.fork(graph)
    given = desk.fork(graph, {"amount": 6}, answers={name: [7]})
    live = desk.fork(graph, live=name)
    export()
    for app_id, has_run in (
        ("app", True),
        (recorded.app_id, False),
        (given.app_id, False),
        (live.app_id, True),
    ):
        assert ("did not really run" not in ask("show", app_id, "--calls").out) == has_run
        assert ('"replayed": true' not in ask("show", app_id, "--json").out) == has_run
    assert findings(replay(graph, desk.app(given.app_id), "*")) == ["same"]


def test_a_stopped_fork_says_how_to_go_on_and_is_no_case(desk, bank, export, ask, monkeypatch):
    pay = payer(bank)
    with MockModels() as models:

        @action(["amount"], [])
        def think(state):
            say(models, [{"role": "user", "content": str(state["amount"])}])
            return state

        settle = action(["amount"], [])(lambda state: pay(state["amount"]) and state)
        desk.record(graph := ring(think=think, settle=settle), {"amount": 5})
        export()
        monkeypatch.setitem(sys.modules, "desk_agent", SimpleNamespace(graph=graph))
        forking = "fork", "desk_agent:graph", "--db", "state.db"
        stopped = ask(*forking, "app", "--before", 0, "--as", "more", "--set", "amount=6").out
        assert "1 made live (1 to a model)." in stopped
        assert "fork more instead, with --before 1." in stopped

        export()
        refusal = ask("case", "more", "-o", "case.json")
        assert refusal.status == 1 and "stopped in step 1 (settle) of more" in refusal.err
        assert ask(*forking, "more", "--before", 1, "--answer", 'pay={"number": "1"}').status == 0
        assert len(models.requests) == 2 and bank.payments == [b"5"]


def test_a_fork_within_a_turn_keeps_the_numbers_of_the_turns(desk, bank, tmp_path):
    def paying(amount):
        pay = payer(bank)
        return ring(first=count, settle=action([], [])(lambda state: pay(amount) and state))

    desk.record(paying(5), {"n": 0}, [{}, {}])
    within, after = (desk.fork(paying(5), at=at, turns=1).app_id for at in (0, 1))
    for app_id, numbers in ((within, [1, 1, 2]), (after, [1, 2])):
        save_case(desk.app(app_id), None, path := tmp_path / "case.json")
        assert [turn["turn"] for turn in json.loads(path.read_text())["turns"]] == numbers
        assert replay_case(paying(5), path).verdict == "same"
        assert replay_case(paying(6), path).turn == 1

    # The first turn of `within` has a step of the original app, and then one of its own.
    again = desk.fork(paying(5), of=within, at=0, before=True, turns=1)
    assert (again.answered_calls, again.notes, again.stopped) == (2, [], None)


def test_setting_a_key_that_is_also_an_input_gets_a_note(desk):
    graph = ring(work=action([], ["ok"])(lambda state, ok: state.update(ok=ok)))
    desk.record(graph, {"ok": None, "other": 1}, [{"ok": True}])
    done = desk.fork(graph, {"ok": False, "other": 2})
    assert done.state["ok"] is True
    assert done.notes == [
        "--set changed the state's 'ok', but not the recorded input of that name."
    ]


def test_an_answer_serves_once_and_only_in_its_own_turn(desk, bank):
    pay = payer(bank)

    def paying(times):
        @action([], [])
        def work(state):
            for _ in range(times):
                pay(5)
            return state

        return ring(work=work)

    desk.record(paying(1), {}, [{}, {}])
    done = desk.fork(paying(2), turns=1)
    assert done.answered_calls == 1 and "--live pay" in done.stopped and len(bank.payments) == 2


def test_a_payment_whose_answer_is_redacted_is_not_made_again(desk, bank):
    @trace(external=True)
    def open_account():
        bank.client.post(bank.url)
        return {"password": "hunter2-hunter2"}

    graph = ring(work=action([], ["n"])(lambda state: state.update(n=len(open_account()))))
    desk.record(graph, {})
    assert "The answer of open_account() is redacted" in desk.fork(graph).stopped
    assert desk.fork(graph, answers={"open_account": {}}).state["n"] == 0
    assert len(bank.payments) == 1


@pytest.mark.parametrize("is_marked", [True, False])
@pytest.mark.parametrize("reaction", ["swallow", "wrap", "raise"])
def test_the_step_that_meets_the_stop_is_not_saved_or_replayed(
    desk, bank, mode, is_marked, reaction
):
    pay = payer(bank) if is_marked else lambda amount: bank.client.post(bank.url)

    def careless(state):
        try:
            pay(5)
        except BaseException as error:
            if reaction == "wrap":
                raise RuntimeError from error
            if reaction == "raise":
                raise
        return state.update(paid=True)

    desk.record(ring(first=count, work=count), {"n": 0})
    graph = (
        GraphBuilder()
        .with_actions(first=count, work=mode.action(careless, [], ["paid"]), fallback=count)
        .with_transitions(("first", "work"), ("work", "fallback", on_error(Exception)))
        .with_policy("work", retry=Retry(2, wait=0))
        .build()
    )
    done = desk.fork(graph)
    assert "in step 1 (work)" in done.stopped and "paid" not in done.state and done.error is None
    assert [row[:2] for row in rows(desk.store, "twig")] == [(0, "completed")]
    assert [step.status for step in desk.app("twig").steps] == ["completed", "unsaved"]
    review = replay(graph, desk.app("twig"), run="*")
    assert [(step.action, step.verdict) for step in review.steps] == [("first", "same")]
    assert bank.payments == []


def test_the_guard_stops_an_unmarked_side_effect_with_the_user_s_line(desk, bank, tmp_path):
    def doing(effect):
        return ring(work=action([], [])(lambda state: effect() and state))

    posting = doing(lambda: bank.client.post(bank.url))
    desk.record(posting, {})
    done = desk.fork(posting)
    assert (
        f"send data to 127.0.0.1:{bank.port}, at tests/replay/test_fork_calls.py:" in done.stopped
    )
    assert "--live 127.0.0.1 really sends every request" in done.stopped and len(bank.payments) == 1
    assert desk.fork(posting, live="127.0.0.1").live_targets == {"127.0.0.1": 1}
    assert desk.fork(posting, guard=False).stopped is None and len(bank.payments) == 3

    writing = doing(lambda: (tmp_path / "log").write_text("x"))
    assert desk.fork(writing, live=["127.0.0.1", "models"]).stopped.endswith(
        "with @trace(external=True). To let every side effect really happen, pass --no-guard."
    )
    assert not (tmp_path / "log").exists()
    assert desk.fork(writing, guard=False).stopped is None and (tmp_path / "log").exists()


def test_a_recorded_request_is_answered_and_another_stops_even_without_the_guard(desk, bank):
    @action(["amount"], ["status"])
    def work(state):
        return state.update(status=bank.client.post(bank.url, json=state["amount"]).status_code)

    desk.record(ring(work=work), {"amount": 5}, record_calls="http")
    assert desk.fork(ring(work=work)).state["status"] == 200
    assert desk.fork(ring(work=work), of="twig").answered_calls == 1
    done = desk.fork(ring(work=work), {"amount": 6}, guard=False)
    assert "--live 127.0.0.1 really sends every request" in done.stopped and bank.payments == [b"5"]
    desk.fork(ring(work=work), {"amount": 6}, live=bank.url)
    assert bank.payments == [b"5", b"6"]


def test_every_kind_of_function_is_answered_or_live_and_frees_no_other_code(desk, bank):
    def post():
        return bank.client.post(bank.url).status_code

    @trace(external=True)
    def in_thread():
        worker = threading.Thread(target=post)
        worker.start()
        worker.join()

    @trace(external=True)
    async def awaited():
        return await asyncio.to_thread(post)

    @trace(external=True)
    def items():
        yield from (post(), post())

    @trace(external=True)
    async def async_items():
        yield post()
        yield post()

    def using(between=lambda: None):
        @action([], ["got"])
        async def work(state):
            got = [in_thread(), await awaited(), *items()]
            async for item in async_items():
                got.append(item)
                between()
            return state.update(got=got)

        return ring(work=work)

    names, got = ["in_thread", "awaited", "items", "async_items"], [None, *[200] * 5]
    desk.record(using(), {})
    assert desk.fork(using()).state["got"] == got and len(bank.payments) == 6
    assert desk.fork(using(), live=names).state["got"] == got and len(bank.payments) == 12
    assert "The guard stopped" in desk.fork(using(post), live="async_items").stopped
    assert len(bank.payments) == 13


def test_overlapping_calls_end_in_their_recorded_order_and_repeat_their_edits(desk):
    @trace(external=True)
    async def search(seconds):
        await asyncio.sleep(seconds)
        return seconds

    @trace(external=True)
    def rank(found):
        found.append("ranked")

    @action([], ["found"])
    async def work(state):
        searches = [asyncio.create_task(search(seconds)) for seconds in (0.06, 0.0, 0.03)]
        found = [await one for one in asyncio.as_completed(searches)]
        rank(found)
        return state.update(found=found)

    desk.record(ring(work=work), {})
    done = desk.fork(ring(work=work))
    assert (done.stopped, done.state.get("found")) == (None, [0.0, 0.03, 0.06, "ranked"])


def test_a_log_handler_s_requests_go_out_and_stop_nothing(desk, bank, monkeypatch):
    class Shipper(logging.Handler):
        def emit(self, record):
            bank.client.post(bank.url, content=record.msg)

    logger = logging.getLogger("shipped")
    graph = ring(work=action([], [])(lambda state: logger.warning("Working") or state))
    desk.record(graph, {}, record_calls="http")
    monkeypatch.setattr(logger, "handlers", [Shipper()])
    assert desk.fork(graph).stopped is None and bank.payments == [b"Working"]


def mapping(pay, own_store="cascade"):
    class PayEach(MapStates):
        reads, writes = ("amounts",), ("receipts",)

        def action(self, state, inputs):
            @action(["amount"], ["receipt"])
            def pay_one(state):
                return state.update(receipt=pay(state["amount"]).number)

            return pay_one

        def states(self, state, context, inputs):
            return [state.update(amount=amount) for amount in state["amounts"]]

        def reduce(self, state, states):
            return state.update(receipts=[child["receipt"] for child in states])

        def state_persister(self, **keywords):
            return own_store

    return ring(work=PayEach())


def test_the_children_of_a_map_are_answered_saved_and_traced(desk, bank):
    graph = mapping(payer(bank))
    recorded = desk.record(graph, {"amounts": [1, 2, 3]})
    done = desk.fork(graph, {"amounts": [3, 1]})
    assert done.state["receipts"] == [recorded["receipts"][2], recorded["receipts"][0]]
    assert sum(app.startswith("twig.") for app in desk.store.list_app_ids(None)) == 2
    assert findings(replay(graph, desk.app("twig"), "*")) == ["same"]
    assert "--live pay" in desk.fork(graph, {"amounts": [1, 4]}).stopped
    assert rows(desk.store, "twig1") == [] and len(bank.payments) == 3


def test_an_action_saves_no_app_that_is_not_the_fork_s_own(desk, bank, tmp_path):
    def remembering(get_store):
        @action([], [])
        def work(state, __context):
            builder = looping(count, get_store(__context), app_id="memory")
            builder.with_spawning_parent(__context.app_id, __context.sequence_id).build().step()
            return state

        return ring(work=work)

    in_same_store = remembering(lambda context: context.state_persister)
    desk.record(in_same_store, {"amounts": [1]})
    assert "use the SQLite database" in desk.fork(in_same_store).stopped
    assert len(rows(desk.store, "memory")) == 1
    with SQLitePersister(tmp_path / "own.db") as own:
        own.initialize()
        assert "own.db" in desk.fork(remembering(lambda context: own)).stopped
        own_map = mapping(lambda amount: Receipt(number="1"), own)
        assert "own.db" in desk.fork(own_map).stopped and own.list_app_ids(None) == []
        assert desk.fork(remembering(lambda context: own), guard=False).stopped is None
        assert own.list_app_ids(None) == ["memory"]


def test_a_condition_is_guarded_too(desk, tmp_path):
    desk.record(ring(first=count, second=count), {"n": 0})
    writing = Condition.lmda(lambda state: (tmp_path / "log").write_text("x") > 0, [])
    graph = GraphBuilder().with_actions(first=count, second=count)
    done = desk.fork(graph.with_transitions(("first", "second", writing)), at=0)
    assert done.stopped.startswith("The fork stopped. The guard stopped an attempt to write to")
    assert not (tmp_path / "log").exists()
    graph = GraphBuilder().with_actions(first=count, second=count)
    failing = ("first", "second", Condition.lmda(lambda state: 1 / 0, []))
    assert isinstance(desk.fork(graph.with_transitions(failing), at=0).error, ZeroDivisionError)


def test_spans_reach_a_collector_while_the_fork_runs_and_after_it_stops(desk, bank):
    @action(["amount"], [])
    def work(state):
        provider.force_flush()
        bank.client.post(bank.url, json=state["amount"])
        return state

    graph, provider = ring(first=count, work=work), TracerProvider()
    desk.record(graph, {"n": 0, "amount": 5}, record_calls="http")
    with receiver("http/protobuf") as received:
        endpoint = received.variables["OTEL_EXPORTER_OTLP_ENDPOINT"] + "/v1/traces"
        for processor in (SimpleSpanProcessor, BatchSpanProcessor):
            provider.add_span_processor(processor(OTLPSpanExporter(endpoint)))
        hooks = [OTelHook(tracer_provider=provider)]
        assert desk.fork(graph, hooks=hooks).stopped is None
        assert "--live 127.0.0.1" in desk.fork(graph, {"amount": 6}, hooks=hooks).stopped
        provider.shutdown()
    assert len(received.spans) == 12 and len(bank.payments) == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"live": "pya"}, "'pya' is none of those.*'pay'"),
        ({"live": "model"}, "'models'"),
        ({"live": "Bank.pay"}, "none of those"),
        ({"live": "http://[127.0.0.1"}, "has no host"),
        ({"answers": {"payy": 1}}, "no marked function.*'pay'"),
        ({"answers": {"settle": 1}}, "The marked functions are .*pay"),
        ({"answers": {"pay": 1}, "live": "pay"}, "is live, so --answer cannot apply"),
    ],
)
def test_a_wrong_name_is_refused_before_anything_runs(desk, bank, options, words):
    record_shop(desk, shop(bank))
    with pytest.raises(TraceError, match=words):
        desk.fork(shop(bank), turns=1, **options)
    assert desk.store.list_app_ids(None) == ["app"]


AGENT = """
import asyncio, os, threading, time, uuid
import httpx, openai
from burr_core import GraphBuilder, action
from burr_core.visibility import trace

client = openai.AsyncOpenAI(base_url=os.environ["MODELS"] + "/v1", api_key="unused")
one_at_a_time = asyncio.Semaphore(1)

@trace(external=True)
def pay(amount, key):
    return httpx.post(os.environ["BANK"], content=str(amount)).status_code

async def ask(text):
    async with one_at_a_time:
        messages = [{"role": "user", "content": text}]
        answer = await client.chat.completions.create(model="m", messages=messages)
    return answer.choices[0].message.content

@action(["tone", "amount"], ["said", "paid"])
async def talk(state, text):
    said = await asyncio.gather(ask(state["tone"] + text), ask(text))
    return state.update(said=said, paid=pay(state["amount"], str(uuid.uuid4())))

graph = GraphBuilder().with_actions(talk).with_transitions(("talk", "talk")).build()
"""


def test_the_command_on_an_agent_with_a_semaphore_and_a_client(
    desk, bank, export, ask, tmp_path, monkeypatch
):
    (tmp_path / "desk_agent.py").write_text(AGENT)
    with MockModels() as models:
        monkeypatch.setenv("MODELS", models.url), monkeypatch.setenv("BANK", bank.url)
        exec(AGENT, agent := {})
        turns = [{"text": str(number)} for number in range(10)]
        desk.record(agent["graph"], {"tone": "Kind: ", "amount": 5}, turns)
        export()
        forking = ["fork", "desk_agent:graph", "app", "--before", 0, "--db", "state.db"]
        command = [sys.executable, "-m", "burr_otel", *forking, "--turns", 9]
        done = run([*command, "--as", "brief", "--set", "tone=Brief: ", "--json"], tmp_path)
        outcome = json.loads(done.stdout)
        assert (outcome["answered_calls"], outcome["live_calls"]) == (20, 10)
        assert len(models.requests) == 30 and len(rows(desk.store, "brief")) == 10

        monkeypatch.setitem(sys.modules, "desk_agent", SimpleNamespace(**agent))
        answer = ask(*forking, "--as", "more", "--set", "amount=6")
        assert (answer.status, answer.err) == (3, "") and "--live pay" in answer.out
    assert len(bank.payments) == 10
    assert "fork of app at its start" in ask("show", "brief").out
    assert ask("lineage", "brief").status == ask("report", "brief", "-o", "page.html").status == 0
    assert "None" not in ask("lineage", "brief").out


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--before", 0, "--answer", "pay=paid"], "the answer for pay is not JSON"),
        (["--before", 0, "--answer", "pay"], "expected NAME=JSON"),
        (["--before", 0, "--at", 0], "not allowed with"),
        ([], "--at --before"),
    ],
)
def test_bad_usage(ask, capsys, options, words):
    with pytest.raises(SystemExit):
        ask("fork", "a:b", "app", "--as", "twig", "--db", "state.db", *options)
    assert words in capsys.readouterr().err


def test_the_mark_of_a_langchain_tool_goes_below_its_decorator(desk):
    booked = []

    def book(city: str) -> str:
        """Book a room."""
        booked.append(city)
        return "B-1"

    with pytest.raises(TypeError, match=r"got a StructuredTool.*put @trace below"):
        trace(external=True)(tool(book))
    marked = tool(trace(external=True)(book))
    graph = ring(work=action([], ["id"])(lambda s: s.update(id=marked.invoke({"city": "Rome"}))))
    desk.record(graph, {})
    assert desk.fork(graph).state["id"] == "B-1" and booked == ["Rome"]
