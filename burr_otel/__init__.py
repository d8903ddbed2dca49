"""OpenTelemetry tracing for stateful agents: each step is a span that carries the state's diff."""

from burr_otel.hook import OTelHook
from burr_otel.instrumentor import BurrInstrumentor
from burr_otel.processor import StepAttributesProcessor
from burr_otel.sampler import LineageSampler
from burr_otel.setup.configure import configure

__all__ = ["BurrInstrumentor", "LineageSampler", "OTelHook", "StepAttributesProcessor", "configure"]
