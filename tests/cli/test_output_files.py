"""What a command writes is private, and replaces no database."""

import pytest

from burr_otel import OTelHook
from tests.support import looping, rows

COMMANDS = [["report", "app"], ["export", "app"], ["case", "app", "--at", 0]]


@pytest.fixture(params=COMMANDS, ids=lambda command: command[0])
def write(request, store, export, ask):
    looping(store=store, hooks=[OTelHook()]).build().step()
    export()
    return lambda target: ask(*request.param, "-o", target)


@pytest.mark.parametrize("exists", [False, True])
def test_only_its_owner_can_read_it(write, tmp_path, exists):
    if exists:
        (tmp_path / "out").touch(0o644)
    assert write("out").status == 0
    assert (tmp_path / "out").stat().st_mode & 0o777 == 0o600 and (tmp_path / "out").read_text()


@pytest.mark.parametrize("name", ["state.db", "state.db-wal", "link"])
def test_the_database_is_refused_without_being_named(write, store, tmp_path, name):
    (tmp_path / "link").symlink_to("state.db")
    answer = write(name)
    assert answer.status == 1 and "would overwrite the database state.db" in answer.err
    store.cleanup()
    assert len(rows(store)) == 1
