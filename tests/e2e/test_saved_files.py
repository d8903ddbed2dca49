"""Files as the real Collector and the real Jaeger write them."""

import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import httpx
import pytest

from tests.e2e.conftest import command_line, send_demo, wait_for
from tests.e2e.servers import Collector, eventually
from tests.support import run, run_python, spans_in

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


WORKER = """
    import sys
    import burr_core, burr_otel
    from tests.support import looping, steps

    burr_otel.configure("worker", traces_file=f"sent/{sys.argv[1]}.jsonl")
    write = burr_core.action([], ["text"])(
        lambda state: state.update(text=f"{state['__SEQUENCE_ID']:20}" * 200)
    )
    steps(looping(write, app_id=sys.argv[1], hooks=[burr_otel.OTelHook()]).build(), 80)
"""


def test_several_workers_write_to_one_folder_through_restarts_and_rotations(tmp_path):
    (tmp_path / "sent").mkdir()
    folder = tmp_path / "traces"

    def work(name, protocol):
        variables = collector.variables(protocol) | {"OTEL_BSP_MAX_EXPORT_BATCH_SIZE": 20}
        assert run_python(WORKER, tmp_path, name, **variables).stderr == ""

    def rotated_file(days_ago):
        time = datetime.now(timezone.utc) - timedelta(days=days_ago)
        path = folder / f"traces-{time:%Y-%m-%dT%H-%M-%S}.000-size.jsonl"
        path.touch()
        return path

    with Collector(tmp_path, None, COLLECTOR_FILE_MEGABYTES=1) as collector:
        assert folder.stat().st_mode & 0o007 == 0
        expired, kept = rotated_file(31), rotated_file(29)
        for how in (signal.SIGKILL, signal.SIGTERM):
            with ThreadPoolExecutor() as pool:
                names = f"{how.name}-1", f"{how.name}-2"
                list(pool.map(work, names, ("grpc", "http/protobuf")))
            collector.restart(how)
        work("last", "grpc")
        eventually(lambda: not expired.exists())
        questions = "runs", "stats", "show SIGKILL-2"
        assert answers(tmp_path, folder, *questions) == answers(tmp_path, "sent", *questions)
    assert kept.exists() and len(list(folder.iterdir())) > 3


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
