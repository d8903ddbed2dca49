"""`idle_since` takes the apps with no later step, in the files or in the database."""

from datetime import datetime, timezone

import pytest

from burr_core.persistence import SQLitePersister
from burr_otel.analysis import History, state_at
from burr_otel.erasure import erase
from burr_otel.erasure.database import Database
from burr_otel.reading import read_file
from tests.erasure.shop import all_spans, files_with


def now():
    return datetime.now(timezone.utc)


@pytest.fixture
def erasing(shop):
    def run(since, **options):
        shop.write()
        return erase(shop.traces, idle_since=since, db=shop.store.db_path, **options)

    return run


def test_it_deletes_what_delete_idle_deletes(shop, erasing, tmp_path):
    shop.turn("a", "old-app", "old-text")
    shop.turn("a", "old-child", "old-text", parent=("a", "old-app"))
    shop.turn("a", "resumed", "text")
    shop.turn("a", "its-child", "text", parent=("a", "resumed"))
    shop.turn("b", "waiting", "text")
    since = now()
    shop.turn("a", "resumed", "text")
    shop.turn("c", "working-child", "text", parent=("b", "waiting"))
    shop.rate("old-app", "old-comment")
    with SQLitePersister(":memory:") as twin:
        shop.store.connection.backup(twin.connection)
        twin.delete_idle(since)
        expected = {(app.partition_key, app.app_id) for app in twin.list_apps()}

    assert erasing(since).apps == {("a", "old-app"), ("a", "old-child")}
    assert shop.stored() == expected and len(expected) == 4
    assert files_with("old-", tmp_path) == []


def test_an_active_app_keeps_the_turn_that_an_idle_one_took_for_it(shop, erasing, tmp_path):
    shop.turn(None, "old-campaign", "old-text", lambda: shop.turn(None, "chat", "first words"))
    since = now()
    shop.turn(None, "chat", "later words")
    result = erasing(since)
    assert (result.apps, result.shared_apps) == ({("", "old-campaign")}, set())
    assert files_with("old-", tmp_path) == []
    snapshot = state_at(History(read_file(shop.traces)).app("chat"))
    assert (snapshot.state, snapshot.gaps) == ({"said": ["first words", "later words"]}, [])


def test_a_step_that_only_one_place_knows_keeps_an_app(shop, erasing):
    shop.turn("a", "in-database", "text")
    shop.turn("a", "in-files", "text")
    shop.write()
    since = now()
    shop.turn("a", "in-database", "text")
    shop.take_spans()
    shop.turn("a", "in-files", "text", stored=False)
    assert erasing(since).is_empty
    assert len(shop.stored()) == 2


def test_an_active_app_keeps_the_idle_apps_that_it_built_or_shares(shop, erasing, tmp_path):
    def helpers():
        shop.turn(None, "helper", "text")
        shop.turn(None, "search", "text", stored=False)

    shop.turn("a", "active", "text", helpers)
    shop.turn("a", "old-app", "text", lambda: shop.turn(None, "search", "old-text", stored=False))
    since = now()
    shop.turn("a", "active", "text")
    result = erasing(since)
    assert (result.apps, result.shared_apps) == ({("a", "old-app")}, {("", "search")})
    assert shop.stored() == {("a", "active"), ("", "helper")}
    assert files_with("old-", tmp_path) == [] and len(all_spans(shop.traces)) == 16


def test_an_app_that_takes_a_step_while_the_question_is_open_is_kept(shop, erasing):
    shop.turn("a", "sleeping", "text")
    shop.turn("a", "waking", "text", stored=False)

    def confirm(plan):
        assert len(plan.apps) == 2
        shop.turn("a", "waking", "text", stored=False)
        shop.write()
        return True

    assert erasing(now(), confirm=confirm).apps == {("a", "sleeping")}
    assert len(all_spans(shop.traces)) == 8


def test_an_app_that_takes_a_step_just_before_its_deletion_is_kept(shop, erasing, monkeypatch):
    shop.turn("a", "sleeping", "text")
    shop.turn("a", "waking", "text", lambda: shop.turn(None, "helper", "text"))
    delete = Database.delete

    def wake_and_delete(self, apps, idle_since):
        if ("a", "waking") in apps:
            shop.turn("a", "waking", "text")
        delete(self, apps, idle_since)

    monkeypatch.setattr(Database, "delete", wake_and_delete)
    assert erasing(now()).apps == {("a", "sleeping")}
    assert shop.stored() == {("a", "waking"), ("", "helper")}
    assert len(all_spans(shop.traces)) == 8


def test_an_active_fork_of_an_idle_app_is_only_a_warning(shop, erasing):
    shop.turn("a", "original", "text")
    since = now()
    shop.turn("a", "fork", "text", fork_from_app_id="original", fork_from_partition_key="a")
    result = erasing(since)
    assert result.gaps == [] and "The fork 'fork' is kept" in result.warnings[0]
    assert shop.stored() == {("a", "fork")}
