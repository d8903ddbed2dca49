"""Samples whole conversations."""

from __future__ import annotations

import hashlib
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace.sampling import (
    Decision,
    ParentBased,
    Sampler,
    SamplingResult,
    TraceIdRatioBased,
)

from burr_otel import names
from burr_otel.recorder.open_span import innermost_open_span


class LineageSampler(Sampler):
    """Keeps or drops a conversation with all its resumes, forks and children, in any process.

    It decides at each run span, by a hash of the family's root app id, even against the decision
    of a request span above it. A run within a step, and any other span, follows its parent.
    Spans with no parent go to `others`, which by default keeps the same ratio.
    """

    def __init__(self, ratio: float, others: Sampler | None = None) -> None:
        if not (isinstance(ratio, int | float) and 0 <= ratio <= 1):
            raise ValueError(f"ratio must be a number from 0 to 1, not {ratio!r}.")
        self.ratio = ratio
        self._others = ParentBased(others or TraceIdRatioBased(ratio))

    def keeps(self, root_app_id: str) -> bool:
        digest = hashlib.sha256(root_app_id.encode(errors="backslashreplace")).digest()
        return int.from_bytes(digest[:8], "big") < self.ratio * 2**64

    def should_sample(
        self,
        parent_context: Context | None,
        trace_id: int,
        name: str,
        kind: Any = None,
        attributes: Any = None,
        links: Any = None,
        trace_state: Any = None,
    ) -> SamplingResult:
        if (
            names.METHOD not in (attributes or ())
            or innermost_open_span(parent_context) is not None
        ):
            return self._others.should_sample(
                parent_context, trace_id, name, kind, attributes, links
            )
        state = trace.get_current_span(parent_context).get_span_context().trace_state
        if self.keeps(attributes.get(names.SPAWN_ROOT) or attributes[names.LINEAGE_ROOT]):
            return SamplingResult(Decision.RECORD_AND_SAMPLE, attributes, state)
        return SamplingResult(Decision.DROP, None, state)

    def get_description(self) -> str:
        return f"LineageSampler{{{self.ratio}}}"


def from_argument(argument: str | None) -> LineageSampler:
    """The sampler `burr_lineage`. The SDK calls this with `OTEL_TRACES_SAMPLER_ARG`."""
    try:
        return LineageSampler(float(argument or 1))
    except ValueError:
        raise ValueError(
            f"OTEL_TRACES_SAMPLER_ARG must be a number from 0 to 1, not {argument!r}."
        ) from None
