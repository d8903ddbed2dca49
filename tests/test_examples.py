import contextlib
import json
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler

import httpx
import pytest

from burr_core.persistence import SQLitePersister
from tests.otel.receivers import serving
from tests.support import ROOT, environment, rows, run, spans_in

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize(
    ("name", "printed", "shown"),
    [
        ("hello_chatbot", "You said: Goodbye", "↳ resume"),
        ("ab_fork", "Good news: your parcel", '~ /tone: "formal" → "casual"'),
        ("map_reduce", "[1, 2, 3]", "⇒ word-count.0.0-2"),
    ],
)
def test_an_example_and_the_command_that_it_suggests(tmp_path, name, printed, shown):
    script = EXAMPLES / f"{name}.py"
    assert printed in run([sys.executable, script], tmp_path).stdout
    command = script.read_text().partition("then: burr-otel ")[2].partition("\n")[0].split()
    assert shown in run([sys.executable, "-m", "burr_otel", *command], tmp_path).stdout


class Model(BaseHTTPRequestHandler):
    """Speaks the chat completions protocol. It stalls mid-reply if told to."""

    may_finish = threading.Event()

    def do_POST(self):
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        common = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "test"}

        def send(data):
            with contextlib.suppress(OSError):
                self.wfile.write(f"data: {data}\n\n".encode())

        for piece in (f"{len(messages)} ", "so far"):
            send(json.dumps(common | {"choices": [{"index": 0, "delta": {"content": piece}}]}))
            if messages[-1]["content"] == "stall":
                self.may_finish.wait(60)
        send(
            json.dumps(
                common
                | {
                    "choices": [],
                    "usage": {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 7},
                }
            )
        )
        send("[DONE]")


@contextlib.contextmanager
def chat_server(folder, model_port):
    variables = environment(
        OPENAI_API_KEY="test", OPENAI_BASE_URL=f"http://127.0.0.1:{model_port}/v1"
    )
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        open(folder / "server.log", "a") as log,
    ):
        command = [
            sys.executable,
            "-m",
            "uvicorn",
            "chat_server:api",
            "--app-dir",
            EXAMPLES,
            "--fd",
            str(listener.fileno()),
            "--log-level",
            "warning",
        ]
        with subprocess.Popen(
            command, cwd=folder, env=variables, stderr=log, pass_fds=[listener.fileno()]
        ) as server:
            try:
                yield httpx.Client(
                    base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=60
                )
            finally:
                server.terminate()


def test_the_chat_server(tmp_path):
    with serving(Model) as port:
        with chat_server(tmp_path, port) as client:
            assert client.post("/chats/app", json={"text": "Hello"}).text == "1 so far"
        with chat_server(tmp_path, port) as client, SQLitePersister(tmp_path / "chats.db") as store:
            with client.stream("POST", "/chats/app", json={"text": "stall"}) as dropped:
                assert next(dropped.iter_text()) == "3 "
            for _ in range(600):
                if len(rows(store)) == 4:
                    break
                time.sleep(0.05)
            Model.may_finish.set()
            assert client.post("/chats/app", json={"text": "Again"}).text == "4 so far"
            assert [status for _, status, _ in rows(store)] == ["completed"] * 3 + ["failed"] + [
                "completed"
            ] * 2
    assert (tmp_path / "server.log").read_text() == ""

    spans = spans_in(tmp_path / "burr-traces.jsonl")
    by_id = {span["spanId"]: span for span in spans}

    def path(span):
        return (
            (*path(by_id[span["parentSpanId"]]), span["name"])
            if "parentSpanId" in span
            else (span["name"],)
        )

    step = ("POST /chats/{chat_id}", "invoke_workflow chat", "answer")
    calls = [span for span in spans if span["name"] in ("POST", "chat gpt-4o-mini")]
    assert {path(span) for span in calls} == {
        (*step, "chat gpt-4o-mini"),
        (*step, "chat gpt-4o-mini", "POST"),
    }
    assert {span["attributes"]["session.id"] for span in calls} == {"app"}
    shown = json.loads(
        run([sys.executable, "-m", "burr_otel", "show", "app", "--json"], tmp_path).stdout
    )
    assert [(turn["stop_reason"], turn["steps"][1]["tokens"]) for turn in shown["turns"]] == [
        ("halt_after", 7),
        ("cancelled", 0),
        ("halt_after", 7),
    ]
