"""Erasing from PostgreSQL, and from the files that the real Collector is writing."""

import json
import threading
import uuid
from datetime import datetime, timezone

import httpx
import psycopg
import pytest

from burr_core.persistence.postgres import PostgreSQLPersister
from burr_otel.erasure import erase
from burr_otel.reading import TraceError
from burr_otel.setup.file_exporter import encode
from tests.e2e.conftest import command_line
from tests.e2e.servers import eventually
from tests.e2e.test_saved_files import exporting
from tests.erasure.shop import Shop, all_spans, files_with


@pytest.fixture(params=[False, True], ids=["plain", "compact"])
def shop(request, postgres, tmp_path):
    table = f"erase_{uuid.uuid4().hex}"
    with PostgreSQLPersister(postgres.conninfo, table, compact=request.param) as store:
        store.initialize()
        yield Shop(tmp_path / "burr-traces.jsonl", store)


def test_postgres_loses_a_user_and_then_the_idle_apps(shop, postgres, tmp_path):
    shop.turn("amy-key", "amy-app", "amy-text", lambda: shop.turn(None, "amy-helper", "amy-text"))
    shop.turn("bob-key", "bob-app", "bob-text")
    since = datetime.now(timezone.utc)
    shop.turn("eve-key", "eve-app", "eve-text")
    shop.write()
    shop.turn("eve-key", "copy", "", fork_from_app_id="amy-app", fork_from_partition_key="amy-key")
    common = "erase", "--yes", "--db", postgres.conninfo, "--table", shop.store.table_name

    erased = command_line(tmp_path, *common, "--partition", "amy-key", check=False)
    assert erased.returncode == 3 and "The fork 'copy' is kept" in erased.stderr
    assert {app_id for _, app_id in shop.stored()} == {"bob-app", "eve-app", "copy"}
    command_line(tmp_path, *common, "--idle-since", since.isoformat())
    assert {app_id for _, app_id in shop.stored()} == {"eve-app", "copy"}
    assert files_with("amy-", tmp_path) == files_with("bob-", tmp_path) == []
    assert len(all_spans(shop.traces)) == 4


def test_a_role_that_may_not_delete_changes_nothing(shop, postgres):
    shop.turn("amy-key", "amy-app", "amy-text")
    shop.rate("amy-app", "amy-comment")
    shop.write()
    before, table = shop.traces.read_bytes(), shop.store.table_name
    with psycopg.connect(postgres.conninfo, autocommit=True) as owner:
        owner.execute(f"CREATE ROLE {table} LOGIN IN ROLE pg_read_all_data")
    reader = postgres.conninfo.replace("user=burr", f"user={table}")
    with pytest.raises(TraceError, match="permission denied"):
        erase(shop.traces, partition_key="amy-key", db=reader, table=table)
    assert shop.traces.read_bytes() == before


@pytest.mark.parametrize("options", [{}, {"append": True}, {"rotation": {"max_megabytes": 1}}])
def test_the_collector_goes_on_writing_meanwhile(tmp_path, jaeger, options):
    (logs := tmp_path / "logs").mkdir()
    path = logs / "traces.json"
    shop, kept, is_erased = Shop(path, None), set(), threading.Event()

    def send(*users):
        for user in users:
            shop.turn(f"{user}-key", uuid.uuid4().hex, f"{user}-text " * 500, stored=False)
        spans = shop.take_spans()
        for span in spans[4 * users.count("amy") :]:
            kept.add((f"{span.context.trace_id:032x}", f"{span.context.span_id:016x}"))
        client.post("/v1/traces", json=encode(spans)).raise_for_status()

    def keep_sending():
        while not is_erased.wait(0.02):
            send("bob")

    with exporting(tmp_path, jaeger, own={"path": str(path), **options}) as collector:
        url = collector.variables("http/protobuf")["OTEL_EXPORTER_OTLP_ENDPOINT"]
        with httpx.Client(base_url=url) as client:
            for _ in range(60):
                send("amy", "bob")
            send("last")
            eventually(lambda: files_with("last-text", logs))
            sent_before = len(kept)
            sender = threading.Thread(target=keep_sending)
            sender.start()
            try:
                command_line(tmp_path, "erase", "--partition", "amy-key", "--traces", path, "--yes")
            finally:
                is_erased.set()
                sender.join()
            send("bob")

    assert len(kept) > sent_before + 4 and all_spans(path) == kept
    assert files_with("amy-", logs) == []
    assert (len(list(logs.iterdir())) > 1) == ("rotation" in options)
    for file in logs.iterdir():
        assert all("resourceSpans" in json.loads(line) for line in file.read_text().splitlines())
