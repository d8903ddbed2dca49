"""The codecs of numbers, texts, bytes, paths, addresses and other single values."""

from __future__ import annotations

import ast
import base64
import ipaddress
import pathlib
import re
import zlib
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID

from burr_core.serde.codec import Codec, Convert, CopyLevel, Shape
from burr_core.serde.codecs.simple import SimpleCodec, text_codec
from burr_core.serde.placeholders import OPAQUE, Summary

_MAX_BYTES_SHOWN = 256
_MAX_BYTES_SHOWN_IN_FULL = 32 * 1024  # Their text, up to five times as long, must fit in a step.
_MAX_BYTES_CHECKSUMMED = 1024 * 1024


class ConstantCodec(Codec):
    """The codec of None, True and False, which JSON has as they are."""

    shape = Shape.SCALAR

    def handles(self, cls: type) -> bool:
        return cls is type(None) or cls is bool

    def show(self, value: Any) -> Any:
        return value


def show_bytes(value: Any, longest: int = _MAX_BYTES_SHOWN) -> Any:
    """Return bytes as a Python literal, or as their length and checksum if they are too long."""
    if len(value) <= longest:
        return repr(bytes(value))
    if len(value) > _MAX_BYTES_CHECKSUMMED:
        return OPAQUE
    return Summary(f"<{len(value)} bytes, crc32 {zlib.crc32(value):08x}>")


class BytesCodec(SimpleCodec):
    """The codec of `bytes` or of `bytearray`."""

    def __init__(self, cls: type[bytes] | type[bytearray]) -> None:
        super().__init__(
            cls,
            to_stored=lambda data: base64.b64encode(data).decode(),
            from_stored=lambda text: cls(base64.b64decode(text)),
            to_shown=show_bytes,
            from_shown=lambda text: cls(ast.literal_eval(text)),
        )

    def is_copied(self, cls: type, level: CopyLevel) -> bool:
        return cls is bytearray

    def copy(self, value: Any, copy_item: Convert) -> Any:
        return value.copy()

    def show_in_full(self, value: Any) -> Any:
        return show_bytes(value, _MAX_BYTES_SHOWN_IN_FULL)


def _range_from_text(text: str) -> range:
    return range(*map(int, re.findall(r"-?\d+", text)))


def _path_codecs() -> list[SimpleCodec]:
    local_path = text_codec(type(pathlib.Path()), pathlib.Path)
    local_path.kinds += ("PosixPath", "WindowsPath")  # A trace may come from the other system.
    return [local_path, text_codec(pathlib.PurePosixPath), text_codec(pathlib.PureWindowsPath)]


CODECS = [
    ConstantCodec(),
    # JSON holds most texts, integers and floats as they are. These three codecs store the rest:
    # texts with surrogate pairs, integers of thousands of digits, and NaN and infinity.
    SimpleCodec(
        str,
        to_stored=lambda text: text.encode(errors="surrogatepass"),
        from_stored=lambda data: data.decode(errors="surrogatepass"),
        to_shown=str.__str__,
        from_shown=str,
    ),
    SimpleCodec(
        int,
        to_stored=hex,
        from_stored=lambda text: int(text, 16),
        to_shown=int.__int__,
        from_shown=int,
    ),
    SimpleCodec(
        float, to_stored=repr, from_stored=float, to_shown=float.__float__, from_shown=float
    ),
    BytesCodec(bytes),
    BytesCodec(bytearray),
    SimpleCodec(
        complex,
        to_stored=lambda number: [number.real, number.imag],
        from_stored=lambda parts: complex(*parts),
        to_shown=str,
        from_shown=complex,
        is_stored_form_readable=False,
    ),
    SimpleCodec(
        Fraction,
        to_stored=lambda number: [number.numerator, number.denominator],
        from_stored=lambda parts: Fraction(*parts),
        to_shown=str,
        from_shown=Fraction,
        is_stored_form_readable=False,
    ),
    SimpleCodec(
        range,
        to_stored=lambda numbers: [numbers.start, numbers.stop, numbers.step],
        from_stored=lambda parts: range(*parts),
        to_shown=str,
        from_shown=_range_from_text,
    ),
    SimpleCodec(
        re.Pattern,
        to_stored=lambda pattern: [pattern.pattern, int(pattern.flags)],
        from_stored=lambda parts: re.compile(*parts),
        to_shown=lambda pattern: {"pattern": pattern.pattern, "flags": int(pattern.flags)},
        from_shown=lambda parts: re.compile(parts["pattern"], parts["flags"]),
        prefers_serializer=True,
    ),
    text_codec(Decimal),
    text_codec(UUID),
    *_path_codecs(),
    text_codec(ipaddress.IPv4Address),
    text_codec(ipaddress.IPv4Network),
    text_codec(ipaddress.IPv4Interface),
    text_codec(ipaddress.IPv6Address),
    text_codec(ipaddress.IPv6Network),
    text_codec(ipaddress.IPv6Interface),
]
