"""Replays of the reference fleet, and of one long conversation."""

import contextlib
import functools
import gc
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

import pydantic

from benchmarks.command_line import write_fleet
from benchmarks.harness import report, spans_of
from benchmarks.workloads import message
from burr_core import ApplicationBuilder, Condition, action
from burr_core.persistence import SQLitePersister
from burr_otel import OTelHook
from burr_otel.analysis import History, search
from burr_otel.analysis.expressions import Expression
from burr_otel.history.reused_copies import ReusedCopy
from burr_otel.history.step_states import StateReader
from burr_otel.reading import read_file
from burr_otel.replay import cases_in, experiment, replay, replay_case, save_case
from burr_otel.replay.agent import Agent
from burr_otel.replay.recorded_answers import RecordedAnswers
from examples.reference import releases, scores
from tests.otel.captured import history_of

ROUNDS = 3
TIMED_STEPS = 100
AT_A_TIME = 50


def _timing(owner, name, periods, clock=time.perf_counter):
    method = getattr(owner, name)

    def timed(*arguments, **keywords):
        start = clock()
        try:
            return method(*arguments, **keywords)
        finally:
            periods.append((start, clock()))

    return mock.patch.object(owner, name, timed)


def _seconds(periods):
    return sum(end - start for start, end in periods)


def _rates(apps, run, store):
    """Steps a second: in all, and beyond the time in the untraced steps themselves."""
    in_steps, in_answers, start = [], [], time.perf_counter()
    with _timing(Agent, "step", in_steps), _timing(RecordedAnswers, "__call__", in_answers):
        review = replay(releases.buggy, apps, run, store=store)
    seconds, own = time.perf_counter() - start, _seconds(in_steps) - _seconds(in_answers)
    assert not review.changed
    return len(review.steps) / seconds, len(review.steps) / (seconds - own)


def replaying():
    """Replaying the reference fleet"""
    every_action = list(Agent(releases.buggy).actions)
    with tempfile.TemporaryDirectory() as name:
        apps = search(History(read_file(write_fleet(Path(name), "--plant"))))
        gc.freeze()  # the command holds only a few apps at a time
        with SQLitePersister(Path(name, "checkpoints.db")) as store:
            for label, run, source in (
                ("routing", [], None),
                ("one action", ["quote"], None),
                ("one action, with the database", ["quote"], store),
                ("every action", every_action, None),
                ("every action, with the database", every_action, store),
            ):
                rounds = [_rates(apps, run, source) for _ in range(ROUNDS)]
                in_all, beyond = map(statistics.median, zip(*rounds, strict=True))
                report(f"{label}: in all", in_all, "/s")
                report(f"{label}: beyond the actions", beyond, "/s")
        _whole_conversations(apps, Path(name))


def _whole_conversations(apps, folder):
    start = time.perf_counter()
    result = experiment(releases.buggy, apps, scores.in_their_language)
    assert result.counts["same"] == len(result.compared) and not result.live_calls
    report("an experiment in one process", result.after.steps / (time.perf_counter() - start), "/s")

    for conversation in result.compared:
        app = apps.archive.history().app(conversation.app_id)
        save_case(app, None, folder / "cases" / f"{app.app_id}.json")
    start = time.perf_counter()
    verdicts = [replay_case(releases.buggy, path) for path in cases_in(folder / "cases")]
    assert {verdict.verdict for verdict in verdicts} == {"same"}
    report("the same as cases", result.after.steps / (time.perf_counter() - start), "/s")


class Message(pydantic.BaseModel):
    role: str
    content: str


def _chat(message_class, length):
    """A conversation that reaches `length` messages. Only its last steps add them one by one."""

    @action(reads=["history"], writes=["history"])
    def reply(state):
        return state.append(history=message_class(**message(len(state["history"]))))

    @action(reads=["history"], writes=["history"])
    def fill(state):
        return state.extend(history=[message_class(**message(n)) for n in range(AT_A_TIME)])

    is_short = Condition.lmda(
        lambda state: len(state["history"]) < length - TIMED_STEPS, ["history"]
    )
    return (
        ApplicationBuilder()
        .with_actions(fill=fill, reply=reply)
        .with_transitions(("fill", "fill", is_short), ("fill", "reply"), ("reply", "reply"))
        .with_state(history=[])
        .with_entrypoint("fill")
    )


def _last_steps(work, marker, steps, *parts):
    """Return the microseconds per step in all, and in each part, over the last steps of `work`.

    `marker` and each part are a class and the name of a method. The marker runs once per step.
    """
    marks, calls = [], [[] for _ in parts]
    with contextlib.ExitStack() as stack:
        for (owner, name), periods in zip((marker, *parts), (marks, *calls), strict=True):
            stack.enter_context(_timing(owner, name, periods, time.process_time))
        work()
    start, end = marks[-steps][0], marks[-1][0]
    in_parts = [_seconds(one for one in periods if start <= one[0] < end) for periods in calls]
    return [seconds / (steps - 1) * 1e6 for seconds in (end - start, *in_parts)]


def _report_replay(label, agent, history, steps, store):
    def work():
        review = replay(agent, history, "reply", store=store)
        assert not review.changed and not review.skipped

    step = Agent, "step"
    parts = step, (ReusedCopy, "items_appended"), (StateReader, "_read_row")
    in_all, in_action, in_check, in_rows = _last_steps(work, step, steps, *parts)
    report(f"{label}: checking for edits", in_check, "µs")
    if store is not None:
        report(f"{label}: reading the checkpoint", in_rows, "µs")
    report(f"{label}: the rest", in_all - in_action - in_check - in_rows, "µs")


def _report_search(label, history, steps):
    for source in ("len(history) > 99999", "history[-1].role == 'x'"):
        work = functools.partial(search, history, ever=source)
        (in_all,) = _last_steps(work, (Expression, "evaluate"), steps)
        report(f"{label}, --ever {source}", in_all, "µs")


def _record(agent, length, store):
    app = agent.with_hooks(OTelHook()).with_state_persister(store).build()

    def talk():
        while len(app.state["history"]) < length:
            app.step()

    return history_of(spans_of(talk))


def long_replays():
    """Replaying and searching a long conversation: processor time per step"""
    for kind, message_class in (("dicts", dict), ("models", Message)):
        for length in (1_000, 10_000):
            label = f"{length:,} {kind}"
            with (
                tempfile.TemporaryDirectory() as folder,
                SQLitePersister(Path(folder, "checkpoints.db"), compact=True) as store,
            ):
                store.initialize()
                history = _record(_chat(message_class, length), length, store)
                gc.freeze()
                agent = _chat(message_class, length)
                _report_search(label, history, TIMED_STEPS)
                _report_replay(f"{label}, --run", agent, history, TIMED_STEPS, None)
                _report_replay(f"{label}, --run --db", agent, history, TIMED_STEPS, store)
