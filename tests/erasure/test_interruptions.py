"""Other users' spans survive a kill, an append, a rotation and a second erasure at any moment."""

import contextlib
import gzip
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from burr_otel.erasure import erase, overwriting
from burr_otel.erasure.database import Database
from burr_otel.erasure.trace_files import TraceFiles
from burr_otel.setup.file_exporter import encode
from tests.erasure.shop import all_spans, files_with, line_of
from tests.erasure.test_files import FORMATS
from tests.support import environment, run_python


class Killed(BaseException):
    pass


@contextlib.contextmanager
def stopping_at(number, error=Killed):
    """Stop before or in the middle of one write, or around one rename or deletion."""
    moments = itertools.count()

    def stop_here():
        if next(moments) == number:
            raise error

    def write_in_halves(file, position, data, write=overwriting._write_at):
        half = len(data) // 2
        for start, part in ((0, data[:half]), (half, data[half:])):
            if part:
                stop_here()
                write(file, position + start, part)

    def stopping_around(function):
        def call(*arguments, **options):
            stop_here()
            function(*arguments, **options)
            stop_here()

        return call

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(overwriting, "_write_at", write_in_halves)
        patch.setattr(os, "replace", stopping_around(os.replace))
        patch.setattr(Database, "delete", stopping_around(Database.delete))
        yield


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


def stop_at_each_moment(original, check_interrupted, check_finished, **request):
    """Erase a copy of a folder again and again, each time stopping later. Return how often."""
    folder = original.with_name("copy")
    for number in itertools.count():
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(original, folder)
        db = next(folder.glob("*.db"), None)
        with contextlib.suppress(Killed), stopping_at(number):
            erase(folder, db=db, **request)
            break
        check_interrupted(folder)
        assert erase(folder, db=db, **request).gaps == []
        check_finished(folder)
    return number


@pytest.mark.parametrize("name", ["line", "BOM and CRLF", "Jaeger"])
def test_each_format_survives_a_stop_at_every_write(shop, tmp_path, name):
    shop.turn("amy-key", "amy-app", "amy-é漢")
    shop.turn("bob-key", "bob-app", "bob-é漢")
    shop.rate("amy-app", "amy-comment")
    (original := tmp_path / "original").mkdir()
    data = FORMATS[name](encode(shop.take_spans()))
    (original / "t.json").write_bytes(data)
    (reference := tmp_path / "reference.json").write_bytes(data)
    erase(reference, partition_key="amy-key")
    of_bob = all_spans(reference)

    def has_bob(folder):
        assert all_spans(folder) >= of_bob

    def has_only_bob(folder):
        assert all_spans(folder) == of_bob and files_with("amy-", folder) == []
        json.loads((folder / "t.json").read_bytes())

    assert stop_at_each_moment(original, has_bob, has_only_bob, partition_key="amy-key") > 20


@pytest.mark.parametrize("asked", [{"partition_key": "amy-key"}, {"app_id": "amy-app"}])
def test_what_is_found_only_through_other_spans_is_found_after_a_stop(shop, tmp_path, asked):
    def helpers():
        shop.turn(None, "search", "amy-query", stored=False)
        shop.turn("helpers", "amy-helper", "amy-text")

    with shop.tracer.start_as_current_span("nightly job"):
        shop.request("amy-key", "amy-app", "amy-text", helpers)
        shop.turn("bob-key", "bob-app", "text", lambda: shop.turn(None, "search", "", stored=False))
    shop.rate("amy-helper", "amy-comment")
    spans = shop.take_spans()
    of_bob = {(f"{s.context.trace_id:032x}", f"{s.context.span_id:016x}") for s in spans[13:-1]}
    (original := tmp_path / "original").mkdir()
    (original / "a.jsonl").write_bytes(line_of(encode(spans[::2])))
    (original / "b.jsonl.gz").write_bytes(gzip.compress(line_of(encode(spans[1::2]))))
    shop.store.cleanup()
    shutil.copy(shop.store.db_path, original)

    def has_bob(folder):
        assert all_spans(folder) >= of_bob

    def has_only_bob(folder):
        assert all_spans(folder) == of_bob and files_with("amy-", folder) == []

    assert stop_at_each_moment(original, has_bob, has_only_bob, **asked) > 40


def test_ctrl_c_leaves_valid_json(shop):
    line = line_of(shop.two_users())
    for number in range(12):
        shop.traces.write_bytes(line)
        with pytest.raises(KeyboardInterrupt), stopping_at(number, KeyboardInterrupt):
            erase(shop.traces, partition_key="amy-key")
        assert json.loads(shop.traces.read_bytes())["resourceSpans"]


KILLED_AT_A_SYNC = """
import itertools, os, signal, sys
from burr_otel.cli import main

syncs = itertools.count()

def kill(descriptor):
    if next(syncs) == int(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)

os.fsync = kill
main(["erase", "--partition", "amy-key", "--yes"])
"""


@pytest.mark.parametrize("stage", [0, 1, 2, 3])
def test_a_killed_command_leaves_the_answers_and_a_second_one_finishes(shop, ask, tmp_path, stage):
    shop.traces.write_bytes(line_of(shop.two_users()))
    before = ask("show", "bob-app", "--json")
    killed = run_python(KILLED_AT_A_SYNC, tmp_path, stage, check=False)
    assert killed.returncode == -signal.SIGKILL
    assert ask("show", "bob-app", "--json") == before
    assert ask("erase", "--partition", "amy-key", "--yes").status == 0
    assert files_with("amy-", shop.traces) == [] and json.loads(shop.traces.read_bytes())
    assert ask("show", "bob-app", "--json") == before


def test_a_draft_of_a_gzip_file_that_a_kill_left_is_removed(shop, tmp_path):
    data = gzip.compress(line_of(shop.two_users()))
    for name in ("t.json.gz", ".t.json.gz.erasing"):
        (tmp_path / name).write_bytes(data)
    erase(tmp_path / "t.json.gz", partition_key="amy-key")
    assert not list(tmp_path.glob(".*"))


def before_first_change(monkeypatch, event):
    events, erase_keys = [event], TraceFiles.erase

    def erase_after_event(self, keys):
        while events:
            events.pop()()
        erase_keys(self, keys)

    monkeypatch.setattr(TraceFiles, "erase", erase_after_event)


@pytest.mark.parametrize("rotation", ["append", "rename", "copy and truncate", "compress"])
def test_a_writer_may_append_and_rotate_meanwhile(shop, tmp_path, monkeypatch, rotation):
    path, part = shop.traces, shop.traces.with_suffix(".jsonl.1")
    first = line_of(shop.two_users())
    shop.request("amy-key", "amy-late", "amy-text")
    for _ in range(6):
        shop.request("eve-key", "eve-app", "eve-text")
    second = line_of(encode(shop.take_spans()))

    def rotate():
        if rotation == "append":
            writer.write(second)
            return
        if rotation == "rename":
            path.rename(part)
        elif rotation == "compress":
            part.with_suffix(".1.gz").write_bytes(gzip.compress(first))
            path.unlink()
        else:
            shutil.copy(path, part)
        path.write_bytes(second)

    before_first_change(monkeypatch, rotate)
    with path.open("wb", buffering=0) as writer:  # It keeps its own position, without O_APPEND.
        writer.write(first)
        assert erase(path, partition_key="amy-key", db=shop.store.db_path).gaps == []
    assert files_with("amy-", tmp_path) == [] and len(all_spans(path)) == 40


def test_several_erasures_can_run_at_once(shop, tmp_path):
    users = ["amy-key", "amy-key", "eve-key", "joe-key"]
    for user in [*users, "bob-key"]:
        shop.request(user, "chat", f"{user}-text")
    line = line_of(encode(shop.take_spans()))
    shop.traces.write_bytes(line * 30)
    shop.traces.with_suffix(".jsonl.1.gz").write_bytes(gzip.compress(line * 30))
    command = [sys.executable, "-m", "burr_otel", "erase", "--yes", "--db", "state.db"]
    processes = [
        subprocess.Popen(
            [*command, "--partition", user],
            env=environment(BURR_OTEL_CACHE_DIR=tmp_path / f".cache-{number}"),
            stdout=subprocess.DEVNULL,
        )
        for number, user in enumerate(users)
    ]
    assert [process.wait(120) for process in processes] == [0] * 4
    assert [files_with(user, tmp_path) for user in users] == [[]] * 4
    assert len(all_spans(shop.traces)) == 5 and shop.stored() == {("bob-key", "chat")}
