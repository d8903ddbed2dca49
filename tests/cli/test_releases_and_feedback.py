"""Releases, feedback and statuses in the commands, with the index and without it."""

import contextlib
import json
import re
import time

import pytest
from openai import OpenAI
from opentelemetry.trace import get_current_span

from burr_core import ApplicationBuilder, action, expr
from burr_core.action import Condition
from burr_core.parallelism import map_reduce_action
from burr_core.persistence import InMemoryPersister
from burr_otel import feedback
from burr_otel.cli import follower
from burr_otel.setup.file_exporter import encode
from tests.cli.test_search import move
from tests.otel.captured import process
from tests.support import chain, looping, raises
from tests.viewer.serving import viewer
from tests.viewer.test_server import get, listed, once

COMMIT = "3fa9c1d2" * 5
idle = action([], [])(lambda state: state)


@action([], ["said"])
def listen(state, message):
    return state.append(said={"role": "user", "content": message})


@action([], ["said"])
def reply(state):
    return state.append(said={"role": "assistant", "content": "Hello."})


def agent():
    builder = ApplicationBuilder().with_actions(listen, reply)
    return builder.with_transitions(("listen", "reply"), ("reply", "listen"))


class Team:
    """Two releases that share a store, and a web server that sends the feedback."""

    def __init__(self, traces):
        self.traces, self.store = traces, InMemoryPersister()
        self.old, self.new, self.web = process("bot", "1.9"), process("bot", "1.10"), process("web")
        self.others = []

    def talk(self, release, app_id, partition_key=None, inputs=None):
        builder = agent().with_identifiers(app_id, partition_key).with_hooks(release.hook())
        builder = builder.initialize_from(self.store, True, {"said": []}, "listen")
        app = builder.with_state_persister(self.store).build()
        app.run(halt_after=["reply"], inputs={"message": "Hi"} if inputs is None else inputs)

    def rate(self, *arguments, **keywords):
        feedback(*arguments, **keywords, hook=self.web.hook())

    def export(self):
        """Append the spans that are new, so that an index is updated and not rebuilt."""
        with self.traces.open("a") as file:
            for spans in (self.old, self.new, self.web, *self.others):
                print(json.dumps(encode(spans.finished)), file=file)
                spans.clear()


@pytest.fixture
def team(traces):
    return Team(traces)


@pytest.fixture
def rated(team):
    team.talk(team.old, "both", "ann")
    team.talk(team.old, "happy", "bob")
    team.talk(team.new, "both", "ann")
    team.talk(team.new, "silent", "cy")
    team.rate("both", "stars", 3, partition_key="ann", sequence_id=0)
    team.rate("both", "stars", 5, partition_key="ann", sequence_id=1)  # The same turn, again.
    team.rate("both", "stars", 1, partition_key="ann", comment="Wrong <b>amount</b>\n\x1b[2J")
    team.rate("happy", "stars", 4)
    team.rate("happy", "was helpful", True)
    team.rate("happy", "topic", "billing")
    team.export()
    return team


@pytest.fixture
def both_ways(ask):
    """Ask for JSON with the index and without it. The two answers must be equal."""

    def run(*arguments):
        answer, in_memory = ask(*arguments, "--json"), ask(*arguments, "--json", "--no-index")
        assert vars(answer) == vars(in_memory)
        return answer

    return run


def ids(answer):
    return [app["app_id"] for app in answer.data["apps"]]


def rows(answer, *keys):
    return {row["key"]: tuple(row[key] for key in keys) for row in answer.data["rows"]}


def test_each_turn_counts_for_the_release_that_ran_it(rated, both_ways, ask):
    with pytest.raises(Exception, match="message"):
        rated.talk(rated.new, "silent", "cy", inputs={})
    rated.export()
    answer = both_ways("stats", "--by", "release")
    assert list(rows(answer, "turns", "failed_turns", "steps", "feedback").items()) == [
        ("1.9", (2, 0, 4, {"stars": 4.5, "was helpful": 1.0})),
        ("1.10", (3, 1, 4, {"stars": 1.0})),
    ]
    assert answer.data["total"]["feedback_counts"] == {"stars": 3, "was helpful": 1}
    assert "1 (33.3%)" in ask("stats", "--by", "release").out

    only_new = both_ways("stats", "--release", "1.10")
    assert rows(only_new, "steps", "feedback")["reply"] == (2, {"stars": 1.0})
    assert only_new.data["total"]["feedback"] == {"stars": 1.0}
    apps = both_ways("runs", "--release", "1.9").data["apps"]
    assert [(app["release"], app["releases"]) for app in apps] == [
        ("1.10", ["1.9", "1.10"]),
        ("1.9", ["1.9"]),
    ]
    assert "1.9 → 1.10" in ask("runs").out


def test_one_turn_must_have_the_release_and_lie_in_the_period(team, both_ways):
    team.talk(team.old, "both")
    move(team.old.finished, "2020-06-01")
    team.talk(team.new, "both")
    team.rate("both", "stars", 2, sequence_id=0)
    team.export()
    assert ids(both_ways("runs", "--release", "1.9", "--since", "1d")) == []
    assert ids(both_ways("runs", "--release", "1.10", "--since", "1d")) == ["both"]
    assert both_ways("stats", "--since", "1d").data["total"]["feedback"] == {}
    assert rows(both_ways("stats", "--by", "day"), "feedback")["2020-06-01"] == ({"stars": 2},)


def test_a_commit_names_a_release_that_has_no_version(team, both_ways, ask):
    team.others = [process("bot", **{"vcs.ref.head.revision": COMMIT}), process("bot")]
    team.others.append(process("bot", 7, **{"vcs.ref.head.revision": COMMIT}))
    for number, release in enumerate(team.others):
        team.talk(release, f"app-{number}")
    team.export()
    assert list(rows(both_ways("stats", "--by", "release"))) == [COMMIT, None, "7"]
    assert ids(both_ways("runs", "--release", "3FA9C1")) == ["app-0"]
    assert f"release {COMMIT[:12]} " in ask("show", "app-0").out
    assert "(no release named)" in ask("stats", "--by", "release").out
    assert "No app has a turn of the release '8'" in ask("runs", "--release", "8").err


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("stars < 3", ["both"]),
        ("stars == 5", []),  # Only the latest value counts.
        ("not stars < 3", ["happy"]),  # An app without stars matches neither way.
        ("was_helpful", ["happy"]),
        ("topic == 'billing' or stars < 2", ["both", "happy"]),
    ],
)
def test_the_filter_reads_the_latest_value_of_each_name(rated, both_ways, expression, expected):
    answer = both_ways("runs", "--feedback", expression)
    assert (ids(answer), answer.status, answer.err) == (expected, 0, "")


def test_a_misspelt_name_and_a_redacted_value_are_reported(rated, both_ways):
    assert "Did you mean 'stars'?" in both_ways("runs", "--feedback", "star < 3").err
    feedback("silent", "topic", "billing", hook=rated.web.hook(capture="keys"))
    rated.export()
    answer = both_ways("runs", "--feedback", "topic == 'billing'")
    assert (ids(answer), answer.status) == (["happy"], 3) and "redacted" in answer.err


def test_a_comment_is_found_by_its_words(rated, both_ways):
    assert ids(both_ways("runs", "--text", "wrong <B>")) == ["both"]


def test_show_puts_feedback_beside_its_turn(rated, both_ways, ask):
    rated.rate("both", "stars", 2, partition_key="ann", sequence_id=99)
    rated.export()
    shown = both_ways("show", "both").data
    turns = [
        (turn["release"], [one["value"] for one in turn["feedback"]]) for turn in shown["turns"]
    ]
    assert turns == [("1.9", [3, 5]), ("1.10", [1])]
    assert [one["sequence_id"] for one in shown["feedback_without_turn"]] == [99]

    first, second = ask("show", "both").out.split("turn 2")
    assert "stars 3" in first and first.count("replaced later") == 1
    assert "stars 1" in second and "Wrong <b>amount</b>" in second and "\x1b" not in second
    assert "step 99, outside this app's traced turns" in second
    first, second = ask("show", "both", "--chat").out.split("step 2 listen")
    assert "stars 5" in first and "stars 1" in second and "step 99" in second


def test_a_name_that_is_no_identifier_has_a_spelling(rated, both_ways):
    rated.rate("silent", "pass", True)
    rated.rate("silent", "5-star", "5")
    rated.export()
    assert ids(both_ways("runs", "--feedback", "pass_ and _5_star == 5")) == ["silent"]


def test_a_rating_of_a_lost_turn_counts_for_no_later_release(team, both_ways):
    team.talk(team.old, "app")
    team.old.clear()
    team.rate("app", "stars", 1)
    team.talk(team.new, "app")
    team.rate("early", "stars", 5)  # This sender's clock is behind.
    team.talk(team.new, "early")
    team.export()
    assert rows(both_ways("stats", "--by", "release"), "feedback") == {"1.10": ({"stars": 5},)}


def test_a_score_in_a_child_counts_once_and_finds_the_conversation(team, both_ways, mock):
    client = OpenAI(base_url=f"{mock.url}/v1", api_key="unused")

    @action([], [])
    def check(state):
        client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": "Hi"}])
        fields = {"gen_ai.evaluation.name": "faithful", "gen_ai.evaluation.score.value": 0.25}
        get_current_span().add_event("gen_ai.evaluation.result", fields)
        return state

    each = map_reduce_action(
        check, lambda state, *_: [state, state], lambda state, done: list(done).pop(), [], [], []
    )
    chain(team.old.hook(), each=each).with_identifiers("app").build().run()
    team.rate("app", "stars", 2)
    team.export()
    assert ids(both_ways("runs", "--top-level", "--feedback", "faithful < 0.5")) == ["app"]
    for options in ([], ["--top-level"], ["--by", "model"]):
        answer = both_ways("stats", *options).data
        assert answer["total"]["feedback_counts"] == {"faithful": 2, "stars": 1}
    assert answer["rows"][0]["feedback"] == {"faithful": 0.25, "stars": 2}


def test_a_service_has_its_whole_conversations_but_not_their_namesakes(team, traces, both_ways):
    staging, worker = Team(traces), process("worker")
    staging.old, team.others = process("staging"), [worker]
    team.talk(team.old, "ticket")
    staging.talk(staging.old, "ticket", inputs={"message": "A trial"})
    team.talk(worker, "ticket")
    staging.talk(staging.old, "ticket", inputs={"message": "A trial"})
    staging.talk(staging.old, "ticket", inputs={"message": "A trial"})
    team.export(), staging.export()
    for service, services, said in (
        ("bot", ["bot", "worker"], ["Hi"] * 2),
        ("worker", ["bot", "worker"], ["Hi"] * 2),
        ("staging", ["staging"], ["A trial"] * 3),
        ("BOT", ["bot", "worker"], ["Hi"] * 2),
        (" Staging", ["staging"], ["A trial"] * 3),
    ):
        [app] = both_ways("runs", "--service", service, "--ever", "said").data["apps"]
        assert (app["services"], app["turn_count"]) == (services, len(said))
        state = both_ways("state", "ticket", "--service", service)
        assert [one["content"] for one in state.data["said"][::2]] == said and state.err == ""
    assert both_ways("runs").data["apps"][0]["turn_count"] == 5


@pytest.mark.parametrize("how", [[], ["--chat"]])
def test_following_prints_each_piece_of_feedback_once(rated, ask, monkeypatch, how):
    ratings = [4, 2]

    def wait(seconds):
        if not ratings:
            raise KeyboardInterrupt
        rated.rate("both", "stars", ratings.pop(), partition_key="ann", sequence_id=0)
        rated.export()

    monkeypatch.setattr(follower.time, "sleep", wait)
    out = ask("show", "both", "--follow", *how).out
    assert re.findall(r"★ stars (\d)", out) == ["3", "5", "1", "2", "4"]
    assert how or re.findall(r"^turn (\d)", out, re.MULTILINE) == ["1", "2", "1"]


def test_feedback_without_a_partition_follows_the_apps_that_have_its_id(team, both_ways):
    team.rate("ticket", "stars", 1)
    team.export()
    assert ids(both_ways("runs")) == []
    team.talk(team.old, "ticket", "ann")
    team.export()
    assert ids(both_ways("runs", "--feedback")) == ["ticket"]
    assert both_ways("show", "ticket", "--partition", "ann").data["feedback"] == {"stars": 1}

    team.talk(team.old, "ticket", "bob")
    team.export()
    answer = both_ways("runs", "--feedback")
    assert ids(answer) == [] and "partition_key" in answer.err
    assert "partition_key" in both_ways("stats").err and both_ways("runs").err == ""
    assert both_ways("show", "ticket", "--partition", "ann").data["feedback"] == {}


def test_the_scores_of_another_library_count_for_their_step(team, both_ways, mock):
    client = OpenAI(base_url=f"{mock.url}/v1", api_key="unused")
    evaluator = team.old.provider.get_tracer("evaluator")

    def score(span, **fields):
        attributes = {f"gen_ai.evaluation.{k.replace('_', '.')}": v for k, v in fields.items()}
        span.add_event("gen_ai.evaluation.result", attributes)

    @action([], [])
    def answer(state):
        client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": "Hi"}])
        with evaluator.start_as_current_span("outer"), evaluator.start_span("judge") as span:
            score(span, name="Relevance", score_value=1.0)
            score(span, name="Relevance", score_value=0.5, score_label="partly", explanation="Meh")
            score(span, name="Toxicity")  # This evaluation failed, so it has no value.
            score(span, name="Verdict", score_label="pass")
        return state

    chain(team.old.hook(), answer=answer, close=idle).with_identifiers("app").build().run()
    team.export()
    assert ids(both_ways("runs", "--feedback", "Relevance < 1 and Verdict == 'pass'")) == ["app"]
    by_action = rows(both_ways("stats"), "feedback")
    assert by_action == {"answer": ({"Relevance": 0.75},), "close": ({},)}
    [(by_model,)] = rows(both_ways("stats", "--by", "model"), "feedback").values()
    assert by_model == {"Relevance": 0.75}
    _, partly, _ = both_ways("show", "app").data["turns"][0]["feedback"]
    assert (partly["label"], partly["comment"], partly["sequence_id"]) == ("partly", "Meh", 0)


def test_the_status_is_that_of_the_last_turn(team, both_ways):
    def build(app_id, builder):
        return builder.with_identifiers(app_id).with_hooks(team.old.hook()).build()

    def two_steps(condition):
        builder = ApplicationBuilder().with_actions(a=idle, b=idle).with_entrypoint("a")
        return builder.with_transitions(("a", "b", condition)).with_state(n=1)

    build("before", two_steps(expr("n"))).run(halt_before=["b"])
    build("next unknown", two_steps(Condition.lmda(lambda state: bool(time.time()), []))).step()
    build("after last", two_steps(expr("n"))).run(halt_after=["b"])
    build("ran out", two_steps(expr("n"))).run()
    build("last step", chain(only=idle)).step()
    for app_id, work in (("raised", action([], [])(raises(OSError()))), ("looped", idle)):
        with contextlib.suppress(Exception):
            build(app_id, looping(work)).run(max_steps=2)
    team.export()
    for app_id in ("killed", "busy"):
        spans = process("bot")
        looping(idle, app_id=app_id, hooks=[spans.hook()]).build().step()
        if app_id == "killed":
            move(spans.finished, "2020-06-01")
        with team.traces.open("a") as file:
            print(json.dumps(encode([one for one in spans.finished if one.parent])), file=file)

    assert {
        status: sorted(ids(both_ways("runs", "--status", status)))
        for status in ("running", "waiting", "finished", "failed")
    } == {
        "running": ["busy"],
        "waiting": ["before", "next unknown"],
        "finished": ["after last", "last step", "ran out"],
        "failed": ["killed", "looped", "raised"],
    }


def test_a_service_narrows_files_and_keeps_the_feedback_of_other_services(rated, both_ways):
    rated.others = [process("staging", "1.10")]
    rated.talk(rated.others[0], "trial")
    rated.export()
    assert ids(both_ways("runs", "--service", "staging")) == ["trial"]
    total = both_ways("stats", "--service", "bot").data["total"]
    assert (total["steps"], total["feedback_counts"]["stars"]) == (8, 3)
    assert both_ways("show", "trial", "--service", "staging").status == 0
    for command in (["runs", "--service", "nope"], ["show", "trial", "--service", "bot"]):
        answer = both_ways(*command)
        assert answer.status == 1 and "staging" in answer.err


def test_an_export_has_the_feedback_of_its_apps_only(rated, ask, tmp_path):
    assert ask("export", "happy", "-o", "happy.jsonl").status == 0
    [app] = ask("runs", "--traces", "happy.jsonl", "--json").data["apps"]
    assert (app["release"], app["feedback"]["stars"]) == ("1.9", 4)
    assert "Wrong" not in (tmp_path / "happy.jsonl").read_text()


def test_the_filters_choose_the_conversations_to_run_again(rated, ask):
    complaints = [f"{__name__}:agent", "--feedback", "stars < 3", "--json"]
    replayed = ask("replay", *complaints, "--run", "*").data
    assert replayed["same"] == 4
    done = ask("experiment", *complaints, "--jobs", "1", "-o", "fix.jsonl").data
    assert [(one["app_id"], one["outcome"]) for one in done["conversations"]] == [("both", "same")]
    assert ids(ask("runs", "--traces", "fix.jsonl", "--feedback", "--json")) == ["both"]
    named = ask("replay", *complaints, "happy", "silent", "both", "--run", "*").data
    assert named == replayed


def test_the_viewer_shows_releases_and_feedback_as_text(rated, tmp_path):
    rated.others = [process("staging", "<i>2")]
    rated.talk(rated.others[0], "trial")
    rated.export()
    with viewer(tmp_path, "--service", "bot") as url:
        once(url.printed, "conversations")
        assert sorted(listed(get(url))) == ["both", "happy", "silent"]
        assert "stars 1" in get(url).text
        by_release = get(f"{url}/figures", params={"by": "release"}).text
        assert "4.50 (2)" in by_release and "release=1.10" in by_release
        assert "&lt;i&gt;2" in get(url, params={"service": "staging"}).text
        for path in ("/step", "/chat"):
            page = get(url + path, params={"app": "ann/both"}).text
            assert "Wrong &lt;b&gt;amount" in page and "<b>amount" not in page


def test_a_report_has_no_feedback_from_another_partition(rated, ask, tmp_path):
    builder = agent().with_identifiers("copy", "dan").with_hooks(rated.new.hook())
    builder.initialize_from(
        rated.store, True, {}, "listen", fork_from_app_id="both", fork_from_partition_key="ann"
    ).build().run(halt_after=["reply"], inputs={"message": "Hi"})
    rated.rate("copy", "stars", 2, partition_key="dan", comment="My own words")
    rated.export()
    assert ask("report", "copy", "-o", "report.html").status == 0
    html = (tmp_path / "report.html").read_text()
    assert "My own words" in html and "Wrong" not in html and "stars 1" not in html
