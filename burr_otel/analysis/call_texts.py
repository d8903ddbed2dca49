"""This module collects the texts of an app's calls for `--text`, in a size linear in the app.

A prompt mostly repeats the one before it. A list of messages is no problem, since each message is
kept once. But some apps join the whole conversation into one text, which is new at every call. So a
long text is kept as its edits of an earlier one, and is put together again for a search.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

from burr_otel.history import model_bodies
from burr_otel.history.call_contents import Call
from burr_otel.notation.splices import Splice, apply_splices, find_splices
from burr_otel.notation.trees import walk

LONG_TEXT_LENGTH = 200

StoredText = str | tuple[int, list[tuple[int, int, str]]]
"""A text, or the index of an earlier one with the splices that turn that into this one."""


def texts_in_calls(calls: list[Call]) -> Iterator[tuple[str, tuple[Hashable, ...]]]:
    """Yield each text in the calls with its places, from the exact one to the approximate ones.

    The last text that was in the same place is the one that a text most likely resembles.
    """
    last_prompts: dict[Hashable, list[Any]] = {}
    for call in calls:
        caller = call.step.action, call.function
        if call.kind in ("model", "logged"):
            items, last_items = model_bodies.prompt_items(call.arguments), last_prompts.get(caller)
            last_prompts[caller] = items
            new_messages = call.on_span.prompt.copy() if call.on_span else []
            for index, item in enumerate(items):
                if not last_items or last_items[index : index + 1] != [item]:
                    new_messages += model_bodies.read_prompt_item(item)
            parts: list[Any] = [
                [message.text for message in new_messages],
                [message.text for message in call.answer],
                model_bodies.request_settings(call.arguments),
            ]
        else:
            parts = [call.arguments, call.returned, _yielded(call)]
        for path, value in walk([call.error, *parts]):
            if value is not None and type(value) not in (list, dict):
                path_without_indexes = tuple(key for key in path[1:] if type(key) is str)
                yield str(value), ((caller, path), (caller, path[:1], path_without_indexes))


def _yielded(call: Call) -> Any:
    """Return the items of a generator. Texts are joined, since they may be pieces of words."""
    items = call.entry.get("yielded") or []
    return "".join(items) if all(type(item) is str for item in items) else items


class LongTexts:
    """A list of texts that stores each as its edits of an earlier one, if that is shorter."""

    def __init__(self) -> None:
        self.stored: list[StoredText] = []
        self._last_by_place: dict[Hashable, tuple[int, str]] = {}

    def add(self, text: str, places: tuple[Hashable, ...]) -> None:
        """Add a text. It is compared with the last one in each of its places."""
        stored: StoredText = text
        stored_length = len(text)
        for index, earlier in {self._last_by_place[p] for p in places if p in self._last_by_place}:
            splices = find_splices(earlier, text)
            if splices is None:
                continue
            length = sum(len(splice.inserted) for splice in splices)
            if length < stored_length:
                stored, stored_length = (index, [(*splice,) for splice in splices]), length
        self._last_by_place |= dict.fromkeys(places, (len(self.stored), text))
        self.stored.append(stored)


def restore_texts(stored: list[StoredText]) -> Iterator[str]:
    """Yield the texts that were added to a `LongTexts`, given its `stored`."""
    texts: list[str] = []
    for item in stored:
        if not isinstance(item, str):
            index, splices = item
            item = apply_splices(texts[index], list(map(Splice._make, splices)))
        texts.append(item)
        yield item
