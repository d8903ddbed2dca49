"""An app that runs within a step is that step's child, and a lost child is a gap."""

import json

import pytest

from burr_core import action
from burr_otel import OTelHook
from burr_otel.replay import replay
from burr_otel.setup.file_exporter import encode
from tests.otel.captured import history_of
from tests.support import chain, count, looping


@pytest.fixture
def both(ask):
    """Ask with and without the index, which must give the same answer."""

    def run(*arguments):
        answer = ask(*arguments, "--json")
        assert answer == ask(*arguments, "--json", "--no-index")
        return answer

    return run


def listed(answer):
    return {app["app_id"] for app in answer.data["apps"]}


def build(app_id, partition_key=None, work=count):
    return looping(work, hooks=[OTelHook()]).with_identifiers(app_id, partition_key)


def calling(*builders):
    """Return an action that builds each app and takes one step of it."""

    def work(state, __tracer):
        with __tracer("a block"):
            for builder in builders:
                builder.build().step()
        return state

    return action([], [])(work)


@pytest.fixture
def nested(burr_spans):
    innermost = build("innermost", "elsewhere")
    inner, shared = build("inner", work=calling(innermost)), build("shared")
    build("ada", "a", calling(inner, shared, build("also alone"))).build().step()
    build("bo", "b", calling(shared)).build().step()
    build("also alone").build().step()


def test_an_app_within_a_step_is_its_child(nested, export, both):
    export()
    assert listed(both("runs", "--top-level")) == {"ada", "bo", "shared", "also alone"}
    assert listed(both("runs", "--partition", "a")) == {"ada", "inner", "innermost"}
    assert listed(both("runs", "--partition", "b")) == {"bo"}
    assert listed(both("runs", "--partition", "elsewhere")) == {"innermost"}
    parents = {app["app_id"]: app["spawned_by"] for app in both("runs").data["apps"]}
    assert parents["inner"] == {"partition_key": "a", "app_id": "ada", "sequence_id": 0}
    for app_id in parents:
        assert both("show", app_id).status == 0


def test_an_export_has_only_its_own_turns_of_a_shared_app(nested, export, both):
    export()
    exported = both("export", "bo", "-o", "-").out
    assert exported.count('"burr.method"') == 2 and '"ada"' not in exported


def test_the_index_follows_a_caller_that_comes_and_goes(nested, burr_spans, traces, both):
    (folder := traces.with_name("logs")).mkdir()
    for number, span in enumerate(burr_spans.finished):
        (folder / f"{number}.json").write_text(json.dumps(encode([span])))
        both("runs", "--traces", folder)
    for number in range(len(burr_spans.finished) - 1, 0, -1):
        (folder / f"{number}.json").unlink()
        answer = both("runs", "--top-level", "--traces", folder)
    assert listed(answer) == {"innermost"}


def test_a_named_parent_may_be_in_another_partition(burr_spans, export, both):
    child = build("child").with_spawning_parent("ada", 0, "a")
    build("ada", "a", calling(child)).build().step()
    export()
    assert listed(both("runs", "--partition", "a")) == {"ada", "child"}


def test_an_inner_apps_own_graph_replays_it_wherever_it_ran(burr_spans):
    chain(OTelHook(), outer=calling(build("inner"))).build().step()
    build("alone").build().step()
    review = replay(looping(), history_of(burr_spans.finished), "work")
    assert [(step.app_id, step.verdict) for step in review.steps] == [
        ("inner", "same"),
        ("alone", "same"),
    ]
