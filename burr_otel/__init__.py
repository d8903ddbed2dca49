"""OpenTelemetry tracing for stateful agents: each step is a span that carries the state's diff.

Call `configure()` to choose where spans go. Then add an `OTelHook` to an application, or call
`BurrInstrumentor().instrument()` to trace every application in the process. `feedback()` attaches
a rating to a conversation afterwards.
"""

from burr_otel.feedback_api import feedback, feedback_log_processor
from burr_otel.hook import OTelHook
from burr_otel.instrumentor import BurrInstrumentor
from burr_otel.processor import StepAttributesProcessor
from burr_otel.sampler import LineageSampler
from burr_otel.setup.configure import configure

__all__ = [
    "BurrInstrumentor",
    "LineageSampler",
    "OTelHook",
    "StepAttributesProcessor",
    "configure",
    "feedback",
    "feedback_log_processor",
]
