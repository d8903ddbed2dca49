"""The command says what it would remove, asks, and reports what it did."""

import contextlib
import io
import sqlite3
import sys

import pytest

from burr_core.persistence import SQLitePersister
from burr_otel.analysis.archive import IndexedArchive
from tests.erasure.shop import all_spans, files_with, line_of
from tests.support import free_port

AMY = "erase", "--partition", "amy-key", "--db", "state.db"


@pytest.fixture(autouse=True)
def two_users(shop):
    shop.traces.write_bytes(line_of(shop.two_users()))


@pytest.mark.parametrize("reply", ["", "\n", "n\n", "yesterday\n"])
def test_anything_but_yes_changes_nothing(shop, ask, cache, monkeypatch, reply):
    ask("runs")
    before = shop.traces.read_bytes()
    monkeypatch.setattr(sys, "stdin", io.StringIO(reply))
    answer = ask(*AMY)
    assert answer.status == 1 and "Erase? [y/N]" in answer.err
    assert answer.out.splitlines() == [
        "This erases 1 app:",
        "  amy-app in partition amy-key",
        "It removes:",
        "  11 spans from burr-traces.jsonl",
        "  the checkpoints of 1 app",
        "  this account's indexes, which the next command builds again",
        "Nothing was erased. Answer y, or pass --yes.",
    ]
    assert shop.traces.read_bytes() == before and len(shop.stored()) == 2
    assert files_with("amy-", cache)


@pytest.mark.parametrize("reply", ["y\n", "YES\r\n", "y"])
def test_a_yes_erases_and_a_second_run_finds_nothing(shop, ask, tmp_path, monkeypatch, reply):
    monkeypatch.setattr(sys, "stdin", io.StringIO(reply))
    answer = ask(*AMY, "--json")
    assert answer.status == 0 and "This erases 1 app" in answer.err
    assert answer.data == {
        "done": True,
        "apps": [{"partition_key": "amy-key", "app_id": "amy-app", "in_database": True}],
        "shared_apps": [],
        "files": [{"path": "burr-traces.jsonl", "spans": 11}],
        "warnings": [],
        "gaps": [],
    }
    assert files_with("amy-", tmp_path) == []
    again = ask(*AMY)
    assert (again.status, again.out, again.err) == (0, "Found nothing to erase.\n", "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--partition", ""], "The partition key is empty"),
        (["--partition", " "], "The partition key is empty"),
        (["--partition", "amy-key\r"], "Did you mean 'amy-key'?"),
        (["--partition", "amy-key", "--app", ""], "The app id is empty"),
        (["--idle-since", "2200-01-01"], "is in the future"),
        (["--app", "amy-app", "--db", "missing.db"], "there is no such file"),
        (["--app", "amy-app", "--db", "state.db", "--table", "other"], "has no table 'other'"),
        (["--app", "amy-app", "--db", "state.db", "--traces", "missing"], "No such file"),
        (["--app", "amy-app", "--traces", "-"], "standard input, since it is not a regular file"),
    ],
)
def test_a_mistake_changes_nothing(shop, ask, arguments, message):
    answer = ask("erase", "--yes", *arguments)
    assert answer.status == 1 and message in answer.err
    assert len(all_spans(shop.traces)) == 21 and len(shop.stored()) == 2


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["--idle-since", ""],
        ["--idle-since", "7d", "--partition", "amy-key"],
        ["--partition", "amy-key", "--partition", "bob-key"],
    ],
)
def test_it_takes_exactly_one_request(ask, arguments):
    with pytest.raises(SystemExit, match="2"):
        ask("erase", "--yes", *arguments)


def test_a_database_needs_no_trace_file(shop, ask, tmp_path):
    shop.traces.unlink()
    assert "No such file" in ask("erase", "--partition", "amy-key").err
    assert ask(*AMY, "--yes").status == 0
    assert files_with("amy-", tmp_path) == [] and shop.stored() == {("bob-key", "bob-app")}


def test_jaeger_cannot_delete(shop, ask, cache, tmp_path):
    ask("runs")
    shop.traces.unlink()
    assert files_with("amy-", cache)
    answer = ask(*AMY, "--yes", "--jaeger", f"http://me:password@127.0.0.1:{free_port()}")
    assert answer.status == 3 and "The erasure is incomplete" in answer.out
    assert "Jaeger cannot delete" in answer.err and "password" not in answer.err
    assert files_with("amy-", tmp_path, cache.parent) == []


def test_every_index_loses_the_user_while_a_viewer_is_open(shop, ask, cache, tmp_path):
    ask("runs", "--traces", tmp_path)
    with contextlib.closing(IndexedArchive([shop.traces], lambda *progress: None)) as viewer:
        viewer.refresh()
        assert len({name[:32] for name in files_with("amy-", cache)}) == 2
        assert ask(*AMY, "--yes").status == 0
        assert files_with("amy-", cache) == []
        assert viewer.refresh()
        assert not viewer.history((None, "amy-app")).apps
        assert files_with("bob-", cache) and files_with("amy-", cache) == []


def test_a_reader_that_keeps_the_deleted_rows_alive_is_named(shop, ask, tmp_path, monkeypatch):
    def without_waiting(path, table):
        return SQLitePersister(path, table, connect_kwargs={"timeout": 0})

    monkeypatch.setattr("burr_otel.reading.checkpoints.SQLitePersister", without_waiting)
    with contextlib.closing(sqlite3.connect("state.db")) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM burr_state").fetchall()
        answer = ask(*AMY, "--yes")
        assert answer.status == 3 and "Another program is reading state.db" in answer.err
    assert ask(*AMY, "--yes").status == 0
    assert files_with("amy-", tmp_path) == []


def test_an_id_cannot_control_the_terminal(shop, ask):
    shop.turn("eve-key", "\x1b[2J[red]", "text")
    answer = ask("erase", "--partition", "eve-key", "--db", "state.db", "--yes")
    assert "[red] in partition eve-key" in answer.out and "\x1b" not in answer.out


def test_a_large_database_is_vacuumed_only_on_request(shop, ask, monkeypatch):
    def free_pages():
        with contextlib.closing(sqlite3.connect("state.db")) as connection:
            return connection.execute("PRAGMA freelist_count").fetchone()[0]

    with contextlib.closing(sqlite3.connect("state.db")) as connection:
        connection.executescript("CREATE TABLE t AS SELECT zeroblob(99999); DROP TABLE t")
    monkeypatch.setattr("burr_otel.erasure.database.MAX_BYTES_TO_VACUUM_UNASKED", 1000)
    answer = ask(*AMY, "--yes")
    assert answer.status == 3 and "--vacuum" in answer.err
    assert len(shop.stored()) == 1 and free_pages() > 0
    assert ask(*AMY, "--yes", "--vacuum").status == 0 and free_pages() == 0


def test_a_missing_traces_file_is_never_passed_over_in_silence(shop, ask, monkeypatch):
    rotated = shop.traces.rename(f"{shop.traces}.1")
    assert ask(*AMY, "--yes").status == 0 and files_with("amy-", rotated) == []
    rotated.unlink()
    assert "No trace file is searched" in ask(*AMY, "--yes").err
    monkeypatch.setenv("BURR_OTEL_TRACES_FILE", "misspelt")
    answer = ask(*AMY, "--yes")
    assert answer.status == 1 and "misspelt" in answer.err


def test_the_plan_says_that_checkpoints_stay_without_a_database(ask):
    assert "pass --db in the same run" in ask("erase", "--partition", "amy-key", "--yes").out
