"""Finds the built-in codec for a class, for a stored tag, or for the kind in a type name.

The modules of codecs are imported on first need, so that importing the runtime imports no library.
A tag or a kind from outside can only choose among the modules that are listed here.
"""

from __future__ import annotations

import functools
import importlib
import re
from collections.abc import Iterator

from burr_core.serde.codec import Codec, OpaqueCodec

# A class gets the first codec that handles it, so the more specific modules come first.
_STANDARD_MODULES = (
    "enums",
    "exceptions",
    "subclasses",
    "records",
    "scalars",
    "times",
    "mappings",
    "containers",
    "unstorable",
)

# The module in `burr_core.integrations.serde` for the classes of each package. The library's tags
# and kinds begin with the package's name, or with one of the other prefixes below.
_MODULE_BY_PACKAGE = {
    "langchain_core": "langchain",
    "pydantic": "pydantic",
    "pandas": "pandas",
    "numpy": "numpy",
}
_PACKAGE_BY_PREFIX = {"lc": "langchain_core", "model": "pydantic"}

OPAQUE_CODEC = OpaqueCodec()


def _library_codecs(package: str) -> list[Codec]:
    module = importlib.import_module(f"burr_core.integrations.serde.{_MODULE_BY_PACKAGE[package]}")
    return list(module.CODECS)


def _standard_codecs() -> Iterator[Codec]:
    for name in _STANDARD_MODULES:
        yield from importlib.import_module(f"burr_core.serde.codecs.{name}").CODECS


def all_codecs() -> list[Codec]:
    """Return every built-in codec. This imports the libraries that they are for."""
    codecs = [codec for package in _MODULE_BY_PACKAGE for codec in _library_codecs(package)]
    return [*codecs, *_standard_codecs()]


@functools.lru_cache(maxsize=1024)
def built_in_codec(cls: type) -> Codec:
    """Return the codec for `cls`, ignoring any serializer that the user has registered."""
    packages = {base.__module__.partition(".")[0] for base in cls.__mro__}
    candidates: list[Codec] = []
    for package in _MODULE_BY_PACKAGE:
        if package in packages:
            candidates += _library_codecs(package)
    candidates += _standard_codecs()
    for codec in candidates:
        if codec.exact_class is cls:
            return codec
    return next((codec for codec in candidates if codec.handles(cls)), OPAQUE_CODEC)


def _codecs_with_prefix(tag_or_kind: str) -> list[Codec]:
    prefix = re.split("[._]", tag_or_kind)[0]
    package = _PACKAGE_BY_PREFIX.get(prefix, prefix)
    if package in _MODULE_BY_PACKAGE:
        return _library_codecs(package)
    return list(_standard_codecs())


@functools.lru_cache(maxsize=1024)
def codec_for_tag(tag: str) -> Codec | None:
    """Return the codec that loads a stored form with this tag, if there is one."""
    return next((codec for codec in _codecs_with_prefix(tag) if tag in codec.tags), None)


@functools.lru_cache(maxsize=1024)
def codec_for_kind(kind: str) -> Codec:
    """Return the codec that rebuilds values of this kind. Raise `LookupError` if none does."""
    for codec in _codecs_with_prefix(kind):
        if kind in codec.kinds:
            return codec
    raise LookupError(f"no codec rebuilds a value of the kind {kind!r}")
