"""An experiment runs conversations again. A mock counts the model calls and the payments."""

import asyncio
import datetime
import json
import math
import time
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import openai
import pytest
import time_machine
from opentelemetry import trace as otel

from burr_core import ApplicationBuilder, action
from burr_core.visibility import trace
from burr_otel import OTelHook
from burr_otel.analysis import History, chat
from burr_otel.reading import TraceError, read_file
from burr_otel.replay import experiment, replay, replay_case, save_case
from burr_otel.replay.experiments.results import Score, ScoreSummary
from burr_otel.replay.recorded_edits import _merged
from burr_otel.views.experiments import first_difference
from burr_otel.views.review import describe_difference
from tests.fixtures import refunds
from tests.fixtures.refunds import builder, is_kind
from tests.hosts import APACHE
from tests.replay.forking import ring
from tests.support import looping, raises, rows

KEY = "sk-" + "a1b2c3d4" * 4


def test_unchanged_code_makes_no_live_call_even_on_another_day(shop):
    with time_machine.travel(datetime.datetime(2024, 3, 1, 12)):
        app = shop.record()
    stored, span_count = rows(shop.store, "c1"), len(shop.spans.finished)
    result = experiment(builder, app, [is_kind], store=shop.store)
    [one] = result.conversations
    assert (one.outcome, one.first_differing_turn, one.turns) == ("same", None, 4)
    assert one.scores == {"is_kind": (1, 1)} and not result.warnings
    assert one.before == one.after and one.after.steps == 7 and one.after.spending.cost > 0
    assert shop.mock.requests == [] and result.live_calls == 0
    assert rows(shop.store, "c1") == stored and len(shop.store.list_apps()) == 1
    assert len(shop.spans.finished) == span_count


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="This needs POSIX time zones.")
@pytest.mark.parametrize("zone", ["Asia/Kolkata", "America/St_Johns"])
def test_a_date_in_a_prompt_is_that_of_the_recorded_time_zone(shop, tmp_path, zone):
    hour = 1 if zone.startswith("Asia") else 23  # It is another day in UTC.
    with time_machine.travel(datetime.datetime(2024, 3, 1, hour, tzinfo=ZoneInfo(zone))):
        app = shop.record()
    own_zone = time.tzname
    save_case(app, None, tmp_path / "case.json")
    assert replay_case(builder, tmp_path / "case.json").verdict == "same"
    assert experiment(builder, app).counts["same"] == 1 and shop.mock.requests == []
    assert not replay(builder, app, "reply").changed and time.tzname == own_zone
    save_case(app, 1, tmp_path / "case.json")
    assert replay_case(builder, tmp_path / "case.json").verdict == "same"


def test_a_late_change_pays_only_from_there_on_and_the_payment_is_not_made_again(shop):
    result = experiment(builder(tone="late"), shop.record())
    [one] = result.conversations
    assert (one.outcome, one.first_differing_turn, one.live_calls) == ("changed", 4, 1)
    assert "late" in describe_difference(one.difference)
    assert (shop.model_calls, shop.payments) == (1, [])
    paid = result.live_spending.output_tokens
    assert paid == shop.mock.usages[0].output_tokens < one.after.spending.output_tokens


def test_the_scores_name_the_conversations_that_got_worse(shop):
    for number in range(6):
        shop.record(f"c{number}", ["Hello"])
    shop.record("only a refund", ["refund A-1", False])
    result = experiment(refunds.rude, shop.history, is_kind)
    assert result.counts == {"same": 1, "changed": 6, "failed": 0, "stopped": 0}
    assert result.scores == {"is_kind": (7, 1, 1 / 7, 0, 6)}
    assert result.scores["is_kind"].p_value == 2 / 64 and result.has_regression
    assert [one.app_id for one in result.worse] == [f"c{number}" for number in range(6)]


@pytest.mark.parametrize(
    "better, worse, p_value",
    [(0, 0, 1), (5, 0, 0.0625), (9, 1, 22 / 1024), (3, 3, 1), (2000, 0, 0)],
)
def test_the_paired_test_is_the_exact_sign_test(better, worse, p_value):
    scores = [Score(0, 1)] * better + [Score(2, 1.5)] * worse + [Score(1, 1), Score(1, None)]
    summary = ScoreSummary.of(scores)
    assert summary.p_value == p_value and summary.conversations == better + worse + 1


@pytest.mark.parametrize("options", [{}, {"guard": False}, {"live": "models"}])
def test_another_amount_is_never_paid_and_is_counted_apart(shop, options):
    shop.record("c2", ["Hello"])
    shop.record()
    result = experiment(refunds.with_a_fee, shop.history, is_kind, **options)
    [stopped] = result.stopped
    assert "turn 3" in stopped.reason and "--live pay" in stopped.reason
    assert stopped.first_differing_turn == 2 and stopped.scores == {"is_kind": (1, None)}
    assert result.scores["is_kind"].conversations == 1 and result.before.steps == 2
    assert shop.payments == [] and not result.has_regression


def test_a_payment_gets_a_given_answer_or_is_made_if_the_user_says_so(shop):
    app = shop.record()
    result = experiment(refunds.with_a_fee, app, answers={"pay": "R-1"})
    assert result.counts["changed"] == 1 and shop.mock.requests == []
    experiment(refunds.with_a_fee, app, live="pay")
    assert [payment["amount"] for payment in shop.payments] == [49]


@pytest.mark.parametrize("live", [(), "models", "all"])
@pytest.mark.parametrize("limit", [0, 3])
def test_the_limit_on_model_calls_is_exact(shop, live, limit):
    for number in range(3):
        shop.record(f"c{number}", ["One", "Two"])
    shop.record("needs no model", ["refund A-1", False])
    result = experiment(refunds.rude, shop.history, max_calls=limit, live=live)
    assert shop.model_calls == result.live_calls == limit
    assert len(result.stopped) == 3 - limit // 2 and "--max-calls" in result.stopped[0].reason
    assert result.conversations[-1].outcome == "same"


def asking_inside_a_function(shop, prompt):
    client = openai.OpenAI(base_url=f"{shop.mock.url}/v1", api_key="unused")

    @trace(external=True)
    def ask_twice(question):
        messages = [refunds.said("system", f"Be {prompt}"), refunds.said("user", question)]
        answers = [client.chat.completions.create(model="gpt-4o", messages=messages) for _ in "ab"]
        return answers[1].choices[0].message.content

    return ring(work=action([], ["said"])(lambda state: state.update(said=ask_twice("Why?"))))


def test_model_calls_inside_a_marked_function_count_on_both_sides_and_against_the_limit(shop, desk):
    desk.record(asking_inside_a_function(shop, "kind"), {})
    shop.mock.requests.clear()
    today = asking_inside_a_function(shop, "rude")
    result = experiment(today, desk.app(), {"calls": lambda one: len(one.calls)})
    assert result.before == result.after and result.after.spending.tokens > 0
    assert result.conversations[0].scores == {"calls": (3, 3)}
    assert "--live models" in result.warnings[0] and shop.model_calls == 0

    assert experiment(today, desk.app(), live="models").counts["changed"] == 1
    assert shop.model_calls == 2
    assert experiment(today, desk.app(), live="ask_twice", max_calls=1).counts["stopped"] == 1
    assert shop.model_calls == 3


def test_a_turn_that_no_longer_fits_stops_the_conversation(shop):
    app = shop.record()
    today = builder()
    today.graph_builder.transitions.pop(0)
    [one] = experiment(today, app).conversations
    assert (one.outcome, one.first_differing_turn) == ("stopped", 2)
    assert one.reason.startswith("Turn 3 no longer fits.") and "the input 'text'" in one.reason


def test_only_a_new_error_is_a_failure(desk):
    def dividing(offset):
        return ring(work=action([], ["x"])(lambda state, n: state.update(x=1 / (n - offset))))

    desk.record(dividing(0), {}, [{"n": 1}])
    with pytest.raises(ZeroDivisionError):
        desk.record(dividing(0), {}, [{"n": 0}])
    desk.record(dividing(0), {}, [{"n": 2}])
    same = experiment(dividing(0), desk.app())
    assert same.counts["same"] == 1 and same.after == same.before and same.after.errors == 1

    result = experiment(dividing(1), desk.app())
    [one] = result.worse
    assert (one.outcome, one.reason) == ("failed", "ZeroDivisionError: division by zero")
    assert one.first_differing_turn == 1 and result.has_regression


@pytest.mark.parametrize("error", [SystemExit(2), asyncio.CancelledError()])
def test_an_action_that_exits_fails_only_its_own_conversation(desk, error):
    desk.record(ring(work=action([], [])(lambda state: state)), {})
    assert experiment(ring(work=action([], [])(raises(error))), desk.app()).counts["failed"] == 1


def test_what_has_finished_is_kept_if_the_store_fails(shop, monkeypatch):
    apps = [shop.record(app_id, ["Hello"]) for app_id in ("c1", "c2")]
    peek = shop.store.peek

    def peek_until_asked(*arguments, **options):
        if shop.model_calls:
            raise OSError("The database is gone.")
        return peek(*arguments, **options)

    monkeypatch.setattr(shop.store, "peek", peek_until_asked)
    result = experiment(refunds.rude, [*apps, apps[0]], store=shop.store)
    assert (result.counts["changed"], result.unfinished, result.is_interrupted) == (1, 1, False)
    assert "The database is gone" in result.gaps[0]


def test_ignored_places_and_new_first_values(desk):
    def writing(note):
        work = action(["rate"], ["out"])(lambda s: s.update(out={"n": s["rate"], "note": note}))
        return ring(work=work)

    desk.record(writing("old"), {"rate": 1})
    for options, outcome in [
        ({}, "changed"),
        ({"ignore": "/out/note"}, "same"),
        ({"ignore": "out"}, "same"),
        ({"ignore": ["/out/note", "rate"], "values": {"rate": 2}}, "changed"),
        ({"ignore": "out", "values": {"rate": 2}}, "same"),
    ]:
        assert experiment(writing("new"), desk.app(), **options).counts[outcome] == 1, options


def test_a_redacted_input_needs_the_store_and_nothing_is_spent_without_it(shop, tmp_path):
    app = shop.record(turns=["Hello", f"My key is {KEY}"])
    [one] = experiment(refunds.rude, app).conversations
    assert one.outcome == "stopped" and "--db" in one.reason and shop.mock.requests == []
    assert experiment(builder, app, store=shop.store).counts["same"] == 1

    file = tmp_path / "out.jsonl"
    result = experiment(refunds.rude, app, store=shop.store, output=file)
    assert result.counts["changed"] == 1 and KEY in shop.mock.requests[1].body.decode()
    assert KEY not in file.read_text() and "A rude. answer to Hello" in file.read_text()


def test_a_secret_in_the_first_state_matters_only_if_it_is_used(desk):
    idle = action([], ["n"])(lambda state: state.update(n=1))
    desk.record(ring(work=idle), {"api_key": KEY})
    assert experiment(ring(work=idle), desk.app()).counts["same"] == 1
    for reads in (["api_key"], []):
        using = ring(work=action(reads, ["n"])(lambda state: state.update(n=len(state["api_key"]))))
        assert "redacted" in experiment(using, desk.app()).stopped[0].reason
        assert experiment(using, desk.app(), store=desk.store).counts["changed"] == 1


@pytest.mark.parametrize("has_store", [False, True])
def test_a_new_value_is_hidden_as_the_hook_of_the_app_would_hide_it(desk, tmp_path, has_store):
    def writing(**values):
        return ring(work=action([], ["ssn", "n"])(lambda state: state.update(**values)))

    desk.record(writing(ssn=None, n=1), {}, redact_names=["ssn"])
    file, store = tmp_path / "out.jsonl", desk.store if has_store else None
    scorer = {"length": lambda one: len(one.state["ssn"] or "")}
    today = writing(ssn="078-05-1120", n=1)
    result = experiment(today, desk.app(), scorer, store=store, output=file)
    [one] = result.conversations
    assert one.scores == {"length": (0, 11)} and one.difference.subject == "/ssn"
    assert "078-05" not in file.read_text() + json.dumps(one.as_data())
    assert bool(one.new_app_id) == has_store != any("--db" in one for one in result.warnings)


def test_without_the_rules_nothing_hidden_is_scored_or_named(shop, desk, tmp_path):
    app = shop.record(turns=["Hello"], redact_patterns=["answer"])
    scorers = {"said": lambda one: len(one.messages[1].text), "asked": lambda one: len(one.calls)}
    [one] = experiment(builder, app, scorers, live="models").conversations
    assert [score.change for score in one.scores.values()] == [None, None]
    [one] = experiment(refunds.rude, app).conversations
    assert first_difference(one).endswith("hidden value: in openai.chat.completions(), message 1")

    def writing(write):
        return ring(work=action([], [])(lambda state: write() and state))

    desk.record(writing(lambda: True), {}, redact_names=["ssn"])
    [one] = experiment(writing((tmp_path / "078-05-1120").mkdir), desk.app()).stopped
    assert "guard" in one.reason and "078" not in one.reason


def test_a_caller_that_trims_the_history_keeps_the_new_replies(shop, burr_spans):
    app = builder(store=shop.store).with_identifiers("c1").with_hooks(OTelHook()).build()
    for text in ("One", "Two", "Three"):
        app.update_state(app.state.update(messages=app.state["messages"][-3:]))
        app.run(halt_before=["listen"], inputs={"text": text})
    shop.mock.requests.clear()
    assert experiment(builder, shop.history).counts["same"] == 1
    experiment(refunds.rude, shop.history)
    assert [one["content"] for one in shop.mock.requests[2].json["messages"][1:]] == [
        "A rude. answer to One",
        "Two",
        "A rude. answer to Two",
        "Three",
    ]


@pytest.mark.parametrize(
    "old, new, current, merged",
    [
        ("sabc", "sbcX", "SABC", "SBCX"),
        ("sabc", "sbcX", "SAZZBC", "SBCX"),
        ("sabc", "sbcX", "SC", "SCX"),
        ("abcd", "Ycd", "ABCD", "YCD"),
        ("abc", "Yabc", "ABCD", "YABCD"),
        ("abc", "ab", "ABC", "AB"),
        ("abc", "XY", "ABC", "XY"),
    ],
)
def test_an_edit_of_a_list_is_carried_over_to_another_list(old, new, current, merged):
    assert _merged(list(old), list(new), list(current)) == list(merged)


def test_what_may_mislead_gets_a_warning_before_anything_is_spent(shop, desk):
    def greeting(prompt):
        work = action(["prompt"], ["said"])(lambda state: state.update(said=state["prompt"]))
        return ApplicationBuilder().with_graph(ring(work=work)).with_state(prompt=prompt)

    desk.record(greeting("Old").graph_builder.build(), {"prompt": "Old"})
    assert experiment(greeting("Old"), desk.app()).warnings == []
    assert "--set prompt=JSON" in experiment(greeting("New"), desk.app()).warnings[0]

    early = []

    def note(warning):
        early.extend([warning] * (shop.model_calls == 0))

    app = shop.record(record_calls="none")
    result = experiment(builder, app, lambda one: one.mesages, warn=note)
    assert "not recorded for c1" in early[0] and "AttributeError" in early[1]
    assert result.before == result.after and result.live_spending.tokens > 0


def test_a_stop_that_a_library_turns_into_another_error_logs_nothing(shop, desk, caplog):
    def paying(amount):
        @action([], [])
        def work(state):
            try:
                refunds.pay(amount, "reference")
            except BaseException as error:
                raise AttributeError("generations") from error
            return state

        return ring(work=work)

    desk.record(paying(1), {})
    assert experiment(paying(2), desk.app()).counts["stopped"] == 1 and not caplog.records


def test_the_file_has_each_new_run_as_a_fork_of_its_original(shop, tmp_path):
    file = tmp_path / "out.jsonl.gz"
    result = experiment(refunds.rude, shop.record(), output=file)
    new_run = History(read_file(file)).app(result.conversations[0].new_app_id)
    assert (new_run.forked_from.app_id, new_run.root, len(new_run.turns)) == ("c1", "c1", 4)
    assert "will lack the recordings" in result.warnings[0]
    transcript = chat(new_run)
    assert transcript.messages[1].text == "A rude. answer to Hello" and not transcript.gaps
    assert file.stat().st_mode & 0o777 == 0o600
    with pytest.raises(TraceError, match="No conversation was chosen"):
        experiment(builder, History(read_file(file)))


def test_nothing_reaches_the_exporters_or_the_stores_of_the_app(desk):
    inner = action([], ["n"])(lambda state: state.update(n=1))

    @action([], ["n"])
    def work(state, __context):
        child = looping(inner, hooks=[OTelHook()], app_id=f"child{__context.sequence_id}")
        with otel.get_tracer("user").start_as_current_span("by hand"):
            return state.update(n=child.with_state_persister(desk.store).build().step()[2]["n"])

    desk.record(ring(work=work), {})
    desk.store.delete(None, "child0")
    app, span_count = desk.app(), len(desk.spans.finished)
    with desk.spans.tracer.start_as_current_span("the caller's"):
        assert experiment(ring(work=work), app, guard=False).counts["same"] == 1
    assert len(desk.spans.finished) == span_count + 1 and len(desk.store.list_apps()) == 1


def test_a_scorer_sees_exact_values_under_todays_keys_and_may_call_a_model(shop, desk):
    desk.record(ring(work=action([], ["sum"])(lambda s: s.update(sum=Decimal("1.10")))), {})
    today = ApplicationBuilder().with_graph(
        ring(work=action([], ["total"])(lambda s: s.update(total=Decimal("2.20"))))
    )

    def migrate(state):
        return state.update(total=state["sum"]).wipe(delete=["sum"]) if "sum" in state else state

    today.initialize_from(None, True, {}, "work", migrate=migrate)
    client = openai.AsyncOpenAI(base_url=f"{shop.mock.url}/v1", api_key="unused")

    async def judged(conversation):
        messages = [refunds.said("system", "Be fair"), refunds.said("user", "Judge")]
        await client.chat.completions.create(model="judge", messages=messages)
        return conversation.state.pop("total")

    scorers = {"judged": judged, "again": lambda one: one.state["total"] + Decimal(1)}
    result = experiment(today, desk.app(), scorers, max_calls=0)
    assert result.conversations[0].scores == {"judged": (1.1, 2.2), "again": (2.1, 3.2)}
    assert shop.model_calls == 2 and result.live_calls == 0


@pytest.mark.parametrize(
    "scorer, score",
    [
        (lambda one: np.bool_(is_kind(one)), (1, 0)),
        (lambda one: 1 / is_kind(one), (1, None)),
        (lambda one: is_kind(one) or "text for a run that is paid for", (1, None)),
        (lambda one: is_kind(one) or pytest.fail("It is rude."), (1, None)),
        (lambda one: math.nan, (None, None)),
        (lambda one: None, (None, None)),
        (lambda one: one.state["absent"], (None, None)),
        (lambda one: sum(call.function == "pay" for call in one.calls), (1, 1)),
    ],
)
def test_a_score_that_cannot_be_had_is_missing_and_not_zero(shop, scorer, score):
    result = experiment(refunds.rude, shop.record(), {"score": scorer})
    assert result.conversations[0].scores == {"score": score}
    assert result.scores["score"].conversations == (None not in score)
    assert len(result.warnings) == score.count(None)
    assert result.has_regression == (score == (1, 0))


@pytest.mark.parametrize(
    "options, message",
    [
        ({"scorers": "tests.fixtures.refunds:is_knid"}, "Did you mean 'is_kind'"),
        ({"scorers": "is_kind"}, "must be given as module:name"),
        ({"scorers": "tests.fixtures.refunds:said"}, "function of one argument"),
        ({"scorers": "tests.fixtures.refunds:os"}, "function of one argument"),
        ({"scorers": [lambda one: 1, lambda one: 2]}, "Two scorers"),
        ({"scorers": lambda one: one.app_id == "c1" or "0.5"}, "For c2, <lambda>.. returned text"),
        ({"scorers": lambda one: [1]}, "returned a list"),
        ({"values": {"mesages": []}}, "Did you mean 'messages'"),
        ({"agent": ring(listen=action([], [])(lambda s: s))}, "no action 'approve'.*`renamed`"),
        ({"live": "pya"}, "Did you mean 'pay'"),
        ({"output": "absent/out.jsonl"}, "folder does not exist"),
        ({"jobs": 2}, "module:name"),
        ({"apps": []}, "No conversation was chosen"),
        ({"agent": looping(APACHE.action([], [])(lambda s: s), host=APACHE)}, "Apache Burr can"),
    ],
)
def test_a_mistake_gets_one_line_before_anything_is_spent(shop, options, message):
    shop.record(), shop.record("c2")
    with pytest.raises(TraceError, match=message) as raised:
        experiment(**{"agent": refunds.rude, "apps": shop.history} | options)
    assert "\n" not in str(raised.value) and shop.mock.requests == []
