"""With `record_calls="http"`, every request of a step is recorded and replayed."""

import base64
import io
import json
import shutil

import httpx
import pytest
import requests

from tests.sdks.checks import assert_replays
from tests.sdks.clients.base import KEY
from tests.sdks.libraries import LIBRARIES, sending
from tests.sdks.recording import record
from tests.sdks.replies import Hold, Raw
from tests.sdks.server import DROP
from tests.support import free_port

each_library = pytest.mark.parametrize("library", LIBRARIES)
three_libraries = pytest.mark.parametrize("library", ["httpx", "async httpx2", "requests"])
ORDER = {"id": 7, "price": 1.5, "items": ["thé", None], "paid": True}
PICTURE = bytes(range(256))


@pytest.fixture
def shop(mock):
    mock.routes["/orders"] = Raw.json(ORDER)
    return f"{mock.url}/orders"


def record_all(body, *host):
    return record(body, *host, record_calls="http")


def upload(content):
    return lambda: {"photo": ("tea.png", io.BytesIO(content), "image/png")}


REQUESTS = {
    "query": ("GET", {"params": {"city": "Oslo", "day": [1, 2]}}, {"params": {"city": "Rome"}}),
    "json": ("PUT", {"json": {"amount": 100}}, {"json": {"amount": 100.0}}),
    "form": ("POST", {"data": {"amount": "100"}}, {"data": {"amount": "999"}}),
    "text": ("POST", {"content": b"Pay 100"}, {"content": b"Pay 999"}),
    "binary": ("POST", {"content": PICTURE}, {"content": PICTURE[::-1]}),
    "multipart": (
        "POST",
        {"data": {"title": "Tea"}, "files": upload(PICTURE)},
        {"data": {"title": "Tea"}, "files": upload(PICTURE[::-1])},
    ),
    "large": ("POST", {"files": upload(PICTURE * 5000)}, {"files": upload(PICTURE * 5001)}),
    "broken multipart": (
        "POST",
        {"content": b"Pay 100", "headers": {"Content-Type": "multipart/form-data"}},
        {"content": b"Pay 999", "headers": {"Content-Type": "multipart/form-data"}},
    ),
}


@three_libraries
@pytest.mark.parametrize(("method", "options", "others"), REQUESTS.values(), ids=REQUESTS)
def test_a_request_replays_and_another_is_a_change(library, method, options, others, shop, mock):
    body = sending(library, method, shop, **options)
    recorded = record_all(body)
    (call,) = recorded.calls
    assert (call["function"], call["kind"]) == (f"http.{method.lower()}", "request")
    assert call["returned"]["json"] == ORDER and recorded.model_calls == []
    assert "files" not in options or PICTURE in mock.requests[0].body
    assert_replays(recorded, body, mock)
    assert recorded.review(sending(library, method, shop, **others)).steps[0].verdict == "changed"
    assert len(mock.requests) == 1


@each_library
def test_both_hosts_record_a_request(library, host, shop, mock):
    body = sending(library, "GET", shop)
    assert_replays(record_all(body, host), body, mock)


@each_library
def test_by_default_it_is_not_recorded_and_the_guard_stops_it(library, shop, mock):
    body = sending(library, "GET", shop)
    recorded = record(body)
    assert recorded.calls == [] and "The guard stopped" in recorded.replay(body)
    assert len(mock.requests) == 1


def typed(body, content_type, status=200):
    return Raw(body, status, {"Content-Type": content_type})


ANSWERS = {
    "compact JSON": typed(json.dumps(ORDER, separators=(",", ":")).encode(), "application/json"),
    "indented JSON": typed(json.dumps(ORDER, indent=2).encode() + b"\n", "application/json"),
    "odd JSON": typed(b'{ "a" : 1.10, "a": 1e3, "b": "\\/"}', "application/json"),
    "large numbers": typed(b"[12345678901234567890123, 1e-07, -0.0]", "application/json"),
    "half an emoji": typed(b'["\\ud83d"]', "application/json"),
    "a number": typed(b"1.50\n", "text/plain"),
    "Latin-1": typed("thé".encode("latin-1"), "text/plain; charset=iso-8859-1"),
    "UTF-16": typed("thé".encode("utf-16"), "text/plain; charset=utf-16"),
    "binary": typed(PICTURE, "image/png"),
    "events": typed([b': hi\r\ndata:{"a":1}\r\n\r\n', b"data: half"], "text/event-stream"),
    "compact events": typed([b'event: message\r\ndata: {"a":1}\r\n\r\n'], "text/event-stream"),
    "empty": Raw(status=204),
    "an error": typed(b'{"error":"No such order."}', "application/json", 404),
}


@three_libraries
@pytest.mark.parametrize("answer", ANSWERS.values(), ids=ANSWERS)
def test_an_answer_comes_back_byte_for_byte(library, answer, shop, mock):
    mock.gzip, mock.routes["/orders"] = answer.status != 204, answer
    body = sending(library, "GET", shop, lambda r: [r.status_code, list(r.content), r.text])
    assert_replays(record_all(body), body, mock)


@pytest.mark.parametrize("is_event", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"exclude": ["/return/json/born", "/return/stream/templates/*/data/born"]},
        {"redact": lambda pointer, value: "?" if pointer.endswith("/born") else value},
    ],
    ids=["exclude", "redact"],
)
def test_a_value_hidden_by_its_path_is_not_kept_in_the_exact_text(options, is_event, shop, mock):
    odd_json = b'{ "born" : "1 May 1980" }'
    mock.routes["/orders"] = typed(odd_json, "application/json")
    if is_event:
        mock.routes["/orders"] = typed(b"data:%s\n\n" % odd_json, "text/event-stream")
    body = sending("httpx", "GET", shop, lambda response: response.status_code)
    assert "1 May 1980" in record_all(body).exported
    assert "1 May 1980" not in record(body, record_calls="http", **options).exported


@each_library
def test_the_headers_that_an_app_reads_come_back(library, shop, mock):
    private = {"Set-Cookie": "visit=c00k1e", "X-Auth-Token": "t0k3n-of-the-visit"}
    mock.routes["/orders"] = Raw(b"[]", headers={"X-Total-Count": "12", **private})

    def read(response):
        return [response.headers["x-total-count"], response.headers["content-length"]]

    body = sending(library, "GET", shop, read)
    recorded = record_all(body)
    assert "c00k1e" not in recorded.exported and "t0k3n" not in recorded.exported
    assert_replays(recorded, body, mock)


@each_library
@pytest.mark.parametrize("follows", [False, True])
def test_a_redirect_is_one_call(library, follows, shop, mock):
    mock.routes["/old"] = Raw(status=302, headers={"Location": "/orders?page=1"})

    def read(response):
        statuses = [earlier.status_code for earlier in response.history]
        return [*statuses, response.status_code, str(response.url), response.is_redirect]

    body = sending(library, "GET", f"{mock.url}/old", read, follow_redirects=follows)
    recorded = record_all(body)
    assert len(recorded.calls) == 1 and len(mock.requests) == 1 + follows
    assert_replays(recorded, body, mock)


@each_library
def test_a_streamed_upload_is_sent_whole_and_cannot_be_compared(library, shop, mock):
    def parts():
        yield from (b"one ", b"two")

    async def async_parts():
        for part in parts():
            yield part

    body = sending(library, "POST", shop, content=async_parts if "async" in library else parts)
    recorded = record_all(body)
    assert [request.body for request in mock.requests] == [b"one two"]
    assert recorded.replay(body).startswith("skipped") and len(mock.requests) == 1


def download_with_requests(url):
    with requests.get(url, stream=True) as response:
        return [len(chunk) for chunk in response.iter_content(100)]


def copy_with_requests(url):
    with requests.get(url, stream=True) as response:
        shutil.copyfileobj(response.raw, copy := io.BytesIO(), 100)
        return list(copy.getvalue())


def read_with_requests(url):
    with requests.get(url, stream=True) as response:
        return [list(response.raw.read(3)), list(response.raw.read())]


def download_with_httpx(url):
    with httpx.stream("GET", url) as response:
        return [len(chunk) for chunk in response.iter_bytes(100)]


@pytest.mark.parametrize(
    "download",
    [download_with_requests, copy_with_requests, read_with_requests, download_with_httpx],
)
def test_a_streamed_download(download, shop, mock):
    mock.routes["/orders"] = typed(PICTURE, "image/png")
    recorded = record_all(lambda question: download(shop))
    assert_replays(recorded, lambda question: download(shop), mock)


def catching(body, describe):
    def careful(question):
        try:
            return body(question)
        except Exception as error:
            return [type(error).__name__, describe(error)]

    return careful


@pytest.mark.parametrize("library", ["httpx", "httpx2", "requests"])
@pytest.mark.parametrize("failure", ["refused", "time-out", "dropped", "status"])
def test_a_failure_is_raised_again(library, failure, shop, mock):
    answers = {"time-out": Raw([b"{", Hold()]), "dropped": Raw([b"{", DROP])}
    mock.routes["/orders"] = answers.get(failure, Raw(status=503))
    url = f"http://127.0.0.1:{free_port()}/orders" if failure == "refused" else shop
    timeout = 0.05 if failure == "time-out" else 20
    send = sending(library, "GET", url, lambda r: r.raise_for_status(), timeout=timeout)
    body = catching(send, lambda error: [str(error), failure == "refused" and error.request.method])
    recorded = record_all(body)
    assert "Error" in recorded.answer[0] or "Timeout" in recorded.answer[0]
    assert_replays(recorded, body, mock)


def test_an_error_that_the_client_s_own_hook_raises_has_its_response(shop, mock):
    mock.routes["/orders"] = Raw.json({"error": "No."}, 404)
    hooks = {"response": [lambda response: response.raise_for_status()]}
    client = httpx.Client(event_hooks=hooks)
    body = catching(lambda question: client.get(shop), lambda error: error.response.status_code)
    recorded = record_all(body)
    assert recorded.answer == ["HTTPStatusError", 404]
    assert_replays(recorded, body, mock)


def add_key(request):
    request.headers["X-Api-Key"] = KEY
    return request


CREDENTIALS = {
    "bearer": {"headers": {"Authorization": f"Bearer {KEY}"}},
    "header": {"headers": {"x-goog-api-key": KEY}},
    "subscription": {"headers": {"Ocp-Apim-Subscription-Key": KEY}},
    "cookie": {"headers": {"Cookie": f"theme=dark; visit={KEY}; lang=en"}},
    "query": {"params": {"key": KEY}},
    "basic": {"auth": ("shop", KEY)},
    "basic user": {"auth": (KEY, "")},
    "auth flow": {"auth": add_key},
}


@three_libraries
@pytest.mark.parametrize("path", ["/orders", "/v1/models/gemini:generateContent"])
@pytest.mark.parametrize("options", CREDENTIALS.values(), ids=CREDENTIALS)
def test_a_credential_that_the_answer_repeats_is_hidden(library, path, options, mock):
    def refuse(request):
        sent = request.headers.get("Authorization", "").rpartition(" ")[2]
        return Raw.json({"error": f"We do not know {KEY} (you sent {sent})."}, 401, Location=KEY)

    mock.routes[path] = refuse
    ask = {"contents": [{"parts": [{"text": "Hi"}]}]}
    body = sending(library, "POST", mock.url + path, lambda r: r.status_code, json=ask, **options)
    recorded = record_all(body)
    sent = mock.requests[0].headers.get("Authorization", KEY).rpartition(" ")[2]
    assert "We do not know" in recorded.exported
    assert KEY not in recorded.exported and sent not in recorded.exported


@pytest.mark.parametrize("library", ["httpx", "requests"])
@pytest.mark.parametrize("failure", ["refused", "status"])
def test_a_key_in_the_query_is_hidden_in_the_error_that_ends_the_step(library, failure, shop, mock):
    mock.routes["/orders"] = Raw(status=403)
    url = f"http://127.0.0.1:{free_port()}/orders" if failure == "refused" else shop
    body = sending(library, "GET", url, lambda r: r.raise_for_status(), params={"key": KEY})
    recorded = record(body, fails=(httpx.HTTPError, requests.RequestException), record_calls="http")
    assert KEY not in recorded.exported


@pytest.mark.parametrize("charset", ["iso-8859-1", "utf-16", None])
def test_a_secret_in_a_text_that_is_not_utf_8_is_redacted(charset, shop, mock):
    secret = "sk-" + "a1B2" * 8
    content_type = f"text/plain; charset={charset}" if charset else "text/plain"
    mock.routes["/orders"] = typed(f"Clé : {secret}".encode(charset or "cp1252"), content_type)
    returned = record_all(sending("httpx", "GET", shop, lambda r: 0)).calls[0]["returned"]
    stored = base64.b64decode(returned.get("base64", "")).replace(b"\0", b"").decode("latin-1")
    assert "Clé" in returned.get("text", "") and secret not in stored + str(returned)
