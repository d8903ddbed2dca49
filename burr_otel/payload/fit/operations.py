"""Renders one change to the state as one operation of a JSON Patch (RFC 6902).

Beyond the standard `op`, `path` and `value`, an operation shows the `old` value, and has flags such
as `redacted`. It can be written in three forms:

- The full form has the whole new value. It goes on the step's span if it fits there.
- The preview has truncated values, and goes on the span otherwise.
- The continued form then follows on child spans. It has no old value. If a long text was edited,
  it has only the splices, which are the edited places.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from burr_core.serde.placeholders import MAX_NODES
from burr_core.serde.type_names import DEFAULT, PRIVATE, TypeName
from burr_core.state.changes import Change, Path
from burr_core.state.mirror import Viewed
from burr_otel.notation.markers import HIDDEN
from burr_otel.notation.splices import Splice, describe_splices, find_splices
from burr_otel.notation.text import checksum, pointer_step, size
from burr_otel.notation.types import Types
from burr_otel.payload.fit.allowance import FittedValue
from burr_otel.payload.fit.previews import Shortener
from burr_otel.payload.redact.redactor import Redactor
from burr_otel.payload.redact.renderer import LongText, Renderer, as_plain_json
from burr_otel.payload.redact.settings import Settings
from burr_otel.payload.redact.size_markers import size_marker_for

Json = dict[str, Any]

_SHORTEST_EDITED_TEXT = 200  # A person can spot the change in a shorter text without help.
_LONGEST_EDITED_TEXT = 1 << 20  # Finding the edit means redacting both texts whole.
_EDIT_CHARACTERS_SHOWN = 200


class _RenderedPath(NamedTuple):
    pointer: str
    """The path as a JSON pointer. It ends at the first secret name, if there is one."""
    secret_depth: int
    """The number of steps up to and including that secret name, or 0 if there is none."""
    redacted: bool
    truncated: bool


@functools.lru_cache(maxsize=1024)
def _render_path(redactor: Redactor, path: Path) -> _RenderedPath:
    renderer, pointer = Renderer(redactor), ""
    for depth, step in enumerate(path, 1):
        pointer += f"/{step}" if isinstance(step, int) else pointer_step(renderer.render_key(step))
        if type(step) is str and redactor.is_secret(step) and not redactor.is_allowed(pointer):
            return _RenderedPath(pointer, depth, renderer.redacted, renderer.truncated)
    return _RenderedPath(pointer, 0, renderer.redacted, renderer.truncated)


def _should_resend_whole(old_size: int, new_size: int, max_step_bytes: int) -> bool:
    """Return whether a text that shrank should be exported whole, and not as splices.

    The old text may have been dropped for its size, and then a reader could not apply splices.
    """
    room = max_step_bytes * 7 // 8  # The rest goes to the preview and to the spans themselves.
    return new_size <= room and (old_size > room or old_size >= 2 * new_size)


def _type_change(old: Any, old_renderer: Renderer, new: Any, new_renderer: Renderer) -> Json | None:
    """Return the names of both types if they differ, and the two rendered values do not show it."""
    old_class, new_class = (str if type(tree) is LongText else type(tree) for tree in (old, new))
    if old_class is not new_class or old is HIDDEN or new is HIDDEN:
        return None
    plain = TypeName(new_class.__name__)
    old_name, new_name = old_renderer.own_type or plain, new_renderer.own_type or plain
    if {old_name, new_name} & {PRIVATE, TypeName(DEFAULT)}:
        return None
    if old_name.short != new_name.short:
        return {"old_type": old_name.short, "type": new_name.short}
    if old_name.detail != new_name.detail and old == new:  # An example is an array's dtype.
        return {
            "old_type": f"{old_name.short}({old_name.detail})",
            "type": f"{new_name.short}({new_name.detail})",
        }
    return None


class Operation:
    """One change. It is rendered at once, because its values are valid only until the next diff."""

    value: Any = None
    """The rendered new value."""
    types: Types | None = None
    """The types in the new value that JSON cannot express."""
    characters: int
    """The approximate length of the pointer, the new value and the old value."""
    new_characters: int
    """The approximate length of the pointer and the new value."""
    _new_renderer: Renderer | None = None
    """This is None if only keys are exported."""
    _old_renderer: Renderer | None = None
    """This is None if there is no old value to show."""
    _splices: list[Splice] | None = None
    _type_change: Json | None = None
    _is_sent_as_splices = False

    def __init__(self, settings: Settings, change: Change) -> None:
        op, self.path, _, new, old = change
        redactor = settings.redactor
        pointer, secret_depth, is_path_redacted, is_path_truncated = _render_path(
            redactor, self.path
        )
        if 0 < secret_depth < len(self.path):
            # The change is inside a secret, which was exported as one marker with no parts.
            op, new, old = "replace", HIDDEN, HIDDEN
        self._op, self.pointer = op, pointer
        self.new_characters = self.characters = len(pointer)
        if settings.keys_only:
            return

        self._new_renderer = renderer = Renderer(redactor, MAX_NODES)
        renderer.redacted, renderer.truncated = is_path_redacted, is_path_truncated
        if op != "remove":
            self.value = renderer.hide(new) if secret_depth else renderer.render(new, pointer)
            self.new_characters = self.characters = len(pointer) + renderer.characters
            self.types = renderer.types
        if op == "add" or not self.path:
            return

        self._old_renderer = old_renderer = Renderer(redactor, settings.max_bytes)
        self._old = old_renderer.hide(old) if secret_depth else old_renderer.render(old, pointer)
        self.characters += old_renderer.characters
        if op == "replace" and (type(new) is Viewed or type(old) is Viewed):
            self._type_change = _type_change(self._old, old_renderer, self.value, renderer)
        if old_renderer.characters >= _SHORTEST_EDITED_TEXT:
            self._look_for_text_edit(old, new, settings.max_step_bytes)

    def _look_for_text_edit(self, old: Any, new: Any, max_step_bytes: int) -> None:
        """Set `_splices` if both values are texts that differ in only a few places."""
        raw_texts = [value.mirror if type(value) is Viewed else value for value in (old, new)]
        if any(type(text) is not str or len(text) > _LONGEST_EDITED_TEXT for text in raw_texts):
            return
        # The splices must come from the redacted texts. Redacting is slow, so the raw ones are
        # compared first.
        if find_splices(*raw_texts) is None:
            return
        before, after = as_plain_json(self._old), as_plain_json(self.value)
        if type(before) is str and type(after) is str:
            self._splices = find_splices(before, after)
        if self._splices is not None:
            is_resent = _should_resend_whole(size(before), size(after), max_step_bytes)
            self._is_sent_as_splices = not is_resent

    @property
    def is_text_edit(self) -> bool:
        """Whether the operation changes a few places in a long text."""
        return self._splices is not None

    def is_redacted(self) -> bool:
        """Return whether anything is hidden in the path, the new value or the old value."""
        new, old = self._new_renderer, self._old_renderer
        return new is None or new.redacted or (old is not None and old.redacted)

    def is_truncated(self) -> bool:
        """Return whether rendering left out a part of the path, the new value or the old value."""
        new, old = self._new_renderer, self._old_renderer
        return new is not None and (new.truncated or (old is not None and old.truncated))

    @property
    def exact_scalar(self) -> Any:
        """The new value of a top-level key, or None if it is a long text or is not exact."""
        new = self._new_renderer
        if len(self.path) != 1 or new is None or new.redacted or new.truncated:
            return None
        return None if type(self.value) is LongText else self.value

    def full_form(self, shorten_old: Shortener | None = None) -> Json:
        """Return the operation with its whole new value. `shorten_old` truncates the old one."""
        value = self.value
        if self._new_renderer is not None and self._new_renderer.has_long_text:
            value = as_plain_json(value)
        form = self._base_form(self.pointer, value)
        if self._old_renderer is not None:
            form["old"] = (shorten_old or as_plain_json)(self._old)
        return form if self._splices is None else self._with_described_edit(form, shorten_old)

    def preview(self, shorten: Shortener) -> Json:
        """Return the operation with its values, and any very long key in its path, truncated."""
        old = None if self._old_renderer is None else shorten(self._old)
        truncations_before = shorten.truncations  # A truncated old value does not set the flag.
        pointer = "/".join(map(shorten.key, self.pointer.split("/")))
        value = shorten(self.value)
        form = self._base_form(pointer, value, shorten.truncations > truncations_before)
        if self._old_renderer is not None:
            form["old"] = old
        return form if self._splices is None else self._with_described_edit(form, shorten)

    def tree_to_continue(self) -> Any:
        """Return what the continued form must carry: the new value, or the splices that make it."""
        if self._is_sent_as_splices:
            return list(map(list, self._splices or ()))
        return self.value

    def continued_form(self, fitted: FittedValue) -> Json:
        """Return the continued form. `fitted` is `tree_to_continue()` after any dropping."""
        data, has_dropped_parts = fitted
        if not has_dropped_parts:
            form = self._base_form(self.pointer, data)
            if self._is_sent_as_splices:
                form["splices"] = form.pop("value")
                form["crc32"] = checksum([as_plain_json(self.value)])
            return form
        if self._is_sent_as_splices:  # Some of the splices are of no use without the others.
            data = size_marker_for(as_plain_json(self.value))
        form = self._base_form(self.pointer, data, is_truncated=True)
        if not (self._new_renderer and self._new_renderer.truncated):
            # This flag says that the value has only size markers. A reader then does not mistake
            # one of the user's texts, such as `<br>`, for the description of an object.
            form["only_gave_way"] = True
        return form

    def _base_form(self, pointer: str, value: Any, is_truncated: bool = False) -> Json:
        """Return the fields that all three forms have."""
        form: Json = {"op": self._op, "path": pointer}
        renderer = self._new_renderer
        if renderer is None:
            return form
        if self._op != "remove":
            form["value"] = value
        if self._type_change is not None:
            form |= self._type_change
        if renderer.redacted:
            form["redacted"] = True
        if renderer.rewritten:
            form["rewritten"] = True
        if is_truncated or renderer.truncated:
            form["truncated"] = True
        return form

    def _with_described_edit(self, form: Json, shorten: Shortener | None) -> Json:
        """Return `form` with the changed words put before the values, where a person sees them."""
        length = _EDIT_CHARACTERS_SHOWN
        if shorten is not None:
            length = min(2 * shorten.limits.characters, length)
        if not length:
            return form
        edit = describe_splices(as_plain_json(self._old), self._splices or [], length)
        return {"op": form["op"], "path": form["path"], "edit": edit} | form
