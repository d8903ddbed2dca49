"""Replays of the reference fleet."""

import gc
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

from benchmarks.command_line import write_fleet
from benchmarks.harness import report
from burr_core.persistence import SQLitePersister
from burr_otel.analysis import History, search
from burr_otel.reading import read_file
from burr_otel.replay import cases_in, experiment, replay, replay_case, save_case
from burr_otel.replay.agent import Agent
from burr_otel.replay.recorded_answers import RecordedAnswers
from examples.reference import releases, scores

ROUNDS = 3


def _timing(owner, name, seconds):
    method = getattr(owner, name)

    def timed(*arguments):
        start = time.perf_counter()
        try:
            return method(*arguments)
        finally:
            seconds.append(time.perf_counter() - start)

    return mock.patch.object(owner, name, timed)


def _rates(apps, run, store):
    """Steps a second: in all, and beyond the time in the untraced steps themselves."""
    in_steps, in_answers, start = [], [], time.perf_counter()
    with _timing(Agent, "step", in_steps), _timing(RecordedAnswers, "__call__", in_answers):
        review = replay(releases.buggy, apps, run, store=store)
    seconds, own = time.perf_counter() - start, sum(in_steps) - sum(in_answers)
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
