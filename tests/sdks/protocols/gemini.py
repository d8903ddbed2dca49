"""Gemini's generateContent, streamGenerateContent, embedContent and batchEmbedContents."""

from tests.sdks.protocols.common import Event, letters, vector
from tests.sdks.replies import Usage, tokens, usage_of


def error(failure):
    statuses = {429: "RESOURCE_EXHAUSTED", 500: "INTERNAL"}
    status = statuses.get(failure.status, "INVALID_ARGUMENT")
    return {"error": {"code": failure.status, "message": failure.message, "status": status}}


def answer(request, reply):
    model, _, method = request.path.rpartition("/")[2].partition(":")
    body = request.json
    # The embedding methods report no tokens.
    if method == "embedContent":
        return Usage(), {"embedding": {"values": vector(body["content"])}}
    if method == "batchEmbedContents":
        return Usage(), {"embeddings": [{"values": vector(r["content"])} for r in body["requests"]]}
    usage = usage_of([body.get("systemInstruction"), body["contents"]], reply)
    thoughts = len(tokens(reply.thinking))
    counts = {"promptTokenCount": usage.input_tokens, "candidatesTokenCount": usage.output_tokens}
    if thoughts:
        # Thoughts are paid for as output, though the API counts them apart.
        counts["thoughtsTokenCount"] = thoughts
        usage.output_tokens += thoughts
    if reply.cache_read:
        counts["cachedContentTokenCount"] = reply.cache_read
    counts["totalTokenCount"] = usage.input_tokens + usage.output_tokens
    counts |= reply.usage

    def response(parts, is_last):
        candidate = {"content": {"parts": parts, "role": "model"}, "index": 0}
        so_far = {"promptTokenCount": usage.input_tokens, "totalTokenCount": usage.input_tokens}
        if is_last:
            candidate["finishReason"] = "STOP"
        return {
            "candidates": [candidate],
            "usageMetadata": counts if is_last else so_far,
            "modelVersion": model,
            "responseId": letters(request.number, 22),
        }

    if method == "generateContent":
        return usage, response(_parts(request, reply, [reply.text]), True)
    pieces = tokens(reply.text)
    phrases = ["".join(pieces[start : start + 3]) for start in range(0, len(pieces), 3)]
    parts = _parts(request, reply, phrases)
    return usage, [
        Event(response([part], part is parts[-1]), has_text=list(part) == ["text"])
        for part in parts
    ]


def _parts(request, reply, texts):
    parts = [{"text": reply.thinking, "thought": True}] if reply.thinking else []
    parts += [{"text": text} for text in texts if text]
    calls = [{"functionCall": {"name": name, "args": args}} for name, args in reply.tools]
    if calls:
        calls[0]["thoughtSignature"] = f"Cp{letters(request.number, 202)}"
    return parts + calls
