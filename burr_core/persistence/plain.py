"""Encodes the state for a row of the plain table, which holds the whole state as one JSON text."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from burr_core import serde
from burr_core.errors import SerdeError
from burr_core.persistence.compact import dumps
from burr_core.state import State
from burr_core.state.frozen import FrozenValues, dropped_items

EncodedValues = dict[str, tuple[Any, str]]
"""The frozen values of the last state that was encoded, each with its JSON text, by key."""


def encode_state(
    state: State[Any], frozen: FrozenValues, encoded: EncodedValues, serde_kwargs: Mapping[str, Any]
) -> str:
    """Return the JSON text of a serialized state.

    Args:
        state: The state to encode.
        frozen: Its frozen values.
        encoded: The texts to reuse for the values that are unchanged, and for the old items of a
            list that has grown. This function updates it.
        serde_kwargs: The keywords to pass to serializers.

    Raises:
        SerdeError: A value cannot be stored.
    """
    earlier = encoded.copy()
    encoded.clear()
    parts: list[str] = []
    for key, value in (state.get_all() | dict(frozen)).items():
        text = None
        if key in frozen and key in earlier:
            text = _reuse_text(*earlier[key], value, serde_kwargs)
        if text is None:
            text = dumps(serde.serialize_field(key, value, **serde_kwargs))
        if key in frozen:
            encoded[key] = value, text
        parts += ["," if parts else "", dumps(key), ":", text]
    return "".join(["{", *parts, "}"])


def _reuse_text(
    old_value: Any, old_text: str, value: Any, serde_kwargs: Mapping[str, Any]
) -> str | None:
    """Return the text of a frozen value from that of an earlier one, or None if they differ."""
    if old_value is value:
        return old_text
    dropped = dropped_items(old_value, value)
    if dropped is not None and not dropped.length and 0 < len(old_value) < len(value):
        # If a new item cannot be stored, encoding the whole list gives an error with its path.
        with contextlib.suppress(SerdeError, RecursionError):
            new_items = dumps(serde.serialize(value[len(old_value) :], **serde_kwargs))
            return f"{old_text[:-1]},{new_items[1:]}"
    return None
