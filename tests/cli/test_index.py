"""The index is only a cache."""

import contextlib
import errno
import gzip
import json
import os
import random
import sqlite3
import stat
import subprocess
import sys
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from burr_core import action
from burr_core.persistence import InMemoryPersister
from burr_otel import OTelHook
from burr_otel.analysis import notes
from burr_otel.analysis.archive import IndexedArchive
from burr_otel.reading.index import base, fingerprint, indexing, tables
from burr_otel.reading.index import cache as cache_module
from burr_otel.setup.file_exporter import encode
from tests.cli.family import add, play
from tests.support import environment, looping, raises, steps

QUESTIONS = [
    ["runs", "--sort", "tokens"],
    ["runs", "--where", "n > 3"],
    ["runs", "--ever", "n == 2", "--text", "hello"],
    ["stats"],
    ["show", "outer"],
    ["show", "moved"],
    ["lineage", "fork"],
    ["state", "twig"],
    ["export", "root", "-o", "-"],
]


@pytest.fixture
def sent(burr_spans):
    """One line a span: forks, one into another partition, and an app that runs within a step."""
    store = play("hello " * 2000)
    source = {"fork_from_app_id": "fork", "fork_from_partition_key": ""}
    moved = looping(add, store, hooks=[OTelHook()], **source).with_identifiers("moved", "other")
    moved.build().step()

    def nest(state):
        with burr_spans.tracer.start_as_current_span("a library") as span:
            span.set_attribute("gen_ai.usage.input_tokens", 5)
        with burr_spans.tracer.start_as_current_span("a framework"):
            start = {"n": 0, "by": 2, "log": []}
            looping(add, state=start, app_id="inner", hooks=[OTelHook()]).build().step()
        return state

    steps(looping(action([], [])(nest), app_id="outer", hooks=[OTelHook()]).build(), 2)
    return [json.dumps(encode([span])).encode() + b"\n" for span in burr_spans.finished]


def assert_same_without_it(ask, *source):
    for question in QUESTIONS:
        indexed, whole = (ask(*question, "--json", *source, *more) for more in ([], ["--no-index"]))
        if question[0] == "export" and indexed.data:  # files may be read in another order
            for answer in (indexed, whole):
                answer.data = answer.out = sorted(map(json.dumps, answer.data["resourceSpans"]))
        assert indexed == whole


@settings(max_examples=12)
@given(data=st.data())
def test_the_answers_are_the_same_whatever_happens_to_the_files(sent, ask, tmp_path, data):
    rng = random.Random(data.draw(st.integers()))
    (folder := tmp_path / os.urandom(4).hex()).mkdir()
    pending = [line for line in sent if rng.random() < 0.93]
    if data.draw(st.booleans()):
        rng.shuffle(pending)
    (folder / "a.json").write_bytes(pending.pop())
    for change in data.draw(st.lists(st.sampled_from(range(7)), min_size=3, max_size=5)):
        path = folder / rng.choice(["a.json", "b.json"])
        more, pending = b"".join(pending[:25]), pending[25:]
        old = path.read_bytes() if path.exists() else b""
        if change <= 2:
            with path.open("ab") as file:  # in two writes, with a question between them
                file.write(more[:-40])
                file.flush()
                ask("runs", "--traces", folder)
                file.write(more[-40:])
        elif change == 3:
            path.write_bytes(old[: len(old) // 2])
        elif change == 4:
            path.write_bytes(old.replace(b"hello", b"howdy") + more)
        elif change == 5:
            path.with_suffix(".gz").write_bytes(gzip.compress(old))
            path.write_bytes(more)
        else:
            path.unlink(missing_ok=True)
        assert_same_without_it(ask, "--traces", folder)


@pytest.fixture
def read(monkeypatch):
    """How many spans were put into an index."""
    counts, add_batch = [], tables.Tables.add

    def counting(self, file, batch):
        counts.append(len(batch.spans))
        add_batch(self, file, batch)

    monkeypatch.setattr(tables.Tables, "add", counting)
    return counts


def test_only_what_a_file_has_gained_is_read(sent, traces, ask, read):
    traces.write_bytes(b"".join(sent[:-5]))
    assert ask("runs").out == ask("runs").out and sum(read) == len(sent) - 5
    with traces.open("ab") as file:
        file.writelines(sent[-5:])
    assert_same_without_it(ask)
    assert sum(read) == len(sent)


@pytest.fixture
def computed(monkeypatch):
    """The kind and the app id of each note that was computed."""
    calls = []

    def counting(kind, make_note):
        def count_and_make(app):
            calls.append((kind, app.app_id))
            return make_note(app)

        return count_and_make

    for kind, make_note in notes.NOTES.items():
        monkeypatch.setitem(notes.NOTES, kind, counting(kind, make_note))
    return calls


@pytest.mark.parametrize("portion", [1, 3000])
def test_a_note_is_computed_once_and_only_when_it_is_needed(
    sent, traces, ask, computed, monkeypatch, portion
):
    monkeypatch.setattr(base, "_SPANS_PER_PORTION", portion)
    traces.write_bytes(b"".join(sent))
    ask("show", "root")
    assert computed == []
    ask("runs")
    ask("stats")
    assert {kind for kind, _ in computed} == {"summary", "steps"}
    ask("runs", "--partition", "other", "--text", "hello")
    assert [app_id for kind, app_id in computed if kind == "words"] == ["moved"]
    for _ in range(2):
        ask("runs", "--text", "hello", "--where", "n > 3")
    assert set(Counter(computed).values()) == {1}


def test_a_new_span_renews_the_notes_of_its_own_family_only(sent, traces, ask, computed):
    traces.write_bytes(b"".join(sent[:-1]))
    ask("runs")
    computed.clear()
    with traces.open("ab") as file:
        file.write(sent[-1])
    ask("runs")
    assert {app_id for _, app_id in computed} == {"outer", "inner"}


@contextlib.contextmanager
def snapshot_of(place):
    with contextlib.closing(IndexedArchive([place], lambda *progress: None)) as archive:
        archive.refresh()
        yield archive


@pytest.mark.parametrize("is_old_one_first", [False, True])
def test_commands_with_different_snapshots_share_only_the_notes_that_agree(
    sent, traces, computed, is_old_one_first
):
    def count_steps(archive):
        return archive.notes("steps", None, len)

    _, last_step = [line for line in sent if b'"outer"' in line and b'"burr.sequence_id"' in line]
    traces.write_bytes(b"".join(line for line in sent if line != last_step))
    with snapshot_of(traces) as old:
        with traces.open("ab") as file:
            file.write(last_step)
        with snapshot_of(traces) as new:
            if is_old_one_first:
                count_steps(old)
            assert count_steps(new)["", "outer"] == 2
            assert count_steps(old)["", "outer"] == 1
    assert computed.count(("steps", "root")) == 1


def test_a_command_answers_even_if_its_notes_cannot_be_stored(sent, traces, ask, monkeypatch):
    traces.write_bytes(b"".join(sent))
    full_disk = sqlite3.OperationalError("database or disk is full")
    monkeypatch.setattr(tables.Tables, "save_notes", raises(full_disk))
    assert_same_without_it(ask)


def test_a_span_that_comes_late_changes_the_apps_above_and_after_it(sent, traces, ask):
    late = [line for line in sent if b'"a library"' in line or b'"inner"' in line]
    late += [line for line in sent if b'"fork"' in line and b'"other"' not in line]
    # Without its run span, only the link says which partition the fork came from.
    early = [s for s in sent if s not in late and not (b'"other"' in s and b"burr.method" in s)]
    traces.write_bytes(b"".join(early))
    ask("runs")
    for line in late:
        with traces.open("ab") as file:
            file.write(line)
        assert ask("runs", "--json") == ask("runs", "--json", "--no-index")
    assert_same_without_it(ask)


def test_of_two_copies_that_differ_the_same_one_counts(sent, traces, ask):
    traces.with_name("b.json").write_bytes(b"".join(sent))
    ask("runs", "--traces", ".")
    traces.with_name("a.json").write_bytes(b"".join(sent).replace(b"by", b"BY"))
    assert_same_without_it(ask, "--traces", ".")


def test_an_interrupted_build_is_taken_up(sent, traces, ask, read, monkeypatch):
    traces.write_bytes(b"".join(sent))
    monkeypatch.setattr(indexing, "_BYTES_PER_COMMIT", 1)
    with monkeypatch.context() as patch:
        add_batch = tables.Tables.add

        def interrupted(self, file, batch):
            if sum(read) == 20:
                raise KeyboardInterrupt
            add_batch(self, file, batch)

        patch.setattr(tables.Tables, "add", interrupted)
        assert ask("runs").status == 130
    assert_same_without_it(ask)
    assert sum(read) == len(sent)


def test_an_edit_at_either_end_of_a_long_file_that_also_grew(sent, traces, ask, monkeypatch):
    monkeypatch.setattr(fingerprint, "_BLOCKS", 2)
    monkeypatch.setattr(fingerprint, "_BLOCK_BYTES", 2000)
    for edited in (0, -1):
        traces.write_bytes(b"".join(sent))
        ask("runs")
        lines = list(sent)
        lines[edited] = b" " * (len(lines[edited]) - 1) + b"\n"
        traces.write_bytes(b"".join(lines) + b"\n")
        assert_same_without_it(ask)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: b"x" * 5000,
        lambda data: data[: len(data) // 2],
        lambda data: data[:8192] + bytes(len(data) - 8192),
        lambda data: data.replace(b"hello", b"jello"),
        lambda data: data.replace(b"CREATE TABLE notes", b"CREATE TABLE nodes"),
    ],
    ids=["emptied", "overwritten", "cut", "zeroed", "flipped", "renamed"],
)
def test_a_damaged_index_is_built_again(sent, traces, ask, cache, damage):
    traces.write_bytes(b"".join(sent))
    ask("runs")
    [path] = cache.glob("*.sqlite")
    path.write_bytes(damage(path.read_bytes()))
    assert_same_without_it(ask)


def test_another_releases_index_is_built_again(sent, traces, ask, read, monkeypatch):
    traces.write_bytes(b"".join(sent))
    ask("runs")
    monkeypatch.setattr(cache_module, "code_version", lambda salt: 7)
    assert ask("runs").status == 0 and sum(read) == 2 * len(sent)


def held_in(cache):
    return b"".join(path.read_bytes() for path in cache.iterdir())


@pytest.mark.parametrize("next_use", ["kept.json", "gone.json", "."])
@pytest.mark.parametrize("first_use", ["gone.json", "."])
def test_it_holds_nothing_of_a_file_that_is_gone(
    burr_spans, export, traces, ask, cache, first_use, next_use
):
    store, hooks = InMemoryPersister(), [OTelHook()]
    looping(store=store, state={"n": 0, "a": "zebra " * 999}, hooks=hooks).build().step()
    export()
    traces.rename("gone.json")
    burr_spans.clear()
    looping(store=store, hooks=hooks).build().step()
    export()
    traces.rename("kept.json")
    ask("runs", "--text", "zebra", "--where", "n", "--traces", first_use)
    assert b"zebra" in held_in(cache)
    os.remove("gone.json")
    ask("runs", "--traces", next_use)
    assert b"zebra" not in held_in(cache) and b"gone.json" not in held_in(cache)


def test_only_its_owner_can_read_it(sent, traces, ask, cache):
    traces.write_bytes(b"".join(sent))
    ask("runs", "--no-index")
    assert not cache.exists()
    ask("runs")
    assert {stat.S_IMODE(path.stat().st_mode) for path in cache.iterdir()} == {0o600}
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700


def test_without_a_place_for_it_the_files_are_read_whole(sent, traces, ask, monkeypatch):
    traces.write_bytes(b"".join(sent))
    monkeypatch.setenv("BURR_OTEL_CACHE_DIR", str(traces))
    answer = ask("runs")
    assert (answer.status, answer.out) == (0, ask("runs", "--no-index").out)
    assert "Reading without it" in answer.err


def test_commands_at_once(sent, traces, ask):
    traces.write_bytes(b"".join(sent) * 20)
    command = [sys.executable, "-m", "burr_otel", "runs", "--json"]
    running = [
        subprocess.Popen(command, env=environment(), stdout=-1, stderr=-1, text=True)
        for _ in range(4)
    ]
    expected = ask("runs", "--json", "--no-index")
    assert {one.communicate() for one in running} == {(expected.out, "")}


@pytest.fixture
def two_trace_files(burr_spans, export, traces):
    """Write zebra.json and kept.json, which each hold one app of that name."""
    for name in ("zebra", "kept"):
        burr_spans.clear()
        looping(state={"n": 0, "a": name}, app_id=name, hooks=[OTelHook()]).build().step()
        export()
        traces.rename(f"{name}.json")


def test_it_holds_nothing_of_a_deleted_file_even_if_a_reader_is_stuck(two_trace_files, ask, cache):
    ask("runs", "--traces", ".")
    with contextlib.closing(sqlite3.connect(next(cache.glob("*.sqlite")))) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM files").fetchall()
        os.remove("zebra.json")
        assert "kept" in ask("runs", "--traces", ".").out and b"zebra" not in held_in(cache)


def test_a_command_with_an_old_snapshot_stores_nothing_of_a_deleted_file(
    two_trace_files, ask, cache
):
    with snapshot_of(".") as old:
        os.remove("zebra.json")
        ask("runs", "--traces", ".")
        assert len(old.notes("words", None, bool)) == 2
        assert b"zebra" not in held_in(cache)
    assert b"zebra" not in held_in(cache) and "kept" in ask("runs", "--traces", ".").out


def test_on_a_file_system_without_locks_the_files_are_read_whole(sent, traces, ask, monkeypatch):
    traces.write_bytes(b"".join(sent))
    monkeypatch.setattr("fcntl.flock", raises(OSError(errno.ENOLCK, "No locks available")))
    answer = ask("runs")
    assert answer.out == ask("runs", "--no-index").out != "" and "No locks" in answer.err
