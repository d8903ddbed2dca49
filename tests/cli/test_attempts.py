"""Retries and fallbacks on spans, and as the commands show them."""

import json
import re

import pytest

from burr_core import Retry
from burr_core.errors import StepLimitError
from tests.flaky import Desk, down
from tests.otel.captured import assert_exact, history_of

pytestmark = pytest.mark.usefixtures("clock")


def test_each_attempt_is_a_span_linked_to_the_one_before(mode, burr_spans, clock):
    desk = Desk(mode, search=down(3))
    desk.run(app := desk.build(burr_spans.hook()))
    ask, *attempts, fallback = burr_spans.steps
    assert [span.attributes["burr.step.attempt"] for span in attempts] == [1, 2, 3]
    assert [span.attributes.get("burr.step.waited") for span in attempts] == [None, *clock.waits]
    assert [
        (link.context.span_id, dict(link.attributes)) for span in attempts for link in span.links
    ] == [(span.context.span_id, {"burr.origin.kind": "retry"}) for span in attempts[:2]]
    assert "burr.step.attempt" not in ask.attributes
    why = [
        fallback.attributes[f"burr.transition.{part}"] for part in ("from", "condition", "error")
    ]
    assert why == ["search", "on_error(ConnectionError)", "ConnectionError"]

    (run,) = burr_spans.runs
    assert [span.status.is_ok for span in (run, fallback, *attempts)] == [True] * 2 + [False] * 3
    assert run.attributes["burr.stop_reason"] == "no_next_action"
    edges = json.loads(run.attributes["burr.graph"])
    assert ["search", "apologize", "on_error(ConnectionError)"] in edges
    assert_exact(burr_spans, app)


@pytest.mark.parametrize("resumes", [False, True])
def test_the_chain_goes_on_in_the_next_call(store, burr_spans, resumes):
    desk = Desk(store=store, search=down(3))
    app = desk.build(burr_spans.hook())
    for _ in range(2):
        with pytest.raises(StepLimitError):
            app.run(max_steps=2)
        app = desk.build(burr_spans.hook()) if resumes else app
    app.run()
    steps = history_of(burr_spans.finished).app("app").line()
    assert [(step.why, step["burr.origin.kind"]) for step in steps[1:]] == [
        ("after ask", None),
        ("attempt 2", "retry"),
        ("attempt 3", "retry"),
        ("after search failed with ConnectionError", "resume"),
    ]
    assert [step.fallback for step in steps] == [None, None, None, "apologize", None]
    assert [
        (run.attributes["burr.stop_reason"], run.attributes["burr.next_action"])
        for run in burr_spans.runs[:2]
    ] == [("max_steps", "search"), ("max_steps", "apologize")]


@pytest.fixture
def shown(burr_spans, export, ask, monkeypatch):
    """The lines of `show` below the first turn's, without the steps' own times."""
    monkeypatch.setattr(Retry, "wait_after", lambda retry, made: retry.wait * 2 ** (made - 1))

    def lines():
        export()
        found = ask("show", "app").out.splitlines()[4:]
        return [re.sub(r"  [\d.]+ m?s|  trace \w+|, span \w+", "", line).strip() for line in found]

    return lines


def test_show_folds_attempts_that_end_in_a_fallback(burr_spans, shown, ask):
    Desk(search=[ConnectionError("down")] * 3).build(burr_spans.hook()).run()
    assert shown()[-4:-1] == [
        "1-3 search: 3 attempts, 1.5 s waiting, then apologize  after ask",
        "! failed: ConnectionError: down (3 times)",
        "4   apologize  after search failed with ConnectionError",
    ]
    steps = ask("show", "app", "--json").data["turns"][0]["steps"]
    assert [(step["attempt"], step["waited"]) for step in steps[1:4]] == [(1, 0), (2, 0.5), (3, 1)]


def test_state_names_a_fallback_that_is_still_due(burr_spans, export, ask):
    Desk(search=down(3)).build(burr_spans.hook()).run(halt_before="apologize")
    export()
    assert "a fork would go on to apologize" in ask("state", "app").out


def test_show_folds_attempts_across_a_step_limit(burr_spans, shown):
    app = Desk(search=down(2)).build(burr_spans.hook())
    with pytest.raises(StepLimitError):
        app.run(max_steps=2)
    app.run(halt_after="search")
    *_, limit, _, link, folded, error, change = shown()
    assert limit.startswith("! StepLimitError") and link.startswith("↳ retry: links to step 1")
    assert folded == "2-3 search: 3 attempts (1 earlier), 1.0 s waiting  attempt 2"
    assert error == "! failed: ConnectionError: down 2" and "search" in change


def test_the_report_draws_error_edges(burr_spans, export, ask, tmp_path):
    Desk(search=down(3)).build(burr_spans.hook()).run()
    export()
    ask("report", "app", "-o", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert '"edge taken on-error"><title>search → apologize: on_error(ConnectionError)' in page
    assert "\N{MULTIPLICATION SIGN}3" not in page  # three attempts are one passage
