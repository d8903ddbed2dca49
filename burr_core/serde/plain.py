"""Turns stored values into plain JSON, for people to read where the classes are not at hand."""

from __future__ import annotations

import contextlib
from typing import Any

from burr_core.serde.codec import KEY
from burr_core.serde.fields import without_verbatim_tag
from burr_core.serde.lookup import codec_for_tag


def as_plain(data: Any) -> Any:
    """Return stored data without its tags, so that a model is an object and a tuple is a list.

    What a user's own serializer wrote stays as it is.
    """
    data = without_verbatim_tag(data)
    if type(data) is list:
        return [as_plain(item) for item in data]
    if type(data) is not dict:
        return data
    codec = None
    if type(data.get(KEY)) is str:
        with contextlib.suppress(ImportError):  # The value's library need not be installed here.
            codec = codec_for_tag(data[KEY])
    if codec is not None:
        return codec.plain(data, as_plain)
    return {key: as_plain(item) for key, item in data.items()}
