"""OpenAI's Responses API."""

import json

from tests.sdks.protocols.common import Event, dated, letters, openai_error, padding
from tests.sdks.replies import tokens, usage_of

error = openai_error


def answer(request, reply):
    body = request.json
    usage = usage_of([body.get("instructions"), body.get("input")], reply)
    response = {
        "id": f"resp_{letters(request.number, 48)}",
        "object": "response",
        "created_at": 1_760_000_000 + request.number,
        "status": "completed",
        "error": None,
        "incomplete_details": None,
        "instructions": body.get("instructions"),
        "model": dated(body["model"]),
        "output": list(_output(request, reply)),
        "parallel_tool_calls": True,
        "previous_response_id": body.get("previous_response_id"),
        "temperature": body.get("temperature", 1.0),
        "text": body.get("text") or {"format": {"type": "text"}},
        "tool_choice": body.get("tool_choice", "auto"),
        "tools": body.get("tools", []),
        "usage": {
            "input_tokens": usage.input_tokens,
            "input_tokens_details": {
                "cached_tokens": usage.cache_read_tokens,
                "cache_write_tokens": 0,
            },
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage.input_tokens + usage.output_tokens,
            **reply.usage,
        },
        "metadata": {},
        **reply.extra,
    }
    if not body.get("stream"):
        return usage, response
    events = []
    for number, (kind, fields) in enumerate(_events(response)):
        data = {"type": f"response.{kind}", "sequence_number": number, **fields}
        if kind.endswith(".delta"):
            data["obfuscation"] = padding(request, number)
        events.append(Event(data, data["type"], has_text=kind == "output_text.delta"))
    return usage, events


def _output(request, reply):
    if reply.text:
        part = {"type": "output_text", "annotations": [], "logprobs": [], "text": reply.text}
        yield {
            "id": f"msg_{letters(request.number, 48)}",
            "type": "message",
            "status": "completed",
            "content": [part],
            "role": "assistant",
        }
    for index, (name, arguments) in enumerate(reply.tools):
        yield {
            "id": f"fc_{letters((request.number, index), 48)}",
            "type": "function_call",
            "status": "completed",
            "arguments": json.dumps(arguments),
            "call_id": f"call_{letters((request.number, index), 24)}",
            "name": name,
        }


def _events(response):
    started = response | {"status": "in_progress", "output": [], "usage": None}
    yield "created", {"response": started}
    yield "in_progress", {"response": started}
    for index, item in enumerate(response["output"]):
        is_message = item["type"] == "message"
        empty = {"content": []} if is_message else {"arguments": ""}
        opening = item | empty | {"status": "in_progress"}
        yield "output_item.added", {"output_index": index, "item": opening}
        place = {"item_id": item["id"], "output_index": index}
        if is_message:
            yield from _text_events(item["content"][0], place | {"content_index": 0})
        else:
            for piece in tokens(item["arguments"]):
                yield "function_call_arguments.delta", place | {"delta": piece}
            yield "function_call_arguments.done", place | {"arguments": item["arguments"]}
        yield "output_item.done", {"output_index": index, "item": item}
    yield "completed", {"response": response}


def _text_events(part, place):
    yield "content_part.added", place | {"part": part | {"text": ""}}
    for piece in tokens(part["text"]):
        yield "output_text.delta", place | {"delta": piece, "logprobs": []}
    yield "output_text.done", place | {"text": part["text"], "logprobs": []}
    yield "content_part.done", place | {"part": part}
