"""The two implementations of a replay's `Host` interface."""

from importlib import import_module

import pytest

from burr_core import serde
from burr_core.serde.type_names import FIELD
from burr_otel.history.live_values import ClassLookup, rebuild_value
from burr_otel.history.unknown_values import CannotRebuildError
from burr_otel.replay import replay_case, save_case
from burr_otel.replay.agent import Agent
from burr_otel.replay.hosts import HOSTS, host_of
from burr_otel.replay.hosts.apache import ApacheHost
from burr_otel.replay.hosts.core import CoreHost
from tests.hosts import ANY_THREAD, CORE
from tests.otel.captured import capturing, history_of
from tests.replay.recorded import again
from tests.support import looping


def test_a_builder_and_its_graph_have_the_same_host(host):
    builder = looping(host=host)
    expected = CoreHost if host is CORE else ApacheHost
    for source in (builder, builder.graph_builder, builder.graph_builder.build()):
        assert type(Agent(source).host) is expected


def test_anything_else_has_no_host():
    class Graph:
        pass

    assert host_of(Graph()) is None


def test_an_agent_makes_a_state_of_its_own_host(host):
    state = Agent(looping(host=host)).make_state({"count": 1})
    assert type(state) is host.State and state["count"] == 1


@pytest.fixture
def apache_field(monkeypatch):
    """Register a deserializer for the key `basket` with Apache Burr alone."""
    fields = import_module("burr.core.state").FIELD_SERIALIZATION
    monkeypatch.setitem(fields, "basket", (None, lambda data: ("loaded", data)))


def load_basket(data, registries):
    return rebuild_value(data, {"": FIELD}, ClassLookup(registries=registries), key="basket")


def test_only_the_given_registries_load_a_key(apache_field):
    assert load_basket({"items": 1}, HOSTS) == ("loaded", {"items": 1})
    assert load_basket({"items": 1}, ()) == {"items": 1}


def test_a_tag_that_the_user_did_not_register_is_not_given_to_apache_burr(apache_field):
    with pytest.raises(CannotRebuildError, match="only Apache Burr itself"):
        load_basket({"items": {serde.KEY: "pickle"}}, HOSTS)


def test_a_resumed_step_is_skipped_if_its_host_may_have_changed_a_type(host, tmp_path):
    @host.action(["seats"], ["is_taken"])
    def work(state):
        return state.update(is_taken=1 in state["seats"])

    store = host.SQLitePersister(str(tmp_path / "app.db"), connect_kwargs=ANY_THREAD)
    store.initialize()
    spans, state = capturing(), {"seats": {1: "taken"}}  # Apache Burr loads this key as "1".
    for _ in range(2):
        looping(work, store, state=state, hooks=[spans.hook()], host=host).build().step()
    store.cleanup()
    history, agent = history_of(spans.finished), looping(work, host=host)
    expected = "same" if host is CORE else "skipped"
    assert [finding.partition(":")[0] for finding in again(work, history, host)] == [
        "same",
        expected,
    ]
    save_case(history.app("app"), 1, tmp_path / "case.json", agent=agent)
    assert replay_case(agent, tmp_path / "case.json").verdict == expected
