"""What the commands fetch from Jaeger and keep of it, as counted by a mock of its API."""

import contextlib
import os
import random
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from burr_otel.cli import arguments
from burr_otel.cli.source import Source
from burr_otel.reading import TraceError, read_jaeger
from burr_otel.reading.index.cache import delete_all_indexes
from burr_otel.reading.jaeger import api
from burr_otel.reading.jaeger.local_copy import LocalCopy
from burr_otel.web.watcher import Watcher
from tests.cli.mock_jaeger import mock_jaeger
from tests.e2e.servers import eventually

MINUTE, HOUR, DAY = 60, 3600, 86_400


@pytest.fixture
def jaeger():
    with mock_jaeger() as server:
        yield server


@pytest.fixture
def apps(ask, jaeger):
    """Return the ids of the apps that `runs` lists."""

    def list_apps(*options):
        answer = ask("runs", "--json", "--jaeger", jaeger.url, *options)
        assert (answer.status, answer.err) == (0, "")
        return {app["app_id"] for app in answer.data["apps"]}

    return list_apps


def cached_files(pattern="*"):
    files = Path(os.environ["BURR_OTEL_CACHE_DIR"]).rglob(pattern)
    return [file for file in files if file.is_file()]


def cached_bytes():
    return b"".join(file.name.encode() + file.read_bytes() for file in cached_files())


def open_source(jaeger, *command):
    options = arguments.parse([*command, "--jaeger", jaeger.url])
    return contextlib.closing(Source(options, pytest.fail))


def test_a_later_command_fetches_only_what_is_new(jaeger, apps, ask):
    old = [jaeger.add_turn(f"old-{n}", ago=15 + n * HOUR) for n in range(5)]
    assert len(apps()) == 5 and jaeger.take_searched() == old
    jaeger.now += 100
    assert len(apps()) == 5 and jaeger.take_searched() == []
    new = jaeger.add_turn("new", ago=-20)
    jaeger.now += 100
    assert "new" in apps() and jaeger.take_searched() == [new]
    assert ask("show", "old-3", "--jaeger", jaeger.url).status == 0
    assert apps("--service", "shop", "--days", 1) == apps() and jaeger.take_searched() == []


@pytest.mark.parametrize("lasts", [0, 0.9, 3, 20 * MINUTE, 2 * DAY])
def test_a_span_that_was_running_or_on_its_way_is_in_the_next_answer(jaeger, apps, lasts):
    jaeger.add_turn("earlier", ago=11)
    apps()
    jaeger.add_turn("slow", ago=lasts + 10, lasts=lasts)
    assert apps() == {"earlier", "slow"}


def test_a_queue_that_is_emptied_out_of_order_is_in_the_next_answer(jaeger, apps):
    jaeger.add_turn("before the outage", ago=5 * HOUR)
    apps()
    jaeger.add_turn("second", ago=3 * HOUR)
    assert "second" in apps()
    jaeger.add_turn("third", ago=HOUR)
    assert "third" in apps()
    jaeger.add_turn("between", ago=2 * HOUR)
    assert len(apps()) == 4
    apps()
    jaeger.take_searched()
    assert len(apps()) == 4 and jaeger.take_searched() == []


@pytest.mark.parametrize("ago", [15, 45, 4 * MINUTE, 2 * HOUR, 20 * DAY])
def test_a_late_trace_from_a_quiet_time_is_in_the_next_answer(jaeger, apps, ago):
    for number in range(100):  # These make a busy time, with many short pauses.
        jaeger.add_turn(f"busy-{number}", ago=HOUR + number)
    for known_ago in (12, 30, 10 * MINUTE, DAY):
        jaeger.add_turn(f"known-{known_ago}", known_ago)
    apps("--limit", 20)
    jaeger.take_searched()
    late = jaeger.add_turn("late", ago)
    assert "late" in apps() and jaeger.take_searched() == [late]
    assert "late" in apps() and jaeger.take_searched() == []


@pytest.mark.parametrize("seed", range(3))
def test_every_span_is_found_by_the_time_that_the_manual_promises(jaeger, seed):
    rng = random.Random(seed)
    ages = MINUTE, 10 * MINUTE, HOUR, 6 * HOUR, DAY, 3 * DAY, 7 * DAY, 14 * DAY
    due = {}
    with open_source(jaeger, "runs", "--no-index", "--limit", "4", "--days", "100") as source:
        for round_number in range(25):
            pause = rng.choice([1, 30, 4 * MINUTE, 20 * MINUTE, 5 * HOUR, 2 * DAY])
            jaeger.now += pause
            for number in range(4):
                name = f"{round_number}-{number}"
                lasts = rng.choice([0, 1.5, 50, 2 * HOUR])
                delay = rng.choice([0, 9, 45, 8 * MINUTE, 3 * HOUR, 2 * DAY])
                ago = rng.uniform(0, pause) + delay + lasts
                jaeger.add_turn(name, ago, lasts=lasts)
                due[name] = jaeger.now
                if delay > 10:
                    next_age = next(age for age in ages if age >= delay + lasts)
                    due[name] += next_age + 5 * MINUTE - ago
            source.refresh()
            found = {app_id for _, app_id in source.archive.history().apps}
            assert {name for name in due if due[name] <= jaeger.now} <= found


def test_a_process_whose_clock_is_ahead(jaeger, apps):
    jaeger.add_turn("ahead", ago=-HOUR)
    apps()
    jaeger.add_turn("on time")
    assert apps() == {"ahead", "on time"}


@pytest.mark.parametrize("limit", [1, 10])
def test_a_period_over_the_limit_is_fetched_in_parts(jaeger, apps, limit):
    ages = [DAY + n / 1000 for n in range(30)] + [n * HOUR + 20 for n in range(30)]
    random.Random(0).shuffle(ages)
    for ago in ages:
        jaeger.add_turn(f"app-{ago}", ago)
    assert len(apps("--limit", limit)) == 60
    assert limit == 1 or len(jaeger.take_searched()) < 3 * 60
    assert len(apps("--limit", limit, "--no-index")) == 60
    spans = read_jaeger(jaeger.url, limit=limit)
    assert (len(spans.runs), spans.gaps) == (60, [])


def test_a_microsecond_over_the_limit_is_a_gap_until_the_limit_is_raised(jaeger, apps, ask):
    for number in range(5):
        jaeger.add_turn(f"app-{number}", ago=HOUR)
    for _ in range(2):
        answer = ask("runs", "--jaeger", jaeger.url, "--limit", 2)
        assert answer.status == 3 and "Raise --limit" in answer.err
    assert len(apps("--limit", 5)) == 5
    with pytest.raises(TraceError, match="at least 1"):
        read_jaeger(jaeger.url, limit=0)


def test_a_wider_period_fetches_the_older_part_and_a_narrower_one_leaves_it_out(jaeger, apps):
    jaeger.add_turn("today", ago=HOUR)
    last_week = jaeger.add_turn("last week", ago=7 * DAY)
    last_year = jaeger.add_turn("last year", ago=300 * DAY)
    assert apps("--days", 1) == {"today"}
    jaeger.take_searched()
    assert apps() == {"today", "last week"} and jaeger.take_searched() == [last_week]
    assert len(apps("--since", "365d")) == 3 and jaeger.take_searched() == [last_year]
    assert apps("--days", 1) == {"today"} and apps("--days", 0.01) == set()


@pytest.mark.parametrize("expired_count", [1, 2, 6, 9])
def test_expired_traces_leave_every_file_of_the_cache(jaeger, apps, expired_count):
    trace_ids = [jaeger.add_turn(f"app-{n}!", ago=(20 - n) * HOUR) for n in range(9)]
    assert len(apps()) == len(apps("--days", 2)) == 9
    [copy] = cached_files("jaeger/*.sqlite")
    with contextlib.closing(sqlite3.connect(copy)) as db:
        bodies = dict(db.execute("SELECT id, body FROM traces"))
    assert bodies[trace_ids[0]] in cached_bytes()

    jaeger.drop(*trace_ids[:expired_count])
    assert apps() == {f"app-{n}!" for n in range(expired_count, 9)}
    left = cached_bytes()
    for number, trace_id in enumerate(trace_ids[:expired_count]):
        assert not any(x in left for x in (f"app-{number}!".encode(), bodies[trace_id]))


def test_a_trace_that_came_late_and_outlives_newer_ones_stays(jaeger, apps):
    trace_ids = [jaeger.add_turn(f"app-{n}", ago=(20 - n) * HOUR) for n in range(8)]
    apps()
    jaeger.drop(*trace_ids[:3], *trace_ids[4:6])
    assert apps() == {"app-3", "app-6", "app-7"}


def test_tenants_share_nothing_and_no_credential_is_stored(jaeger, apps, ask):
    jaeger.add_turn("of acme", ago=HOUR, tenant="acme-token")
    jaeger.add_turn("of zeta", ago=HOUR, tenant="zeta-token")
    jaeger.url = jaeger.url.replace("//", "//me:hunter2@")
    for _ in range(2):
        assert apps("--header", "X-Tenant: acme-token") == {"of acme"}
        assert apps("--header", "X-Tenant: zeta-token") == {"of zeta"}
    assert len(jaeger.take_searched()) == 2
    assert b"-token" not in cached_bytes() and b"hunter2" not in cached_bytes()
    for file in cached_files():
        assert (file.stat().st_mode | file.parent.stat().st_mode) & 0o077 == 0


def test_other_traces_are_not_kept_and_other_services_are_only_sampled(jaeger, apps):
    jaeger.add_turn("ours", ago=HOUR)
    health_check = jaeger.add_span("GET /health", {}, ago=HOUR)
    for number in range(50):
        jaeger.add_span("SELECT", {}, ago=MINUTE + number, service="database")
    assert apps() == {"ours"} and len(jaeger.take_searched()) == 2 + 20
    assert health_check.encode() not in cached_bytes()
    assert apps() == {"ours"} and jaeger.take_searched() == []

    first_step = {"burr.app_id": "running", "burr.action": "greet", "burr.sequence_id": 0}
    jaeger.add_span("greet", first_step, service="database")
    with open_source(jaeger, "runs") as source:
        source.refresh()
        assert source.archive.history((None, "running")).app("running").steps


def test_a_service_brings_the_turns_that_others_ran_in_the_same_workflow(jaeger, ask):
    turns = [jaeger.add_turn("app", 2 * HOUR), jaeger.add_turn("app", HOUR, service="worker")]
    of_another_agent = {"burr.app_id": "other", "burr.method": "run"}
    jaeger.add_span("invoke_workflow billing", of_another_agent, HOUR, service="billing")
    jaeger.add_span("GET /", {}, HOUR, service="gateway")
    for options in ([], ["--no-index"]):
        answer = ask("runs", "--json", "--jaeger", jaeger.url, "--service", "shop", *options)
        assert [app["services"] for app in answer.data["apps"]] == [["shop", "worker"]]
        assert jaeger.take_searched() == turns
    assert len(read_jaeger(jaeger.url, service="shop").runs) == 1
    error = ask("runs", "--jaeger", jaeger.url, "--service", "gateway").err
    assert "They have: billing, shop, worker." in error


@pytest.mark.parametrize("indexing", [[], ["--no-index"]])
def test_the_name_of_a_service_is_matched_as_in_files(jaeger, apps, ask, indexing):
    jaeger.add_turn("lower", HOUR)
    of_another_agent = {"burr.app_id": "capital", "burr.method": "run"}
    jaeger.add_span("invoke_workflow billing", of_another_agent, HOUR, service="Shop")
    jaeger.add_turn("job", HOUR, service="worker")
    for typed, expected in (
        ("WORKER", {"job"}),
        (" worker ", {"job"}),
        ("Shop", {"capital"}),
        ("SHOP", {"lower", "capital"}),
    ):
        assert apps("--service", typed, *indexing) == expected
        assert len(read_jaeger(jaeger.url, service=typed).runs) == len(expected)
    source = "--jaeger", jaeger.url, *indexing
    assert ask("show", "job", "--service", "Worker", *source).status == 0
    assert "Jaeger has no service 'work'" in ask("runs", "--service", "work", *source).err


def test_a_score_that_another_service_adds_to_a_known_trace_is_in_the_next_answer(jaeger, ask):
    for number in range(3):
        step = {"burr.app_id": f"app-{number}", "burr.action": "answer", "burr.sequence_id": 0}
        jaeger.add_turn("busy", 2 * HOUR)
        jaeger.add_span("answer", step, HOUR - number)
    steps = [stored.span for stored in jaeger.stored if stored.span["name"] == "answer"]
    question = "runs", "--json", "--jaeger", jaeger.url, "--feedback"
    assert ask(*question).data["apps"] == []
    for count, step in enumerate(steps, 1):
        jaeger.add_span("judge", {}, service="judge")
        fields = {"gen_ai.evaluation.name": "tone", "gen_ai.evaluation.score.label": "curt"}
        attributes = [{"key": key, "value": {"stringValue": text}} for key, text in fields.items()]
        jaeger.stored[-1].span.update(
            traceId=step["traceId"],
            parentSpanId=step["spanId"],
            events=[{"name": "gen_ai.evaluation.result", "attributes": attributes}],
        )
        assert len(ask(*question).data["apps"]) == count


@pytest.mark.parametrize("honours_attributes", [False, True])
@pytest.mark.parametrize("command", [["runs"], ["show", "fork"], ["runs", "--service", "shop"]])
def test_feedback_is_fetched_from_every_service(jaeger, command, honours_attributes):
    jaeger.honours_attributes = honours_attributes
    jaeger.add_turn("root", ago=2 * DAY)
    jaeger.add_turn("fork", ago=DAY, root="root")
    expected = {jaeger.add_feedback("root", HOUR), jaeger.add_feedback("fork", HOUR, "shop")}
    for _ in range(2):
        with open_source(jaeger, *command) as source:
            source.refresh()
            assert {span.key[0] for span in source.archive.evaluations("feedback")} == expected
        expected.add(jaeger.add_feedback("fork"))


def test_a_question_about_one_app_fetches_only_its_family_if_the_server_can(jaeger, apps, ask):
    jaeger.honours_attributes = True
    family = {jaeger.add_turn("root", ago=DAY), jaeger.add_turn("fork", ago=HOUR, root="root")}
    jaeger.add_turn("stranger", ago=HOUR)
    jaeger.add_feedback("stranger", ago=HOUR)
    assert ask("show", "fork", "--jaeger", jaeger.url).status == 0
    assert set(jaeger.take_searched()) == family
    assert ask("show", "fork", "--jaeger", jaeger.url).status == 0
    assert jaeger.take_searched() == []
    assert apps() == {"root", "fork", "stranger"}


def test_a_question_about_one_app_can_still_search_all_that_was_fetched(jaeger):
    jaeger.add_turn("app", ago=HOUR)
    with open_source(jaeger, "show", "app") as source:
        source.refresh()
        assert list(source.archive.notes("summary", None, bool)) == [("", "app")]


def test_a_limit_past_a_memory_stores_is_explained(jaeger, ask):
    def refuse(handler):
        if "query" not in handler.path:
            return False
        handler.send_response(500)
        handler.end_headers()
        handler.wfile.write(b'{"error": {"message": "search depth must be less"}}')
        return True

    jaeger.add_turn("app")
    jaeger.before_each = refuse
    assert "must be less. Lower --limit" in ask("runs", "--jaeger", jaeger.url).err


def test_a_trace_that_jaeger_cut_is_a_gap_until_it_is_whole(jaeger, apps, ask):
    warning = {"@jaeger@warnings": "trace has more than 1 spans"}
    run = {"burr.app_id": "big", "burr.method": "run"}
    trace_id = jaeger.add_span("invoke_workflow shop", run | warning, ago=HOUR)
    answer = ask("runs", "--jaeger", jaeger.url)
    assert answer.status == 3 and "max_trace_size" in answer.err
    jaeger.stored[0].span["attributes"].pop()
    jaeger.add_span("the rest", {}, ago=HOUR)
    jaeger.stored[1].span["traceId"] = trace_id
    assert apps() == {"big"}


def test_an_interrupted_fetch_is_continued(jaeger, apps, ask, monkeypatch):
    trace_ids = [jaeger.add_turn(f"app-{n}", ago=n * HOUR + 20) for n in range(30)]
    add, stored = LocalCopy.add, []

    def interrupted(copy, traces):
        if len(stored) > 10:
            raise KeyboardInterrupt
        stored.extend(added := add(copy, traces))
        return added

    with monkeypatch.context() as patch:
        patch.setattr(LocalCopy, "add", interrupted)
        assert ask("runs", "--jaeger", jaeger.url, "--limit", 4).status == 130
    jaeger.take_searched()
    assert len(apps()) == 30
    assert set(jaeger.take_searched()) == set(trace_ids) - {trace.id for trace in stored}


def test_two_commands_at_once_fetch_each_trace_once(jaeger):
    trace_ids = [jaeger.add_turn(f"app-{n}", ago=HOUR + n) for n in range(20)]

    def count_apps(_):
        with open_source(jaeger, "runs") as source:
            source.refresh()
            return len(source.archive.notes("summary", None, bool))

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(count_apps, range(3))) == [20] * 3
    assert jaeger.take_searched() == trace_ids


def test_a_failing_server_gives_an_error_and_no_old_answer(jaeger, apps, ask):
    jaeger.add_turn("old", ago=HOUR)
    apps()
    jaeger.add_turn("new")
    jaeger.now += MINUTE
    jaeger.before_each = lambda handler: "query" in handler.path and not handler.send_error(503)
    answer = ask("runs", "--jaeger", jaeger.url)
    assert (answer.status, answer.out) == (1, "") and "answered 503" in answer.err
    jaeger.before_each = lambda handler: None
    assert apps() == {"old", "new"}


@pytest.mark.parametrize(
    "start", [None, b"HTTP/1.0 200 OK\r\nX-Slow: ", b"HTTP/1.0 200 OK\r\n\r\n"], ids=str
)
@pytest.mark.parametrize("path", ["services", "traces"])
def test_a_server_that_hangs_or_trickles_times_out(jaeger, ask, monkeypatch, start, path):
    def stall(handler):
        if path not in handler.path:
            return False
        with contextlib.suppress(OSError):
            handler.wfile.write(start or b"")
            while not jaeger.stopped.wait(0.01):
                handler.wfile.write(b" " if start else b"")
        return True

    jaeger.add_turn("app")
    jaeger.before_each = stall
    monkeypatch.setattr(api, "_LIST_SECONDS" if path == "services" else "_SEARCH_SECONDS", 0.5)
    answer = ask("runs", "--jaeger", jaeger.url.replace("//", "//me:hunter2@"))
    assert answer.status == 1 and f"Jaeger at {jaeger.url} timed out" in answer.err


@pytest.mark.parametrize("damage", ["header", "trace"])
def test_a_damaged_copy_is_fetched_again(jaeger, apps, damage):
    jaeger.add_turn("app", ago=HOUR)
    apps()
    [copy] = cached_files("jaeger/*.sqlite")
    if damage == "header":
        copy.write_bytes(b"x" * 5000)
    else:
        with contextlib.closing(sqlite3.connect(copy)) as db, db:
            db.execute("UPDATE traces SET body = x'00'")
    assert apps("--days", 2) == {"app"}


def test_without_a_usable_cache_the_command_warns_and_answers(jaeger, ask, monkeypatch, tmp_path):
    jaeger.add_turn("app")
    (tmp_path / "file").touch()
    monkeypatch.setenv("BURR_OTEL_CACHE_DIR", str(tmp_path / "file"))
    answer = ask("runs", "--json", "--jaeger", jaeger.url)
    assert len(answer.data["apps"]) == 1 and "Reading without it" in answer.err


def test_no_index_keeps_nothing_and_an_unused_copy_is_deleted(jaeger, apps):
    jaeger.add_turn("forgotten", ago=HOUR, tenant="old")
    assert apps("--header", "X-Tenant: old", "--no-index") and not cached_files()
    apps("--header", "X-Tenant: old")
    for file in cached_files():
        os.utime(file, (jaeger.now - 8 * DAY,) * 2)
    apps()
    assert b"forgotten" not in cached_bytes()


def test_deleting_all_indexes_between_a_fetch_and_its_read_loses_nothing(jaeger):
    jaeger.add_turn("app", ago=HOUR)
    with open_source(jaeger, "runs") as source:
        source.refresh()
        source.fetch()
        source.archive.close()
        delete_all_indexes()
        assert not cached_files("*.sqlite*") and not source.archive.reopen()
        source.read()
        assert list(source.archive.notes("summary", None, bool)) == [("", "app")]


def test_new_feedback_renews_an_open_conversation(jaeger):
    jaeger.add_turn("app", ago=HOUR)
    with open_source(jaeger, "ui") as source:
        watcher = Watcher(source, is_remote=False, warn=pytest.fail)

        def has_feedback():
            watcher.version()
            with watcher.lock, watcher.open_archive():
                if not watcher.is_ready:
                    return None
                return bool(watcher.conversation(("", "app")).history.spans.evaluations)

        with watcher:
            eventually(lambda: has_feedback() is False)
            jaeger.add_feedback("app")
            eventually(has_feedback)


def test_the_viewer_answers_while_a_fetch_hangs_and_after_it_fails(jaeger):
    jaeger.add_turn("app", ago=HOUR)
    is_asked, may_fail, has_failed = threading.Event(), threading.Event(), threading.Event()

    def hang_and_fail(handler):
        is_asked.set()
        may_fail.wait(60)
        handler.send_error(503)
        return True

    def assert_answers():
        assert watcher.lock.acquire(blocking=False)
        with contextlib.ExitStack() as stack:
            stack.callback(watcher.lock.release)
            stack.enter_context(watcher.open_archive())
            assert watcher.is_ready and watcher.conversation(("", "app"))

    with open_source(jaeger, "ui") as source:
        watcher = Watcher(source, is_remote=False, warn=lambda message: has_failed.set())
        with watcher:
            eventually(lambda: watcher.is_ready)
            jaeger.before_each = hang_and_fail
            watcher.version()
            assert is_asked.wait(60)
            assert_answers()
            may_fail.set()
            assert has_failed.wait(60)
        assert_answers()
        assert "503" in watcher.read_error
