"""Describes the arguments of an external call that are not data, such as a class or a client.

A replay matches a call with its record by the arguments, and cannot trust arguments that are
marked as truncated. So these arguments are replaced by stable texts, which count as complete.
"""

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

_MAX_DEPTH = 8


def describe_non_data(value: Any, ancestors: tuple[int, ...] = ()) -> Any:
    """Return `value` with a text in place of each class, function and handle, such as a client.

    Bytes that have a checksum become a text too. An object that holds data which a span cannot
    show is left as it is, so that rendering still marks it as truncated.

    Args:
        value: The arguments of a call, or a value inside them.
        ancestors: The `id()` of each container that `value` lies in.
    """
    cls: Any = type(value)
    if cls in (str, int, float, bool, type(None)) or id(value) in ancestors:
        return value
    if issubclass(cls, type):
        return _describe_class(value)
    if inspect.isfunction(value) or inspect.ismethod(value):
        interface = [value.__doc__ or "", *inspect.signature(value).parameters]
        return f"<function {value.__name__}, crc32 {checksum(interface)}>"
    viewed = value if cls in (list, dict, Summary) else view(value)
    ancestors = (*ancestors, id(value))
    if len(ancestors) > _MAX_DEPTH:
        return value
    if viewed is OPAQUE:
        return value if isinstance(value, Iterable) else describe(value)
    if type(viewed) is list:
        return [describe_non_data(item, ancestors) for item in viewed]
    if type(viewed) is dict:
        # A private field that is None hides nothing, so it is shown. A LangChain tool has one.
        unset = {key: None for key in private_fields(cls) if getattr(value, key, 0) is None}
        return {key: describe_non_data(item, ancestors) for key, item in (viewed | unset).items()}
    if type(viewed) is Summary and "crc32" in viewed:
        return str.__str__(viewed)  # A plain `str` is not marked as truncated, as a `Summary` is.
    return value


def describe_as_recorded(value: Any, recorded: Any) -> Any:
    """Return `value` with a description, such as `<Pattern>`, wherever `recorded` has one for it.

    The release that made the record may not have had a codec for every type that has one now.
    """
    if type(recorded) is str and type(value) is not str and recorded == describe(value):
        return recorded
    viewed = value if type(value) is list else view(value)
    if type(viewed) is type(recorded) is dict:
        return {key: describe_as_recorded(item, recorded.get(key)) for key, item in viewed.items()}
    if type(viewed) is type(recorded) is list and len(viewed) == len(recorded):
        return list(map(describe_as_recorded, viewed, recorded))
    return value


@functools.lru_cache(maxsize=256)
def _describe_class(cls: Any) -> str:
    """Return the name of a class with a checksum of its schema, or of its docstring and fields.

    A pydantic model that is passed to a client is a schema, and so is a part of the prompt.
    """
    interface = [cls.__doc__ or "", *getattr(cls, "__annotations__", ())]
    with contextlib.suppress(Exception):
        interface = [json.dumps(cls.model_json_schema())]
    return f"<class {cls.__name__}, crc32 {checksum(interface)}>"
