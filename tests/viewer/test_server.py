"""The real server, asked as a browser would ask it."""

import html
import json
import os
import re
import socket
import sys
import time
from decimal import Decimal

import httpx
import pytest

from burr_otel.setup.file_exporter import encode
from tests.cli.family import play
from tests.fleet import finish
from tests.otel.captured import capturing, through
from tests.support import run
from tests.viewer import odd_apps
from tests.viewer.serving import help_desk, viewer

browser = httpx.Client(trust_env=False, timeout=60)
get = browser.get


def once(url, words):
    """The page, when it has come to say this."""
    for _ in range(600):
        if words in (answer := get(url)).text:
            return answer
        time.sleep(0.1)
    raise AssertionError(f"{url} never said {words!r}: {answer.text}")


def listed(answer):
    return list(map(html.unescape, re.findall(r'class="name"[^>]*><bdi>(.*?)</bdi>', answer.text)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, spans = tmp_path_factory.mktemp("served"), capturing()
    play(tracer_provider=spans.provider)
    odd_apps.play(spans.provider)
    (folder / "burr-traces.jsonl").write_text(json.dumps(encode(spans.finished)) + "\n")
    return folder


@pytest.fixture(scope="module")
def url(folder):
    with viewer(folder) as address:
        once(address.printed, "conversations")
        yield address


def test_it_serves_this_machine_only_and_only_reads(url):
    port = url.rpartition(":")[2]
    assert url.startswith("http://127.0.0.1:")
    for path in ("/", "/version", "/viewer.js", "/step?app=root"):
        assert get(url + path, headers={"Host": f"localhost:{port}"}).status_code == 200
        for host in ("rebound.test", f"localhost.rebound.test:{port}"):
            refused = get(url + path, headers={"Host": host})
            assert refused.status_code == 400 and "root" not in refused.text
        assert browser.post(url + path).status_code == 405
        policy = get(url + path).headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'") and not re.search("unsafe|\\*", policy)


def test_another_user_of_the_machine_is_refused(url):
    cookie = f"burr-otel-{url.rpartition(':')[2]}"
    for path in ("/", "/version", "/viewer.js", "/step?app=root", "/?token=", "/?token=é"):
        for cookies in ({}, {cookie: ""}, {cookie: "guess"}):
            refused = httpx.get(url + path, cookies=cookies, trust_env=False)
            assert refused.status_code == 403 and "root" not in refused.text
    admitted = httpx.get(url.with_token("/step?app=root"), trust_env=False)
    assert admitted.status_code == 200 and "HttpOnly" in admitted.headers["Set-Cookie"]
    assert admitted.cookies[cookie] not in admitted.text


def test_an_idle_viewer_keeps_nothing_of_a_deleted_file_in_the_index(tmp_path):
    (folder := tmp_path / "traces").mkdir()
    for name in ("zebra", "kept"):
        with help_desk(folder / f"{name}.jsonl") as fleet:
            finish(fleet.request(name, {"message": f"Please refund order A-1000 for {name}."}))
    with viewer(tmp_path, "--traces", "traces") as url:
        assert len(listed(once(url.printed, "zebra"))) == 2
        time.sleep(1)  # so that it has taken its last look
        [index] = (tmp_path / "cache" / "index").glob("*.sqlite")
        identity = os.open(index, os.O_RDONLY)
        (folder / "zebra.jsonl").unlink()
        command = [sys.executable, "-m", "burr_otel", "runs", "--traces", "traces"]
        run(command, tmp_path, BURR_OTEL_CACHE_DIR=tmp_path / "cache")
        assert not any(b"zebra" in file.read_bytes() for file in index.parent.iterdir())
        assert os.fstat(identity).st_nlink == 1  # It did not have to wait, and build a new index.
        os.close(identity)
        assert listed(get(url)) == ["kept"]


def test_every_link_leads_to_a_page(url):
    seen, pending = {"/"}, ["/"]
    for path in pending:
        answer = get(url + path)
        assert answer.status_code == 200, path
        links = map(html.unescape, re.findall(r'href="(/[^"]*)"', answer.text))
        # Filters combine without end.
        new = {link for link in links if link.count("=") < 2 or "app=" in link} - seen
        pending += sorted(new)
        seen |= new
    assert {"/graph?app=twig", "/blame?app=root&key=/log", "/step?app=no-step"} <= seen


@pytest.mark.parametrize(
    ("query", "flags"),
    [
        ("sort=oldest", []),
        ("sort=steps&error=any", ["--sort", "steps", "--error"]),
        ("sort=tokens&error=KeyError", ["--sort", "tokens", "--error", "KeyError"]),
        ("sort=last&where=n>3&where=by==10", ["--sort=last", "--where=n>3", "--where=by==10"]),
        ("sort=oldest&ever=value==1&since=1h", ["--ever", "value==1", "--since", "1h"]),
        ("sort=slowest&text=hello&action=", ["--sort", "slowest", "--text", "hello"]),
        ("sort=oldest&repeats=3&until=now", ["--repeats", "3", "--until", "now"]),
        ("sort=time&waiting_for=a&action=b", ["--sort=time", "--waiting-for=a", "--action=b"]),
    ],
)
def test_the_list_is_that_of_runs(url, folder, query, flags):
    command = [sys.executable, "-m", "burr_otel", "runs", "--top-level", "--json", *flags]
    apps = json.loads(run(command, folder, check=False).stdout)["apps"]
    assert listed(get(f"{url}/?{query}")) == [app["app_id"] for app in apps] != []


def test_the_error_for_a_bad_expression_does_not_mention_a_shell(url):
    page = get(f"{url}/?where=n>").text
    assert "Write it as in Python" in page and "In a shell" not in page


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/?where=n>", 400, "is not an expression"),
        ("/?since=soon", 400, "is not a time"),
        ("/?repeats=x", 400, "whole number"),
        ("/?sort=size", 400, "sort must be one of"),
        ("/figures?by=moon", 400, "by must be one of"),
        ("/?action=wrok", 200, "Did you mean &#39;work&#39;"),
        ("/?id=nobody", 200, "No conversation matches"),
        ("/?path=x&self=y", 200, "root"),
        ("/?page=99", 200, "root"),
        ("/figures?by=model", 200, "no model named"),
        ("/step?app=nobody", 404, "no app &#39;nobody&#39;"),
        ("/step?app=root&at=99", 404, "Step 99 of root is not in the traces"),
        ("/step?app=twig&at=0", 200, "<bdi>root</bdi></h1>"),
        ("/step?app=no-step", 200, "has no traced step"),
        ("/step", 404, "No such page"),
        ("/elsewhere", 404, "No such page"),
        ("/chat?app=root&key=/n", 404, "never had a list"),
        ("/chat?app=root", 200, "looks like messages"),
        ("/blame?app=root&key=/lgo", 404, "never had the key"),
        ("/blame?app=root&key=/log/1", 200, "step 1 <bdi>work"),
        ("/compare?app=root&other=root", 200, "the same branch"),
        ("/compare?app=root&other=arabic", 200, "They share no step"),
        ("/compare?app=root&other=no-step", 404, "has no traced step"),
    ],
)
def test_a_page_says_what_is_going_on(url, path, status, words):
    answer = get(url + path)
    assert answer.status_code == status and words in answer.text


@pytest.mark.parametrize("options", [[], ["--no-index"]])
def test_it_waits_for_a_file_follows_it_and_outlives_it(tmp_path, options):
    traces = tmp_path / "burr-traces.jsonl"
    with viewer(tmp_path, *options) as url:
        assert once(url.printed, "Waiting for traces").status_code == 503
        traces.touch()
        once(url, "No conversations yet")
        for count, app_id in enumerate(("first", "second"), 1):
            with help_desk(traces) as fleet:
                finish(fleet.request(app_id, {"message": "Please refund order A-1000."}))
            assert len(listed(once(url, app_id))) == count
        traces.rename(tmp_path / "away")
        once(url, "No such file")
        (tmp_path / "away").rename(traces)
        while "No such file" in (answer := once(url, "second")).text:
            time.sleep(0.1)
        assert answer.status_code == 200


@pytest.mark.parametrize("options", [[], ["--no-index"]])
def test_a_file_that_cannot_be_read_gives_a_clear_page_each_time(tmp_path, options):
    traces = tmp_path / "burr-traces.jsonl"
    traces.write_bytes(b"PK\x03\x04")
    with viewer(tmp_path, *options) as url:
        once(url.printed, "is an archive")
        for path in ("/", "/figures", "/step?app=a") * 3:
            time.sleep(0.2)  # The viewer looks at the file again between requests.
            answer = get(url + path)
            assert answer.status_code == 503 and "is an archive" in answer.text
        traces.write_text("")
        once(url, "No conversations yet")


def test_a_change_of_type_names_both_types(tmp_path):
    through(spans := capturing(), {"price": "1.10"}, state={"price": Decimal("1.10")})
    (tmp_path / "burr-traces.jsonl").write_text(json.dumps(encode(spans.finished)) + "\n")
    with viewer(tmp_path) as address:
        link = re.search(r'class="name" href="(.*?)"', once(address.printed, "app").text)[1]
        page = re.sub("</?bdi>", "", get(address + html.unescape(link)).text)
    assert "old (Decimal)" in page and "new (str)" in page


def test_a_port_that_is_taken(ask):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        answer = ask("ui", "--port", taken.getsockname()[1])
    assert answer.status == 1 and "Try --port 0" in answer.err
