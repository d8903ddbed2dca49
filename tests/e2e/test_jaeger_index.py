"""The index and the viewer in front of the real Jaeger, with what they fetch counted."""

import json
import os
import sys
import time
from pathlib import Path

import httpx
from playwright.sync_api import expect

from burr_otel import OTelHook
from burr_otel.reading.index.cache import delete_all_indexes
from burr_otel.setup.file_exporter import encode
from tests.e2e.conftest import command_line, wait_for
from tests.e2e.servers import CountingProxy, Jaeger, eventually
from tests.otel.captured import capturing
from tests.support import looping, run, spans_in, spans_of, steps
from tests.viewer.serving import viewer


def send(jaeger, request, seconds_ago=0):
    """Give Jaeger an export request as if it had been made earlier, and return its trace ids."""
    for resource in request["resourceSpans"]:
        for scope in resource["scopeSpans"]:
            for span in scope["spans"]:
                for name in ("startTimeUnixNano", "endTimeUnixNano"):
                    span[name] = str(int(span[name]) - int(seconds_ago * 1e9))
    httpx.post(f"{jaeger.otlp_url}/v1/traces", json=request, timeout=60).raise_for_status()
    return {span["traceId"] for span in spans_of(request)}


def conversation(app_id, turns=2):
    spans = capturing()
    steps(looping(app_id=app_id, hooks=[OTelHook(tracer_provider=spans.provider)]).build(), turns)
    return encode(spans.finished)


def app_ids(folder, *source):
    answer = json.loads(command_line(folder, "runs", "--json", *source).stdout)
    return {app["app_id"] for app in answer["apps"]}


def test_a_second_question_fetches_only_new_traces(tmp_path):
    run([sys.executable, "-m", "examples.reference", "--conversations", 6], tmp_path)
    file = tmp_path / "fleet" / "traces.jsonl"
    with Jaeger(tmp_path) as jaeger, CountingProxy(jaeger) as proxy:
        fleet = set()
        for line in file.read_text().splitlines():
            fleet |= send(jaeger, json.loads(line), seconds_ago=30)
        wait_for(jaeger, spans_in(file))
        source = "--jaeger", proxy.url, "--limit", 10
        expected = app_ids(tmp_path, "--traces", file)
        assert app_ids(tmp_path, *source) == expected
        assert set(proxy.take().searched) == fleet and len(fleet) > 20

        jaeger.restart()
        command_line(tmp_path, "show", "c001", *source)
        second = proxy.take()
        assert (second.searched, len(second.looked_up)) == ([], 1)

        new = send(jaeger, conversation("new"))
        assert app_ids(tmp_path, *source) == expected | {"new"}
        assert sorted(proxy.take().searched) == sorted(new)

        agent = "examples.reference.releases:current"
        database = "--db", "fleet/checkpoints.db"
        command_line(tmp_path, "replay", agent, "c001", *database, *source)
        command_line(tmp_path, "report", "c001", "-o", "report.html", *source)
        fork = "fork", agent, "c001", "--at", 2, "--turns", 1, "--as", "again"
        command_line(tmp_path, *fork, *database, *source)
        command_line(tmp_path, "experiment", agent, "c002", "-o", "tried.json", *database, *source)
        assert "c002" in app_ids(tmp_path, "--traces", "tried.json")
        assert set(proxy.take().searched) <= new


def test_a_step_that_began_long_before_the_last_question_is_found(tmp_path):
    slow = conversation("slow", turns=1)
    for scope in slow["resourceSpans"][0]["scopeSpans"]:
        for span in scope["spans"]:
            span["startTimeUnixNano"] = str(int(span["startTimeUnixNano"]) - 1200 * 10**9)
            span["endTimeUnixNano"] = str(time.time_ns() + 60 * 10**9)
    with Jaeger(tmp_path) as jaeger:
        send(jaeger, conversation("quick"), seconds_ago=60)
        assert app_ids(tmp_path, "--jaeger", jaeger.url) == {"quick"}
        send(jaeger, slow)
        assert app_ids(tmp_path, "--jaeger", jaeger.url) == {"quick", "slow"}


def test_what_jaeger_has_expired_leaves_the_cache(tmp_path):
    def cached_bytes():
        files = Path(os.environ["BURR_OTEL_CACHE_DIR"]).rglob("*.sqlite*")
        return b"".join(file.read_bytes() for file in files)

    with Jaeger(tmp_path) as jaeger:
        send(jaeger, conversation("long-lived"), seconds_ago=60)
        short_lived = conversation("short-lived")
        expiring = send(jaeger, short_lived, seconds_ago=120)
        assert app_ids(tmp_path, "--jaeger", jaeger.url) == {"short-lived", "long-lived"}
        assert b"short-lived" in cached_bytes()
        jaeger.restart(JAEGER_RETENTION="1s")
        send(jaeger, short_lived)  # Badger replaces each span, and with it the time of its expiry.
        eventually(lambda: not any(map(jaeger.trace, expiring)))
        assert app_ids(tmp_path, "--jaeger", jaeger.url) == {"long-lived"}
        assert b"short-lived" not in cached_bytes()


def test_new_steps_appear_in_the_viewer_without_a_reload(tmp_path, watched):
    spans = capturing()
    app = looping(app_id="live", hooks=[OTelHook(tracer_provider=spans.provider)]).build()
    turn = app.iterate()
    sent_count = 0

    def take_a_step():
        nonlocal sent_count
        next(turn)
        send(jaeger, encode(spans.finished[sent_count:]))
        sent_count = len(spans.finished)

    with Jaeger(tmp_path) as jaeger, viewer(tmp_path, "--jaeger", jaeger.url) as url:
        take_a_step()
        watched.goto(url.with_token("/step?app=live"))
        rows = watched.locator("#rail .row")
        expect(rows).to_have_count(1, timeout=60_000)
        watched.evaluate("window.wasNotReloaded = true")
        take_a_step()
        expect(rows).to_have_count(2, timeout=60_000)
        delete_all_indexes()
        take_a_step()
        expect(rows).to_have_count(3, timeout=60_000)
        assert watched.evaluate("window.wasNotReloaded")
    turn.close()
