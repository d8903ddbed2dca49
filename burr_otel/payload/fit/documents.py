"""A value other than the state, as one attribute: inputs, a result, a graph or a logged value."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from burr_core.serde.placeholders import MAX_NODES
from burr_core.serde.type_names import UNKNOWN
from burr_otel.notation import markers
from burr_otel.notation.text import dumps, pointer_step, size
from burr_otel.notation.types import Types
from burr_otel.payload.fit.allowance import within
from burr_otel.payload.fit.budget import NUMBER_SIZE
from burr_otel.payload.fit.previews import Shortener, best_cut
from burr_otel.payload.redact.exclusions import without_excluded
from burr_otel.payload.redact.redactor import NoRedactor
from burr_otel.payload.redact.renderer import LongText, Renderer, as_attribute, whole
from burr_otel.payload.redact.settings import Settings
from burr_otel.payload.redact.state_follower import user_values

_NOTHING_HIDDEN = NoRedactor()


class Document:
    """A value rendered now, since it may be edited later, and cut when the room is known.

    One with a `name` is a logged attribute. It stays bare if it is a scalar, and is not continued.
    """

    omitted = 0
    is_cut = False

    def __init__(self, settings: Settings, value: Any, name: str | None = None) -> None:
        self.can_continue = name is None
        self.secrets: list[Any] = []
        is_read_whole = self.can_continue and settings.max_step_bytes > 0
        renderer = Renderer(settings.redactor, MAX_NODES if is_read_whole else settings.max_bytes)
        self._renderer, renderer.secrets = renderer, self.secrets
        if name is None:
            self.tree = renderer.render(without_excluded(settings, value, self.secrets))
        else:
            value = without_excluded(settings, {name: value}, self.secrets)[name]
            self.tree = renderer.named(name, value, pointer_step(name))
        self._measure(settings)

    def hide_copies(self, settings: Settings) -> None:
        """Hide also the secrets that these settings have come to know since it was rendered."""
        self._renderer.redactor = settings.redactor
        self.tree = self._renderer.hide_copies(self.tree)
        self._measure(settings)

    def _measure(self, settings: Settings) -> None:
        renderer = self._renderer
        self.value: Any = None
        self.size = self.least_size = renderer.characters
        if self.size <= settings.max_bytes:
            self.value = self._form(whole(self.tree) if renderer.has_long_text else self.tree)
            self.size = size(self.value) if isinstance(self.value, str) else NUMBER_SIZE
            self.least_size = self.size

    @property
    def redacted(self) -> bool:
        """Whether something in it is hidden."""
        return self._renderer.redacted

    @property
    def truncated(self) -> bool:
        """Whether something in it is missing."""
        return self.is_cut or self._renderer.truncated

    def types(self) -> Types:
        """Return the types in the value. If it cannot be rebuilt, its own type is unknown."""
        renderer = self._renderer
        found = renderer.types
        if renderer.redactor.functions:
            whole(self.tree)  # so that the user's function has seen it all
        if renderer.rewritten:
            return {"": f"{UNKNOWN} redacted"}
        is_told = any(name.startswith(UNKNOWN) for name in found.values())
        return {"": f"{UNKNOWN} private"} if renderer.truncated and not is_told else found

    def shorten(self, room: int) -> None:
        """Keep only a preview, however much room its span has."""
        if self.size > room:
            self.cut_to(room, 2 * room)
            self.size = self.least_size = size(self.value or "")

    def _form(self, tree: Any) -> Any:
        bare = None if self.can_continue else as_attribute(tree)
        return dumps(tree) if bare is None else bare

    def cut_to(self, aim: int, room: int) -> None:
        """Make `value` a preview of about `aim` bytes, or None if nothing fits in `room`."""
        cut = best_cut(lambda shorten: str(self._form(shorten(self.tree))), aim, room)
        self.value, self.is_cut = None, True
        if cut is not None:
            shorten = Shortener(cut, room)
            self.value, self.is_cut = self._form(shorten(self.tree)), shorten.cuts_made > 0

    def continuation(self, room: int) -> str | None:
        """The whole text, but for what must give way. None if nothing fits."""
        trees = [self._to_continue()]
        return within(trees, [0], lambda values: dumps(values[0][0]), room, self.least_size)

    def _to_continue(self) -> Any:
        return self.tree


@functools.lru_cache(maxsize=64)
def _hiding_nothing(settings: Settings) -> Settings:
    return replace(settings, redactor=_NOTHING_HIDDEN, excluded=())


class Verbatim(Document):
    """Plain JSON that is redacted already, or that holds no values."""

    def __init__(self, settings: Settings, value: Any, is_redacted: bool = False) -> None:
        super().__init__(_hiding_nothing(settings), value)
        self._renderer.redacted = is_redacted


class Result(Document):
    """An action's result. Many repeat the state, and a history would be sent anew at each step."""

    def __init__(self, settings: Settings, result: Any, state: Mapping[str, Any]) -> None:
        super().__init__(settings, result)
        self._result, self._state = result, state

    def _to_continue(self) -> Any:
        if type(self._result) is not dict or type(self.tree) is not dict:
            return self.tree
        state_keys = {id(value): key for key, value in user_values(self._state).items()}
        tree = self.tree.copy()
        for key, value in self._result.items():
            if id(value) in state_keys and type(tree.get(key)) in (list, dict, LongText):
                tree[key] = markers.same_as(pointer_step(self._renderer.key(state_keys[id(value)])))
        return tree
