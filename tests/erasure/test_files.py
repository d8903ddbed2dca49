"""Every format that the commands read can be erased from, and stays valid."""

import base64
import gzip
import json
import os
import re
import stat

import pytest

from burr_otel.erasure import erase, overwriting
from burr_otel.reading import TraceError, read_file
from burr_otel.reading.index import fingerprint
from tests.erasure.shop import all_spans, files_with, line_of


def spans_of(document):
    scopes = document["resourceSpans"][0]["scopeSpans"]
    return [span for scope in scopes for span in scope["spans"]]


def with_base64_ids(document):
    for span in spans_of(document):
        for name in span.keys() & {"traceId", "spanId", "parentSpanId"}:
            span[name] = base64.b64encode(bytes.fromhex(span[name])).decode()
    return line_of(document)


def as_jaeger_traces(document):
    """Each user's spans name a process of their own, which has the user's key as a tag."""
    traces = {}
    for span in spans_of(document):
        values = {
            one["key"]: next(iter(one["value"].values())) for one in span.get("attributes", ())
        }
        trace = traces.setdefault(span["traceId"], {"traceID": span["traceId"], "spans": []})
        parent = {"refType": "CHILD_OF", "traceID": span["traceId"]}
        references = [parent | {"spanID": span["parentSpanId"]}] if "parentSpanId" in span else []
        process = "p1" if "amy-" in json.dumps(span) else "p2"
        owner = {"key": "user", "value": "amy-key" if process == "p1" else "nobody"}
        trace.setdefault("processes", {})[process] = {"serviceName": "shop", "tags": [owner]}
        trace["spans"].append(
            {
                "traceID": span["traceId"],
                "spanID": span["spanId"],
                "operationName": span["name"],
                "references": references,
                "startTime": int(span["startTimeUnixNano"]) // 1000,
                "duration": 1,
                "tags": [{"key": key, "value": str(value)} for key, value in values.items()],
                "processID": process,
            }
        )
    return list(traces.values())


def as_old_tempo(document):
    [resource] = document["resourceSpans"]
    resource["instrumentationLibrarySpans"] = resource.pop("scopeSpans")
    return line_of({"batches": [resource]})


def indented(document):
    return json.dumps(document, indent=2, ensure_ascii=False).encode()


FORMATS = {
    "line": line_of,
    "escaped": lambda document: json.dumps(document).encode(),
    "sorted keys": lambda document: json.dumps(document, sort_keys=True).encode(),
    "indented": indented,
    "BOM and CRLF": lambda document: b"\xef\xbb\xbf" + indented(document).replace(b"\n", b"\r\n"),
    "list": lambda document: indented([document, document]),
    "base64": with_base64_ids,
    "Jaeger's API": lambda document: line_of({"result": document}),
    "Jaeger": lambda document: indented({"data": as_jaeger_traces(document), "errors": None}),
    "Jaeger's traces": lambda document: b"".join(map(line_of, as_jaeger_traces(document))),
    "Tempo": lambda document: line_of({"trace": document, "status": "COMPLETE"}),
    "old Tempo": as_old_tempo,
}


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("name", FORMATS)
def test_each_format_loses_one_user_and_then_the_other(shop, tmp_path, name, suffix):
    document = shop.two_users()
    of_bob = {span["traceId"] for span in spans_of(document) if "bob-" in json.dumps(span)}
    path, data = tmp_path / f"saved.json{suffix}", FORMATS[name](document)
    path.write_bytes(gzip.compress(data) if suffix else data)
    expected = {key for key in all_spans(path) if key[0] in of_bob}

    for user, remaining in (("amy-", expected), ("bob-", set())):
        assert erase(path, partition_key=f"{user}key").gaps == []
        assert files_with(user, path) == [] and all_spans(path) == remaining
        erased = gzip.decompress(path.read_bytes()) if suffix else path.read_bytes()
        assert len(erased) == len(data)
        for text in erased.splitlines() if name == "Jaeger's traces" else [erased]:
            json.loads(text)
    assert len(expected) == 10 and not list(tmp_path.glob(".*"))


def test_a_resource_goes_with_its_last_span(shop):
    shop.turn("amy-key", "amy-app", "text")
    shop.write()
    shop.traces.write_text(shop.traces.read_text().replace("unknown_service", "amy-laptop"))
    assert files_with("amy-laptop", shop.traces)
    erase(shop.traces, app_id="amy-app")
    assert json.loads(shop.traces.read_text()) == {"resourceSpans": []}


def test_an_emptied_partial_answer_from_tempo_is_no_error(shop):
    shop.traces.write_bytes(line_of({"trace": shop.two_users(), "status": "PARTIAL"}))
    erase(shop.traces, idle_since="now")
    assert all_spans(shop.traces) == set()


def test_rotated_parts_and_links_are_erased_and_keep_their_permissions(shop, tmp_path):
    line = line_of(shop.two_users())
    (folder := tmp_path / "logs").mkdir()
    parts = [tmp_path / "real.jsonl", folder / "t.jsonl.1", folder / "t.jsonl.2.gz"]
    for part in parts:
        part.write_bytes(gzip.compress(line) if part.suffix == ".gz" else line)
        part.chmod(0o640)
        if os.geteuid() == 0:
            os.chown(part, 1234, 5678)
    (folder / "t.jsonl").symlink_to(parts[0])
    os.link(parts[1], tmp_path / "hard-link")
    os.link(parts[2], folder / "t.jsonl.3.gz")
    before = [(part.stat().st_uid, part.stat().st_gid) for part in parts]

    assert erase(folder / "t.jsonl", partition_key="amy-key", db=shop.store.db_path).gaps == []
    assert files_with("amy-", tmp_path) == [] and (folder / "t.jsonl").is_symlink()
    assert [(part.stat().st_uid, part.stat().st_gid) for part in parts] == before
    assert {stat.S_IMODE(part.stat().st_mode) for part in parts} == {0o640}


def test_a_hard_link_to_a_gzip_file_that_is_out_of_reach_is_named(shop, tmp_path):
    (path := tmp_path / "old.gz").write_bytes(gzip.compress(line_of(shop.two_users())))
    os.link(path, tmp_path / "backup.gz")
    [gap] = erase(path, partition_key="amy-key").gaps
    assert "has other hard links" in gap and files_with("amy-", path) == []


def test_a_file_with_nothing_to_erase_is_not_touched(shop, tmp_path):
    shop.turn("bob-key", "bob-app", "bob-text")
    shop.write(other := tmp_path / "other.jsonl")
    (notes := tmp_path / "notes.txt").write_text("amy-key asked to be erased\n")
    shop.turn("amy-key", "amy-app", "amy-text")
    shop.write()
    before = [path.stat().st_ctime_ns for path in (other, notes)]
    assert erase(tmp_path, partition_key="amy-key").gaps == []
    assert [path.stat().st_ctime_ns for path in (other, notes)] == before


def test_a_file_that_cannot_be_written_stops_everything(shop, tmp_path, monkeypatch):
    line = line_of(shop.two_users())
    for name in ("a.jsonl", "b.jsonl"):
        (tmp_path / name).write_bytes(line)

    def open_as_a_user(path, mode):  # Permissions would not stop a test that runs as root.
        if path.endswith("b.jsonl"):
            raise PermissionError(13, "Permission denied")
        return open(path, mode)

    monkeypatch.setattr(overwriting, "open", open_as_a_user, raising=False)
    with pytest.raises(TraceError, match=r"Cannot write .*b\.jsonl: Permission denied"):
        erase(tmp_path, partition_key="amy-key", db=shop.store.db_path)
    assert (tmp_path / "a.jsonl").read_bytes() == line and len(shop.stored()) == 2


@pytest.mark.parametrize(
    ("name", "convert", "reason"),
    [
        ("cut.json.gz", lambda data: gzip.compress(data * 2)[:-20], "a damaged gzip file"),
        ("wide.json", lambda data: data.decode().encode("utf-16"), "UTF-16"),
        ("archive.zip", lambda data: b"PK\x03\x04" + data, "an archive"),
        ("mixed.json", lambda data: data + b"the end of some line\n" + data, "line 2 is damaged"),
    ],
)
def test_what_cannot_be_searched_is_named(shop, tmp_path, name, convert, reason):
    line = line_of(shop.two_users())
    shop.traces.write_bytes(line)
    (tmp_path / name).write_bytes(convert(line))
    [gap] = erase(tmp_path, partition_key="amy-key").gaps
    assert name in gap and reason in gap
    assert files_with("amy-", shop.traces) == []


@pytest.mark.parametrize("ending", ["another line", "no line end", "nothing"])
def test_a_line_that_is_cut_off_loses_only_the_users_spans(shop, ending):
    line = line_of(shop.two_users())
    cut = line[: line.rindex(b"amy-comment") + 8]
    shop.turn("eve-key", "eve-app", "eve-text")
    shop.write()
    later = shop.traces.read_bytes()
    endings = {"another line": b"\n" + later, "no line end": later, "nothing": b""}
    shop.traces.write_bytes(cut + endings[ending])
    os.utime(shop.traces, (0, 0))
    before = shop.traces.read_bytes()

    assert erase(shop.traces, partition_key="amy-key").gaps == []
    after = shop.traces.read_bytes()
    assert b"amy-" not in after
    assert re.findall(rb"(?:bob|eve)-\w+", after) == re.findall(rb"(?:bob|eve)-\w+", before)


def test_a_damaged_line_of_one_user_goes_whole(shop):
    shop.turn("amy-key", "amy-app", "amy-text")
    shop.write()
    shop.traces.write_bytes(shop.traces.read_bytes()[:-30])
    shop.turn("bob-key", "bob-app", "bob-text")
    shop.write()
    assert read_file(shop.traces).gaps
    assert erase(shop.traces, partition_key="amy-key").gaps == []
    assert len(all_spans(shop.traces)) == 4 and files_with("amy-", shop.traces) == []


def test_a_line_that_is_being_written_is_left_to_its_writer(shop):
    line = line_of(shop.two_users())
    with shop.traces.open("wb", buffering=0) as writer:
        writer.write(line[:-100])
        [gap] = erase(shop.traces, partition_key="amy-key").gaps
        assert "line 1, the last, is half written" in gap
        writer.write(line[-100:])
    assert erase(shop.traces, partition_key="amy-key").gaps == []
    assert len(all_spans(shop.traces)) == 10


def test_another_accounts_index_of_a_large_growing_file_loses_the_user(
    shop, ask, cache, tmp_path, monkeypatch
):
    monkeypatch.setattr(fingerprint, "_BLOCK_BYTES", 8)
    monkeypatch.setattr(fingerprint, "_BLOCKS", 1)  # Only the first and last bytes are compared.
    shop.traces.write_bytes(line_of(shop.two_users()))
    assert "amy-app" in ask("runs").out
    with monkeypatch.context() as other_account:
        other_account.setenv("BURR_OTEL_CACHE_DIR", str(tmp_path / "other"))
        erase(shop.traces, partition_key="amy-key")
    shop.turn("eve-key", "eve-app", "eve-text")
    shop.write()
    assert [app["app_id"] for app in ask("runs", "--json").data["apps"]] == ["bob-app", "eve-app"]
    assert files_with("amy-", cache) == []
