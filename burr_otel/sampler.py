"""A sampler that keeps or drops whole conversations, where the SDK's decide trace by trace."""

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
    """A sampler that keeps or drops an app together with its resumes, forks and sub-applications.

    All of those descend from one root app, and the decision depends only on a hash of that app's
    id. Every process that uses the same ratio therefore decides in the same way.

    The decision is made for each run's span, and it overrides the decision for any request span
    above it. A run inside a step, and every other span that has a parent, follows its parent.
    Feedback is always kept, because it does not say which root app its conversation has.

    Args:
        ratio: The fraction of conversations to keep, from 0 to 1.
        others: The sampler for spans that are not runs and have no parent, such as a web server's
            request spans. The default keeps the fraction `ratio` of them.

    Raises:
        ValueError: `ratio` is not a number from 0 to 1.
    """

    def __init__(self, ratio: float, others: Sampler | None = None) -> None:
        if not (isinstance(ratio, int | float) and 0 <= ratio <= 1):
            raise ValueError(f"ratio must be a number from 0 to 1, not {ratio!r}.")
        self.ratio = ratio
        self._others = ParentBased(others or TraceIdRatioBased(ratio))

    def keeps(self, root_app_id: str) -> bool:
        """Return whether the conversation that began with the app `root_app_id` is kept."""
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
        """Decide whether to keep a span. The SDK calls this method when a span starts."""
        if names.FEEDBACK_NAME in (attributes or ()):
            return SamplingResult(Decision.RECORD_AND_SAMPLE, attributes)
        is_run = names.METHOD in (attributes or ())
        if not is_run or innermost_open_span(parent_context) is not None:
            return self._others.should_sample(
                parent_context, trace_id, name, kind, attributes, links
            )
        parent_state = trace.get_current_span(parent_context).get_span_context().trace_state
        root_app_id = attributes.get(names.SPAWN_ROOT) or attributes[names.LINEAGE_ROOT]
        if self.keeps(root_app_id):
            return SamplingResult(Decision.RECORD_AND_SAMPLE, attributes, parent_state)
        return SamplingResult(Decision.DROP, None, parent_state)

    def get_description(self) -> str:
        """Return the sampler's name and ratio, such as `LineageSampler{0.1}`."""
        return f"LineageSampler{{{self.ratio}}}"


def from_argument(argument: str | None) -> LineageSampler:
    """Create the sampler for `OTEL_TRACES_SAMPLER=burr_lineage`. The SDK calls this entry point.

    Args:
        argument: The ratio, as the text of `OTEL_TRACES_SAMPLER_ARG`. The default is 1.

    Raises:
        ValueError: The text is not a number from 0 to 1.
    """
    try:
        return LineageSampler(float(argument or 1))
    except ValueError:
        raise ValueError(
            f"OTEL_TRACES_SAMPLER_ARG must be a number from 0 to 1, not {argument!r}."
        ) from None
