"""A loopback server that answers as OpenAI, Anthropic and Gemini do.

    with MockModels() as mock:
        mock.script(Failure(429, retry_after=0.01), Reply(tools=[("search", {"q": "tea"})]))
        client = openai.OpenAI(base_url=f"{mock.url}/v1", api_key="unused")

Scripted replies are used once each, in order. After them `mock.default` answers.
"""

import contextlib
import json
import socket
import threading
import zlib
from collections import deque
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.sdks.protocols import (
    anthropic_messages,
    gemini,
    openai_chat,
    openai_embeddings,
    openai_responses,
)
from tests.sdks.replies import Failure, Hold, Raw, Reply, Usage

_PROTOCOLS = {
    "/chat/completions": openai_chat,
    "/responses": openai_responses,
    "/embeddings": openai_embeddings,
    "/messages": anthropic_messages,
    ":generateContent": gemini,
    ":streamGenerateContent": gemini,
    ":embedContent": gemini,
    ":batchEmbedContents": gemini,
}
DROP = object()
"""Among the chunks of a `Raw` answer, this makes the server drop the connection."""


@dataclass
class Request:
    method: str
    path: str
    query: str
    headers: Message
    body: bytes
    number: int = 0
    usage: Usage | None = None
    """The tokens that the mock counted, if a model answered."""

    @property
    def json(self):
        return json.loads(self.body)


class MockModels:
    """The server, which runs inside a `with` block.

    A reply is a `Reply`, a `Failure`, a `Raw`, or a function that makes one from the `Request`.
    `routes` maps a path to the reply of a service that is no model. With `gzip`, answers are
    compressed for clients that accept it.
    """

    def __init__(self, default=None, *, gzip=False):
        self.default = default or Reply("Hello from the mock.")
        self.gzip = gzip
        self.routes = {}
        self.requests = []
        self._script = deque()
        self._lock = threading.Lock()
        self._holds = []

    def __enter__(self):
        self._server = _Server(self)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *error):
        for hold in self._holds:
            hold.release()
        self._server.shutdown()
        self._server.server_close()

    def script(self, *replies):
        self._script.extend(replies)

    @property
    def usages(self):
        """The tokens of each request that a model answered."""
        return [request.usage for request in self.requests if request.usage]

    def answer(self, request):
        protocol = next((p for end, p in _PROTOCOLS.items() if request.path.endswith(end)), None)
        with self._lock:
            request.number = len(self.requests)
            self.requests.append(request)
            if request.path in self.routes:
                reply = self.routes[request.path]
            elif protocol is None:
                reply = Raw.json({"error": f"The mock has no {request.path}."}, 404)
            else:
                reply = self._script.popleft() if self._script else self.default
        if callable(reply):
            reply = reply(request)
        if isinstance(reply, Failure):
            reply = _failure(protocol, reply)
        elif isinstance(reply, Reply):
            reply = _success(protocol, request, reply)
        if isinstance(reply.body, list):
            self._holds += [chunk for chunk in reply.body if isinstance(chunk, Hold)]
        return reply


def _failure(protocol, failure):
    answer = Raw.json(protocol.error(failure), failure.status)
    if failure.retry_after is not None:
        answer.headers["retry-after"] = str(failure.retry_after)
    return answer


def _success(protocol, request, reply):
    request.usage, body = protocol.answer(request, reply)
    headers = {"x-request-id": f"req_{request.number}", "set-cookie": "visit=mock-cookie"}
    if isinstance(body, dict):
        answer = Raw.json(body, **headers)
        if reply.drops:
            answer.body = [answer.body[:40], DROP]
        return answer
    newline = "\r\n" if protocol is gemini else "\n"
    chunks = [event.encode(newline) for event in body]
    if reply.hold or reply.drops:
        first_text = next(index for index, event in enumerate(body) if event.has_text)
        chunks.insert(first_text + 1, reply.hold or DROP)
    return Raw(chunks, 200, {"Content-Type": "text/event-stream; charset=utf-8", **headers})


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, mock):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.mock = mock


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):  # A client may hang up at any time.
            super().handle()

    def respond(self):
        path, _, query = self.path.partition("?")
        request = Request(self.command, path, query, self.headers, self._read_body())
        answer = self.server.mock.answer(request)
        compressor = None
        self.send_response_only(answer.status)
        for name, value in answer.headers.items():
            self.send_header(name, value)
        if self.server.mock.gzip and "gzip" in self.headers.get("Accept-Encoding", ""):
            compressor = zlib.compressobj(wbits=31)
            self.send_header("Content-Encoding", "gzip")
        if isinstance(answer.body, list):
            self._send_chunks(answer.body, compressor)
            return
        body = answer.body
        if compressor:
            body = compressor.compress(body) + compressor.flush()
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = respond

    def _read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size)
            self.rfile.readline()
        self.rfile.readline()
        return body

    def _send_chunks(self, chunks, compressor):
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in chunks:
            if chunk is DROP:
                self.close_connection = True
                self.connection.shutdown(socket.SHUT_WR)
                return
            if isinstance(chunk, Hold):
                chunk.wait()
            elif compressor:
                self._send_chunk(compressor.compress(chunk) + compressor.flush(zlib.Z_SYNC_FLUSH))
            else:
                self._send_chunk(chunk)
        if compressor:
            self._send_chunk(compressor.flush())
        self._send_chunk(b"")

    def _send_chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def log_message(self, *arguments):
        pass
