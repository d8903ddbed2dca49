"""An erasure takes all that is one user's, and nothing of another's."""

import contextvars
import json

import pytest

from burr_otel.erasure import erase
from burr_otel.processor import StepAttributesProcessor
from burr_otel.reading import TraceError
from tests.erasure.shop import all_spans, files_with, line_of


@pytest.fixture
def erasing(shop):
    def run(**request):
        shop.write(per_line=3)
        return erase(shop.traces.parent, db=shop.store.db_path, **request)

    return run


def test_other_libraries_spans_go_even_if_their_parents_are_in_another_file(shop, tmp_path):
    shop.request("bob-key", "bob-app", "bob-text")
    shop.write()
    of_bob = all_spans(tmp_path)
    shop.request("amy-key", "amy-app", "amy-text")
    for number, span in enumerate(shop.take_spans()):
        shop.write(tmp_path / f"part-{number}.jsonl", spans=[span])

    result = erase(tmp_path, partition_key="amy-key", db=shop.store.db_path)
    assert (result.apps, result.gaps) == ({("amy-key", "amy-app")}, [])
    assert files_with("amy-", tmp_path) == []
    assert all_spans(tmp_path) == of_bob


@pytest.mark.parametrize("partition", [None, "helpers"])
@pytest.mark.parametrize("asked", [{"partition_key": "amy-key"}, {"app_id": "amy-app"}])
def test_an_app_that_an_action_builds_goes_too(shop, erasing, tmp_path, partition, asked):
    def helper():
        shop.turn(partition, "amy-helper", "amy-1", lambda: shop.turn(None, "amy-deep", "amy-2"))

    shop.turn("amy-key", "amy-app", "amy-text", helper)
    shop.turn("amy-key", "amy-app", "amy-text", helper)
    shop.rate("amy-deep", "amy-comment")
    shop.turn("bob-key", "bob-app", "bob-text", lambda: shop.turn(partition, "bob-helper", "bob-1"))

    assert erasing(**asked).gaps == []
    assert files_with("amy-", tmp_path) == []
    assert shop.stored() == {("bob-key", "bob-app"), (partition or "", "bob-helper")}


@pytest.mark.parametrize("opened", ["bob-app", "bob-new"])
def test_a_turn_that_an_action_takes_for_another_user_is_kept_and_named(shop, erasing, opened):
    shop.turn("bob-key", "bob-app", "bob-text")
    shop.turn("amy-key", "amy-app", "amy-text", lambda: shop.turn("bob-key", opened, "bob-note"))
    result = erasing(partition_key="amy-key")
    [gap] = result.gaps
    assert result.apps == {("amy-key", "amy-app")} and not result.shared_apps and opened in gap
    assert ("bob-key", opened) in shop.stored() and files_with("bob-note", shop.traces)


def test_the_request_that_brought_feedback_goes_with_it(shop, erasing, tmp_path):
    for user in ("amy", "bob"):
        shop.turn(f"{user}-key", f"{user}-app", "Hello")
        with shop.tracer.start_as_current_span("POST", attributes={"url": f"/rate?q={user}-words"}):
            shop.rate(f"{user}-app", "Bad")
    assert erasing(partition_key="amy-key").gaps == []
    assert files_with("amy-", tmp_path) == [] and files_with("bob-words", shop.traces)


@pytest.mark.parametrize(("url", "count"), [("/login/amy-key?a=b", 1), ("/login/amy-keys", 0)])
def test_an_id_in_the_url_of_an_unrelated_span_is_warned_of(shop, erasing, url, count):
    shop.turn("amy-key", "amy-app", "amy-text")
    shop.tracer.start_span("GET", attributes={"url": url}).end()
    assert len(erasing(partition_key="amy-key").warnings) == count


@pytest.mark.parametrize("stored", [True, False])
def test_a_child_that_names_its_parent_from_another_trace_goes_too(shop, erasing, tmp_path, stored):
    shop.turn("amy-key", "amy-app", "amy-text")
    shop.turn(None, "amy-job", "amy-text", parent=("amy-key", "amy-app"), stored=stored)
    assert len(erasing(partition_key="amy-key").apps) == 2
    assert files_with("amy-", tmp_path) == []


def test_a_shared_app_loses_only_the_turns_that_it_ran_for_the_user(shop, erasing, tmp_path):
    def look_up(text):
        return lambda: shop.turn(None, "search", text, stored=False)

    shop.turn("bob-key", "bob-app", "bob-text", look_up("bob-query"))
    shop.rate("search", "about the search")
    shop.write()
    of_bob = all_spans(shop.traces)
    shop.turn("amy-key", "amy-app", "amy-text", look_up("amy-query"))

    result = erasing(partition_key="amy-key")
    assert (result.shared_apps, result.gaps) == ({("", "search")}, [])
    assert files_with("amy-", tmp_path) == []
    assert all_spans(shop.traces) == of_bob


@pytest.mark.parametrize("other_turn_is_traced", [True, False])
def test_the_checkpoints_of_a_shared_app_are_kept_and_named(shop, erasing, other_turn_is_traced):
    shop.turn("bob-key", "bob-app", "bob-text", lambda: shop.turn(None, "ledger", "bob-entry"))
    if not other_turn_is_traced:
        shop.take_spans()
    shop.turn("amy-key", "amy-app", "amy-text", lambda: shop.turn(None, "ledger", "amy-entry"))

    [gap] = erasing(partition_key="amy-key").gaps
    assert "checkpoints of 'ledger' are kept" in gap and "--app ledger --partition ''" in gap
    assert shop.stored() == {("bob-key", "bob-app"), ("", "ledger")}


@pytest.mark.parametrize("bob", ["bob-key", ""])
def test_a_worker_that_an_action_started_keeps_its_runs_for_other_users(shop, erasing, bob):
    contexts = []
    shop.turn("amy-key", "amy-app", "amy-text", lambda: contexts.append(contextvars.copy_context()))
    contexts[0].run(shop.turn, bob, "bob-app", "bob-text")

    [gap] = erasing(partition_key="amy-key").gaps
    assert "'bob-app' is kept, though an erased app may have started it" in gap
    assert shop.stored() == {(bob, "bob-app")}
    assert len(all_spans(shop.traces)) == 4 and files_with("amy-text", shop.traces) == []


def test_an_app_below_a_step_that_never_ended_is_named(shop, erasing):
    shop.spans.provider.add_span_processor(StepAttributesProcessor())
    shop.turn("amy-key", "amy-app", "amy-text", lambda: shop.turn(None, "helper", "text"))
    shop.write(spans=shop.take_spans()[:-3])  # The process was killed before the step ended.
    [gap] = erasing(partition_key="amy-key").gaps
    assert "'helper' is kept" in gap


def test_a_trace_of_several_users_loses_only_the_users_branch(shop, erasing, tmp_path):
    with shop.tracer.start_as_current_span("nightly job"):
        shop.request("bob-key", "bob-app", "bob-text")
        with shop.tracer.start_as_current_span("job", attributes={"user": "amy-key"}):
            shop.tracer.start_span("load", attributes={"row": "amy-row"}).end()
            shop.request("amy-key", "amy-app", "amy-text")

    result = erasing(partition_key="amy-key")
    assert files_with("amy-", tmp_path) == []
    assert len(all_spans(shop.traces)) == 6
    assert any("also has other apps" in warning for warning in result.warnings)


def test_a_span_of_no_app_that_has_the_users_key_is_named(shop, erasing):
    shop.turn("adé", "chat", "text")
    shop.turn("bob", "chat", "text")
    shop.tracer.start_span("POST /login", attributes={"enduser.id": "adé"}).end()
    assert erasing(partition_key="bob").warnings == []
    [warning] = erasing(partition_key="adé").warnings
    assert "burr-traces.jsonl still has 'adé' in a span" in warning


def test_erasing_a_child_leaves_its_parents_spans(shop, erasing):
    shop.request("bob-key", "bob-app", "bob-text", lambda: shop.turn(None, "amy-app", "amy-text"))
    assert erasing(app_id="amy-app").apps == {("", "amy-app")}
    assert len(all_spans(shop.traces)) == 5


def test_feedback_goes_with_the_app_that_it_is_about(shop, erasing, tmp_path):
    shop.turn("amy-key", "amy-untraced", "amy-text")
    shop.take_spans()
    shop.rate("amy-untraced", "amy-comment")
    shop.rate("amy-expired", "amy-comment", partition_key="amy-key")
    shop.turn("amy-key", "amy-app", "amy-text", lambda: shop.rate("bob-app", "bob-comment"))
    shop.turn("bob-key", "bob-app", "bob-text", lambda: shop.rate("amy-app", "amy-comment"))

    assert erasing(partition_key="amy-key").gaps == []
    assert files_with("amy-", tmp_path) == []
    assert files_with("bob-comment", tmp_path) == [shop.traces.name]


def test_feedback_that_may_be_another_users_is_kept_and_named(shop, erasing, tmp_path):
    for user in ("amy-key", "bob-key", "eve-key"):
        shop.turn(user, "chat", "text")
    shop.rate("chat", "unclear")
    [gap] = erasing(partition_key="amy-key").gaps
    assert "--app chat --partition ''" in gap and files_with("unclear", tmp_path)

    erasing(app_id="chat", partition_key="")
    assert files_with("unclear", tmp_path) == []
    assert shop.stored() == {("bob-key", "chat"), ("eve-key", "chat")}


def test_an_id_in_several_partitions_needs_its_partition(shop, erasing):
    shop.turn("amy-key", "chat", "amy-text")
    shop.turn("bob-key", "chat", "bob-text")
    shop.take_spans()  # Only the database knows these two.
    shop.turn("eve-key", "chat", "eve-text", stored=False)
    with pytest.raises(TraceError, match="partitions 'amy-key', 'bob-key', 'eve-key'"):
        erasing(app_id="chat")
    assert erasing(app_id="chat", partition_key="amy-key").apps == {("amy-key", "chat")}
    assert erasing(app_id="chat", partition_key="eve-key").apps == {("eve-key", "chat")}
    assert shop.stored() == {("bob-key", "chat")}


@pytest.mark.parametrize("max_bytes", [None, 2048])
@pytest.mark.parametrize("argument", ["partition_key", "app_id"])
def test_ids_that_spans_truncate_are_told_apart(shop, erasing, tmp_path, argument, max_bytes):
    if max_bytes is not None:
        hook = shop.spans.hook(max_bytes=max_bytes)
        shop.spans.hook = lambda: hook
    amy, bob = "é" * 300 + "1", "é" * 300 + "2"
    shop.turn(amy, amy, "amy-text", lambda: shop.turn(None, amy + "helper", "amy-text"))
    shop.turn(bob, bob, "bob-text")
    assert erasing(**{argument: amy}).apps == {(amy, amy), ("", amy + "helper")}
    assert files_with("amy-text", tmp_path) == []
    assert shop.stored() == {(bob, bob)} and len(all_spans(shop.traces)) == 4


@pytest.mark.parametrize("is_traced", [True, False])
@pytest.mark.parametrize("compact", [True, False])
def test_a_fork_in_another_partition_is_kept_and_named(shop, erasing, tmp_path, compact, is_traced):
    shop.store.compact = compact
    shop.turn("amy-key", "amy-app", "amy-text")
    origin = {"fork_from_app_id": "amy-app", "fork_from_partition_key": "amy-key"}
    shop.turn("amy-key", "amy-fork", "amy-text", **origin)
    shop.turn("support", "copy", "text", **origin)
    if not is_traced:
        shop.take_spans()
    for _ in range(2):
        [gap] = erasing(partition_key="amy-key").gaps
        assert "The fork 'copy' is kept" in gap and "--app copy --partition support" in gap
    assert erasing(app_id="copy", partition_key="support").gaps == []
    assert files_with("amy-", tmp_path) == []


def test_the_logs_of_the_users_spans_go_too(shop, erasing, tmp_path):
    shop.turn("amy-key", "amy-app", "amy-text")
    shop.turn("bob-key", "bob-app", "bob-text")
    logs = [
        {
            "body": {"stringValue": f"log of {span.attributes['text']}"},
            "traceId": f"{span.context.trace_id:032x}",
            "spanId": f"{span.context.span_id:016x}",
        }
        for span in shop.spans.finished
        if span.name == "query"
    ]
    logs.append({"body": {"stringValue": "started"}})
    shop.traces.write_bytes(line_of({"resourceLogs": [{"scopeLogs": [{"logRecords": logs}]}]}))

    erasing(partition_key="amy-key")
    assert files_with("amy-", tmp_path) == []
    first_line = json.loads(shop.traces.read_text().splitlines()[0])
    assert first_line["resourceLogs"][0]["scopeLogs"][0]["logRecords"] == logs[1:]


def test_no_stale_copy_of_a_row_stays_in_the_sqlite_file(shop, tmp_path):
    shop.store.connection.execute("PRAGMA secure_delete = OFF")  # Apache Burr may write like this.
    for _ in range(30):
        shop.turn("amy-key", "amy-app", "amy-text " * 30)
    shop.store.prune("amy-key", "amy-app", keep_last=1)
    erase([], partition_key="amy-key", db=shop.store.db_path)
    assert files_with("amy-", tmp_path) == []
