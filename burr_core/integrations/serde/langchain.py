"""The codec of LangChain's messages and documents, which are pydantic models."""

from __future__ import annotations

import copy
from typing import Any

from burr_core.integrations.serde.pydantic import ModelCodec
from burr_core.serde.codec import KEY, Convert, Options, Stored

_BASE_CLASSES = (
    "langchain_core.messages.base.BaseMessage",
    "langchain_core.documents.base.Document",
)


class LangChainCodec(ModelCodec):
    """Stores a message or a document as any other model, and also loads Apache Burr's forms."""

    tags = ("lc.model", "lc_message", "lc_document")
    kinds = ()

    def handles(self, cls: type) -> bool:
        names = (f"{base.__module__}.{base.__name__}" for base in cls.__mro__)
        return super().handles(cls) and any(name in _BASE_CLASSES for name in names)

    def store(self, value: Any, options: Options) -> Any:
        return super().store(value, options) | {KEY: "lc.model"}

    def load(self, stored: Stored, options: Options) -> Any:
        if stored[KEY] == "lc_message":
            from langchain_core.messages import messages_from_dict

            return messages_from_dict([copy.deepcopy(stored)])[0]
        if stored[KEY] == "lc_document":
            from langchain_core.documents import Document

            return Document(**copy.deepcopy(stored["kwargs"]))
        return super().load(stored, options)

    def plain(self, stored: Stored, as_plain: Convert) -> Any:
        return super().plain(stored, as_plain) if stored[KEY] == "lc.model" else stored


CODECS = [LangChainCodec()]
