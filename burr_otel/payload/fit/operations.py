"""One operation of a patch, in its three forms: whole, as a preview, and in a continuation."""

from __future__ import annotations

import functools
from typing import Any

from burr_core.serde.placeholders import MAX_NODES
from burr_core.serde.type_names import DEFAULT, PRIVATE, TypeName
from burr_core.state.diff import Change, Path
from burr_core.state.mirror import Viewed
from burr_otel.notation.markers import HIDDEN
from burr_otel.notation.splices import Splice, describe_splices, find_splices
from burr_otel.notation.text import checksum, pointer_step, size
from burr_otel.notation.types import Types
from burr_otel.payload.fit.previews import Shortener
from burr_otel.payload.redact.redactor import Redactor
from burr_otel.payload.redact.renderer import LongText, Renderer, whole
from burr_otel.payload.redact.settings import Settings
from burr_otel.payload.redact.size_markers import marker_for

Json = dict[str, Any]

_SHORTEST_EDITED_TEXT = 200  # a person finds the change in a shorter one
_LONGEST_EDITED_TEXT = 1 << 20  # finding the edit means redacting both texts whole
_EDIT_SHOWN = 200


@functools.lru_cache(maxsize=1024)
def _place(redactor: Redactor, path: Path) -> tuple[str, int, bool, bool]:
    """The pointer, how deep its first secret name is, and whether it was redacted, or cut."""
    renderer, pointer = Renderer(redactor), ""
    for depth, step in enumerate(path, 1):
        pointer += f"/{step}" if isinstance(step, int) else pointer_step(renderer.key(step))
        if type(step) is str and redactor.is_secret(step) and not redactor.is_allowed(pointer):
            return pointer, depth, renderer.redacted, renderer.truncated
    return pointer, 0, renderer.redacted, renderer.truncated


def _is_fresh_start(old_size: int, new_size: int, allowance: int) -> bool:
    """Whether a text that shrank should go whole, since the old one may have given way."""
    room = allowance * 7 // 8  # the rest goes to the preview and the spans themselves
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
        names = (f"{name.short}({name.detail})" for name in (old_name, new_name))
        return dict(zip(("old_type", "type"), names, strict=True))
    return None


class Operation:
    """A change, rendered at once, since the mirror that it points into will move on."""

    _new: Renderer | None = None
    _old: Renderer | None = None
    _splices: list[Splice] | None = None
    _type_change: Json | None = None
    _is_sent_as_splices = False
    value: Any = None
    types: Types | None = None

    def __init__(self, settings: Settings, change: Change) -> None:
        op, self.path, _, new, old = change
        redactor = settings.redactor
        pointer, secret_at, is_hidden, is_cut = _place(redactor, self.path)
        if 0 < secret_at < len(self.path):  # it went out as one marker, with nothing to point into
            op, new, old = "replace", HIDDEN, HIDDEN
        self._op, self.pointer = op, pointer
        self.new_characters = self.characters = len(pointer)
        if settings.keys_only:
            return
        self._new = renderer = Renderer(redactor, MAX_NODES)
        renderer.redacted, renderer.truncated = is_hidden, is_cut
        if op != "remove":
            self.value = renderer.hidden(new) if secret_at else renderer.render(new, pointer)
            self.new_characters = self.characters = self.characters + renderer.characters
            self.types = renderer.types
        if op != "add" and self.path:
            self._old = renderer = Renderer(redactor, settings.max_bytes)
            self._was = renderer.hidden(old) if secret_at else renderer.render(old, pointer)
            self.characters += renderer.characters
            if op == "replace" and (type(new) is Viewed or type(old) is Viewed):
                self._type_change = _type_change(self._was, self._old, self.value, self._new)
            if renderer.characters >= _SHORTEST_EDITED_TEXT:
                self._splices = self._find_edit(new, old)
            if self._splices is not None:
                sizes = size(whole(self._was)), size(whole(self.value))
                self._is_sent_as_splices = not _is_fresh_start(*sizes, settings.max_step_bytes)

    def _find_edit(self, new: Any, old: Any) -> list[Splice] | None:
        """The splices between the redacted texts, if the raw ones show that it is worth it."""
        raw = [text.mirror if type(text) is Viewed else text for text in (old, new)]
        if any(type(text) is not str or len(text) > _LONGEST_EDITED_TEXT for text in raw):
            return None
        if find_splices(*raw) is None:
            return None
        before, after = whole(self._was), whole(self.value)
        return find_splices(before, after) if type(before) is type(after) is str else None

    @property
    def is_edit(self) -> bool:
        """Whether it changes a few places in a long text."""
        return self._splices is not None

    def has_hidden(self) -> bool:
        """Whether any of it is redacted, the old value included."""
        new, old = self._new, self._old
        return new is None or new.redacted or (old is not None and old.redacted)

    def has_missing(self) -> bool:
        """Whether any of it is only described, the old value included."""
        new, old = self._new, self._old
        return new is not None and (new.truncated or (old is not None and old.truncated))

    @property
    def exact_scalar(self) -> Any:
        """The new value of a top-level key, if it is short and nothing in it is changed."""
        new = self._new
        if len(self.path) != 1 or new is None or new.redacted or new.truncated:
            return None
        return None if type(self.value) is LongText else self.value

    def whole(self, shorten_old: Shortener | None = None) -> Json:
        """With all of its new value."""
        has_long_text = self._new is not None and self._new.has_long_text
        form = self._form(self.pointer, whole(self.value) if has_long_text else self.value)
        if self._old is not None:
            form["old"] = (shorten_old or whole)(self._was)
        return form if self._splices is None else self._with_edit(form, shorten_old)

    def preview(self, shorten: Shortener) -> Json:
        """With its values, and any very long key in its pointer, shortened."""
        old = None if self._old is None else shorten(self._was)
        cuts_before = shorten.cuts_made
        pointer = "/".join(map(shorten.key, self.pointer.split("/")))
        value = shorten(self.value)
        form = self._form(pointer, value, is_cut=shorten.cuts_made > cuts_before)
        if self._old is not None:
            form["old"] = old
        return form if self._splices is None else self._with_edit(form, shorten)

    def to_continue(self) -> Any:
        """What a continuation has to carry: the new value, or the splices that lead to it."""
        return list(map(list, self._splices or ())) if self._is_sent_as_splices else self.value

    def continued(self, carried: Any, gave_way: bool) -> Json:
        """`carried` is what `to_continue` gave, as far as there was room for it."""
        if gave_way:
            value = marker_for(whole(self.value)) if self._is_sent_as_splices else carried
            form = self._form(self.pointer, value, is_cut=True)
            # So that a reader takes no text of the user's, such as `<br>`, for a marker.
            return form if self._new and self._new.truncated else form | {"only_gave_way": True}
        form = self._form(self.pointer, carried)
        if self._is_sent_as_splices:
            form |= {"splices": form.pop("value"), "crc32": checksum([whole(self.value)])}
        return form

    def _form(self, pointer: str, value: Any, is_cut: bool = False) -> Json:
        form: Json = {"op": self._op, "path": pointer}
        new = self._new
        if new is None:
            return form
        if self._op != "remove":
            form["value"] = value
        if self._type_change is not None:
            form |= self._type_change
        if new.redacted:
            form["redacted"] = True
        if new.rewritten:
            form["rewritten"] = True
        if is_cut or new.truncated:
            form["truncated"] = True
        return form

    def _with_edit(self, form: Json, shorten: Shortener | None) -> Json:
        """The words that changed go first, where a person will see them."""
        length = _EDIT_SHOWN if shorten is None else min(2 * shorten.cut.characters, _EDIT_SHOWN)
        if not length:
            return form
        edit = describe_splices(whole(self._was), self._splices or [], length)
        return {"op": form["op"], "path": form["path"], "edit": edit} | form
