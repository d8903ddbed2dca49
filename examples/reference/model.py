"""A stub of a model: the chat completions protocol on loopback, with scripted replies."""

import contextlib
import json
import random
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
from openai import OpenAI

from examples.reference.corpus import ENGLISH, language_of, passage


def _reply(messages):
    """The same messages always get the same reply."""
    task, said = messages[0]["content"], messages[-1]["content"]
    rng = random.Random(json.dumps(messages))
    if task.startswith("Classify"):
        is_comparison = re.search("Compare|比较|قارن", said)
        return "refund" if re.search(r"A-\d+", said) else "compare" if is_comparison else "ask"
    if task.startswith("Reword"):
        return f"{said} {rng.choice(list(ENGLISH))}"
    size = rng.randint(200, 400) if task.startswith("Summarize") else rng.randint(1000, 4000)
    return passage(rng, language_of(said), size)


class _Completions(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        asked = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(asked)
        text = _reply(request["messages"])
        tokens = {"prompt_tokens": len(asked) // 4, "completion_tokens": len(text.encode()) // 4}
        message = {"role": "assistant", "content": text}
        completion = {
            "id": "chatcmpl-scripted",
            "object": "chat.completion",
            "created": 0,
            "model": request["model"],
            "choices": [{"index": 0, "finish_reason": "stop", "message": message}],
            "usage": tokens | {"total_tokens": sum(tokens.values())},
        }
        body = json.dumps(completion).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def scripted_client():
    """The real `openai` client, pointed at a server that lasts as long as this block."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Completions) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url, direct = f"http://127.0.0.1:{server.server_port}/v1", httpx.Client(trust_env=False)
        try:
            with OpenAI(base_url=url, api_key="unused", http_client=direct) as client:
                yield client
        finally:
            server.shutdown()
