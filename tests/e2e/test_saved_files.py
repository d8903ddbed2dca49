"""Files as the real Collector and the real Jaeger write them."""

import json
import sys

import httpx
import pytest

from tests.e2e.conftest import command_line, send_demo, wait_for
from tests.e2e.servers import Collector
from tests.support import run, spans_in

TIMED = (
    *("started", "last_active", "seconds", "slowest_turn_seconds"),
    *("p50_seconds", "p95_seconds", "max_seconds", "total_seconds"),
)


def exporting(folder, jaeger, **exporters):
    """A Collector that also has these file exporters."""
    named = {f"file/{name}": options for name, options in exporters.items()}
    pipelines = {"traces": {"exporters": ["otlp_http/jaeger", *named]}}
    config = {"exporters": named, "service": {"pipelines": pipelines}}
    (folder / "more.yaml").write_text(json.dumps(config))
    return Collector(folder, jaeger, "--config", folder / "more.yaml")


def answers(folder, traces, *questions, without=()):
    def shown(question):
        done = command_line(folder, *question.split(), "--json", "--traces", traces, check=False)
        assert done.returncode in (0, 3) and "warning" not in done.stderr, done.stderr
        return json.loads(
            done.stdout, object_hook=lambda d: {k: v for k, v in d.items() if k not in without}
        )

    return list(map(shown, questions))


def downloaded(url, sent):
    """What "Download JSON" saves of each trace."""
    pages = [httpx.get(f"{url}/api/traces/{id}") for id in {span["traceId"] for span in sent}]
    found = [trace for page in pages if page.is_success for trace in page.json()["data"]]
    return sum(len(trace["spans"]) for trace in found) == len(sent) and {"data": found}


def test_a_fleet_in_rotated_files_and_downloaded_from_jaeger(tmp_path, jaeger):
    (logs := tmp_path / "logs").mkdir()
    rotating = {"path": str(logs / "traces.json"), "rotation": {"max_megabytes": 1}}
    with exporting(tmp_path, jaeger, rotating=rotating) as collector:
        fleet = [sys.executable, "-m", "examples.reference", "--conversations", 6]
        run(fleet, tmp_path, OTEL_BSP_MAX_EXPORT_BATCH_SIZE=40, **collector.variables())
        wait_for(jaeger, sent := spans_in(own := tmp_path / "fleet" / "traces.jsonl"))
    questions = "runs", "stats", "show c000", "state c001-fork-fork", "diff c001 c001-fork"
    assert len(list(logs.iterdir())) > 2
    assert answers(tmp_path, logs, *questions) == answers(tmp_path, own, *questions)
    assert answers(tmp_path, logs / "traces.json", "runs") == answers(tmp_path, own, "runs")

    # Jaeger keeps microseconds.
    (tmp_path / "download.json").write_text(json.dumps(downloaded(jaeger.url, sent), indent=4))
    command_line(tmp_path, "export", "c001", "--traces", "download.json", "-o", "c001.json")
    expected = answers(tmp_path, own, *questions, without=TIMED)
    assert answers(tmp_path, "download.json", *questions, without=TIMED) == expected
    assert answers(tmp_path, "c001.json", *questions[3:], without=TIMED) == expected[3:]


@pytest.mark.parametrize(
    ("options", "named"),
    [({"format": "proto"}, "protobuf"), ({"compression": "zstd"}, "zstd")],
    ids=["proto", "zstd"],
)
def test_a_collectors_other_formats_are_named(tmp_path, jaeger, options, named):
    with exporting(tmp_path, jaeger, other={"path": str(tmp_path / "x"), **options}) as collector:
        send_demo(tmp_path, jaeger, **collector.variables())
    refused = command_line(tmp_path, "runs", "--traces", "x", check=False)
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1) and named in refused.stderr
