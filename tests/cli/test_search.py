import contextlib
import time
from datetime import date, datetime, timedelta, timezone

import pytest

from burr_core import Retry, action
from burr_core.parallelism import map_reduce_action
from burr_core.visibility import trace
from burr_otel import OTelHook
from burr_otel.analysis import History, blame, chat, compare, lineage, search, state_at, stats
from burr_otel.history import model_calls
from burr_otel.history.times import to_nanoseconds
from burr_otel.reading import read_file
from tests.cli.family import play
from tests.otel.captured import history_of, prose
from tests.support import chain, looping, raises, steps

KEY = "sk-" + "a1B2" * 10


def write(app_id, *updates, partition_key=None, **options):
    pending = list(updates)
    work = action([], [])(lambda state: state.update(**pending.pop(0)))
    builder = looping(work, state={}, hooks=[OTelHook(**options)]).with_contract("warn")
    steps(builder.with_identifiers(app_id, partition_key).build(), len(updates))


@pytest.fixture
def found(export, ask):
    def run(*filters, status=0):
        export()
        answer = ask("runs", "--json", *filters)
        assert answer.status == status, answer.err
        return [app["app_id"] for app in answer.data["apps"]]

    return run


@pytest.fixture
def orders(burr_spans):
    write("yen", {"order": None, "id": 1}, {"order": {"currency": "JPY"}, "amount": 51.2})
    write("once", {"order": {"currency": "JPY"}}, {"order": {"currency": "EUR"}, "amount": 9})
    write("none", {"order": None, "amount": 70})
    write("bare", {"n": 1})


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        (["--where", 'order["currency"] == "JPY"'], ["yen"]),
        (["--where", ' order.currency == "JPY"'], ["yen"]),
        (["--ever", 'order["currency"] == "JPY"'], ["yen", "once"]),
        (["--where", 'order["currency"] != "JPY"'], ["once"]),
        (["--where", 'not order["currency"] == "JPY"'], ["once"]),
        (["--where", 'order["currency"] == "EUR" or amount > 60'], ["once", "none"]),
        (["--where", "order is None"], ["none"]),
        (["--where", "id == 1"], ["yen"]),
        (["--where", "'%(currency)s' % order == 'JPY'"], ["yen"]),
        (["--where", "amount > 5", "--where", "amount < 60"], ["yen", "once"]),
        (["--ever", 'order["currency"] == "JPY" and amount == 9'], []),
        (["--text", "jpy", "--text", "51.2"], ["yen"]),
        (["--sort", "steps", "--ever", "order"], ["yen", "once"]),
    ],
)
def test_filters_on_the_state(orders, found, filters, expected):
    assert found(*filters) == expected


def test_an_unknown_value_is_a_gap_only_if_the_answer_turns_on_it(burr_spans, found, ask):
    write("a", {"user": {"name": "Ada", "api_key": KEY}, "notes": [KEY], "v": [1]}, exclude=["/v"])
    for known in ("user.name == 'Ada'", "len(notes) == 1", "'api_key' in user", "len(v) or user"):
        assert found("--where", known) == ["a"]
    assert found("--where", "user.name == 'Bo' and user.api_key") == []
    for unknown in (
        "user.api_key == '[REDACTED]'",
        "'x' in notes",
        "not str(user)",
        "len(v) == 1",
        "v is None",
        "notes[0] is not None",
    ):
        for flag in ("--where", "--ever"):
            assert found(flag, unknown, status=3) == []
    assert "Whether a has notes[0] is not known" in ask("runs", "--where", "notes[0]").err


def test_with_no_values_on_the_spans_nothing_is_ruled_out(burr_spans, found):
    write("a", {"n": 1}, capture="keys")
    for filters in (["--where", "n == 1"], ["--ever", "n is None"], ["--text", "1"]):
        assert found(*filters, status=3) == []


def test_a_lost_step_may_be_the_one_that_matches(burr_spans, export, ask):
    write("a", {"n": 1}, {"m": 2}, {"n": 3})
    export([span for span in burr_spans.finished if span is not burr_spans.steps[1]])
    for filters in (["--where", "m == 2"], ["--error"]):
        answer = ask("runs", *filters)
        assert answer.status == 3 and "None of the 1 app" in answer.out
    assert ask("runs", "--until", "2001-01-01").status == 0


def test_a_mistake_in_a_filter_is_pointed_out(orders, export, ask, capsys):
    export()
    assert "there is no key 'amout'" in ask("runs", "--where", "amout > 1").err
    assert "Did you mean 'work'" in ask("runs", "--action", "wokr").err
    assert "is later than" in ask("runs", "--since", "1h", "--until", "2h").err
    for bad, cause in (("n = 1", "is not an expression"), ("open('x')", "may not use")):
        with pytest.raises(SystemExit, match="2"):
            ask("runs", "--where", bad)
        assert cause in capsys.readouterr().err


@pytest.mark.parametrize("name", ["where", "ever", "feedback"])
def test_only_the_command_line_advises_quoting(orders, export, traces, ask, capsys, name):
    export()
    with pytest.raises(SystemExit, match="2"):
        ask("runs", f"--{name}", "n >")
    assert capsys.readouterr().err.endswith('"JPY". In a shell, quote it.\n')
    with pytest.raises(ValueError, match="is not an expression") as raised:
        search(History(read_file(traces)), **{name: "n >"})
    assert "shell" not in str(raised.value)


@pytest.fixture
def searched(export, ask):
    """Run `runs` with and without the index, which must give the same answer."""

    def run(*filters):
        export()
        answer = ask("runs", "--json", *filters)
        assert answer == ask("runs", "--json", *filters, "--no-index")
        answer.apps = [app["app_id"] for app in (answer.data or {"apps": []})["apps"]]
        return answer

    return run


@pytest.mark.parametrize("flag", ["--where", "--ever"])
@pytest.mark.parametrize(
    ("expression", "wrong", "right"),
    [
        ('order.curency == "JPY" and amount > 0', "'curency' under order", "currency"),
        ('amount > 60 and order["curency"] == "JPY"', "'curency' under order", "currency"),
        ("amount > 0 or not order.curency", "'curency' under order", "currency"),
        ("60 < amount < len(order.curency)", "'curency' under order", "currency"),
        ("amout > 0 or order", "'amout'", "amount"),
        ("oder.currency or amount", "'oder'", "order"),
        ("amount and cart.lines[1:][-1].prise", "'prise' under cart.lines[…]", "price"),
    ],
)
def test_a_misspelt_key_is_named(orders, searched, flag, expression, wrong, right):
    write("cart", {"amount": 0}, {"cart": {"lines": [{"sku": "a"}, {"price": 1}]}})
    answer = searched(flag, expression)
    assert (answer.status, answer.err.count("\n")) == (0, 1)
    assert f"no key {wrong} in any state" in answer.err and f"mean '{right}'?" in answer.err


def test_a_key_that_some_state_has_or_may_have_is_not_called_misspelt(orders, searched):
    write("late", {"a": 1}, {"b": 1}, {"user": {"api_key": KEY}, "big": {"x": 1}}, exclude=["/big"])
    for expression in ("a or b > 0", "user.api_key.x or big.y or a", "order.currency and amount"):
        for flag in ("--where", "--ever"):
            answer = searched(flag, expression)
            assert answer.apps and answer.err == ""


def test_an_operand_that_always_fails_is_named(orders, searched):
    answer = searched("--where", "amount > '5' and amount > 60")
    assert "amount > '5' failed on every state: '>' not supported" in answer.err


@pytest.mark.parametrize("flag", ["--where", "--ever"])
@pytest.mark.parametrize("expression", ['"%999999999999d" % n', "n or [[n] * 999999] * 999999"])
def test_a_huge_expression_is_an_error_in_one_line(orders, searched, flag, expression):
    answer = searched(flag, expression)
    assert (answer.status, answer.out, answer.err.count("\n")) == (1, "", 1)
    assert "cannot build a value" in answer.err


def test_names_forgive_spaces_and_letter_case(burr_spans, searched, ask):
    @trace(external=True)
    def look_up():
        return 1

    idle = action([], [])(lambda state: state)
    looking = action([], ["n"])(lambda state: state.update(n=look_up()))
    paused = chain(OTelHook(), ask=looking, approve=idle).with_identifiers("paused", "p")
    paused.build().run(halt_before=["approve"])
    failing = chain(OTelHook(), Ask=action([], [])(raises(KeyError("x"))))
    with contextlib.suppress(KeyError):
        failing.with_identifiers("failed", " q").build().run()

    for filters, expected in [
        (["--waiting-for", "approve "], ["paused"]),
        (["--waiting-for", " Approve"], ["paused"]),
        (["--action", "Ask "], ["failed"]),
        (["--action", "ASK"], ["paused", "failed"]),
        (["--tool", " Look_Up "], ["paused"]),
        (["--error", " keyerror "], ["failed"]),
        (["--partition", "p "], ["paused"]),
        (["--partition", " q"], ["failed"]),
        (["--since", " 1h ", "--until", " today "], ["paused", "failed"]),
    ]:
        answer = searched(*filters)
        assert (answer.apps, answer.err) == (expected, "")
    assert searched("--partition", "P").status == 1
    assert ask("state", "paused", "--partition", "p ", "--json").data == {"n": 1}


def test_a_search_gives_its_period(orders, burr_spans):
    history = history_of(burr_spans.finished)
    assert search(history).period is None
    day = "2026-03-01"
    start, end = to_nanoseconds(day), to_nanoseconds(day, is_end=True)
    assert search(history, since=day, until=day).period == (start, end)
    assert search(history, until=day).period == (0, end)
    first, last = search(history, since=day).period
    assert first == start and last > time.time_ns()


def test_text_is_found_as_people_type_it(burr_spans, found):
    long = prose(20_000) + " the  Stra\u00dfe\nCafe\u0301 100% _done_"
    write("long", {"doc": long}, {"doc": "gone"})
    write("grown", {"doc": prose(9000)}, {"doc": prose(9000) + " 退款 please"})
    write("secret", {"doc": KEY})
    for phrase in ("THE STRASSE caf\u00e9", "100% _done_"):
        assert found("--text", phrase) == ["long"]
    assert found("--text", "退款") == ["grown"] and found("--text", KEY) == []


def test_filters_on_what_happened(burr_spans, found, clock):
    play()
    hook = OTelHook()
    failing = looping(action([], [])(raises(OSError("disk\nfull"))), app_id="tries", hooks=[hook])
    with contextlib.suppress(OSError):
        failing.with_policy("work", retry=Retry(attempts=4)).build().run()
    idle = action([], [])(lambda state: state)
    for app_id, halts in (("paused", {"halt_before": ["pay"]}), ("done", {})):
        chain(hook, ask=idle, pay=idle).with_identifiers(app_id, "p").build().run(**halts)

    assert found("--error") == ["root", "tries"]
    assert found("--error", "builtins.keyerror") == ["root"]
    assert found("--text", "disk full") == ["tries"]
    assert found("--action", "pay") == ["done"] and found("--waiting-for", "pay") == ["paused"]
    assert found("--waiting-for", "work", "--error", "OSError") == []
    assert found("--repeats", 3) == ["root"] and found("--repeats", 4) == []
    assert found("--partition", "p", "--sort", "last") == ["done", "paused"]
    assert found("--sort", "tokens")[:3] == ["root", "fork", "twig"]


@pytest.fixture
def in_tokyo(monkeypatch):
    monkeypatch.setenv("TZ", "JST-9")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


def move(spans, to):
    offset = to_nanoseconds(to) - min(span.start_time for span in spans)
    for span in spans:
        span._start_time, span._end_time = span.start_time + offset, span.end_time + offset


def test_times_are_local_and_a_pause_is_not_activity(burr_spans, found, ask, in_tokyo):
    write("a", {"n": 1}, {"n": 2})
    move([burr_spans.runs[0], burr_spans.steps[0]], "2026-03-01T16:00Z")
    move([burr_spans.runs[1], burr_spans.steps[1]], "2026-03-09T16:00Z")
    assert found("--since", "2026-03-02", "--until", "2026-03-02") == ["a"]
    assert found("--until", "2026-03-01") == found("--since", "2026-03-11") == []
    assert found("--since", "2026-03-03", "--until", "2026-03-09") == []
    assert "2026-03-10 01:00:00" in ask("runs").out and "2026-03-02 01:00" in ask("show", "a").out
    assert ask("runs", "--json").data["apps"][0]["started"] == "2026-03-02T01:00:00+09:00"
    days = ask("stats", "--by", "day", "--json").data["rows"]
    assert [(row["key"], row["steps"]) for row in days] == [("2026-03-02", 1), ("2026-03-10", 1)]


@pytest.mark.parametrize(
    "written",
    [
        "2026-03-01T14:30",
        "2026-03-01 14:30:00",
        " 2026/3/1  14:30 ",
        "2026-03-01T05:30Z",
        "2026-03-01t05:30:00.000z",
        "2026-03-01 05:30 UTC",
        "2026-03-01 5:30 +0000",
        "2026-03-01T00:30-05:00",
        datetime(2026, 3, 1, 14, 30),
    ],
)
def test_spellings_of_a_time(written, in_tokyo):
    assert (
        to_nanoseconds(written)
        == datetime(2026, 3, 1, 5, 30, tzinfo=timezone.utc).timestamp() * 1e9
    )


@pytest.mark.parametrize(
    "written", ["36h", "1.5d", "1d12h", "36 Hours", "1 day, 12 hours ago", "-2160m", timedelta(1.5)]
)
def test_spellings_of_how_long_ago(written):
    before = time.time() - 1
    assert before <= to_nanoseconds(written) / 1e9 + 36 * 3600 <= time.time() + 1


def test_days_by_name():
    assert to_nanoseconds("Yesterday") == to_nanoseconds(date.today() - timedelta(1))
    assert (
        to_nanoseconds("9:05")
        == to_nanoseconds(f"{date.today()}T09:05")
        == to_nanoseconds("today 9:05")
    )


@pytest.mark.parametrize(
    "written",
    ["", "7", "2026", "01/02/2026", "2026-02-30", "1M", "3 months", "9" * 30 + "d", "25:00"],
)
def test_what_is_no_time_or_may_be_two_is_refused(written):
    with pytest.raises(ValueError, match="is not a time"):
        to_nanoseconds(written)


def model_call(tracer, model, given=1000, got=100):
    with tracer("wrapper") as outer, tracer("client") as inner:
        outer.log_attribute("gen_ai.request.model", model)
        for block in (outer, inner):
            block.log_attribute("gen_ai.usage.input_tokens", given)
            block.log_attribute("gen_ai.usage.output_tokens", got)


@pytest.fixture
def spending(burr_spans):
    """Two children each call a priced model. The parent calls one with no price, and one fails."""

    def child(state, __tracer):
        model_call(__tracer, "gpt-4o-mini")
        return state

    def plan(state, __tracer):
        model_call(__tracer, "our-own-model", 7, 3)
        with contextlib.suppress(OSError), __tracer("refused") as block:
            block.log_attribute("llm.model_name", "gpt-4o-mini")
            raise OSError
        return state

    each = map_reduce_action(
        action([], [])(child),
        lambda state, *_: [state] * 2,
        lambda state, done: next(iter(done)),
        [],
        [],
        [],
    )
    chain(OTelHook(), plan=action([], [])(plan), each=each).with_identifiers("a").build().run()
    return history_of(burr_spans.finished)


@pytest.mark.parametrize("top_level", [False, True])
@pytest.mark.parametrize("by", ["action", "model", "day"])
def test_a_token_is_counted_once(spending, by, top_level):
    figures = stats(spending, by, top_level=top_level)
    for rows in (figures.rows, [figures.total]):
        assert sum(row.input_tokens for row in rows) == 2007
        assert sum(row.output_tokens for row in rows) == 203
    if by == "action":
        assert {r.key for r in figures.rows if r.cost} == {"each" if top_level else "child"}


@pytest.mark.parametrize(
    ("outer", "inner", "tokens"),
    [
        (("gpt-4o", 1500), [("gpt-4o-2024-08-06", 1490)], 1490),
        (("openai/gpt-4o", 1500), [(None, 1490)], 1490),
        (("agent", 30), [("gpt-4o", 10), ("claude", 20)], 30),
        (("gpt-4o", 1500), [("text-embedding-3-small", 8)], 1508),
        (("gpt-4o", 1500), [("gpt-4o", 0)], 1500),
    ],
)
def test_a_call_within_a_call_is_the_same_one_only_if_it_may_be(burr_spans, outer, inner, tokens):
    def log(block, model, count):
        block.log_attribute("gen_ai.usage.input_tokens", count)
        block.log_attributes(**{"gen_ai.request.model": model} if model else {})
        block.log_attribute("gen_ai.provider.name", "a framework")

    def work(state, __tracer):
        log(__tracer, *outer)
        for call in inner:
            with __tracer("inner") as block:
                log(block, *call)
        return state

    looping(action([], [])(work), hooks=[OTelHook()]).build().step()
    [step] = history_of(burr_spans.finished).app("app").steps
    assert step.tokens == tokens and step.cost


def test_an_unknown_model_has_no_cost(spending, export, ask):
    export()
    priced, unknown = ask("stats", "--by", "model", "--json").data["rows"]
    assert (priced["key"], priced["calls"], priced["errors"]) == ("gpt-4o-mini", 3, 1)
    assert priced["cost"] == pytest.approx(2 * (1000 * 0.15 + 100 * 0.60) / 1e6)
    assert (unknown["cost"], unknown["unpriced_tokens"]) == (None, 10)
    assert "10 tokens are of models with no known price" in ask("stats").out
    assert "≥ $0.0004" in ask("runs", "--sort", "cost").out.splitlines()[1]


def test_without_the_price_list_nothing_has_a_cost(spending, export, ask, monkeypatch):
    export()
    ask("stats")
    monkeypatch.setattr(
        "importlib.metadata.version", raises(model_calls.importlib.metadata.PackageNotFoundError())
    )
    for cached in (model_calls.prices_version, model_calls._cost):
        cached.cache_clear()
    try:
        shown = ask("stats").out
        assert "$" not in shown and "burr-otel[prices]" in shown
        assert ask("runs", "--sort", "cost").status == 1
    finally:
        for cached in (model_calls.prices_version, model_calls._cost):
            cached.cache_clear()


def test_percentiles_are_times_that_a_step_took(burr_spans):
    write("a", *[{}] * 20)
    for seconds, span in enumerate(burr_spans.steps, 1):
        span._end_time = span.start_time + seconds * 10**9
    [row] = stats(history_of(burr_spans.finished)).rows
    assert (row.steps, row.p50_seconds, row.p95_seconds, row.cost) == (20, 10, 19, None)


@pytest.mark.parametrize("ahead", range(4))
def test_a_clock_that_is_ahead_changes_no_answer(burr_spans, store, ahead):
    for _ in range(4):
        looping(store=store, hooks=[OTelHook()]).build().step()
    for span in (burr_spans.runs[ahead], burr_spans.steps[ahead]):
        span._start_time, span._end_time = span.start_time + 10**9, span.end_time + 10**9
    app = history_of(burr_spans.finished).app("app")
    assert [step.sequence_id for step in app.steps] == [0, 1, 2, 3] and not app.restarts
    assert [turn.steps for turn in app.turns] == [[step] for step in app.steps]
    assert (state_at(app).state, state_at(app).gaps) == ({"n": 4}, [])


def test_in_a_notebook(burr_spans):
    play("a\nb" * 9000)
    history = history_of(burr_spans.finished)
    [root] = found = search(history, error=KeyError, since=timedelta(hours=1), where="n == 4")
    assert found[0] is root
    [failed] = [step for step in root.steps if step.error]
    assert (failed.error_type, failed.input_tokens, failed.cost) == ("KeyError", 7, None)
    assert failed.started.tzinfo and root.steps[0].changed == ["log", "n"]
    assert repr(failed) == "<Step 3 'work' of 'root': failed>"
    both, family, blamed = (
        compare(root, history.app("twig")),
        lineage(history, root),
        blame(root, "n"),
    )
    for thing in (
        *(history, history.spans, found, found.summaries[0], stats(history), root, root.turns[0]),
        *(failed.span, failed.calls[0], state_at(root), both, both.a, family, family.members[0]),
        *(blamed, blamed.changes[0], chat(root, "log"), chat(root, "log").messages[0]),
    ):
        assert len(repr(thing)) < 100 and "\n" not in repr(thing)
    with pytest.raises(TypeError, match="no filter 'eror'"):
        search(history, eror=True)
