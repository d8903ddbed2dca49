"""Brings the token counts of every API and instrumentor to one meaning.

In our counts, the input includes what was read from a cache or written to one, and the output
includes reasoning. Some sources leave these out, and nothing but their numbers shows it.
"""

from __future__ import annotations


def full_counts(input_tokens: int, output_tokens: int, cached: int, total: int) -> tuple[int, int]:
    """Return the input and the output tokens of a call, with those that its source left out.

    Args:
        input_tokens: The input count as the source gives it.
        output_tokens: The output count as the source gives it.
        cached: The sum of the tokens that were read from a cache and written to one.
        total: The source's own total, or 0 if it gives none.
    """
    missing = total - input_tokens - output_tokens
    if cached > input_tokens or cached == missing:
        return input_tokens + cached, output_tokens
    if missing <= 0:
        return input_tokens, output_tokens
    if not input_tokens:  # Some services give only a total for embeddings.
        return missing, output_tokens
    # xAI, and some sources for Gemini, count reasoning in the total but not in the output.
    return input_tokens, output_tokens + missing
