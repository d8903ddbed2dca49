"""Puts words in the place of the arguments of an external call that are not data."""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
from collections.abc import Iterable
from typing import Any

from burr_core.serde.placeholders import OPAQUE, Summary, describe
from burr_core.serde.private_fields import private_fields
from burr_otel.notation.text import checksum
from burr_otel.payload.view.objects import view

_LEVELS = 8


def in_words(value: Any, ancestors: tuple[int, ...] = ()) -> Any:
    """Words for a class, a function, a handle such as a client, and bytes that have a checksum.

    What holds data that a span does not show is left as it is, and so is marked as truncated.
    """
    kind: Any = type(value)
    if kind in (str, int, float, bool, type(None)) or id(value) in ancestors:
        return value
    if issubclass(kind, type):
        return _class(value)
    if inspect.isfunction(value) or inspect.ismethod(value):
        told = [value.__doc__ or "", *inspect.signature(value).parameters]
        return f"<function {value.__name__}, crc32 {checksum(told)}>"
    seen = value if kind in (list, dict, Summary) else view(value)
    if len(ancestors := (*ancestors, id(value))) > _LEVELS:
        return value
    if seen is OPAQUE:
        return value if isinstance(value, Iterable) else describe(value)
    if type(seen) is list:
        return [in_words(item, ancestors) for item in seen]
    if type(seen) is dict:
        # That a private field is unset is no secret. A LangChain tool has one.
        unset = {key: None for key in private_fields(kind) if getattr(value, key, 0) is None}
        return {key: in_words(item, ancestors) for key, item in (seen | unset).items()}
    return str.__str__(seen) if type(seen) is Summary and "crc32" in seen else value


@functools.lru_cache(maxsize=256)
def _class(kind: Any) -> str:
    """A model that is passed to a client is a schema, and so a part of the prompt."""
    told = [kind.__doc__ or "", *getattr(kind, "__annotations__", ())]
    with contextlib.suppress(Exception):
        told = [json.dumps(kind.model_json_schema())]
    return f"<class {kind.__name__}, crc32 {checksum(told)}>"
