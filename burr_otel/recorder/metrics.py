"""The histograms of how long runs and steps take.

Their labels, from `TracedApp.metric_labels`, never hold an app id or a value from the state.
"""

from __future__ import annotations

from opentelemetry import metrics

from burr_otel import names

_BUCKET_SECONDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


class Instruments:
    """The three histograms of one meter provider, or of the global one if `provider` is None."""

    def __init__(self, provider: metrics.MeterProvider | None) -> None:
        meter = metrics.get_meter(names.SCOPE, meter_provider=provider)

        def create_histogram(name: str, description: str) -> metrics.Histogram:
            return meter.create_histogram(
                name, "s", description, explicit_bucket_boundaries_advisory=_BUCKET_SECONDS
            )

        self.run_duration = create_histogram(
            "burr.run.duration", "How long a call such as run() took"
        )
        self.step_duration = create_histogram(
            "burr.step.duration", "How long a step took, with its checkpoint"
        )
        self.time_to_first_item = create_histogram(
            "burr.stream.time_to_first_item", "The wait for a first item"
        )


_global_instruments: Instruments | None = None


def get_instruments(provider: metrics.MeterProvider | None) -> Instruments:
    """Return new histograms for `provider`, or the shared ones of the global provider for None.

    Sharing avoids a memory leak in a program that creates a hook for each request: until a global
    provider is set, OpenTelemetry keeps every meter that was ever created.
    """
    global _global_instruments
    if provider is not None:
        return Instruments(provider)
    if _global_instruments is None:
        _global_instruments = Instruments(None)
    return _global_instruments
