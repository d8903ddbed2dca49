"""The mock model's HTTP server. It speaks OpenAI's protocol, and counts its calls and tokens."""

import json
import random
import re
import socket
import string
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from examples.reference.mock_model.replies import reply_to

# A token is a short word, a part of a long one, two Chinese characters or some punctuation.
TOKEN = re.compile(r"\s*(?:[\u4e00-\u9fff]{1,2}|\w{1,8}|[^\w\s]{1,4})|\s+")
BYTES_PER_PROMPT_TOKEN = 4

totals = {"calls": 0, "input_tokens": 0, "output_tokens": 0}
totals_lock = threading.Lock()


def deltas_of(message):
    """Cut a message into the pieces in which it is streamed, with one token in each."""
    deltas = [{"content": token} for token in TOKEN.findall(message["content"] or "")]
    for index, call in enumerate(message.get("tool_calls", [])):
        opening = {"name": call["function"]["name"], "arguments": ""}
        deltas.append({"tool_calls": [{"index": index, **call, "function": opening}]})
        for token in TOKEN.findall(call["function"]["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": token}}]})
    return deltas


def unanswered_tool_calls(messages):
    """Return the ids of the tool calls to which no message gives a result."""
    asked = {call["id"] for message in messages for call in message.get("tool_calls", [])}
    return sorted(asked - {message.get("tool_call_id") for message in messages})


def count_call(input_tokens, output_tokens):
    """Add a call to the totals, and return the `usage` of its response."""
    with totals_lock:
        totals["calls"] += 1
        totals["input_tokens"] += input_tokens
        totals["output_tokens"] += output_tokens
    return {
        "prompt_tokens": input_tokens,
        "completion_tokens": output_tokens,
        "total_tokens": input_tokens + output_tokens,
        "prompt_tokens_details": {"cached_tokens": 0},
    }


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1  # Buffer the writes. The server flushes them at the end of each response.

    def do_GET(self):
        with totals_lock:
            self.send_json(200, totals)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(body)
        unanswered = unanswered_tool_calls(request["messages"])
        if unanswered:
            complaint = f"These tool calls have no result: {', '.join(unanswered)}"
            self.send_json(400, {"error": {"type": "invalid_request_error", "message": complaint}})
            return

        message = reply_to(request)
        deltas = deltas_of(message)
        usage = count_call(len(body) // BYTES_PER_PROMPT_TOKEN, len(deltas))
        finish_reason = "tool_calls" if "tool_calls" in message else "stop"
        shared_fields = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion.chunk" if request.get("stream") else "chat.completion",
            "created": int(time.time()),
            "model": f"{request['model']}-2024-07-18",
        }
        if not request.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": finish_reason}
            self.send_json(200, {**shared_fields, "choices": [choice], "usage": usage})
            return

        choices = [
            {"index": 0, "delta": delta, "finish_reason": None}
            for delta in [{"role": "assistant", "content": ""}, *deltas]
        ]
        choices.append({"index": 0, "delta": {}, "finish_reason": finish_reason})
        chunks = [{**shared_fields, "choices": [choice], "usage": None} for choice in choices]
        if request.get("stream_options", {}).get("include_usage"):
            chunks.append({**shared_fields, "choices": [], "usage": usage})
        self.send_stream(chunks)

    def send_json(self, status, data):
        body = json.dumps(data).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def send_stream(self, chunks):
        """Send each chunk as a server-sent event."""
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream; charset=utf-8")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        rng = random.Random(len(chunks))
        for chunk in chunks:
            # OpenAI pads each event with random characters, to hide the length of its token.
            padding = "".join(rng.choices(string.ascii_letters, k=rng.randint(0, 15)))
            self.send_event(json.dumps({**chunk, "obfuscation": padding}, ensure_ascii=False))
        self.send_event("[DONE]")
        self.wfile.write(b"0\r\n\r\n")

    def send_event(self, data):
        event = f"data: {data}\n\n".encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))

    def log_message(self, *arguments):
        """Do not print a line for each request."""


class Server(ThreadingHTTPServer):
    """A server on a socket that is listening already."""

    def __init__(self, listening_socket):
        super().__init__(listening_socket.getsockname(), Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listening_socket

    def handle_error(self, request, client_address):
        """Report an error, unless it only means that the client has hung up."""
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, client_address)


if __name__ == "__main__":
    server = Server(socket.socket(fileno=int(sys.argv[1])))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    sys.stdin.read()  # This returns when the process that started the mock has ended.
