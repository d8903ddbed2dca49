"""This module finds the words with which a conversation began, so that a list can show them."""

from __future__ import annotations

from typing import Any

from burr_otel.history.apps import App
from burr_otel.history.messages import chat_in
from burr_otel.history.patches import Operation
from burr_otel.notation import markers

_MAX_LENGTH = 120
_STEPS_SEARCHED = 10


def first_words(app: App) -> str:
    """Return the start of what the user said first, on one line, or "" if that is not known.

    That is the first user's message that a step added, or else the first inputs' text with the
    most words. The initial state comes last, since all apps may share its messages.
    """
    steps = app.line()[:_STEPS_SEARCHED] if app.steps else []
    texts: list[str] = []
    for step in steps:
        texts = _user_texts(step.recorded_patches()[1].operations)
        inputs = step.inputs
        if not texts and type(inputs) is dict:
            texts = sorted(filter(_is_text, inputs.values()), key=_word_count, reverse=True)
        if texts:
            break
    if steps and not texts:
        texts = _user_texts(steps[0].recorded_patches()[0].operations)[-1:]
    if not texts:
        return ""
    words = " ".join(texts[0][: 4 * _MAX_LENGTH].split())
    return words if len(words) <= _MAX_LENGTH else words[:_MAX_LENGTH] + "…"


def _user_texts(operations: list[Operation] | None) -> list[str]:
    texts = []
    for operation in operations or ():
        value = operation.get("value")
        for message in chat_in(value) or chat_in([value]):
            said = " ".join(part.text for part in message.parts if part.kind == "text")
            if message.role == "user" and _is_text(said):
                texts.append(said)
    return texts


def _word_count(text: str) -> tuple[int, int]:
    """Return a key that puts a message above an id. Of two single words, it has fewer digits."""
    return len(text.split()), -sum(map(str.isdigit, text))


def _is_text(value: Any) -> bool:
    """Return whether `value` is a text with words in it, and not only a marker."""
    if type(value) is not str or value.strip() in ("", markers.HIDDEN):
        return False
    return not (value.startswith("<") and value.endswith(">") and value.count("<") == 1)
