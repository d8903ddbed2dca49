"""OpenAI's chat completions."""

import json

from tests.sdks.protocols.common import Event, dated, letters, openai_error, padding
from tests.sdks.replies import tokens, usage_of

error = openai_error


def answer(request, reply):
    body = request.json
    usage = usage_of(body["messages"], reply)
    head = {
        "id": f"chatcmpl-{letters(request.number, 29)}",
        "object": "chat.completion",
        "created": 1_760_000_000 + request.number,
        "model": dated(body["model"]),
        "service_tier": "default",
        "system_fingerprint": "fp_560af6e559",
        **reply.extra,
    }
    counts = {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cache_read_tokens, "audio_tokens": 0},
        "completion_tokens_details": {"reasoning_tokens": 0, "audio_tokens": 0},
        **reply.usage,
    }
    calls = [
        {
            "id": f"call_{letters((request.number, index), 24)}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments)},
        }
        for index, (name, arguments) in enumerate(reply.tools)
    ]
    finish = "tool_calls" if calls else "stop"
    if body.get("stream"):
        return usage, _events(request, head, _deltas(reply, calls), finish, counts)
    message = {"role": "assistant", "content": reply.text or None, "refusal": None}
    if calls:
        message["tool_calls"] = calls
    message["annotations"] = []
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": finish}
    return usage, head | {"choices": [choice], "usage": counts}


def _deltas(reply, calls):
    yield {"role": "assistant", "content": "" if reply.text else None, "refusal": None}
    for piece in tokens(reply.text):
        yield {"content": piece}
    for index, call in enumerate(calls):
        opening = call | {"function": call["function"] | {"arguments": ""}}
        yield {"tool_calls": [{"index": index} | opening]}
        for piece in tokens(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}
    yield {}


def _events(request, head, deltas, finish, counts):
    """As from the real service, a stream has its usage only if the request asks for it."""
    head = head | {"object": "chat.completion.chunk"}
    has_usage = (request.json.get("stream_options") or {}).get("include_usage")
    events = []

    def add(choices, usage=None, has_text=False):
        chunk = head | {"choices": choices}
        if has_usage:
            chunk["usage"] = usage
        chunk["obfuscation"] = padding(request, len(events))
        events.append(Event(chunk, has_text=has_text))

    for delta in deltas:
        reason = None if delta else finish
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": reason}
        add([choice], has_text=bool(delta.get("content")))
    if has_usage:
        add([], counts)
    return [*events, Event("[DONE]")]
