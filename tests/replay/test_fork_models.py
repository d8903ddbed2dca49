"""A fork asks the model what the record lacks. The model is a mock on loopback."""

import asyncio
import contextlib
import json
import socketserver
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import h2.config
import h2.connection
import h2.events
import httpx
import openai
import pytest
import trustme

from burr_core import action
from burr_core.visibility import trace
from burr_otel.replay import replay
from burr_otel.replay.coroutines import run_coroutine
from tests.replay.forking import ring
from tests.replay.recorded import findings
from tests.sdks.replies import Failure, Hold, Raw, Reply
from tests.sdks.server import MockModels


@pytest.fixture
def models():
    with MockModels(lambda request: Reply(f"Answer number {request.number}.")) as mock:
        mock.routes["/pay"] = Raw.json({})
        yield mock


def server_and_client_contexts():
    authority = trustme.CA()
    server, client = (
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
    )
    authority.issue_cert("127.0.0.1").configure_cert(server)
    authority.configure_trust(client)
    return server, client


def with_tls(models):
    """Make the mock speak TLS, and return a client's context for it."""
    server, client = server_and_client_contexts()
    models._server.socket = server.wrap_socket(models._server.socket, server_side=True)
    models.url = models.url.replace("http:", "https:")
    return client


def client_of(models, cls=openai.OpenAI, **options):
    return cls(base_url=f"{models.url}/v1", api_key="unused", **options)


def request_for(prompt, **options):
    return {"model": "m", "messages": [{"role": "user", "content": prompt}], **options}


def ask(client, prompt):
    return client.chat.completions.create(**request_for(prompt)).choices[0].message.content


def asking(get_answer):
    return ring(work=action(["prompt"], ["said"])(lambda s: s.update(said=get_answer(s["prompt"]))))


def awaiting(get_answer):
    @action(["prompt"], ["said"])
    async def work(state):
        return state.update(said=await get_answer(state["prompt"]))

    return ring(work=work)


def check_recorded_then_live(desk, models, graph):
    desk.record(graph, {"prompt": "Hello"})
    assert desk.fork(graph).state["said"] == "Answer number 0." and len(models.requests) == 1
    done = desk.fork(graph, {"prompt": "Goodbye"})
    assert (done.stopped, done.error, done.live_calls) == (None, None, 1)
    assert done.state["said"] == "Answer number 1."


@pytest.mark.parametrize("has_tls", [False, True])
@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_model_call_goes_out_only_if_the_record_lacks_it(
    desk, models, is_async, is_streamed, has_tls
):
    verify = with_tls(models) if has_tls else True

    def text_of(chunks):
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)

    def get_answer(prompt):
        answer = client.chat.completions.create(**request_for(prompt, stream=is_streamed))
        return text_of(answer) if is_streamed else answer.choices[0].message.content

    async def await_answer(prompt):
        answer = await client.chat.completions.create(**request_for(prompt, stream=is_streamed))
        if is_streamed:
            return text_of([chunk async for chunk in answer])
        return answer.choices[0].message.content

    if is_async:
        pool = openai.DefaultAsyncHttpxClient(verify=verify)
        client, graph = (
            client_of(models, openai.AsyncOpenAI, http_client=pool),
            awaiting(await_answer),
        )
    else:
        pool = openai.DefaultHttpxClient(verify=verify)
        client, graph = client_of(models, http_client=pool), asking(get_answer)
    check_recorded_then_live(desk, models, graph)
    assert desk.fork(graph, live="models").state["said"] == "Answer number 2."
    assert findings(replay(graph, desk.app("twig1"), "*")) == ["same"]
    assert desk.fork(graph, of="twig1").state["said"] == "Answer number 1."
    assert len(models.requests) == 3
    run_coroutine(client.close()) if is_async else client.close()


def test_a_client_on_aiohttp_that_the_action_opens_and_closes(desk, models, monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # Its import would download one.
    from litellm.llms.custom_httpx.aiohttp_transport import LiteLLMAiohttpTransport

    verify = with_tls(models)

    async def get_answer(prompt):
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=verify)) as session:
            pool = httpx.AsyncClient(transport=LiteLLMAiohttpTransport(client=session))
            client = client_of(models, openai.AsyncOpenAI, http_client=pool)
            chunks = await client.chat.completions.create(**request_for(prompt, stream=True))
            return "".join(
                [one.choices[0].delta.content or "" async for one in chunks if one.choices]
            )

    check_recorded_then_live(desk, models, awaiting(get_answer))


class Http2Model(socketserver.BaseRequestHandler):
    """Streams an answer, and waits in the middle until the client has acknowledged a ping."""

    def handle(self):
        connection = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        connection.initiate_connection()
        while data := self.request.recv(65536):
            for event in connection.receive_data(data):
                if isinstance(event, h2.events.StreamEnded):
                    stream = event.stream_id
                    headers = [(":status", "200"), ("content-type", "text/event-stream")]
                    connection.send_headers(stream, headers)
                    self.request.sendall(connection.data_to_send())
                    self.server.has_begun_to_read.wait(20)
                    connection.ping(b"12345678")
                elif isinstance(event, h2.events.PingAckReceived):
                    chunk = json.dumps({"choices": [{"delta": {"content": "Late"}}]})
                    connection.send_data(stream, f"data: {chunk}\n\n".encode(), end_stream=True)
            self.request.sendall(connection.data_to_send())


def test_http_2_may_acknowledge_while_a_live_stream_is_read(desk):
    def get_answer(prompt):
        chunks = client.chat.completions.create(**request_for(prompt, stream=True))
        server.has_begun_to_read.set()
        return [chunk.choices[0].delta.content for chunk in chunks]

    desk.record(asking(str), {"prompt": "Hello"})
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Http2Model) as server:
        server.has_begun_to_read = threading.Event()
        server.url = f"http://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.handle_request).start()
        with client_of(server, http_client=httpx.Client(http1=False, http2=True)) as client:
            done = desk.fork(asking(get_answer))
    assert (done.stopped, done.state["said"]) == (None, ["Late"])


def test_the_sdk_s_retries_go_out_and_a_thread_needs_no_context(desk, models):
    def in_a_thread(prompt):
        with ThreadPoolExecutor() as pool:
            return pool.submit(ask, client, prompt).result()

    with client_of(models) as client:
        desk.record(asking(str), {"prompt": "Hello"})
        models.script(Failure(429, retry_after=0.01))
        done = desk.fork(asking(in_a_thread))
    assert (done.state["said"], done.live_calls) == ("Answer number 1.", 2)


def test_nothing_else_gets_out_while_a_model_call_does(desk, models, tmp_path):
    async def get_answer(prompt):
        is_sending = asyncio.Event()

        async def on_request(request):
            is_sending.set()
            await asyncio.sleep(0.01)

        async def pay():
            await is_sending.wait()
            await pool.post(f"{models.url}/pay")

        async with httpx.AsyncClient(event_hooks={"request": [on_request]}) as pool:
            client = client_of(models, openai.AsyncOpenAI, http_client=pool)
            calls = client.chat.completions.create(**request_for(prompt)), pay()
            await asyncio.gather(*calls, return_exceptions=True)

    desk.record(asking(str), {"prompt": "Hello"})
    assert "The guard stopped" in desk.fork(awaiting(get_answer)).stopped
    hooks = {"request": [lambda request: (tmp_path / "log").touch()]}
    with client_of(models, http_client=httpx.Client(event_hooks=hooks)) as client:
        assert "The guard stopped" in desk.fork(asking(lambda text: ask(client, text))).stopped
    assert "/pay" not in [request.path for request in models.requests]
    assert not (tmp_path / "log").exists()


def test_a_stream_that_was_left_early_has_no_more_to_give(desk, models):
    def reading(count):
        def get_answer(prompt):
            chunks = client.chat.completions.create(**request_for(prompt, stream=True))
            with chunks, contextlib.suppress(BaseException):
                return len(list(zip(range(count), chunks, strict=False)))

        return asking(get_answer)

    with client_of(models) as client:
        models.script(Reply("One two three", hold=Hold()))
        desk.record(reading(2), {"prompt": "Hello"})
        assert desk.fork(reading(2)).state["said"] == 2
        assert desk.fork(reading(99)).stopped.endswith("pass --live models.")


@pytest.mark.parametrize("guard", [True, False])
def test_a_marked_function_that_wraps_the_model_runs_under_the_guard(desk, models, guard):
    def wrapping(afterwards=lambda: None):
        @trace(external=True)
        def ask_model(prompt):
            answer = ask(client, prompt.strip())
            afterwards()
            return answer

        return asking(ask_model)

    with client_of(models) as client:
        check_recorded_then_live(desk, models, wrapping())
        same_request = desk.fork(wrapping(), {"prompt": "Hello "}, guard=guard)
        assert same_request.state["said"] == "Answer number 0."
        assert desk.fork(wrapping(), live="models", guard=guard).state["said"] == "Answer number 2."

        paying = wrapping(lambda: httpx.post(f"{models.url}/pay"))
        assert desk.fork(paying, guard=guard).stopped is None
        assert "The guard stopped" in desk.fork(paying, {"prompt": "Hi"}, guard=guard).stopped
    assert "/pay" not in [request.path for request in models.requests]


def test_without_its_model_calls_in_the_record_such_a_function_must_be_named(desk, models):
    @trace(external=True)
    def ask_model(prompt):
        return ask(client, prompt)

    with client_of(models) as client:
        graph = asking(ask_model)
        desk.record(graph, {"prompt": "Hello"}, record_calls="none")
        assert "--live ask_model" in desk.fork(graph, {"prompt": "Goodbye"}).stopped
        assert len(models.requests) == 1
        done = desk.fork(graph, {"prompt": "Goodbye"}, live="ask_model")
    assert done.state["said"] == "Answer number 1."
