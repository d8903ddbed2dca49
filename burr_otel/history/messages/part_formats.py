"""This module reads the parts of a message, with one function for each library's format.

Each function gets a dict. It returns the parts in it, or None if the dict is in another format. A
value may have any type, because a marker takes the place of whatever was redacted or truncated.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

from burr_otel.history.messages.types import Part
from burr_otel.notation.media import without_media

Fields = dict[str, Any]

_MEDIA_TYPES = re.compile(r"(?:input_|output_)?(image|audio|video|file|document)(?:[_-]url)?")
_MEDIA_TYPE_KEYS = "media_type", "mime_type", "mimeType", "format"
_MEDIA_ADDRESS_KEYS = "url", "uri", "image_url", "file_url", "file_uri", "fileUri", "file_id"
_MEDIA_NAME_KEYS = "title", "name", "filename", "display_name", *_MEDIA_ADDRESS_KEYS
_DATA_URL = re.compile(r"data:([\w/.+-]*)")
# These fields are opaque or only steer the API, so they tell a reader nothing.
OPAQUE_KEYS = frozenset(
    {"signature", "thought_signature", "thoughtSignature", "encrypted_content", "cache_control"}
)
# A part of a known kind may have these fields too, beside what it says.
_BOOKKEEPING_KEYS = OPAQUE_KEYS.union(
    [
        "type",
        "block_type",
        "id",
        "call_id",
        "index",
        "status",
        "thought",
        "citations",
        "annotations",
    ]
)
_MEDIA_DATA_KEYS = frozenset({"source", "data", "base64", "file_data", *_MEDIA_ADDRESS_KEYS})


def read_parts(content: Any) -> list[Part]:
    """Return the parts in a message's content, which is a text, one part or a list of parts.

    A value in no known format becomes a text that holds its JSON.
    """
    if content is None:
        return []
    if type(content) is str:
        return _text(content)
    if type(content) is list:
        return [part for item in content for part in read_parts(item)]
    if type(content) is dict:
        for read in _FORMATS:
            parts = read(content)
            if parts is not None:
                return parts
        if "type" in content:
            content = {key: value for key, value in content.items() if key not in OPAQUE_KEYS}
    return _text(_as_json(content))


def tool_call(name: Any, arguments: Any, call_id: Any = None) -> Part:
    """Return a call, whose arguments are spelled the same whether they came as data or as JSON."""
    if type(arguments) is str:
        try:
            text = _as_json(json.loads(arguments))
        except (ValueError, RecursionError):
            text = arguments
    else:
        text = "" if arguments is None else _as_json(arguments)
    return Part("tool_call", text, str(name), _optional_text(call_id))


def tool_result(content: Any, call_id: Any, name: Any = None, is_error: bool = False) -> Part:
    """Return the result of a tool. `content` is a text, a list of parts or any other data."""
    text = _as_json(content)
    if content is None or type(content) is str:
        text = content or ""
    elif type(content) is list and content and all(map(_is_content_part, content)):
        text = "\n".join(map(str, read_parts(content)))
    return Part("tool_result", text, _optional_text(name), _optional_text(call_id), is_error)


def is_call_of_responses_api(item: Fields) -> bool:
    """Return whether an item is a `function_call` or the like, and not an app's `phone_call`."""
    has_its_fields = "call_id" in item or "arguments" in item or {"id", "status"} <= item.keys()
    return str(item.get("type")).endswith("_call") and has_its_fields


def _is_content_part(item: Any) -> bool:
    """Return whether an item of a tool's result is a part, and not the tool's own data."""
    if type(item) is not dict:
        return False
    if _media_kind(item):
        return True
    keys = _contents_of(item).keys()
    return keys in ({"text"}, {"json"}) or (keys == {"image"} and type(item["image"]) is dict)


def _media_kind(part: Fields) -> str | None:
    """Return `image`, `file` or the like if the part has such a type, and data or an address."""
    media_type = _MEDIA_TYPES.fullmatch(str(part.get("type")))
    if media_type and (part["type"] in part or not _MEDIA_DATA_KEYS.isdisjoint(part)):
        return media_type[1]
    return None


def _text(text: Any) -> list[Part]:
    if type(text) is not str:
        return read_parts(text)
    return [Part("text", text)] if text else []


def _reasoning(content: Any) -> list[Part]:
    return [Part("reasoning", "\n".join(part.text for part in read_parts(content)))]


def _media(kind: str, fields: Any) -> list[Part]:
    """Return a part that describes an image or a file by its type and its name, not its bytes."""
    places = []
    if type(fields) is dict:
        places = [fields, *(value for value in fields.values() if type(value) is dict)]
    details = []
    for keys in (_MEDIA_TYPE_KEYS, _MEDIA_NAME_KEYS):
        found = [place[key] for key in keys for place in places if type(place.get(key)) is str]
        if found:
            data_url = _DATA_URL.match(found[0])
            details.append(data_url[1] if data_url else found[0])
    description = ", ".join(dict.fromkeys(filter(None, details)))
    return [Part("media", f"{kind}: {description}" if description else kind)]


def _as_json(value: Any) -> str:
    return json.dumps(without_media(value), ensure_ascii=False)


def _optional_text(value: Any) -> str | None:
    return str(value) if value else None


def _contents_of(item: Fields) -> Fields:
    """Return the fields of an item that have something to say."""
    return {
        key: value
        for key, value in item.items()
        if value is not None and key not in _BOOKKEEPING_KEYS
    }


def _field(fields: Any, *names: str) -> Any:
    """Return the first of these fields that has a value, or None."""
    if type(fields) is not dict:
        return None
    return next((fields[name] for name in names if fields.get(name) is not None), None)


# The formats


def _pydantic_ai(part: Fields) -> list[Part] | None:
    kind, content = part.get("part_kind"), part.get("content")
    if type(kind) is not str:
        return _pydantic_ai_content(part)
    tool, call_id = part.get("tool_name"), part.get("tool_call_id")
    if kind.endswith("tool-call"):
        return [tool_call(tool, part.get("args"), call_id)]
    if kind.endswith("tool-return") or (kind == "retry-prompt" and tool):
        has_failed = kind == "retry-prompt" or part.get("outcome") not in (None, "success")
        return [tool_result(content, call_id, tool, has_failed)]
    if kind == "thinking":
        return _reasoning(content)
    return read_parts(content) if "content" in part else None


def _pydantic_ai_content(item: Fields) -> list[Part] | None:
    match item.get("kind"):
        case "binary" | "uploaded-file":
            return _media("file", item)
        case "image-url" | "audio-url" | "video-url" | "document-url" as kind:
            return _media(kind.removesuffix("-url"), item)
        case "text-content":
            return _text(item.get("content"))
        case "cache-point":
            return []
    return None


def _opentelemetry(part: Fields) -> list[Part] | None:
    match part.get("type"):
        case "text" if "content" in part and "text" not in part:
            return _text(part["content"])
        case "tool_call" if "arguments" in part:
            return [tool_call(part.get("name"), part["arguments"], part.get("id"))]
        case "tool_call_response":
            result = _field(part, "response", "result")
            return [tool_result(result, part.get("id"), part.get("name"))]
        case "blob" | "uri":
            return _media(str(part.get("modality") or "file"), part)
    return None


def _langchain(part: Fields) -> list[Part] | None:
    match part.get("type"):
        case "tool_call" | "invalid_tool_call" | "tool_call_chunk" | "server_tool_call":
            return [tool_call(part.get("name"), part.get("args"), part.get("id"))]
        case None if part.keys() - {"id"} == {"name", "args"}:
            return [tool_call(part["name"], part["args"], part.get("id"))]
        case "server_tool_result":
            has_failed = part.get("status") == "error"
            return [tool_result(part.get("output"), part.get("tool_call_id"), None, has_failed)]
        case "non_standard":
            return read_parts(part.get("value"))
    return None


def _anthropic(block: Fields) -> list[Part] | None:
    kind = str(block.get("type"))
    if kind in ("thinking", "redacted_thinking"):
        return _reasoning(_field(block, "thinking", "content"))
    if kind.endswith("tool_use"):
        arguments = block.get("input") or block.get("partial_json") or block.get("input")
        return [tool_call(block.get("name"), arguments, block.get("id"))]
    if kind.endswith("tool_result"):
        has_failed = block.get("is_error") is True
        return [tool_result(block.get("content"), block.get("tool_use_id"), None, has_failed)]
    if kind == "document" and _field(block.get("source"), "type") in ("text", "content"):
        return [*_media(kind, block), *read_parts(_field(block["source"], "data", "content"))]
    return None


def _openai_chat(part: Fields) -> list[Part] | None:
    function = _field(part, "function", "custom")
    if type(function) is dict and "name" in function:
        arguments = _field(function, "arguments", "input")
        return [tool_call(function.get("name"), arguments, part.get("id"))]
    if part.get("type") == "refusal" and "refusal" in part:
        return _text(part.get("refusal"))
    return None


def _openai_responses(item: Fields) -> list[Part] | None:
    """Read an item of the Responses API. Each built-in tool has its own type, and no name."""
    kind, call_id = str(item.get("type")), _field(item, "call_id", "id")
    if kind == "reasoning":
        return _reasoning(next(filter(None, map(item.get, _REASONING_KEYS)), None))
    if kind.endswith("_call_output"):
        return [tool_result(item.get("output"), call_id, item.get("name"))]
    if not is_call_of_responses_api(item):
        return None
    details = _contents_of(item)
    outcomes = {key: details.pop(key) for key in _OUTCOME_KEYS if key in details}
    arguments = _field(item, "arguments", "input") if "name" in item else details
    parts = [tool_call(item.get("name") or kind.removesuffix("_call"), arguments, call_id)]
    for key, outcome in outcomes.items():  # OpenAI ran the tool itself.
        parts.append(tool_result(outcome, call_id, is_error=key == "error"))
    return parts


_REASONING_KEYS = "summary", "content", "reasoning", "text"
_OUTCOME_KEYS = "output", "outputs", "result", "results", "error"


def _gemini(part: Fields) -> list[Part] | None:
    """Read a part in the camel case of the HTTP API, or in the snake case of the SDK."""
    if call := _field(part, "functionCall", "function_call"):
        return [tool_call(_field(call, "name"), _field(call, "args"), _field(call, "id"))]
    if result := _field(part, "functionResponse", "function_response"):
        name = _field(result, "name")
        return [tool_result(_field(result, "response"), _field(result, "id"), name)]
    if code := _field(part, "executableCode", "executable_code"):
        return [tool_call("code_execution", {"code": _field(code, "code")})]
    if result := _field(part, "codeExecutionResult", "code_execution_result"):
        return [tool_result(_field(result, "output"), None, "code_execution")]
    if _field(part, "inlineData", "inline_data", "fileData", "file_data") and "type" not in part:
        return _media("file", part)
    if part.get("thought") is True:
        return _reasoning(part.get("text"))
    if "thought" in part and type(part.get("text")) is str:  # The SDK's part has every field.
        return _text(part["text"])
    if not _contents_of(part) and _field(part, "thought_signature", "thoughtSignature"):
        return []
    return None


def _bedrock(block: Fields) -> list[Part] | None:
    """Read a block of the Converse API, which is a dict whose only key is its type."""
    match block:
        case {"toolUse": dict(call)}:
            return [tool_call(call.get("name"), call.get("input"), call.get("toolUseId"))]
        case {"toolResult": dict(result)}:
            has_failed = result.get("status") == "error"
            return [tool_result(result.get("content"), result.get("toolUseId"), None, has_failed)]
        case {"reasoningContent": dict(reasoning)}:
            return _reasoning(_field(reasoning.get("reasoningText"), "text"))
        case {"reasoning_content": dict(reasoning)}:  # This is how LangChain spells it.
            return _reasoning(reasoning.get("text"))
        case {"guardContent": dict(guarded)}:
            return read_parts(_field(guarded.get("text"), "text"))
        case {"citationsContent": dict(cited)}:
            return read_parts(cited.get("content"))
        case {"cachePoint": _}:
            return []
    if len(block) == 1:
        [(kind, value)] = block.items()
        if kind == "json":
            return _text(_as_json(value))
        if _MEDIA_TYPES.fullmatch(kind) and type(value) is dict:
            return _media(kind, value)
    return None


def _text_or_media(part: Fields) -> list[Part] | None:
    """Read the parts that most formats share, such as `{"type": "text", "text": "Hello"}`."""
    if media_kind := _media_kind(part):
        return _media(media_kind, part)
    is_part = str(part.get("type")).endswith("text") or _contents_of(part).keys() == {"text"}
    if is_part and type(part.get("text")) is str:
        return _text(part["text"])
    return None


# The first function that does not return None is used.
_FORMATS: list[Callable[[Fields], list[Part] | None]] = [
    _pydantic_ai,
    _opentelemetry,
    _langchain,
    _anthropic,
    _openai_chat,
    _openai_responses,
    _gemini,
    _bedrock,
    _text_or_media,
]
