"""Durations as histograms. No label holds an app id or a state value."""

from __future__ import annotations

from opentelemetry import metrics

from burr_otel import names

_SECONDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


class Instruments:
    def __init__(self, provider: metrics.MeterProvider | None) -> None:
        meter = metrics.get_meter(names.SCOPE, meter_provider=provider)

        def histogram(name: str, description: str) -> metrics.Histogram:
            return meter.create_histogram(
                name, "s", description, explicit_bucket_boundaries_advisory=_SECONDS
            )

        self.run = histogram("burr.run.duration", "How long a call such as run() took")
        self.step = histogram("burr.step.duration", "How long a step took, with its checkpoint")
        self.first_item = histogram("burr.stream.time_to_first_item", "The wait for a first item")


_shared: Instruments | None = None


def instruments(provider: metrics.MeterProvider | None) -> Instruments:
    """Hooks share the global ones: until a provider is set, the API keeps every meter made."""
    global _shared
    if provider is not None:
        return Instruments(provider)
    _shared = _shared or Instruments(None)
    return _shared
