"""Pairing the turns of a recording with those of its new run."""

import pytest

from burr_core import ApplicationBuilder, action
from burr_otel.analysis import History
from burr_otel.reading import read_file
from burr_otel.replay import experiment
from burr_otel.replay.experiments.side_by_side import side_by_side
from tests.otel.captured import capturing, history_of
from tests.replay.forking import ring
from tests.support import looping
from tests.viewer.experiment_files import STORED


@pytest.fixture(scope="module")
def stored():
    return History(read_file(STORED))


def new_run(history, app_id):
    return next(app for app in history.apps.values() if app.app_id.startswith(f"{app_id}@"))


def texts(messages):
    return [message.text for message in messages]


def told(turns):
    """Each turn's number, what the user said, and the replies of both runs."""
    return [
        (
            turn.number,
            texts(turn.opening),
            *(side and texts(side.replies) for side in (turn.original, turn.new)),
        )
        for turn in turns
    ]


def test_the_turns_of_a_fork_begin_in_its_parent(stored):
    turns = side_by_side(stored.app("forked"), new_run(stored, "forked")).turns
    assert told(turns) == [
        (1, ["hello"], ["You said hello."], ["You said hello."]),
        (2, ["thanks"], ["You said thanks."], ["You are welcome, please come again."]),
    ]
    assert [turn.what_differs for turn in turns] == [None, "replies"]
    assert [turn.original.steps[0].app.app_id for turn in turns] == ["better", "forked"]


def test_a_run_that_failed_lacks_the_later_turns(stored):
    runs = side_by_side(stored.app("broken"), new_run(stored, "broken"))
    assert told(runs.turns[1:]) == [
        (2, ["crash"], ["You said crash."], []),
        (3, ["hello"], ["You said hello."], None),
    ]
    assert runs.last_new_turn.new.error == "ValueError: No <b>answer</b>."


def test_one_run_alone_still_has_its_turns(stored):
    turns = side_by_side(None, new_run(stored, "worse")).turns
    assert told(turns) == [(1, ["bye"], None, ["Go."])]
    assert side_by_side(None, None).turns == []


def rerun(tmp_path, spans, work):
    """Run the captured app again with `work`. Return its result, and the turns of both runs."""
    history, path = history_of(spans.finished), tmp_path / "new.jsonl"
    builder = looping(work, state={"messages": []})
    (result,) = experiment(builder, history, output=path).conversations
    new = History(read_file(path)).app(result.new_app_id)
    return result, side_by_side(history.app("app"), new).turns


def echo(prefix):
    @action(["messages"], ["messages"])
    def work(state, text):
        if text == "crash":
            raise ValueError(text)
        reply = {"role": "assistant", "content": prefix + text if text == "last" else text}
        return state.append(messages=reply)

    return work


def test_turns_stay_paired_where_the_experiment_makes_more_or_fewer_calls(tmp_path):
    spans = capturing()
    app = looping(echo("old "), state={"messages": [], "n": 0}, hooks=[spans.hook()]).build()
    steps = app.iterate(halt_after=[], inputs={"text": "twice"})
    next(steps)
    app.update_state(app.state.update(n=1))  # The experiment repeats this turn with two calls.
    next(steps)
    steps.close()
    app.run(halt_before=["work"], inputs={"text": "unused"})
    with pytest.raises(ValueError, match="crash"):
        app.step({"text": "crash"})
    app.step({"text": "last"})

    result, turns = rerun(tmp_path, spans, echo("new "))
    assert told(turns)[0] == (1, [], ["twice", "twice"], ["twice", "twice"])
    assert told(turns)[-1] == (4, [], ["old last"], ["new last"])
    assert [turn.number for turn in turns if turn.what_differs] == [result.first_differing_turn]


def test_a_turn_in_which_a_fork_began_is_one_turn(tmp_path, store):
    spans = capturing()

    def builder(app_id, prefix="old ", **fork):
        builder = ApplicationBuilder().with_graph(ring(one=echo(""), two=echo(prefix)))
        builder.initialize_from(store, True, {"messages": []}, "one", **fork)
        return builder.with_identifiers(app_id).with_state_persister(store).with_hooks(spans.hook())

    options = {"halt_before": ["one"], "inputs": {"text": "last"}}
    builder("app").build().run(**options)
    builder("twig", fork_from_app_id="app", fork_from_sequence_id=0).build().run(**options)
    original, path = history_of(spans.finished).app("twig"), tmp_path / "new.jsonl"
    (result,) = experiment(builder("unused", "new "), original, output=path).conversations
    turns = side_by_side(original, History(read_file(path)).app(result.new_app_id)).turns
    assert told(turns) == [(1, [], ["last", "old last"], ["last", "new last"])]
    assert (result.first_differing_turn, result.turns) == (1, 1)


def with_tool(call_id, query):
    @action(["messages"], ["messages"])
    def work(state):
        function = {"name": "search", "arguments": f'{{"query": "{query}"}}'}
        call = {"id": call_id, "type": "function", "function": function}
        return state.extend(
            messages=[
                {"role": "user", "content": "Any tea?"},
                {"role": "assistant", "tool_calls": [call]},
                {"role": "tool", "tool_call_id": call_id, "content": "Sencha"},
                {"role": "assistant", "content": "Yes."},
            ]
        )

    return work


@pytest.mark.parametrize(("query", "what_differs"), [("tea", None), ("teas", "tool calls")])
def test_tool_calls_are_compared_apart_and_without_their_ids(tmp_path, query, what_differs):
    spans = capturing()
    looping(with_tool("a", "tea"), state={"messages": []}, hooks=[spans.hook()]).build().step()
    _, (turn,) = rerun(tmp_path, spans, with_tool("b", query))
    assert told([turn]) == [(1, ["Any tea?"], ["Yes."], ["Yes."])]
    assert (turn.what_differs, turn.new.tools) == (what_differs, ["search"])
