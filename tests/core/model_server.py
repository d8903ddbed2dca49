"""OpenAI's and Anthropic's protocols on loopback. Every answer is the same verdict."""

import json
from http.server import BaseHTTPRequestHandler

VERDICT = {"ok": True, "reason": "fine"}


def _arguments(tool):
    is_list = "tasks" in json.dumps(tool)  # how instructor asks for several
    return {"tasks": [VERDICT]} if is_list else VERDICT


def _chat(request):
    message = {"role": "assistant", "content": json.dumps(VERDICT)}
    if tools := request.get("tools"):
        function = {
            "name": tools[0]["function"]["name"],
            "arguments": json.dumps(_arguments(tools)),
        }
        call = {"id": "call_1", "index": 0, "type": "function", "function": function}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
    head = {"id": "chat_1", "created": 1, "model": "m", "undeclared": {"by": "the client"}}
    usage = {"prompt_tokens": 1, "completion_tokens": 2, "total_tokens": 3}
    choice = {"index": 0, "finish_reason": "tool_calls" if tools else "stop"}
    if not request.get("stream"):
        choices = [choice | {"message": message}]
        return head | {"object": "chat.completion", "choices": choices, "usage": usage}
    head["object"] = "chat.completion.chunk"
    return [
        head | {"choices": [{"index": 0, "delta": message}]},
        head | {"choices": [choice | {"delta": {}}], "usage": usage},
    ]


def _responses(request):
    text = {"type": "output_text", "text": json.dumps(VERDICT), "annotations": []}
    item = {
        "type": "message",
        "id": "m_1",
        "role": "assistant",
        "status": "completed",
        "content": [text],
    }
    if tools := request.get("tools"):
        item = {"type": "function_call", "call_id": "c", "name": tools[0]["name"]}
        item["arguments"] = json.dumps(VERDICT)
    response = {
        "id": "resp_1",
        "object": "response",
        "created_at": 1,
        "model": "m",
        "output": [item],
    }
    if not request.get("stream"):
        return response
    return [
        {"type": "response.created", "sequence_number": 0, "response": response | {"output": []}},
        {"type": "response.completed", "sequence_number": 1, "response": response},
    ]


def _messages(request):
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": json.dumps(VERDICT)}
    whole = block | {"text": delta["text"]}
    if tools := request.get("tools"):
        block = {"type": "tool_use", "id": "tool_1", "name": tools[0]["name"], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(VERDICT)}
        whole = block | {"input": VERDICT}
    usage, end = {"input_tokens": 1, "output_tokens": 2}, {"stop_reason": "end_turn"}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "usage": usage}
    if not request.get("stream"):
        return message | end | {"content": [whole]}
    return [
        {"type": "message_start", "message": message | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": end, "usage": usage},
        {"type": "message_stop"},
    ]


def _embeddings(request):
    return {"object": "list", "model": "m", "data": [{"index": 0, "embedding": [0.5]}]}


_ROUTES = {
    "completions": _chat,
    "responses": _responses,
    "messages": _messages,
    "embeddings": _embeddings,
}


class Models(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_refused = request["model"] == "refused"
        route = _ROUTES[self.path.partition("?")[0].rpartition("/")[2]]
        answer = {"error": {"message": "No."}} if is_refused else route(request)
        kind, body = "application/json", json.dumps(answer)
        if isinstance(answer, list):
            kind = "text/event-stream"
            body = "".join(
                (f"event: {event['type']}\n" if "type" in event else "")
                + f"data: {json.dumps(event)}\n\n"
                for event in answer
            )
        self.send_response(400 if is_refused else 200)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *arguments):
        pass
