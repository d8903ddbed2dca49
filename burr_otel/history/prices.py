"""This module looks up the list price of a model call in the optional package `genai-prices`.

The package knows the rates, including those for caches, long prompts, audio and service tiers. We
only decide whose price applies, and pass on the counts. It is imported late, because that is slow.
"""

from __future__ import annotations

import contextlib
import functools
import json
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from burr_otel.reading.usage import Usage

# An unknown host may be a gateway to these providers. It may also run a model that anyone can
# download, so the prices that providers ask for such a model do not apply.
_PROVIDERS_BEHIND_GATEWAYS = "openai", "anthropic", "google"
_THEIR_OPEN_MODELS = re.compile("gpt-oss|gemma|llama|mistral|codestral|deepseek|glm", re.IGNORECASE)
_LOCAL_SERVER = re.compile("ollama|vllm|sglang|lm.?studio|llama.?cpp|llamafile", re.IGNORECASE)
# Some instrumentors name a library as the provider, which says nothing of who served the call.
_LIBRARIES = "langchain", "litellm", "llamaindex", "llama_index", "haystack", "crewai"
# These are OpenTelemetry's names for the providers that the price list names otherwise.
_PROVIDER_IDS = {
    "azure.ai.inference": "azure",
    "azure.ai.openai": "azure",
    "az.ai.inference": "azure",
    "az.ai.openai": "azure",
    "gcp.gen_ai": "google",
    "x_ai": "x-ai",
}
# For each API that a step records: the price list's provider, and the key of an answer's usage.
_API_FORMATS = {
    "openai": ("openai", "usage"),
    "anthropic": ("anthropic", "usage"),
    "gcp.gemini": ("google", "usageMetadata"),
}
_REQUIRED_BY_EXTRACTORS = "input_tokens", "output_tokens", "prompt_tokens", "completion_tokens"


def is_local_server(provider: str | None) -> bool:
    """Return whether `provider` names a program that runs models on the user's own machines."""
    return provider is not None and _LOCAL_SERVER.search(provider) is not None


def list_price(usage: Usage, called_at: datetime) -> float | None:
    """Return the price of a call in US dollars, or None if the price list does not have it."""
    import genai_prices

    main_counts = {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cache_read_tokens": usage.cache_read_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
    }
    all_counts = _further_counts(usage) | main_counts
    options: dict[str, Any] = {"genai_request_timestamp": called_at}
    if context := _price_context(usage):
        options["price_context"] = context
    for model, provider in _price_list_entries(usage):
        for counts in (all_counts, main_counts):
            try:
                price = genai_prices.calc_price(
                    genai_prices.Usage(**counts), model, provider_id=provider, **options
                )
            except LookupError:  # The provider does not have this model.
                break
            except (ValueError, TypeError):  # The counts do not add up, or the package is too old.
                continue
            return float(price.total_price)
    return None


def _price_context(usage: Usage) -> dict[str, str]:
    """Return the facts about a call by which the price list chooses among a model's rates."""
    context = {}
    if usage.service_tier == "batch":
        context["processing"] = "batch"
    elif usage.service_tier:
        context["service_tier"] = usage.service_tier
    if usage.speed:
        context["speed"] = usage.speed
    return context


def _further_counts(usage: Usage) -> dict[str, Any]:
    """Return the counts that may have a rate of their own, by the price list's names."""
    counts = dict(usage.details) | _counts_in_api_details(usage)
    # If a call has both audio and cached tokens, say, the price list must know how many are both.
    # Most sources do not tell, and then as few as possible are taken to be.
    not_cached = usage.input_tokens - usage.cache_read_tokens
    for modality in ("audio", "image", "video"):
        if count := counts.get(f"input_{modality}_tokens"):
            cached = counts.setdefault(f"cache_{modality}_read_tokens", max(count - not_cached, 0))
            not_cached -= count - cached
    return counts


def _counts_in_api_details(usage: Usage) -> dict[str, Any]:
    import genai_prices

    if usage.api_details is None or usage.provider not in _API_FORMATS:
        return {}
    provider, usage_key = _API_FORMATS[usage.provider]
    answer = {usage_key: dict.fromkeys(_REQUIRED_BY_EXTRACTORS, 0) | json.loads(usage.api_details)}
    flavors = ["chat", "responses"] if provider == "openai" else ["default"]
    counts: dict[str, Any] = {}
    for flavor in flavors:
        with contextlib.suppress(LookupError, ValueError, TypeError, AttributeError):
            extracted = genai_prices.extract_usage(answer, provider_id=provider, api_flavor=flavor)
            counts |= {unit: count for unit, count in vars(extracted.usage).items() if count}
    return counts


def _price_list_entries(usage: Usage) -> Iterator[tuple[str, str | None]]:
    """Yield each model and provider under which the price list may have a call, the best first.

    A provider of None leaves it to the price list to find one from the model's name.
    """
    provider_at_host = _provider_at(usage.host) if usage.host else None
    if provider_at_host is None and is_local_server(usage.provider):
        return
    for model in filter(None, (usage.model, usage.request_model)):
        # A router puts the provider before the model's name, as in `openai/gpt-4o`.
        prefix, _, bare_model = model.partition("/")
        if bare_model and is_local_server(prefix):
            return
        providers: list[str | None] = [provider_at_host]
        if provider_at_host is None:
            providers = _possible_providers(usage, model)
        if providers:
            yield model, providers[0]
        # Models that anyone can download have such names too, as in `openai/gpt-oss-20b`.
        if bare_model and (providers or prefix not in _PROVIDERS_BEHIND_GATEWAYS):
            yield bare_model, prefix
        for provider in providers[1:]:
            yield model, provider


def _possible_providers(usage: Usage, model: str) -> list[str | None]:
    """Return the providers that may have served `model`, for a call whose host does not tell."""
    named = (usage.provider or "").lower()
    # OpenAI's client is used with all kinds of servers, and a record names only the API's format.
    names_only_the_api = named == "openai" or (usage.host is not None and named in _API_FORMATS)
    providers: list[str | None] = []
    if not named or named in _LIBRARIES:
        if usage.host is None:
            providers.append(None)
    elif not names_only_the_api:
        providers.append(_PROVIDER_IDS.get(named, named))
    if not _THEIR_OPEN_MODELS.search(model):
        providers += _PROVIDERS_BEHIND_GATEWAYS
    return providers


@functools.lru_cache(maxsize=256)
def _provider_at(host: str) -> str | None:
    """Return the price list's id for the provider whose API is at `host`, if there is one."""
    from genai_prices.data_snapshot import get_snapshot

    try:
        return str(get_snapshot().find_provider(None, None, f"https://{host}/").id)
    except LookupError:
        return None
