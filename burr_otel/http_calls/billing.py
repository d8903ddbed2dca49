"""Reads what decides the cost of a model's answer, apart from its four main token counts.

Recording does not use the price list, which is optional and slow to import. So an answer's further
counts, such as its audio tokens, are kept in the API's own format for the price list to read later.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from typing import Any

_USUAL_TIERS = "default", "standard", "auto", "on_demand", "unspecified"
_TIERS_BY_TRAFFIC_TYPE = {"ON_DEMAND_FLEX": "flex", "ON_DEMAND_PRIORITY": "priority"}
_GEMINI_BILLED_PER_PROMPT = "gemini-1", "gemini-2"
# The usage comes from a server, so these limits keep an odd one from filling the step's span.
_MAX_ENTRIES = 16
_MAX_KEY_LENGTH = 48
_MAX_DEPTH = 2
_MAX_NUMBER = 10**15


def billing_in(
    answers: list[dict[str, Any]], usage: dict[str, Any], known_places: Collection[str]
) -> dict[str, Any]:
    """Return the keys of an item of `burr.model_calls` that only serve to work out its cost.

    Args:
        answers: The answer as the only item, or those events of its stream that may have counts.
        usage: The answer's usage, as the API gives it.
        known_places: The places in `usage`, as dotted paths, that need not be kept.
    """
    found: dict[str, Any] = {}
    if details := _further_counts(usage, known_places):
        found["details"] = details
    if tier := _service_tier(answers, usage):
        found["service_tier"] = tier
    if usage.get("speed") == "fast":
        found["speed"] = "fast"
    cost = usage.get("cost")
    # With the user's own key for a provider, a router's cost is only its fee.
    if type(cost) in (int, float) and cost and 0 < cost <= _MAX_NUMBER and not usage.get("is_byok"):
        found["cost"] = cost
    for answer in answers:
        found |= _openai_searches(answer) | _gemini_searches(answer)
    return found


def _further_counts(
    counts: dict[str, Any], known_places: Collection[str], path: tuple[str, ...] = ()
) -> dict[str, Any]:
    """Return a copy of `counts` with only the numbers above 0 that are not at a known place."""
    kept: dict[str, Any] = {}
    for key, value in counts.items():
        if len(kept) == _MAX_ENTRIES:
            break
        place = (*path, key)
        if not key.isidentifier() or len(key) > _MAX_KEY_LENGTH or ".".join(place) in known_places:
            continue
        if _is_count(value):
            kept[key] = value
        elif type(value) is dict and len(place) < _MAX_DEPTH:
            if inner := _further_counts(value, known_places, place):
                kept[key] = inner
        elif not path and (modalities := _modalities(value)):
            kept[key] = modalities
    return kept


def _modalities(items: Any) -> list[dict[str, Any]]:
    """Return Gemini's counts for audio, images and so on. Text is whatever they leave over."""
    kept = []
    for item in _objects_in(items)[:_MAX_ENTRIES]:
        modality, count = item.get("modality"), item.get("tokenCount")
        if type(modality) is str and modality != "TEXT" and _is_count(count):
            kept.append({"modality": modality, "tokenCount": count})
    return kept


def _service_tier(answers: list[dict[str, Any]], usage: dict[str, Any]) -> str | None:
    tier = usage.get("service_tier") or usage.get("serviceTier")
    tier = tier or _TIERS_BY_TRAFFIC_TYPE.get(str(usage.get("trafficType")))
    for answer in answers:  # A stream's last event names the tier that was really used.
        tier = answer.get("service_tier") or tier
    if type(tier) is str and tier.lower() not in _USUAL_TIERS:
        return tier.lower()
    return None


def _openai_searches(answer: dict[str, Any]) -> dict[str, int]:
    """Count the searches that the Responses API ran. Its usage does not have them."""
    searches: Counter[str] = Counter()
    for item in _objects_in(answer.get("output")):
        action = item.get("action")
        if item.get("type") == "file_search_call":
            searches["storage_searches"] += 1
        elif item.get("type") == "web_search_call":
            only_reads_a_page = type(action) is dict and action.get("type", "search") != "search"
            if not only_reads_a_page:
                searches["web_searches"] += 1
    return dict(searches)


def _gemini_searches(answer: dict[str, Any]) -> dict[str, int]:
    """Count the searches that Gemini bills: each query, or before Gemini 3 each prompt."""
    queries: set[str] = set()
    for candidate in _objects_in(answer.get("candidates")):
        grounding = candidate.get("groundingMetadata")
        if type(grounding) is dict and type(grounding.get("webSearchQueries")) is list:
            queries.update(str(query) for query in grounding["webSearchQueries"] if query)
    if not queries:
        return {}
    if str(answer.get("modelVersion")).startswith(_GEMINI_BILLED_PER_PROMPT):
        return {"web_searches": 1}
    return {"web_searches": len(queries)}


def _objects_in(items: Any) -> list[dict[str, Any]]:
    if type(items) is not list:
        return []
    return [item for item in items if type(item) is dict]


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 < value <= _MAX_NUMBER
