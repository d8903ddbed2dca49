"""OpenAI's embeddings, as floats or as base64."""

import base64
import struct

from tests.sdks.protocols.common import openai_error, vector
from tests.sdks.replies import Reply, usage_of

error = openai_error


def answer(request, reply):
    body = request.json
    texts = body["input"] if isinstance(body["input"], list) else [body["input"]]
    usage = usage_of(texts, Reply())
    data = []
    for index, text in enumerate(texts):
        numbers = vector(text, body.get("dimensions") or 8)
        if body.get("encoding_format") == "base64":
            numbers = base64.b64encode(struct.pack(f"<{len(numbers)}f", *numbers)).decode()
        data.append({"object": "embedding", "index": index, "embedding": numbers})
    counts = {"prompt_tokens": usage.input_tokens, "total_tokens": usage.input_tokens}
    return usage, {"object": "list", "data": data, "model": body["model"], "usage": counts}
