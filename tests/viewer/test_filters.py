"""Each filter is defined once, and works alike as a flag, in the viewer and in the library."""

import contextlib
import json
import re

import pytest

from burr_core import action
from burr_core.parallelism import map_reduce_action
from burr_core.visibility import trace
from burr_otel import OTelHook, feedback
from burr_otel.analysis import History, search
from burr_otel.analysis.archive import MemoryArchive
from burr_otel.analysis.filter_types import Filter, Stage
from burr_otel.analysis.filters import FILTERS
from burr_otel.cli import arguments
from burr_otel.reading import read_file
from burr_otel.setup.file_exporter import encode
from burr_otel.views.pages.queries import Query
from burr_otel.views.pages.renderer import render
from tests.cli.family import play
from tests.cli.test_search import move
from tests.otel.captured import capturing, process
from tests.support import chain, looping, raises
from tests.viewer.serving import viewer
from tests.viewer.test_server import get, listed, once

# For each filter, arguments of `search` that keep some of the apps and rule out others.
EXAMPLES = {
    "text": ["HELLO", ["hello", "10"]],
    "where": ["by == 10", ["by == 10", "n > 30"]],
    "ever": ["n == 3"],
    "error": [True, "KeyError"],
    "action": ["pay", ["each", "ask"]],
    "tool": ["charge"],
    "waiting_for": ["pay"],
    "repeats": [3],
    "since": ["1h"],
    "until": ["2001-01-01"],
    "feedback": [True, "stars < 3", ["stars < 3", "not helpful"]],
    "status": ["waiting", "finished", "failed"],
    "release": ["2.0"],
    "service": ["till"],
    "partition": ["shop"],
    "top_level": [True],
}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    spans = capturing()
    hook = OTelHook(tracer_provider=spans.provider)
    play(tracer_provider=spans.provider)
    move(spans.finished, "2000-06-01")
    with contextlib.suppress(OSError):
        looping(action([], [])(raises(OSError())), app_id="fails", hooks=[hook]).build().step()
    idle = action([], [])(lambda state: state)
    each = map_reduce_action(
        idle, lambda state, *_: [state], lambda state, done: next(iter(done)), [], [], []
    )

    @trace(external=True)
    def charge():
        return {}

    pay = action([], [])(lambda state: state.update(**charge()))
    till = process("till", "2.0")
    hook = till.hook()
    for app_id, halts in (("paused", {"halt_before": ["pay"]}), ("paid", {})):
        builder = chain(hook, ask=idle, each=each, pay=pay).with_identifiers(app_id, "shop")
        builder.build().run(**halts)
    feedback("paid", "stars", 2, partition_key="shop", hook=hook)
    feedback("paid", "helpful", False, hook=hook)
    feedback("paused", "stars", 5, partition_key="shop", hook=hook)
    path = tmp_path_factory.mktemp("filters") / "burr-traces.jsonl"
    path.write_text(json.dumps(encode([*spans.finished, *till.finished])) + "\n")
    return path


@pytest.fixture(scope="module")
def url(file):
    with viewer(file.parent) as address:
        once(address.printed, "conversations")
        yield address


def ids(found):
    return [app.app_id for app in found.summaries]


@pytest.mark.parametrize("name", FILTERS)
def test_a_filter_selects_the_same_apps_everywhere(name, file, url, ask):
    history, flag = History(read_file(file)), "--" + name.replace("_", "-")
    for argument in EXAMPLES[name]:
        expected = ids(search(history, **{name: argument}))
        assert 0 < len(expected) < len(history.apps)
        values = argument if isinstance(argument, list) else [argument]

        flags = [flag if value is True else f"{flag}={value}" for value in values]
        for source in ([], ["--no-index"]):
            answer = ask("runs", "--json", "--traces", file, *source, *flags)
            assert [app["app_id"] for app in answer.data["apps"]] == expected

        parameters = {"sort": "oldest"}
        if name != "top_level":  # The viewer has that filter on, unless `children` is given.
            parameters["children"] = "yes"
            parameters[name] = ["any" if value is True else value for value in values]
        page = get(url, params=parameters)
        assert listed(page) == expected
        inputs = re.findall(f'<input [^>]*name="{FILTERS[name].opposite or name}"', page.text)
        assert len(inputs) == len(values)


def test_one_definition_adds_a_filter_with_choices(file, monkeypatch, capsys):
    def select(candidates, size):
        candidates.keep(lambda app: (app.steps > 3) == (size == "long"))

    definition = Filter(
        select=select, stage=Stage.SUMMARY, choices=("short", "long"), help="its size", label="Size"
    )
    monkeypatch.setitem(FILTERS, "app_size", definition)
    history, query = History(read_file(file)), Query([("app_size", "long")])

    assert (
        ids(search(history, app_size="long"))
        == ids(query.found(MemoryArchive(history)))
        == ["root"]
    )
    assert arguments.parse(["stats", "--app-size", "long"]).app_size == "long"
    [field] = [field for field in query.form_fields() if field.label == "Size"]
    html = render("lists.form_field", field)
    assert 'name="app_size" value="long"' in html and '<option value="short">' in html

    with pytest.raises(ValueError, match="'huge' is not one of short, long"):
        search(history, app_size="huge")
    with pytest.raises(SystemExit, match="2"):
        arguments.parse(["runs", "--app-size", "huge"])
    assert "invalid choice" in capsys.readouterr().err
