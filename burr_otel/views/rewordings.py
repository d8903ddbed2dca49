"""Describes on one line how a replay found a text reworded, and where in a prompt that text is."""

from __future__ import annotations

import json
import re
from typing import Any

from burr_otel.notation import markers
from burr_otel.notation.splices import common_prefix_length
from burr_otel.views.word_diff import Segment, diff_words

_MAX_PLACES = 12
# These lengths are in characters.
_CONTEXT_LENGTH = 40
_MAX_CHANGE_LENGTH = 200

_MODEL_APIS = "openai.", "anthropic.", "gemini."
_PLACES_IN_A_REQUEST = {
    r"/(?:system|instructions|systemInstruction|system_instruction)(?:/.*)?": "the system prompt",
    r"/(?:messages|input|contents)/(\d+)(?:/content|/(?:content|parts)/\d+/text)?": "message {}",
    r"/(?:messages|input|contents)/-": "the list of messages",
    r"/tools/(\d+)(?:/function)?/description": "the description of tool {}",
    r"/tools/0/function_?[dD]eclarations/(\d+)/description": "the description of tool {}",
    r"/input|/prompt": "the prompt",
}
"""The name of each place, by a pattern for its JSON pointer. A group in it is a list's index."""


def place_in_prompt(function: str | None, pointer: str) -> str | None:
    """Return a name such as "message 2" for a place in a model's request, if it has one."""
    if function is None or not function.startswith(_MODEL_APIS):
        return None
    for pattern, name in _PLACES_IN_A_REQUEST.items():
        if match := re.fullmatch(pattern, pointer):
            return name.format(*(int(index) + 1 for index in match.groups()))
    return None


def find_rewording(change: dict[str, Any]) -> list[Segment] | None:
    """Return the segments of the text that `change` edits, or None if it makes another change."""
    old, new = change.get("old"), change.get("value")
    if type(old) is not str or type(new) is not str:
        return None
    if change.get("truncated") or markers.TRUNCATED_TEXT.search(old[-64:]):
        return None
    segments = diff_words(old, new) or _after_common_start(old, new)
    return segments and _join_neighbouring_changes(segments)


def _after_common_start(old: str, new: str) -> list[Segment] | None:
    """Compare texts that differ in most of their length, but whose previews would look alike."""
    common = old[: common_prefix_length(old, new)]
    if len(common) <= _CONTEXT_LENGTH or old == new:
        return None
    if " " in common[-_CONTEXT_LENGTH:]:
        common = common[: common.rindex(" ") + 1]
    rest = Segment("removed", old[len(common) :]), Segment("added", new[len(common) :])
    return [Segment("kept", common), *rest]


def _join_neighbouring_changes(segments: list[Segment]) -> list[Segment]:
    """Return the segments with one removal and one addition for each phrase that changed.

    The kept segments alternate with those pairs, and each of the three may be empty.
    """
    joined = [Segment("kept", "")]
    for index, segment in enumerate(segments):
        is_changing = joined[-1].kind == "added"
        if segment.kind in ("removed", "added"):
            if not is_changing:
                joined += [Segment("removed", ""), Segment("added", "")]
            _extend(joined, -2 if segment.kind == "removed" else -1, segment.text)
        elif not is_changing:
            _extend(joined, -1, segment.text if segment.kind == "kept" else "…")
        elif segment.text == " " and index + 1 < len(segments):
            _extend(joined, -2, " ")
            _extend(joined, -1, " ")
        else:
            joined.append(segment)
    return joined


def _extend(segments: list[Segment], index: int, text: str) -> None:
    segments[index] = segments[index]._replace(text=segments[index].text + text)


def changed_words(rewording: list[Segment]) -> tuple[str, ...]:
    """Return only what a rewording removes and adds, which is the same wherever it is made."""
    return tuple(segment.text.strip() for segment in rewording if segment.kind != "kept")


def describe_rewording(rewording: list[Segment]) -> str:
    """Return the changes as `context [-old-]{+new+} context`, with JSON's escapes."""
    shown = rewording[: 3 * _MAX_PLACES + 1]
    line = ""
    for index, (kind, text) in enumerate(shown):
        if kind == "kept":
            line += _context(text, is_first=index == 0, is_last=index == len(shown) - 1)
        elif text and kind == "removed":
            line += f"[-{_without_middle(text)}-]"
        elif text:
            line += f"{{+{_without_middle(text)}+}}"
    if omitted := sum(segment.kind == "added" for segment in rewording[len(shown) :]):
        line += f" and {omitted:,} more"
    return json.dumps(line, ensure_ascii=False)[1:-1]


def _context(text: str, is_first: bool, is_last: bool) -> str:
    """Return the words of an unchanged text that are next to a change."""
    start = "" if is_first else text[:_CONTEXT_LENGTH]
    end = "" if is_last else text[-_CONTEXT_LENGTH:]
    if len(text) <= len(start) + len(end) + 8:
        return text
    start = start.rpartition(" ")[0] or start
    end = end.partition(" ")[2] or end
    return f"{start} … {end}" if start and end else f"{start}…{end}"


def _without_middle(text: str) -> str:
    half = _MAX_CHANGE_LENGTH // 2
    if len(text) <= _MAX_CHANGE_LENGTH + _CONTEXT_LENGTH:
        return text
    return f"{text[:half]}…[{len(text) - 2 * half:,} characters]…{text[-half:]}"
