"""The record of a step's external calls, from which a replay answers them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import Any

from burr_core.serde.class_names import class_name_for_spans
from burr_core.serde.codecs.exceptions import arguments_of
from burr_core.serde.placeholders import Summary
from burr_core.serde.type_names import UNKNOWN
from burr_otel.notation import references
from burr_otel.notation.text import clip, dumps
from burr_otel.notation.types import Types, grouped
from burr_otel.payload.fit.errors import Failure
from burr_otel.payload.redact.exclusions import without_excluded
from burr_otel.payload.redact.renderer import Renderer, whole
from burr_otel.payload.redact.settings import Settings
from burr_otel.payload.view.arguments import in_words
from burr_otel.payload.view.objects import view, view_in_full

Arguments = Mapping[str, Any] | None

_MOST_CHARACTERS = 8 << 20  # of one call, before what the state has is taken out
_SCALARS = str, int, float, bool, type(None)


class CallRecord:
    """Each value is rendered when it is given, since the action may edit it afterwards."""

    is_redacted = False
    hidden_answer: str | None = None
    """The text that it returned, if the record has that redacted."""

    def __init__(self, settings: Settings, function: str, arguments: Arguments) -> None:
        self._settings, self._room = settings, 0 if settings.keys_only else _MOST_CHARACTERS
        self._types: Types = {}
        self.entry: dict[str, Any] = {"function": clip(function, 128)}
        self.entry["arguments"] = arguments and self._rendered(dict(arguments), "/arguments")
        if arguments is None:
            self._types["/arguments"] = f"{UNKNOWN} not captured"

    def note(self, tags: Mapping[str, Any]) -> None:
        """Take what the function yielded or returned."""
        if "yielded" in tags:
            items = self.entry.setdefault("yielded", [])
            if self._room > 0 or not items:
                items.append(self._rendered(tags["yielded"], f"/yielded/{len(items)}"))
        elif "returned" in tags:
            self.entry["returned"] = shown = self._rendered(answer := tags["returned"], "/returned")
            if type(answer) is str and shown != answer:
                self.hidden_answer = answer

    def fail(self, error: BaseException, failure: Failure) -> None:
        """Take what it raised. A cancellation is no answer of the function's."""
        if not isinstance(error, Exception):
            return
        error_class: type = type(error)
        self.entry["raised"] = raised = {"type": class_name_for_spans(error_class)}
        attributes = {k: v for k, v in vars(error).items() if not k.startswith("__")}
        kept = {k: v for k, v in attributes.items() if _is_plain(v)}
        parts = {"args": arguments_of(error), "attributes": kept}
        parts |= {"lost": sorted(attributes.keys() - kept.keys()), "message": failure.message}
        shown = self._rendered(parts, "/raised")
        if shown is None or failure.has_secret_in(dumps(shown)):
            self._types["/raised"], self.is_redacted = f"{UNKNOWN} redacted", True
        else:
            raised |= shown

    def _rendered(self, value: Any, place: str) -> Any:
        """Its pointers for `allow_paths` and `exclude` are those that the block's values have."""
        is_answer = place != "/arguments"
        # No checkpoint holds an answer, so a replay can only get it from this record.
        renderer = Renderer(self._settings.redactor, view=self._view_answer if is_answer else view)
        if self._room > 0:
            named = without_excluded(self._settings, {"return": value} if is_answer else value)
            tree = renderer.render(named)
            if renderer.truncated and not is_answer:
                renderer = Renderer(self._settings.redactor)
                tree = renderer.render(in_words(named))
            self._room -= renderer.characters
        if self._room <= 0:
            self._types[place] = f"{UNKNOWN} {'keys only' if self._settings.keys_only else 'large'}"
            return None
        shown = whole(tree)
        self.is_redacted |= renderer.redacted
        if is_answer:
            shown = shown["return"]
            for pointer, name in renderer.types.items():
                self._types[place + pointer.removeprefix("/return")] = name
        is_told = any(name.startswith(UNKNOWN) for name in self._types.values() if is_answer)
        if renderer.rewritten or (is_answer and renderer.redacted):
            self._types[place] = f"{UNKNOWN} redacted"
        elif renderer.truncated and not is_told:
            self._types[place] = f"{UNKNOWN} {'private' if is_answer else 'partial'}"
        return shown

    def _view_answer(self, value: Any) -> Any:
        """Show long bytes in full, unless they hold a secret that their escapes might disguise."""
        if isinstance(value, bytes | bytearray) and type(view(value)) is Summary:
            in_full = view_in_full(value)
            text = bytes(value).decode(errors="replace") if type(in_full) is str else ""
            return in_full if self._settings.redactor.scrub(text) == text else view(value)
        return view(value)

    def whole(self) -> dict[str, Any]:
        return self.entry | ({"types": grouped(self._types)} if self._types else {})


def _is_plain(value: Any, levels: int = 6) -> bool:
    if type(value) is dict and levels:
        return all(type(k) is str and _is_plain(v, levels - 1) for k, v in value.items())
    if type(value) is list and levels:
        return all(_is_plain(item, levels - 1) for item in value)
    return type(value) in _SCALARS


class CallRecords:
    """Those of one step, in the order in which they began."""

    def __init__(self, settings: Settings) -> None:
        self._endings = itertools.count()
        self._calls: list[CallRecord] = []
        self._ended: dict[CallRecord, int] = {}
        redactor = settings.redactor
        self.sources = references.Sources(lambda key: redactor.scrub_name(key) == key)

    def begin(self, settings: Settings, function: str, arguments: Arguments) -> CallRecord:
        self._calls.append(call := CallRecord(settings, function, arguments))
        return call

    def end(self, call: CallRecord) -> None:
        self._ended[call] = next(self._endings)

    @property
    def is_redacted(self) -> bool:
        return any(call.is_redacted for call in self._calls)

    def record(self, locate: Callable[[str], str | None]) -> dict[str, Any]:
        """Its checksum is of the calls without references, and shows any loss on the way.

        `locate` gives the place where the step put a text into the state.
        """
        calls = list(self._calls)
        entries = [call.whole() for call in calls]
        for call, entry in zip(calls, entries, strict=True):
            if call.hidden_answer and (place := locate(call.hidden_answer)):
                entry["returned_at"] = place
        order = [self._ended.get(call, len(calls)) for call in calls]
        if order != sorted(order):
            entries = [entry | {"ended": n} for entry, n in zip(entries, order, strict=True)]
        found: dict[str, Any] = {"crc32": references.checksum_of(entries)}
        if references.can_be_shortened(dumps(entries)):
            return found | {"calls": [self.sources.shortened(entry) for entry in entries]}
        return found | {"literal": True, "calls": entries}
