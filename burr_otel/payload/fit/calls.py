"""Builds the record of a step's external calls, from which a replay answers the same calls.

An external call is a call of a `@trace(external=True)` function, or an HTTP request, whose record
`http_calls.py` builds. Its entry in the `burr.calls` attribute holds the arguments, and the answer:
what the function returned, yielded or raised.

An entry's `types` table lists the types that JSON cannot express. A part that a replay cannot rely
on is listed there with the type `UNKNOWN`, followed by the reason.
"""

from __future__ import annotations

import itertools
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any

from burr_core.serde.class_names import class_name_for_spans
from burr_core.serde.codecs.exceptions import arguments_of
from burr_core.serde.placeholders import Summary
from burr_core.serde.type_names import UNKNOWN
from burr_otel.notation import references
from burr_otel.notation.text import clip, dumps, pointer_step
from burr_otel.notation.types import Types, grouped
from burr_otel.payload.fit.errors import Failure
from burr_otel.payload.fit.http_calls import HttpCallRecord
from burr_otel.payload.fit.yielded_items import pack_yielded
from burr_otel.payload.redact.exclusions import without_excluded
from burr_otel.payload.redact.hidden_texts import has_long_secret
from burr_otel.payload.redact.renderer import Renderer, as_plain_json
from burr_otel.payload.redact.settings import Settings
from burr_otel.payload.view.argument_edits import ArgumentWatch
from burr_otel.payload.view.arguments import (
    argument_types,
    describe_non_data,
    with_receiver_described,
)
from burr_otel.payload.view.objects import view, view_in_full

Arguments = Mapping[str, Any] | None
"""The arguments of a call by name, or None if the function does not capture them."""

_MAX_CHARACTERS_PER_CALL = 8 << 20  # This is counted before references replace any values.
_MAX_FUNCTION_NAME_BYTES = 128
_MAX_UNPACKED_ITEMS = 16  # A short stream is easier to read as a list.
_SCALARS = str, int, float, bool, type(None)


class CallRecord:
    """The record of one call. Each value is rendered at once, as the action may edit it later."""

    is_redacted = False
    _unredacted_answer: str | None = None
    """The text that the function returned, before any redaction."""
    _watch: ArgumentWatch | None = None

    def __init__(self, settings: Settings, function: str, arguments: Arguments) -> None:
        self.function = function
        self._settings = settings
        self._secrets_in_arguments = settings.redactor.secrets
        """The secrets that were known, and so hidden, when the arguments were rendered."""
        self._characters_left = 0 if settings.keys_only else _MAX_CHARACTERS_PER_CALL
        self._types: Types = {}
        self._entry: dict[str, Any] = {
            "function": clip(function, _MAX_FUNCTION_NAME_BYTES),
            "arguments": arguments,
        }
        if arguments is None:
            self._mark_unknown("/arguments", "not captured")
        elif arguments:
            self._entry["arguments"] = self._render_arguments(dict(arguments))

    def add_answer(self, tags: Mapping[str, Any]) -> None:
        """Record the `yielded` or `returned` value among the attributes that `@trace` logged.

        A fork first passes the tag `replayed` if it answers in the function's place.
        """
        if "replayed" in tags:
            self._entry["replayed"] = True
        elif "yielded" in tags:
            items = self._entry.setdefault("yielded", [])
            # The first item that does not fit is marked as unknown, and later ones are left out.
            if self._characters_left > 0 or not items:
                items.append(self._render_answer(tags["yielded"], f"/yielded/{len(items)}"))
        elif "returned" in tags:
            answer = tags["returned"]
            self._entry["returned"] = self._render_answer(answer, "/returned")
            if type(answer) is str:
                self._unredacted_answer = answer

    def hide_in_answer(self, settings: Settings) -> None:
        """Hide the secrets that `settings` has learned since the call began."""
        if settings.redactor.secrets == self._settings.redactor.secrets:
            return
        self._settings, entry = settings, self._entry
        if "returned" in entry:
            entry["returned"] = self._without_copies(entry["returned"], "/returned")
        for index, item in enumerate(entry.get("yielded", ())):
            entry["yielded"][index] = self._without_copies(item, f"/yielded/{index}")
        if "raised" in entry:
            entry["raised"] = self._without_copies(entry["raised"], "/raised")

    def _without_copies(self, rendered: Any, pointer: str) -> Any:
        """Return the part of the answer at `pointer`, with each known secret hidden."""
        renderer = Renderer(self._settings.redactor)
        rendered = renderer.hide_copies(rendered)
        if renderer.redacted:
            self.is_redacted = True
            # The pointers of the part's types hold its keys, and a key may be the secret.
            inner = pointer + "/"
            self._types = {at: name for at, name in self._types.items() if not at.startswith(inner)}
            self._mark_unknown(pointer, "redacted")
        return rendered

    def add_error(self, error: BaseException, failure: Failure) -> None:
        """Record the error that the function raised. `failure` knows the secrets it may hold."""
        if not isinstance(error, Exception):
            return  # A cancellation comes from outside, and is not the function's answer.
        error_class: type = type(error)
        self._entry["raised"] = {"type": class_name_for_spans(error_class)}
        attributes = {key: value for key, value in vars(error).items() if not key.startswith("__")}
        kept = {key: value for key, value in attributes.items() if _is_plain_json(value)}
        details = {
            "args": arguments_of(error),
            "attributes": kept,
            "lost": sorted(attributes.keys() - kept.keys()),  # Only their names are recorded.
            "message": failure.raw_message,
        }
        rendered = self._render_answer(details, "/raised")
        if rendered is None:
            return  # `_render_answer` has recorded the reason.
        if failure.has_secret_in(dumps(rendered)):
            self._mark_unknown("/raised", "redacted")
            self.is_redacted = True
        elif type(rendered) is not dict:  # The `exclude` setting has put a marker in its place.
            self._mark_unknown("/raised", "excluded")
        else:
            self._entry["raised"] |= rendered

    def add_edits(self, watch: ArgumentWatch) -> None:
        """Record the new value of each argument that the function edited, once it has ended."""
        self._watch = watch
        if self._entry["arguments"] is None:
            return
        for name, value in watch.edited_arguments().items():
            pointer = "/edited" + pointer_step(name)
            renderer = Renderer(self._settings.redactor)
            tree = renderer.render(without_excluded(self._settings, {name: value}))
            self._characters_left -= renderer.characters
            edited = self._entry.setdefault("edited", {})
            edited[name] = None
            if not self._check_room(pointer):
                continue
            rendered = as_plain_json(tree)
            if renderer.redacted or renderer.truncated:
                self._mark_unknown(pointer, "redacted" if renderer.redacted else "partial")
                continue
            edited.update(rendered)
            self._types |= {"/edited" + inner: kind for inner, kind in renderer.types.items()}

    def close(self) -> int:
        """Return about how many characters of the earlier state the call may repeat."""
        return _MAX_CHARACTERS_PER_CALL - self._characters_left

    def finish(self, settings: Settings, find_in_state: Callable[[str], str | None]) -> None:
        """Complete the entry when the step ends. `CallRecords.as_json` describes the arguments."""
        redactor, arguments = settings.redactor, self._entry["arguments"]
        if redactor.secrets != self._secrets_in_arguments:
            renderer = Renderer(redactor)
            self._entry["arguments"] = renderer.hide_copies(arguments)
            self.is_redacted |= renderer.redacted
            if renderer.redacted and has_long_secret(redactor, arguments):
                self._entry["has_hidden_text"] = True
            for name, value in self._entry.get("edited", {}).items():
                if renderer.hide_copies(value) != value:
                    self._entry["edited"][name] = None
                    self._mark_unknown("/edited" + pointer_step(name), "redacted")
        answer = self._unredacted_answer
        if answer and answer != self._entry["returned"] and (pointer := find_in_state(answer)):
            self._entry["returned_at"] = pointer
        if len(self._entry.get("yielded", ())) > 1:
            self._pack_yielded_items()

    def _pack_yielded_items(self) -> None:
        items = self._entry["yielded"]
        types = {at: name for at, name in self._types.items() if at.startswith("/yielded/")}
        packed, has_secret = pack_yielded(items, types, self._settings.redactor)
        if has_secret or len(items) > _MAX_UNPACKED_ITEMS:
            self._entry["yielded"] = packed
            self._types = {at: name for at, name in self._types.items() if at not in types}
        if has_secret:
            self.is_redacted = True
            self._mark_unknown("/yielded/0", "redacted")

    def as_entry(self) -> dict[str, Any]:
        """Return a new dict that holds the call as JSON data."""
        entry = dict(self._entry)
        varying = self._watch.varying_attributes if self._watch else ()
        if varying and type((entry["arguments"] or {}).get("self")) is dict:
            attributes = entry["arguments"]["self"].items()
            stable = {name: value for name, value in attributes if name not in varying}
            entry["arguments"] = entry["arguments"] | {"self": stable}
            entry["varying"] = sorted(varying)
        if self._types:
            entry["types"] = grouped(self._types)
        return entry

    def _render_arguments(self, arguments: dict[str, Any]) -> Any:
        """Return the arguments as redacted JSON data, or None if they cannot be recorded."""
        if not self._check_room("/arguments"):
            return None
        types: Types = {}
        arguments = with_receiver_described(arguments, types)
        renderer = Renderer(self._settings.redactor)
        tree = renderer.render(without_excluded(self._settings, arguments))
        if renderer.truncated:
            # Something could not be shown, such as a plain object or a class. Describe it.
            arguments = describe_non_data(arguments, types)
            renderer = Renderer(self._settings.redactor)
            tree = renderer.render(without_excluded(self._settings, arguments))
        self._characters_left -= renderer.characters
        if not self._check_room("/arguments"):
            return None
        rendered = as_plain_json(tree)
        self.is_redacted |= renderer.redacted
        for pointer, name in argument_types(types | renderer.types, rendered).items():
            self._types["/arguments" + pointer] = name
        if renderer.has_hidden_container:
            self._entry["has_hidden_container"] = True
        # An argument is only compared, and `[REDACTED]` matches any secret. So it is unknown only
        # if the user's own `redact` function has rewritten it. An answer must be exact.
        if renderer.rewritten:
            self._mark_unknown("/arguments", "redacted")
        elif renderer.truncated:
            self._mark_unknown("/arguments", "partial")
        return rendered

    def _render_answer(self, answer: Any, pointer: str) -> Any:
        """Return the answer for `pointer` in the entry, or None if it cannot be recorded."""
        if not self._check_room(pointer):
            return None
        # `allow_paths` and `exclude` see the answer at `/return`, as on the span of the call.
        renderer = Renderer(self._settings.redactor, view=self._view_answer)
        tree = renderer.render(without_excluded(self._settings, {"return": answer}))
        self._characters_left -= renderer.characters
        if not self._check_room(pointer):
            return None
        rendered = as_plain_json(tree)["return"]
        self.is_redacted |= renderer.redacted
        for inner_pointer, name in renderer.types.items():
            self._types[pointer + inner_pointer.removeprefix("/return")] = name
        has_unknown_type = any(name.startswith(UNKNOWN) for name in renderer.types.values())
        if renderer.redacted:
            self._mark_unknown(pointer, "redacted")
        elif renderer.truncated and not has_unknown_type:
            # A part is not shown, and no unknown type says which. That leaves a private field.
            self._mark_unknown(pointer, "private")
        return rendered

    def _check_room(self, pointer: str) -> bool:
        """Return whether the record can take more. If not, mark the part at `pointer` unknown."""
        if self._characters_left > 0:
            return True
        self._mark_unknown(pointer, "keys only" if self._settings.keys_only else "large")
        return False

    def _mark_unknown(self, pointer: str, reason: str) -> None:
        self._types[pointer] = f"{UNKNOWN} {reason}"

    def _view_answer(self, value: Any) -> Any:
        """Return a value as spans show it, but keep long bytes whole unless they hold a secret.

        Elsewhere, long bytes become a `Summary` of their length and their checksum.

        No checkpoint holds an answer, so a replay can only get it from this record. The bytes are
        searched in decoded form, because their escapes might disguise a secret.
        """
        shown = view(value)
        if not isinstance(value, bytes | bytearray) or type(shown) is not Summary:
            return shown
        in_full = view_in_full(value)
        if type(in_full) is Summary:  # The bytes are too long even for this record.
            return shown
        text = bytes(value).decode(errors="replace")
        has_secret = self._settings.redactor.scrub(text) != text
        return shown if has_secret else in_full


def _current_task_or_thread() -> object:
    asyncio = sys.modules.get("asyncio")
    loop = asyncio and asyncio._get_running_loop()
    return (asyncio and loop and asyncio.current_task(loop)) or threading.current_thread()


def _is_plain_json(value: Any, depth: int = 6) -> bool:
    """Return whether `value` is JSON data with at most `depth` levels of containers."""
    if type(value) is dict and depth:
        return all(
            type(key) is str and _is_plain_json(item, depth - 1) for key, item in value.items()
        )
    if type(value) is list and depth:
        return all(_is_plain_json(item, depth - 1) for item in value)
    return type(value) in _SCALARS


class CallRecords:
    """The external calls of one step, in the order in which they began."""

    def __init__(self) -> None:
        self._calls: list[CallRecord | HttpCallRecord] = []
        self._lock = threading.Lock()
        self._end_counter = itertools.count()
        self._end_positions: dict[CallRecord | HttpCallRecord, int] = {}
        self._beginnings: list[tuple[int, object]] = []
        """Each call has here how many others had ended when it began, and its task or thread."""

    def begin(self, settings: Settings, function: str, arguments: Arguments) -> CallRecord:
        """Add a call of `function`, and return its record."""
        call = CallRecord(settings, function, arguments)
        self.add(call)
        return call

    def add(self, call: CallRecord | HttpCallRecord) -> int:
        """Add a call that is just beginning, and return its position among the calls."""
        with self._lock:
            self._beginnings.append((len(self._end_positions), _current_task_or_thread()))
            self._calls.append(call)
            return len(self._calls) - 1

    def close(self) -> int:
        """Settle the calls when their step ends, and return about how much they may repeat.

        A thread that outlives the step may still add a call. It is left out of the record.
        """
        self._closed_calls = list(self._calls)
        return sum(call.close() for call in self._closed_calls)

    def function_calls(self) -> list[CallRecord]:
        """Return the calls of marked functions. Call `close` first."""
        return [call for call in self._closed_calls if isinstance(call, CallRecord)]

    def end(self, call: CallRecord | HttpCallRecord) -> None:
        """Note that a call has ended. Concurrent calls may end in any order."""
        self._end_positions[call] = next(self._end_counter)

    @property
    def is_redacted(self) -> bool:
        """Whether something in any of the calls is hidden."""
        return any(call.is_redacted for call in self._calls)

    def as_json(
        self,
        settings: Settings,
        state_index: references.StateIndex,
        find_in_state: Callable[[str], str | None],
    ) -> dict[str, Any]:
        """Return the value of the `burr.calls` attribute. Call `close` first.

        Its checksum covers the calls without references. A reader expands the references, and can
        then tell whether anything was lost on the way.

        Args:
            settings: The rules for redaction, which know all that the step has shown to be secret.
            state_index: The values of the state that the record may refer to.
            find_in_state: Returns the pointer at which the step put a text into the state, if any.
                A replay can read a redacted answer from that place in a checkpoint.
        """
        calls = self._closed_calls
        for call in calls:
            call.finish(settings, find_in_state)
        entries = [call.as_entry() for call in calls]
        task_numbers: dict[object, int] = {}
        for entry, (ended_count, task) in zip(entries, self._beginnings, strict=False):
            entry["began"] = ended_count
            task_number = task_numbers.setdefault(task, len(task_numbers))
            if task_number:
                entry["task"] = task_number
        end_positions = [self._end_positions.get(call, len(calls)) for call in calls]
        if end_positions != sorted(end_positions):
            for entry, position in zip(entries, end_positions, strict=True):
                entry["ended"] = position
        return references.as_record(entries, state_index)
