"""`same` means that everything was compared, and unchanged code is never `changed`."""

import asyncio
import collections
import concurrent.futures
import contextvars
import dataclasses
import hashlib
import json
import random
import secrets
import threading
import time
import uuid
from datetime import datetime, timedelta, timezone
from decimal import Decimal

import httpx
import pytest
import requests
import time_machine

from burr_core import ApplicationBuilder, Condition, action
from burr_core.visibility import trace
from burr_otel import names
from burr_otel.history.recordings import Period
from burr_otel.notation.references import checksum_of
from burr_otel.reading import TraceError
from burr_otel.replay import accept_case, replay, replay_case, save_case
from burr_otel.replay.coroutines import run_coroutine
from burr_otel.replay.matchers import ValueMatcher
from tests.otel.captured import capturing, exported, history_of
from tests.replay.recorded import again, findings, record
from tests.replay.test_calls import ASYNC, KEY, awaiting, calling
from tests.support import count, looping

SAME = ["same"]


@trace(external=True)
def send(value):
    return "sent"


@trace(external=True)
def echo(value):
    return value


@trace(external=True)
def check(value=0):
    return True


@trace(external=True)
def pay(value=0):
    return True


@trace(external=True)
async def fetch(name, seconds=0.0):
    await asyncio.sleep(seconds)
    return name


def sending(make):
    return calling(lambda state: send(make()))


def writing(make):
    return calling(lambda state: make())


def edited(then, now, build=sending, **options):
    """Record one version, see that it replays as the same, and return the finding for another."""
    history = record(build(then), **options)
    assert again(build(then), history) == SAME
    [finding] = again(build(now), history)
    return finding


def as_of_an_older_release(history):
    """Remove from a history's calls what older releases did not record."""
    for step in history.app("app").steps:
        calls = json.loads(step[names.CALLS])["calls"]
        for call in calls:
            for name in ("began", "task", "types"):
                call.pop(name, None)
            call["arguments"].pop("self", None)
            if call["arguments"].get("value") == {"amount": 100}:
                call["arguments"]["value"] = "<Refund>"
        step.span.attributes[names.CALLS] = json.dumps(
            {"crc32": checksum_of(calls), "calls": calls}
        )
    return history


# Arguments


class Refund:
    def __init__(self, amount):
        self.amount = amount


class Charge(Refund):
    pass


class Sealed:
    def __init__(self, amount):
        self._amount = amount


@dataclasses.dataclass
class Line:
    price: object


@pytest.mark.parametrize(
    ("then", "now", "words"),
    [
        (Refund(100), Refund(999), "value/amount 100 → 999"),
        ([Refund(Refund(1))], [Refund(Refund(2))], "value/0/amount/amount 1 → 2"),
        (Refund(1), Charge(1), "value as a Charge, where it was a Refund"),
        (Refund(Decimal(1)), Refund("1"), "value/amount as plain, where it was a Decimal"),
        (Refund((1,)), Refund([1]), "value/amount as plain, where it was a tuple"),
        ((1, 2), [1, 2], "value as plain, where it was a tuple"),
        ([1], {1}, "value as a set, where it was plain"),
        (Line(1), {"price": 1}, "value as plain, where it was a Line"),
        ([[]] * 20, [[]] * 19 + [()], "value/* as a tuple, where it was plain"),
        (1, 1.0, "value 1 → 1.0"),
        ({"a": [1]}, {"a": [True]}, "value/a/0 1 → true"),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, "value in another order"),
    ],
)
def test_an_edited_argument(then, now, words):
    assert edited(lambda: then, lambda: now) == f"send() is called with {words}"


URL = "http://127.0.0.1/pay"


def prepared(*arguments, **options):
    return requests.Request(*arguments, **options).prepare()


@pytest.mark.parametrize("make", [httpx.Request, prepared])
def test_a_request_is_compared_without_its_headers(make):
    def request(method="POST", url=URL, **options):
        return lambda: make(method, url, **{"json": {"amount": 100}} | options)

    assert edited(request(), request(json={"amount": 999})).endswith("json/amount 100 → 999")
    assert edited(request(), request("PUT")).endswith('method "POST" → "PUT"')
    assert "value/url" in edited(request(), request(url=URL + "?twice=1"))
    assert "value/form/a" in edited(*(request(json=None, data={"a": n}) for n in "12"))
    assert edited(request(json=None), request(json=None, headers={"a": "b"})) == "same"


@pytest.mark.parametrize("make", [httpx.Request, prepared])
@pytest.mark.parametrize("body", ["json", "data"])
def test_a_request_s_secrets_are_not_recorded(make, body):
    url = "http://ada:Private-1@127.0.0.1/pay?key=Private-2"
    request = make("POST", url, headers={"x": "Private-3"}, **{body: {"password": "Private-4"}})
    spans = capturing()
    looping(sending(lambda: request), hooks=[spans.hook()]).build().step()
    assert "/pay" in exported(spans) and "Private" not in exported(spans)
    assert again(sending(lambda: request), history_of(spans.finished)) == SAME


@pytest.mark.parametrize(
    "make",
    [
        Sealed,
        lambda n: httpx.Request("POST", URL, content=iter([b"%d" % n])),
        lambda n: prepared("POST", URL, files={"file": b"%d" % n}),
    ],
)
def test_an_object_with_private_data_is_skipped(make):
    [finding] = again(sending(lambda: make(999)), record(sending(lambda: make(100))))
    assert finding.startswith("skipped") and "input_filterlist" in finding


def test_a_library_s_client_is_compared_by_its_class():
    assert "<lock>" in edited(httpx.Client, threading.Lock)


def test_the_order_of_keyword_arguments_does_not_count():
    post = trace(external=True)(lambda **fields: 1)
    history = record(writing(lambda: post(a=1, b=2)))
    assert again(writing(lambda: post(b=2, a=1)), history) == SAME


def test_a_plain_object_obeys_the_rules_of_the_hook():
    refund = Refund({"password": "Private-1", KEY: (1,), "note": "Private-2"})
    spans = capturing()
    hook = spans.hook(exclude=["/value/amount/note"])
    looping(sending(lambda: refund), hooks=[hook]).build().step()
    assert "Refund" in exported(spans)
    assert "Private" not in exported(spans) and KEY not in exported(spans)


@pytest.mark.parametrize(
    ("then", "now"),
    [({"scope": "read"}, {"scope": "admin"}), ({"scope": "read"}, "admin"), ("read", ["admin"])],
)
def test_a_redacted_container_is_not_compared(then, now):
    history = record(sending(lambda: {"auth": then, "n": 1}))
    [finding] = again(sending(lambda: {"auth": now, "n": 1}), history)
    assert finding.startswith("skipped: A list, a dict or an object is redacted")
    assert again(sending(lambda: {"auth": now, "n": 2}), history) == [
        "send() is called with value/n 1 → 2"
    ]


def test_a_call_after_one_that_had_no_answer_proves_nothing():
    async def body():
        answers = await asyncio.gather(fetch(f"Your key is {KEY}"), return_exceptions=True)
        return send(isinstance(answers[0], str))

    assert again(awaiting(body), record(awaiting(body), mode=ASYNC))[0].startswith("skipped")


# Methods


class Account:
    def __init__(self, name, limit=10):
        self.name, self.limit, self.api_key = name, limit, secrets.token_urlsafe()
        self.debits, self._cache, self.lock = 0, {}, threading.Lock()

    @trace(external=True)
    def debit(self):
        self.debits += 1
        return "done"

    @trace(external=True)
    def balance(self):
        return 5

    @trace(external=True, input_filterlist=["self"])
    def ping(self):
        return "pong"


def test_the_attributes_of_self_count():
    finding = edited(lambda: Account("a").debit(), lambda: Account("b").debit(), writing)
    assert finding == 'Account.debit() is called with self/name "a" → "b"'
    assert edited(lambda: Account("a").ping(), lambda: Account("b").ping(), writing) == "same"


def test_a_number_in_self_may_be_a_counter():
    finding = edited(lambda: Account("a", 1).debit(), lambda: Account("a", 2).debit(), writing)
    assert finding.startswith("skipped: Account.debit() is called on an object whose 'limit'")


def test_a_new_attribute_of_self_is_not_the_same(tmp_path):
    def debit_in_sandbox():
        account = Account("a")
        account.is_sandbox = True
        return account.debit()

    history = record(writing(lambda: Account("a").debit()))
    [finding] = again(writing(debit_in_sandbox), history)
    assert finding.startswith("skipped") and "now has the attribute 'is_sandbox'" in finding
    path, agent = tmp_path / "case.json", looping(writing(debit_in_sandbox))
    save_case(history.app("app"), 0, path)
    assert accept_case(agent, path).verdict == "skipped"
    assert replay_case(agent, path).verdict == "same"


def test_a_method_may_count_its_calls():
    account = Account("a")
    work = writing(lambda: [account.balance(), account.debit(), account.debit(), account.debits])
    history = record(work, times=3)
    account.debits = 0
    assert again(work, history) == SAME * 3


def test_a_secret_in_self_is_hidden():
    spans, account = capturing(), Account("a")
    looping(writing(account.debit), hooks=[spans.hook()]).build().step()
    assert "api_key" in exported(spans) and account.api_key not in exported(spans)


def test_the_class_of_a_class_method_counts():
    class Bank:
        @classmethod
        @trace(external=True)
        def charge(cls):
            return 1

    class OtherBank(Bank):
        pass

    assert '"Bank" → "OtherBank"' in edited(Bank.charge, OtherBank.charge, writing)


@pytest.mark.parametrize(
    "body", [lambda: Account("a").debit(), lambda: send(Refund(100))], ids=["self", "object"]
)
def test_what_an_older_release_left_out_is_not_compared(body, tmp_path):
    history = as_of_an_older_release(record(writing(body)))
    [finding] = again(writing(body), history)
    assert finding.startswith("skipped") and "Record the step again" in finding
    save_case(history.app("app"), 0, tmp_path / "case.json")
    assert replay_case(looping(writing(body)), tmp_path / "case.json").verdict == "same"


def test_an_older_record_of_plain_calls_replays():
    history = as_of_an_older_release(record(writing(lambda: [check((1,)), pay()])))
    assert again(writing(lambda: [check((1,)), pay()]), history) == SAME
    [finding] = again(writing(lambda: [pay(), check((1,))]), history)
    assert finding.startswith("skipped: check() is called in another order")


# Edits of arguments


@trace(external=True)
def chat(messages):
    messages.append(("assistant", "Hello"))


@trace(external=True)
def stamp(box):
    box["seen"].append(1)
    box["line"].price = 2


def test_a_function_that_appends_to_its_argument():
    def talking(last):
        def body():
            messages = [("user", "Hi")]
            chat(messages)
            chat(messages)
            return [*messages, last]

        return body

    assert edited(talking("a"), talking("b"), writing) == '/out/3 "a" → "b"'


def test_edits_deeper_in_an_argument():
    def body():
        seen = []
        box = {"seen": seen, "line": Line(1)}
        stamp(box)
        return [seen, box["line"].price]

    assert again(writing(body), record(writing(body))) == SAME


def test_an_edit_that_is_redacted_is_skipped():
    log_in = trace(external=True)(lambda headers: headers.update(password="Private-1"))
    work = writing(lambda: [log_in(headers := {}), len(headers)])
    assert "<lambda>() edited its argument 'headers'" in again(work, record(work))[0]


def test_the_action_s_own_edits_during_a_stream_are_not_repeated():
    words = trace(external=True)(lambda messages: (yield "word"))

    def collecting(suffix):
        def body():
            messages = []
            for word in words(messages):
                messages.append(word + suffix)
            return messages

        return body

    assert edited(collecting(""), collecting("!"), writing).startswith("skipped")


# The order of calls and of keys


def test_check_then_pay_becomes_pay_then_check():
    finding = edited(lambda: [check(), pay()], lambda: [pay(), check()], writing)
    assert finding == "calls pay() before check(), where it called it afterwards"
    finding = edited(lambda: [pay(1), pay(2)], lambda: [pay(2), pay(1)], writing)
    assert finding == "makes its calls of pay() in another order"


def in_turn(wrap, names):
    async def body():
        for name in names:
            await wrap(name)

    return body


def at_once(names):
    async def body():
        await asyncio.gather(*map(fetch, names))

    return body


@pytest.fixture
def short_waits(monkeypatch):
    monkeypatch.setattr("burr_otel.replay.call_order._SLEEPING_POLLS", 20)


@pytest.mark.parametrize(
    "wrap",
    [
        fetch,
        lambda name: asyncio.create_task(fetch(name)),
        lambda name: asyncio.to_thread(send, name),
    ],
    ids=["awaited", "task", "thread"],
)
def test_calls_that_wait_for_each_other_keep_their_order(wrap, short_waits):
    finding = edited(in_turn(wrap, "ab"), in_turn(wrap, "ba"), awaiting, mode=ASYNC)
    assert finding.endswith("in another order")


def test_only_calls_that_overlapped_may_change_their_order():
    assert edited(at_once("ab"), at_once("ba"), awaiting, mode=ASYNC) == "same"
    assert edited(at_once("ab"), in_turn(fetch, "ba"), awaiting, mode=ASYNC) == "same"
    assert "another order" in edited(in_turn(fetch, "ab"), at_once("ba"), awaiting, mode=ASYNC)


def test_as_completed():
    delays = random.Random(1)

    @trace(external=True)
    async def look_up(number):
        await asyncio.sleep(delays.random() / 100)
        return number

    async def twice(number):
        await asyncio.sleep(0.002 * (number % 3))
        return await look_up(await look_up(number) + 100)

    async def body():
        return [await one for one in asyncio.as_completed(map(twice, range(8)))]

    history = record(awaiting(body), mode=ASYNC, times=10)
    assert again(awaiting(body), history) == SAME * 10


def test_as_completed_behind_a_semaphore():
    async def body():
        limit = asyncio.Semaphore(2)

        async def limited(number):
            async with limit:
                return await fetch(number, 0.001 * (number % 3))

        return [await one for one in asyncio.as_completed(map(limited, range(6)))]

    history = record(awaiting(body), mode=ASYNC, times=10)
    assert again(awaiting(body), history) == SAME * 10


def test_racing_calls_that_differ_only_in_a_new_id_are_never_changed():
    async def body():
        ids = [str(uuid.uuid4()) for _ in range(4)]
        return [ids, [await one for one in asyncio.as_completed(map(fetch, ids))]]

    for finding in again(awaiting(body), record(awaiting(body), mode=ASYNC, times=5)):
        assert finding == "same" or "in their recorded order" in finding


@pytest.mark.parametrize("are_done_first", [False, True])
def test_as_completed_in_threads(are_done_first):
    @trace(external=True)
    def look_up(number):
        time.sleep(0.05 * (4 - number))
        return number

    def body(waits=False):
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            jobs = [pool.submit(contextvars.copy_context().run, look_up, n) for n in range(4)]
            if waits:  # In a replay the answers come at once, so this happens by itself.
                concurrent.futures.wait(jobs)
            return [job.result() for job in concurrent.futures.as_completed(jobs)]

    history = record(writing(body), times=3)
    assert again(writing(lambda: body(are_done_first)), history) == SAME * 3


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict])
def test_a_ranking_that_is_reversed(kind, store):
    scores = [("a", 3), ("b", 2)]
    then, now = writing(lambda: [kind(scores)]), writing(lambda: [kind(scores[::-1])])
    history = record(then, app={"store": store})
    for options in ({}, {"store": store}):
        assert again(then, history, **options) == SAME
        assert again(now, history, **options) == ["/out/0 has its keys in another order"]


def test_a_step_that_only_sorts_a_dict():
    def ranking(sort):
        return action(["out"], ["out"])(lambda s: s.update(out=dict(sort(s["out"].items()))))

    state = {"out": {"b": 1, "a": 2}}
    for then, now in ((sorted, list), (list, sorted)):
        assert edited(then, now, ranking, state=state) == "/out has its keys in another order"


# Ids and times

NEW_VALUES = {
    "uuid": uuid.uuid4,
    "text": lambda: f"Your ticket is {uuid.uuid4()}.",
    "hex": lambda: uuid.uuid4().hex,
    "short": lambda: "ORD" + uuid.uuid4().hex[:8].upper(),
    "token_hex": lambda: secrets.token_hex(5),
    "key": lambda: {str(uuid.uuid4()): (1,), uuid.uuid4().hex: [datetime.now()]},
    "beside a secret": lambda: [send(f"{uuid.uuid4()} with {KEY} at {datetime.now()}")],
    "datetime": datetime.now,
    "utc": lambda: datetime.now(timezone.utc),
    "today": lambda: datetime.now().strftime("%A, %d %B %Y, %H:%M"),
    "iso": lambda: f"It is {datetime.now().isoformat(timespec='milliseconds')}Z.",
    "file name": lambda: datetime.now().strftime("report_%Y%m%d_%H%M%S.txt"),
    "dashes": lambda: datetime.now().strftime("%Y-%m-%d_%H-%M-%S.log"),
    "epoch": lambda: [time.time(), int(time.time()), time.time_ns(), round(time.time() * 1000)],
    "epoch in a text": lambda: f"job-{time.time()}-{int(time.time())}",
    "deadline": lambda: [datetime.now() + timedelta(days=30), time.time() + 3600],
}


@pytest.mark.parametrize("name", NEW_VALUES)
def test_unchanged_code_that_makes_an_id_or_reads_the_clock(name, store):
    def body():
        value = NEW_VALUES[name]()
        return [value, echoed := echo(value), echoed == value, NEW_VALUES[name]()]

    with time_machine.travel(datetime(2025, 3, 1, 12, 30, 59, 999_000, timezone.utc)):
        history = record(writing(body), times=2, app={"store": store})
    assert again(writing(body), history) == again(writing(body), history, store=store) == SAME * 2


@pytest.mark.parametrize("zone", [None, timezone.utc])
def test_a_time_that_was_read_at_a_whole_second_has_no_fraction(zone):
    with time_machine.travel(1_750_000_000, tick=False):
        history = record(writing(lambda: datetime.now(zone).isoformat()))
    later = writing(lambda: (time.sleep(0.001), datetime.now(zone).isoformat())[1])
    assert again(later, history) == SAME


def test_the_previous_step_read_the_same_seconds():
    """This happens on a busy machine, when a step runs across the end of a second."""
    start = 1_750_000_000
    with time_machine.travel(start + 0.999, tick=False) as clock:
        state = {"jobs": f"job-{start} job-{start + 1}"}
        values = ValueMatcher(lambda: [state], Period(start + 0.999, start + 1.5))
        clock.shift(0.5)
        assert values.matches(f"job-{start}", f"job-{start + 1}") and not values.gaps


def test_ids_and_times_in_a_result_and_an_error(mode):
    def fail(state):
        raise ValueError(f"{uuid.uuid4()} expired at {datetime.now()}")

    work = mode.action(fail)
    assert again(work, record(work, mode=mode, fails=ValueError)) == SAME
    work = action([], [])(lambda state: ({"id": uuid.uuid4().hex, "at": time.time()}, state))
    assert again(work, record(work)) == SAME


def test_a_memory_address_in_a_text_is_no_change():
    first, second, other = Refund(1), Refund(1), Charge(1)
    assert edited(lambda: f"Got {first}", lambda: f"Got {second}", writing) == "same"
    assert edited(lambda: f"Got {first}", lambda: f"Got {other}", writing).startswith("/out")
    assert edited(lambda: "Pay at 0x1234abcd", lambda: "Pay at 0xabcd1234").startswith("send()")


def test_an_id_must_be_used_consistently():
    def using(pick):
        def body():
            first, second = uuid.uuid4().hex, uuid.uuid4()
            send([first, second])
            return pick(first, second)

        return body

    for pick in (lambda a, b: b.hex, lambda a, b: uuid.uuid4().hex):
        assert edited(using(lambda a, b: a), using(pick), writing).startswith("/out ")
    assert edited(using(lambda a, b: uuid.uuid4().hex), using(lambda a, b: a), writing) != "same"


def test_an_id_that_was_given_is_not_new():
    state = {"ids": [str(uuid.uuid4()), str(uuid.uuid4())]}
    create = trace(external=True)(lambda: str(uuid.uuid4()))

    def choosing(choose):
        return calling(lambda state: choose([*state["ids"], create(), str(uuid.uuid4())]), ["ids"])

    for then in range(4):
        history = record(choosing(lambda ids: ids[then]), state)  # noqa: B023
        for now in range(4):
            finding = again(choosing(lambda ids: ids[now]), history)  # noqa: B023
            assert (finding == SAME) == (then == now)


def test_an_answer_may_repeat_an_id_that_its_record_lacks():
    post = trace(external=True, input_filterlist=["headers"])(lambda headers: dict(headers))

    def paying(amount):
        def body():
            key = str(uuid.uuid4())
            return [post({"request": key}), key, amount]

        return writing(body)

    history = record(paying(1))
    assert again(paying(1), history)[0].startswith("skipped: A new id stands where")
    assert again(paying(2), history) == ["/out/2 1 → 2"]
    assert again(paying(1), history, ignore="/out/1") == SAME


def later(**offset):
    return lambda: datetime.now() + timedelta(**offset)


@pytest.mark.parametrize(
    ("then", "now"),
    [
        (
            lambda: "0b7c6a52-1f0e-4c57-9d3b-6f1a2e9c8d41",
            lambda: "e3f19c04-77aa-4b21-8c65-d20b5a7e4f93",
        ),
        (uuid.uuid4, lambda: uuid.UUID("5d2c1b7e-9a34-4f60-b8e1-0c7f3a6d2e95")),
        (lambda: hashlib.md5(b"a").hexdigest(), lambda: hashlib.md5(b"b").hexdigest()),
        (lambda: uuid.uuid5(uuid.NAMESPACE_OID, "a"), lambda: uuid.uuid5(uuid.NAMESPACE_OID, "b")),
        (lambda: "Pay 12345678 yen", lambda: "Pay 87654321 yen"),
        (lambda: 1_500_000_000, lambda: 1_500_000_001),
        (lambda: str(uuid.uuid4()), lambda: uuid.uuid4().hex),
        (lambda: f"a {uuid.uuid4()}", lambda: f"b {uuid.uuid4()}"),
        (later(hours=1), later(hours=2)),
        (later(seconds=30), later(seconds=31)),
        (datetime.now, later(seconds=5)),
        (datetime.now, lambda: datetime.now(timezone.utc)),
        (lambda: time.time() + 60, lambda: time.time() + 600),
        (lambda: "2024-01-01T10:00:00", lambda: "2024-01-01T10:30:00"),
    ],
)
def test_a_real_change_does_not_pass_for_an_id_or_a_time(then, now):
    assert edited(then, now).startswith("send() is called with value")
    assert edited(then, now, writing).startswith("/out")


@pytest.mark.parametrize(
    ("recorded_offset", "current_offset", "expected"),
    [
        (25, 0, "same"),
        (45, 0, "changed"),
        (3625, 3600, "same"),
        (3625, 3540, "changed"),
        (3625, 3610, "skipped"),
    ],
)
def test_times_in_a_step_that_took_long(recorded_offset, current_offset, expected):
    start = 1_750_000_000.123456
    with time_machine.travel(start, tick=False):
        values = ValueMatcher(recorded_run=Period(start, start + 30))
        is_match = values.matches(start + recorded_offset, start + current_offset)
    assert expected == ("changed" if not is_match else "skipped" if values.gaps else "same")


def test_a_measured_duration_is_not_a_change():
    def body():
        start = time.perf_counter()
        send(1)
        return time.perf_counter() - start

    [finding] = again(writing(body), record(writing(body)))
    assert finding.startswith("skipped") and "--ignore" in finding


@pytest.mark.parametrize(
    ("recorded", "current", "expected"),
    [
        ("0:01:02.038128", "0:00:00.000731", "same"),
        ("Took PT1M2.03812S.", "Took PT0.000731S.", "same"),
        ("0:00:00.038000", "0:00:00.000731", "same"),
        ("0:00:00.500000", "0:00:00.000731", "skipped"),
        ("0:00:00.038128", "PT0.000731S", "changed"),
        ("0:00:00.001000", "0:00:00.002000", "changed"),
        ("0:00:00.038128", "0:00:00", "skipped"),
        ("0:02:00.038128", "0:00:00.000731", "changed"),
        ("0:00:00.038128", "0:00:01.038128", "changed"),
        ("0:00:30", "0:00:20", "changed"),
    ],
)
def test_a_timedelta_matches_if_it_was_measured(recorded, current, expected):
    start = 1_750_000_040.0  # This is 20 seconds past a minute, so 0:00:20 is a round offset.
    with time_machine.travel(start, tick=False) as clock:
        values = ValueMatcher(recorded_run=Period(start, start + 70))
        clock.shift(0.01)
        is_match = values.matches(recorded, current)
    assert expected == ("changed" if not is_match else "skipped" if values.gaps else "same")


def test_a_condition_reads_the_recorded_clock_too():
    def shop(*hooks):
        in_2019 = Condition([], lambda state: datetime.now().year == 2019)
        builder = ApplicationBuilder().with_actions(first=count, old=count, new=count)
        builder.with_transitions(("first", "old", in_2019), ("first", "new"))
        return builder.with_state(n=0).with_entrypoint("first").with_hooks(*hooks)

    spans = capturing()
    with time_machine.travel(datetime(2019, 6, 1, tzinfo=timezone.utc)):
        shop(spans.hook()).build().run(halt_after=["old"])
    assert findings(replay(shop(), history_of(spans.finished))) == SAME * 2


def test_the_clock_is_set_back_and_time_outs_still_work():
    async def body():
        try:
            await asyncio.wait_for(asyncio.Event().wait(), 0.01)
        except asyncio.TimeoutError:
            return datetime.now().year

    with time_machine.travel(datetime(2019, 6, 1, tzinfo=timezone.utc)):
        history = record(awaiting(body), mode=ASYNC)
    assert again(awaiting(body), history) == SAME and datetime.now().year > 2019


# Cases


def test_a_case_keeps_its_time_and_accepts_a_new_order(tmp_path):
    def working(*functions):
        return looping(
            writing(lambda: [call(datetime.now()) for call in functions] + [uuid.uuid4()])
        )

    path = tmp_path / "case.json"
    with time_machine.travel(datetime(2019, 6, 1, tzinfo=timezone.utc)):
        history = record(
            writing(lambda: [check(datetime.now()), pay(datetime.now()), uuid.uuid4()])
        )
    save_case(history.app("app"), 0, path)
    data = json.loads(path.read_text())
    assert data["started"].startswith("2019-06-01T") and data["record_calls"] == "models"
    assert replay_case(working(check, pay), path).verdict == "same"
    assert accept_case(working(pay, check), path).verdict == "changed"
    assert replay_case(working(pay, check), path).verdict == "same"
    assert replay_case(working(check, pay), path).verdict == "changed"


def test_a_case_accepts_a_new_type(tmp_path):
    path = tmp_path / "case.json"
    save_case(record(sending(lambda: (1,))).app("app"), 0, path)
    assert accept_case(looping(sending(lambda: {1})), path).verdict == "changed"
    assert replay_case(looping(sending(lambda: {1})), path).verdict == "same"


@pytest.mark.parametrize(
    "fields", [{"started": "noon"}, {"seconds": -1}, {"seconds": "1"}, {"record_calls": "all"}]
)
def test_a_case_with_a_bad_time_or_mode(fields, tmp_path):
    path = tmp_path / "case.json"
    save_case(record(writing(int)).app("app"), 0, path)
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))
    with pytest.raises(TraceError, match=f"damaged: its '{next(iter(fields))}'"):
        replay_case(looping(writing(int)), path)


# The event loop


def test_one_event_loop_serves_every_step():
    def limited_by(limit):
        async def one(name):
            async with limit:
                return await fetch(name)

        async def body():
            return await asyncio.gather(*map(one, "abcde"))

        return awaiting(body)

    spans = capturing()
    app = looping(limited_by(asyncio.Semaphore(2)), hooks=[spans.hook()]).build()

    async def serve():
        for _ in range(3):
            await app.astep()

    asyncio.run(serve())
    work, history = limited_by(asyncio.Semaphore(2)), history_of(spans.finished)

    async def in_a_notebook():
        return again(work, history)

    assert again(work, history) == asyncio.run(in_a_notebook()) == SAME * 3


def test_ctrl_c_ends_a_step_and_leaves_the_loop_usable(press_ctrl_c):
    cancelled = []

    async def interrupt():
        press_ctrl_c()

    async def hang():
        try:
            await asyncio.gather(interrupt(), asyncio.sleep(60))
        finally:
            cancelled.append(True)

    with pytest.raises(KeyboardInterrupt):
        run_coroutine(hang())
    assert cancelled and run_coroutine(asyncio.sleep(0, "fine")) == "fine"
