"""Puts a marker in the place of each value that `exclude` names."""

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
from burr_otel.payload.redact.size_markers import marker_for
from burr_otel.payload.secrets.containers import conceal, is_concealed
from burr_otel.payload.view.objects import view


def without_excluded(settings: Settings, value: Any, secrets: list[Any] | None = None) -> Any:
    """A copy of the containers that lead to excluded values. Everything else is shared.

    This comes before any diff, so that excluded values count toward no limit. `secrets` collects
    those that are excluded, or lie in what is, for an error's text to be cleared of them.
    """
    found = [] if secrets is None else secrets

    def pruned(value: Any, patterns: list[tuple[str, ...]], is_secret: bool) -> Any:
        if () in patterns:
            if is_secret:  # a short secret could be found from its checksum
                found.append(value)
                return markers.EXCLUDED
            return _marker(settings, value, found)
        seen = value if type(value) is list or _is_plain_dict(value) else view(value)
        if type(seen) not in (list, dict) or len(seen) > MAX_NODES:
            return value
        redactor = settings.redactor
        concealed = conceal(redactor.grade, seen)  # while the names are still there
        copy, has_changed = concealed.copy(), False
        for key in seen if type(seen) is dict else range(len(seen)):
            step = pointer_step(str(key))[1:]
            if below := [rest[1:] for rest in patterns if fnmatchcase(step, rest[0])]:
                is_secret = is_concealed(copy[key]) or redactor.is_secret(str(key))
                copy[key] = pruned(copy[key], below, is_secret)
                has_changed |= copy[key] is not concealed[key]
        return copy if has_changed else value

    return pruned(value, list(settings.excluded), False) if settings.excluded else value


def _is_plain_dict(value: Any) -> bool:
    return type(value) is dict and has_text_keys(value)


def _marker(settings: Settings, value: Any, secrets: list[Any]) -> str:
    """It is made anew at every step, so embeddings and images take a quick way."""
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        is_numbers = type(value) in (list, tuple) and value and type(value[0]) is float
        data = memoryview(array("d", value) if is_numbers else value)
        if data.format != "O":  # an array of objects holds only their addresses
            crc = zlib.crc32(data if data.c_contiguous else data.tobytes())
            return markers.measured(data.nbytes // data.itemsize, "items", f"{crc:08x}", True)
    renderer = Renderer(settings.redactor)
    renderer.secrets = secrets
    tree = renderer.render(value)
    if renderer.truncated and type(tree) is str:  # only described, so a checksum would never change
        return f"<excluded: {tree.strip('<>')}>"
    return marker_for(tree, is_excluded=True)
