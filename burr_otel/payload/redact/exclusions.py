"""Replaces each value that the `exclude` setting names with a marker.

The marker gives the value's length and checksum, so a diff still shows when the value changes.
This happens before any diff is made, so that excluded values count toward no size limit.
"""

from __future__ import annotations

import contextlib
import zlib
from array import array
from fnmatch import fnmatchcase
from typing import Any

from burr_core.serde.placeholders import MAX_NODES
from burr_core.state.mirror import has_text_keys
from burr_otel.notation import markers
from burr_otel.notation.text import pointer_step
from burr_otel.payload.redact.renderer import Renderer
from burr_otel.payload.redact.settings import Settings
from burr_otel.payload.redact.size_markers import size_marker_for
from burr_otel.payload.secrets.containers import conceal, is_concealed
from burr_otel.payload.view.objects import view

_Pattern = tuple[str, ...]
"""The steps of a pointer in `exclude` that remain to be matched. A step may hold wildcards."""


def without_excluded(settings: Settings, value: Any, secrets: list[Any] | None = None) -> Any:
    """Return `value` with a marker in place of each excluded value inside it.

    Only the containers that lead to an excluded value are copied. Everything else is shared.

    Args:
        settings: The settings whose `excluded` pointers apply.
        value: The value at which the pointers start, such as a state.
        secrets: A list to which the secrets among the excluded values, or inside them, are added.
            The caller can then remove them from other texts, such as an error's message.
    """
    if not settings.excluded:
        return value
    if secrets is None:
        secrets = []
    return _replace_matches(settings, value, list(settings.excluded), False, secrets)


def _replace_matches(
    settings: Settings, value: Any, patterns: list[_Pattern], is_secret: bool, secrets: list[Any]
) -> Any:
    if () in patterns:  # All the steps of a pattern have matched, so this value is excluded.
        if is_secret:  # A short secret could be guessed from its checksum, so it gets none.
            secrets.append(value)
            return markers.EXCLUDED
        return _marker(settings, value, secrets)
    is_plain = type(value) is list or (type(value) is dict and has_text_keys(value))
    viewed = value if is_plain else view(value)
    if type(viewed) not in (list, dict) or len(viewed) > MAX_NODES:
        return value
    redactor = settings.redactor
    # In {"name": "password", "value": ...} the name may be excluded, so the secret is marked first.
    concealed = conceal(redactor.grade, viewed)
    copy, has_changed = concealed.copy(), False
    keys = viewed if type(viewed) is dict else range(len(viewed))
    for key in keys:
        step = pointer_step(str(key))[1:]
        inner_patterns = [pattern[1:] for pattern in patterns if fnmatchcase(step, pattern[0])]
        if inner_patterns:
            is_secret = is_concealed(copy[key]) or redactor.is_secret(str(key))
            copy[key] = _replace_matches(settings, copy[key], inner_patterns, is_secret, secrets)
            has_changed |= copy[key] is not concealed[key]
    return copy if has_changed else value


def _marker(settings: Settings, value: Any, secrets: list[Any]) -> str:
    """Return the marker for an excluded value, and add the secrets inside it to `secrets`."""
    # The marker is made again at every step, so embeddings and images skip the rendering.
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        is_vector = type(value) in (list, tuple) and value and type(value[0]) is float
        data = memoryview(array("d", value) if is_vector else value)
        if data.format != "O":  # An array of objects holds only their addresses.
            crc = zlib.crc32(data if data.c_contiguous else data.tobytes())
            length = data.nbytes // data.itemsize
            return markers.size_marker(length, "items", f"{crc:08x}", is_excluded=True)
    renderer = Renderer(settings.redactor)
    renderer.secrets = secrets
    tree = renderer.render(value)
    if renderer.truncated and type(tree) is str:
        # The value is only described, and the checksum of its description would never change.
        return f"<excluded: {tree.strip('<>')}>"
    return size_marker_for(tree, is_excluded=True)
