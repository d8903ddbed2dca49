"""Describes the arguments of an external call that are not plain data, such as an object.

A replay matches a call with its record by the arguments, and cannot trust arguments that are
marked as truncated. So a class, a function or a library's client is replaced by a stable text, and
an object of a plain class by its attributes. These count as complete.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
import logging
import sys
import sysconfig
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any
from urllib.parse import parse_qs

from burr_core.serde.attributes import data_attributes_of
from burr_core.serde.placeholders import OPAQUE, Summary, describe
from burr_core.serde.private_fields import private_fields
from burr_core.serde.type_names import TypeName
from burr_otel.notation.text import checksum, pointer_keys, pointer_step
from burr_otel.notation.types import Types
from burr_otel.payload.secrets.credentials import url_without_credentials
from burr_otel.payload.view.objects import type_name, view

SCALARS = str, int, float, bool, type(None)

_REQUEST_CLASSES = ("httpx", "Request"), ("httpx2", "Request"), ("requests", "PreparedRequest")
_MAX_DEPTH = 12
_MAX_ITEMS_TYPED_APART = 8
_IS_DEFINED_IN_C = 1 << 8  # This is `Py_TPFLAGS_IMMUTABLETYPE`, which no `class` statement sets.


def with_receiver_described(arguments: Mapping[str, Any], types: Types) -> dict[str, Any]:
    """Return `arguments` with the public scalar attributes of `self`, and the name of `cls`.

    The other attributes of `self` are mostly clients, locks and caches, which say nothing about the
    call. The class of `self` is added to `types`.
    """
    described = dict(arguments)
    if has_receiver(arguments):
        described["self"] = public_scalars(arguments["self"])
        types["/self"] = type(arguments["self"]).__name__
    if isinstance(arguments.get("cls"), type):
        described["cls"] = arguments["cls"].__name__
    return described


def has_receiver(arguments: Mapping[str, Any]) -> bool:
    """Return whether these are the arguments of a method, with its instance as `self`."""
    return type(arguments.get("self")) not in (*SCALARS, list, dict)


def public_scalars(instance: Any) -> dict[str, Any]:
    """Return the public attributes of `instance` that a span shows as one text or number."""
    cls: type = type(instance)
    private = private_fields(cls)
    return {
        name: value
        for name, value in data_attributes_of(instance).items()
        if _is_public(name) and name not in private and _is_scalar(value)
    }


def _is_public(name: object) -> bool:
    return type(name) is str and not name.startswith("_")


def _is_scalar(value: Any) -> bool:
    if type(value) in SCALARS:
        return True
    # The view of a container may be costly, and is never a scalar.
    is_container = isinstance(value, Iterable) and not isinstance(value, str)
    return not is_container and type(view(value)) in SCALARS


def describe_non_data(
    value: Any, types: Types | None, pointer: str = "", ancestors: tuple[int, ...] = ()
) -> Any:
    """Return a copy of `value` in which each object is replaced by its parts or by a text.

    An object that holds data which a span cannot show is left as it is, so that rendering still
    marks it as truncated.

    Args:
        value: The arguments of a call, or a value inside them.
        types: The table that gets the type of each object which becomes a list or a dict, if any.
        pointer: The place of `value` in the arguments.
        ancestors: The `id()` of each container that `value` lies in.
    """
    cls: Any = type(value)
    if cls in SCALARS or id(value) in ancestors or len(ancestors) >= _MAX_DEPTH:
        return value
    if issubclass(cls, type):
        return _describe_class(value)
    if inspect.isfunction(value) or inspect.ismethod(value):
        interface = [value.__doc__ or "", *inspect.signature(value).parameters]
        return f"<function {value.__name__}, crc32 {checksum(interface)}>"

    viewed = value if cls in (list, dict, Summary) else view(value)
    if viewed is OPAQUE:
        if _is_handle(cls):
            return describe(value)
        if (cls.__module__.partition(".")[0], cls.__name__) in _REQUEST_CLASSES:
            viewed = _parts_of_request(value)
        elif _has_only_public_attributes(value):
            viewed = data_attributes_of(value)
    if type(viewed) is Summary and "crc32" in viewed:
        return str.__str__(viewed)  # A plain `str` is not marked as truncated, as a `Summary` is.
    if type(viewed) not in (list, dict):
        return value

    if viewed is not value and types is not None:
        types[pointer] = str(type_name(value))
    ancestors = (*ancestors, id(value))

    def describe_item(key: Any, item: Any) -> Any:
        if type(item) in SCALARS:
            return item
        item_pointer = "" if types is None else pointer + pointer_step(str(key))
        return describe_non_data(item, types, item_pointer, ancestors)

    if type(viewed) is list:
        return [describe_item(index, item) for index, item in enumerate(viewed)]
    # A private field that is None hides nothing, so it is shown. A LangChain tool has one.
    unset = {key: None for key in private_fields(cls) if getattr(value, key, 0) is None}
    return {key: describe_item(key, item) for key, item in (viewed | unset).items()}


def _parts_of_request(request: Any) -> dict[str, Any] | None:
    """Return the method, the URL and the body of an HTTP request, but never its headers.

    The answer is None if the body is a stream, a file or not a text.
    """
    try:
        body: Any = (request.body if hasattr(request, "body") else request.content) or ""
        content_type = request.headers.get("content-type", "")
        text = body if type(body) is str else body.decode()
        parts = {"method": request.method, "url": url_without_credentials(str(request.url))}
        if content_type.startswith("multipart/"):  # Its boundary is random.
            return None
        if content_type.startswith("application/x-www-form-urlencoded"):
            fields = parse_qs(text, keep_blank_values=True).items()
            return parts | {"form": {name: "\n".join(values) for name, values in fields}}
    except Exception:
        return None
    try:
        return parts | {"json": json.loads(text)}
    except (ValueError, RecursionError):
        return parts | {"text": text}


@functools.lru_cache(maxsize=256)
def _is_handle(cls: type) -> bool:
    """Return whether `cls` is a library's client, connection or lock, which is no call's data."""
    if cls is object or issubclass(cls, logging.Logger | ModuleType):
        return True
    is_context_manager = hasattr(cls, "__enter__") or hasattr(cls, "__aenter__")
    if not is_context_manager or issubclass(cls, Iterable):  # A file is iterable, and holds data.
        return False
    path = getattr(sys.modules.get(cls.__module__), "__file__", None)
    if path is None:
        return bool(cls.__flags__ & _IS_DEFINED_IN_C)
    is_installed = "site-packages" in path or "dist-packages" in path
    return is_installed or bool(path.startswith(sysconfig.get_path("stdlib")))


def _has_only_public_attributes(value: Any) -> bool:
    """Return whether all the data of `value` is in attributes that its class makes public."""
    cls: type = type(value)
    bases = cls.__mro__[:-1]  # The last one is `object`.
    # `Generic` is defined in C from Python 3.12 on, but holds no data.
    if any(base.__flags__ & _IS_DEFINED_IN_C and base.__module__ != "typing" for base in bases):
        return False
    has_attributes = hasattr(value, "__dict__") or hasattr(cls, "__slots__")
    if not has_attributes or isinstance(value, Iterable) or private_fields(cls):
        return False
    return all(map(_is_public, data_attributes_of(value)))


def argument_types(types: Types, plain: Any) -> Types:
    """Return the table by which the types in a call's arguments are compared.

    It has the short name of each type, so a class may move to another module. The later items of a
    list share one entry, whose index is `*`, so a long history of messages adds nothing to it.

    Args:
        types: The full type names, by pointer into the arguments.
        plain: The arguments as they are shown. A pointer that they lack is left out, because it may
            lead through a key that is a secret.
    """
    names_by_pointer: dict[str, set[str]] = {}
    for pointer, name in types.items():
        part, shared_pointer = plain, ""
        with contextlib.suppress(LookupError, TypeError, ValueError):
            for key in pointer_keys(pointer):
                is_list = type(part) is list
                part = part[int(key) if is_list else key]
                is_late = is_list and int(key) >= _MAX_ITEMS_TYPED_APART
                shared_pointer += "/*" if is_late else pointer_step(key)
            names_by_pointer.setdefault(shared_pointer, set()).add(_short_name(name))
    return {pointer: " or ".join(sorted(names)) for pointer, names in names_by_pointer.items()}


@functools.lru_cache(maxsize=1024)
def _short_name(name: str) -> str:
    # A replay rebuilds an instance of a generic class without the type arguments.
    return TypeName.parse(name.partition("[")[0]).short


def describe_as_recorded(value: Any, recorded: Any) -> Any:
    """Return `value` with a description, such as `<Pattern>`, wherever `recorded` has one for it.

    The release that made the record may not have looked into every object that we can show now.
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
