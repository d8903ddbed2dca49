"""LangChain's messages and documents: pydantic models whose modules LangChain loads lazily."""

from __future__ import annotations

from typing import Any

from langchain_core import messages
from langchain_core.documents import Document

from burr_core.integrations.serde.pydantic import decode_model, encode_model
from burr_core.serde.dispatch import KEY, Encoder

for _name in messages.__all__:
    getattr(messages, _name)


def _encode(value: Any, **kwargs: Any) -> dict[str, Any]:
    return encode_model(value, **kwargs) | {KEY: "lc.model"}


def encoder_for(kind: type) -> Encoder | None:
    return _encode if issubclass(kind, messages.BaseMessage | Document) else None


DECODERS = {
    "lc.model": decode_model,
    # As Apache Burr writes them.
    "lc_message": lambda stored, **kwargs: messages.messages_from_dict([stored])[0],
    "lc_document": lambda stored, **kwargs: Document(**stored["kwargs"]),
}
