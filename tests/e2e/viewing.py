"""The fixtures with which tests open the viewer's pages in Chromium."""

import functools
import json
import random
import re
import sys
import uuid
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from burr_otel.analysis import History
from burr_otel.reading import read_file
from burr_otel.setup.file_exporter import encode
from burr_otel.views.pages.addresses import app_name
from tests.otel.captured import capturing
from tests.support import run
from tests.viewer import odd_apps
from tests.viewer.serving import help_desk, talk, viewer


@pytest.fixture(scope="session")
def fleet(tmp_path_factory):
    """The fleet, two families of six forks, a fork that is only paused, and the odd apps."""
    folder, rng = tmp_path_factory.mktemp("viewer"), random.Random(0)
    run([sys.executable, "-m", "examples.reference", "--conversations", 24, "--plant"], folder)
    traces = folder / "fleet" / "traces.jsonl"
    database = folder / "fleet" / "checkpoints.db"

    @functools.cache
    def command(*arguments, check=False):
        program = [sys.executable, "-m", "burr_otel"]
        return run([*program, *arguments, "--traces", "fleet/traces.jsonl"], folder, check=check)

    with help_desk(traces, database) as desk:
        for steps in (36, 155):
            ends = talk(desk, f"steps-{steps}", steps)
            for at in rng.sample(ends[:-1], 6):
                name = str(uuid.UUID(int=rng.getrandbits(16), version=4))  # they differ at the end
                source = {"fork_from_app_id": f"steps-{steps}", "fork_from_sequence_id": at}
                talk(desk, name, at + 20, **source)
        first_turn = talk(desk, "long", 20)[0]
    options = "--at", first_turn, "--turns", 1, "--as", "paused", "--db", database
    command("fork", "examples.reference.releases:current", "long", *options, check=True)
    odd_apps.play((spans := capturing()).provider)
    with traces.open("a") as file:
        print(json.dumps(encode(spans.finished)), file=file)
    with viewer(folder, "--traces", "fleet/traces.jsonl") as url:
        history = History(read_file(traces))
        yield SimpleNamespace(folder=folder, url=url, history=history, command=command)


@pytest.fixture
def watched(page):
    """A page that must raise no error, break no policy and ask no other address."""
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda said: "Failed to load" in said.text or faults.append(said.text))
    page.on(
        "request", lambda asked: re.match("file:|http://127", asked.url) or faults.append(asked)
    )
    yield page
    assert not faults


@pytest.fixture(params=["served", "report"])
def show(request, fleet, watched):
    """Opens one of an app's pages, and returns the app."""

    def open_page(app_id, path="/step", **query):
        app = fleet.history.app(app_id)
        address = f"{path}?{urlencode({'app': app_name(app)} | query)}"
        if request.param == "served":
            watched.goto(fleet.url.with_token(address))
        else:
            file = fleet.folder / f"{uuid.uuid5(uuid.NAMESPACE_URL, app_id)}.html"
            if not file.exists():
                fleet.command("report", app_id, "-o", file)
            watched.goto("about:blank")
            watched.goto(f"{file.as_uri()}#{address}")
        expect(watched.locator("#head h1")).to_have_text(app_id, timeout=60_000)
        return app

    open_page.is_served = request.param == "served"
    return open_page


def title_is(page, step):
    expect(page.locator("#view h2")).to_have_text(f"{step.sequence_id} {step.action}")
