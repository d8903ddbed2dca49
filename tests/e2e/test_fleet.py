"""The whole reference fleet, through a stock SDK, the real Collector and the real Jaeger."""

import pytest
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from burr_core.persistence import SQLitePersister
from burr_otel.analysis import History
from burr_otel.reading import read_file, read_jaeger
from burr_otel.replay import replay
from burr_otel.setup.file_exporter import FileExporter
from examples.reference import mock_model, releases
from examples.reference.fleet import run_fleet
from examples.reference.measure import bytes_written, states
from tests.e2e.conftest import wait_for
from tests.e2e.servers import Collector, Jaeger
from tests.fleet import assert_every_state_is_exact, async_store, finish
from tests.otel.captured import capturing, wire_sizes
from tests.support import spans_in


@pytest.mark.parametrize(
    ("longest", "conversations"), [(None, 200), (2048, 20)], ids=["default", "short attributes"]
)
def test_every_state_is_exact_from_the_file_and_from_jaeger(tmp_path, longest, conversations):
    traces = tmp_path / "traces.jsonl"
    with (
        Jaeger(tmp_path) as jaeger,
        Collector(tmp_path, jaeger) as collector,
        SQLitePersister(tmp_path / "fleet.db", compact=True) as store,
    ):
        over_grpc = OTLPSpanExporter(collector.variables()["OTEL_EXPORTER_OTLP_ENDPOINT"])
        exporters = over_grpc, FileExporter(traces)
        spans = capturing(None, *map(BatchSpanProcessor, exporters), longest=longest)
        with async_store(tmp_path / "fleet.db") as agents_store:
            finish(run_fleet(agents_store, [spans.hook()], conversations))
        spans.provider.shutdown()

        sent = spans_in(traces)
        assert len(sent) == len(spans.finished)
        wait_for(jaeger, sent)
        checkpoints = list(states(store))
        for found in (read_file(traces), read_jaeger(jaeger.url, limit=200)):
            checked, redacted = assert_every_state_is_exact(History(found), checkpoints)
            assert checked > 25 * conversations and redacted < checked / 10

        usage_before = mock_model.usage()
        review = replay(releases.current, History(found), "*", store=store)
        assert mock_model.usage() == usage_before
        assert review.counts["same"] == len(review.steps) > 25 * conversations
        assert all(step.was_run for step in review.steps)

    sizes = wire_sizes(spans.finished)
    assert max(sizes) <= 7168
    assert longest or sum(sizes) <= 3.0 * bytes_written(checkpoints)
