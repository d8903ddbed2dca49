"""Anthropic's messages."""

import json

from tests.sdks.protocols.common import Event, letters
from tests.sdks.replies import tokens, usage_of


def error(failure):
    kinds = {401: "authentication_error", 429: "rate_limit_error", 500: "api_error"}
    kind = kinds.get(failure.status, "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": failure.message}}


def answer(request, reply):
    body = request.json
    usage = usage_of([body.get("system"), body["messages"]], reply, has_cache_writes=True)
    message = {
        "id": f"msg_01{letters(request.number, 22)}",
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": list(_blocks(request, reply)),
        "stop_reason": "tool_use" if reply.tools else "end_turn",
        "stop_sequence": None,
        "usage": {
            # Unlike the others, this API leaves the cached tokens out of its input tokens.
            "input_tokens": usage.input_tokens - reply.cache_read - reply.cache_write,
            "cache_creation_input_tokens": reply.cache_write,
            "cache_read_input_tokens": reply.cache_read,
            "output_tokens": usage.output_tokens,
            **reply.usage,
        },
    }
    if not body.get("stream"):
        return usage, message
    return usage, [
        Event({"type": kind, **fields}, kind, has_text="text" in fields.get("delta", ()))
        for kind, fields in _events(message)
    ]


def _blocks(request, reply):
    if reply.thinking:
        signature = f"Eq{letters(request.number, 300)}=="
        yield {"type": "thinking", "thinking": reply.thinking, "signature": signature}
    if reply.text:
        yield {"type": "text", "text": reply.text}
    for index, (name, arguments) in enumerate(reply.tools):
        call_id = f"toolu_01{letters((request.number, index), 22)}"
        yield {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def _events(message):
    usage = message["usage"]
    started = message | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    yield "message_start", {"message": started}
    for index, block in enumerate(message["content"]):
        empty, deltas = _in_pieces(block)
        yield "content_block_start", {"index": index, "content_block": block | empty}
        if index == 0:
            yield "ping", {}
        for delta in deltas:
            yield "content_block_delta", {"index": index, "delta": delta}
        yield "content_block_stop", {"index": index}
    end = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield "message_delta", {"delta": end, "usage": usage}
    yield "message_stop", {}


def _in_pieces(block):
    """Return the fields that are empty when a block starts, and the deltas that fill them."""
    if block["type"] == "text":
        return {"text": ""}, [{"type": "text_delta", "text": p} for p in tokens(block["text"])]
    if block["type"] == "thinking":
        deltas = [{"type": "thinking_delta", "thinking": p} for p in tokens(block["thinking"])]
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
        return {"thinking": "", "signature": ""}, deltas
    pieces = ["", *tokens(json.dumps(block["input"]))]
    return {"input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in pieces]
