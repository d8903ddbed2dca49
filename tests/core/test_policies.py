"""Which policy an action gets, which errors it covers, and which policies are refused."""

import asyncio
import sys
import time
import urllib.request
from datetime import timedelta
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler

import anthropic
import httpx
import openai
import pytest
import requests

from burr_core import ApplicationBuilder, GraphBuilder, Retry, action, default, on_error
from burr_core.errors import ContractError
from tests.clock import run_skipping_time
from tests.flaky import Desk, down
from tests.otel.receivers import serving
from tests.support import chain

if sys.version_info < (3, 11):
    from exceptiongroup import ExceptionGroup


@action([], [], tags=["tool"])
async def search(state):
    return state


@action([], [], tags=["tool"])
def charge(state):
    return state


def tools():
    return GraphBuilder().with_actions(search, charge)


def test_a_name_wins_over_a_tag_and_then_the_later_policy():
    builder = tools().with_policy("search", retry=Retry(5), timeout=1)
    graph = builder.with_policy("@tag:tool", retry=Retry(2)).build()
    shared = ApplicationBuilder().with_graph(graph).with_policy("search", timeout=9)
    app = shared.with_entrypoint("search").build()
    assert app.graph.policies == {"search": (Retry(5), 9), "charge": (Retry(2), None)}
    assert graph.policy_of("search").timeout == 1


@pytest.mark.parametrize(
    ("target", "policy", "message"),
    [
        ("serch", {"retry": Retry()}, "'serch' is refused. The graph has no action"),
        ("@tag:tol", {"retry": Retry()}, "'@tag:tol' is refused. No action"),
        ("search", {}, "'search' is refused: it has neither"),
        ("search", {"retry": 3}, "'search' is refused: its retry is 3"),
        ("search", {"retry": Retry(attempts=0)}, "'search' is refused: its attempts are 0"),
        ("search", {"retry": Retry(attempts=2.5)}, "attempts are 2.5"),
        ("search", {"retry": Retry(wait=-1)}, "wait is -1"),
        ("search", {"retry": Retry(wait=float("nan"))}, "wait is nan"),
        ("search", {"retry": Retry(max_wait="5")}, "max_wait is '5'"),
        ("search", {"retry": Retry(on=[OSError])}, "`on` is"),
        ("search", {"retry": Retry(on=())}, "`on` is"),
        ("search", {"retry": Retry(on=KeyboardInterrupt)}, "`on` is"),
        ("search", {"timeout": 0}, "timeout is 0"),
        ("search", {"timeout": timedelta(0)}, "timeout is 0"),
        ("search", {"retry": Retry(wait=timedelta(seconds=-1))}, "wait is datetime.timedelta"),
        ("search", {"timeout": "10"}, "timeout is '10'"),
        ("charge", {"timeout": 1}, "'charge' is refused: a sync .* timeout of the client"),
        ("@tag:tool", {"timeout": 1}, "'charge', given by '@tag:tool', is refused: a sync"),
    ],
)
def test_a_bad_policy_is_refused_at_build_by_name(target, policy, message):
    builder = tools().with_policy(target, **policy)
    with pytest.raises(ValueError, match=message):
        builder.build()


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: on_error(KeyError()),
        lambda: on_error(KeyboardInterrupt),
        lambda: on_error() & default,
        lambda: default | on_error(),
        lambda: ~on_error(),
        lambda: tools().with_policy(search, timeout=1),
    ],
)
def test_what_cannot_mean_anything_is_refused_at_once(mistake):
    with pytest.raises(ValueError, match=r"on_error|with_policy"):
        mistake()


def test_an_actions_own_timeout_and_retry_are_its_own():
    own = GraphBuilder().with_actions(charge).build().actions[0]
    own.timeout, own.retry = 5, True
    app = ApplicationBuilder().with_actions(own).with_entrypoint("charge").build()
    assert app.step()[0] is own and app.graph.policies == {}


def test_a_function_decides_which_errors_are_retried(mode, clock):
    desk = Desk(mode, search=[OSError(503), OSError(404), OSError(503)])
    app = desk.build(retry=Retry(5, on=lambda error: error.args[0] >= 500), catches=[OSError])
    assert desk.run(app) == ["ask", "apologize"]
    assert desk.ran.count("search") == 2


def test_a_function_that_raises_does_not_hide_the_error(caplog):
    desk = Desk(search=down(1))
    with pytest.raises(ConnectionError):
        desk.run(desk.build(retry=Retry(on=lambda error: error.status_code), catches=()))
    assert "raised AttributeError when it was given a ConnectionError" in caplog.text


def group(*members):
    return ExceptionGroup("tools failed", members)


@pytest.mark.parametrize("on", [OSError, lambda error: isinstance(error, OSError)])
@pytest.mark.parametrize(
    ("error", "is_covered"),
    [
        (group(ConnectionError(), group(TimeoutError())), True),
        (group(ConnectionError(), KeyError()), False),
        (group(ConnectionError(), group(ContractError())), False),
    ],
)
def test_a_group_is_covered_if_all_its_members_are(on, error, is_covered):
    assert Retry(on=on).allows(error, 1) == on_error(OSError).catches(error) == is_covered


def test_a_group_is_retried_and_then_caught(mode, clock):
    desk = Desk(mode, search=[group(*down(2)) for _ in range(3)])
    assert desk.run(desk.build()) == ["ask", "apologize"]
    assert desk.ran.count("search") == 3


def wrapped(url):
    try:
        httpx.get(url).raise_for_status()
    except httpx.HTTPError as error:
        raise RuntimeError("the tool failed") from error


REQUESTS = {
    "openai": lambda url: openai.OpenAI(base_url=url, api_key="x", max_retries=0).models.list(),
    "anthropic": lambda url: anthropic.Anthropic(
        base_url=url, api_key="x", max_retries=0
    ).models.list(),
    "httpx": lambda url: httpx.get(url).raise_for_status(),
    "requests": lambda url: requests.get(url).raise_for_status(),
    "urllib": urllib.request.urlopen,
    "as a cause": wrapped,
}


def refusal(client, headers):
    """Return the error that a real client raises for a 429 with these headers."""

    class TooMany(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(429)
            for name, value in (headers | {"Content-Length": "0"}).items():
                self.send_header(name, value)
            self.end_headers()

    with serving(TooMany) as port, pytest.raises(Exception, match=r"429|tool failed") as caught:
        REQUESTS[client](f"http://127.0.0.1:{port}")
    return caught.value


@pytest.mark.parametrize("client", REQUESTS)
def test_a_retry_waits_as_long_as_the_server_asks(client, clock):
    desk = Desk(search=[refusal(client, {"Retry-After": "7"})])
    assert desk.run(desk.build(retry=Retry())) == ["ask", "search", "reply"]
    assert clock.waits == [7]


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "3600"}, 30),
        ({"retry-after": "2", "retry-after-ms": "1500"}, 1.5),
        ({"retry-after": "-1"}, 0),
        ({"retry-after": "soon"}, 0),
        ({"retry-after": "nan"}, 0),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
    ],
)
def test_the_forms_of_retry_after(headers, seconds):
    error = refusal("httpx", headers)
    assert (
        Retry().wait_requested_by(error)
        == Retry().wait_requested_by(group(KeyError(), error))
        == seconds
    )


def test_retry_after_may_be_a_date():
    error = refusal("httpx", {"Retry-After": formatdate(time.time() + 1000, usegmt=True)})
    assert 900 < Retry(max_wait=timedelta(hours=1)).wait_requested_by(error) <= 1000


def test_waits_and_timeouts_may_be_timedeltas():
    @action([], [])
    async def work(state):
        await asyncio.sleep(600)

    retry = Retry(2, wait=timedelta(minutes=2), max_wait=timedelta(minutes=2))
    app = chain(work=work).with_policy("work", retry=retry, timeout=timedelta(minutes=1)).build()

    async def seconds_until_it_fails():
        with pytest.raises(TimeoutError, match="60 s"):
            await app.arun()
        return asyncio.get_running_loop().time()

    assert run_skipping_time(seconds_until_it_fails()) == pytest.approx(240)
