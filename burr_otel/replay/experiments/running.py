"""Implements `experiment`, which chooses the conversations, has them run, and collects the results.

The options are checked first, and then the recordings are scored, so that a mistake shows before a
new run has cost anything. Each pass reads the conversations anew, and keeps none of them in memory.
"""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from burr_otel.analysis import App, Found, History, search
from burr_otel.reading import TraceError
from burr_otel.reading.spans import AppKey
from burr_otel.replay.agent import Agent
from burr_otel.replay.app_selection import select_apps
from burr_otel.replay.call_options import CallLimit
from burr_otel.replay.experiments.advance_checks import AdvanceChecks, name_some
from burr_otel.replay.experiments.experiment_file import ExperimentFile
from burr_otel.replay.experiments.jobs import Job, JobResult, SharedOptions, run_job
from burr_otel.replay.experiments.results import ConversationResult, Experiment, Score
from burr_otel.replay.experiments.scoring import Scorers, ScorerSources
from burr_otel.replay.experiments.trials import Trial
from burr_otel.replay.experiments.workers import run_in_processes
from burr_otel.replay.ignored_places import IgnoredPlaces
from burr_otel.replay.isolation import isolated

if TYPE_CHECKING:
    from burr_otel.reading.checkpoints import Store

DEFAULT_MAX_CALLS = 500


def experiment(
    agent: Any,
    apps: History | Found | App | Iterable[App],
    scorers: ScorerSources = (),
    *,
    store: Store | None = None,
    max_calls: int = DEFAULT_MAX_CALLS,
    jobs: int | None = None,
    output: str | os.PathLike[str] | None = None,
    values: Mapping[str, Any] | None = None,
    live: str | Iterable[str] = (),
    answers: Mapping[str, Any] | None = None,
    guard: bool = True,
    ignore: str | Iterable[str] = (),
    progress: Callable[[str, int, int], None] = lambda activity, done, total: None,
    warn: Callable[[str], None] = lambda warning: None,
) -> Experiment:
    """Run each conversation again with the current code, and score both of its runs.

    A conversation starts from its first state, and is fed its recorded turns. Its calls are
    answered as in `fork`. Nothing is written to the app's store or sent to its exporters. After
    Ctrl-C, the result has the conversations that had finished.

    Args:
        agent: The agent, in any form that `replay` takes. With `jobs` it must be a `module:name`.
        apps: The recorded conversations.
        scorers: Functions that take a `Conversation`, and return a bool or a number. Each may also
            be given as `module:function`. A dict gives them other names.
        store: The app's store, which supplies what the spans hide. It is only read.
        max_calls: The most live model calls to make, over all jobs. A scorer's do not count.
        jobs: How many processes run conversations. By default this process runs them.
        output: A file in which to save the results and the spans of both runs, for the viewer.
        values: New values for keys of each first state.
        live: What to call for real, as for `fork`.
        answers: What marked functions return when the record has no answer, by name.
        guard: If False, side effects outside external functions really happen.
        ignore: Keys or JSON pointers in the state, whose differences do not count.
        progress: Gets the current activity, the number of conversations done, and their total.
        warn: Gets each of the result's warnings as soon as it is known.

    Raises:
        TraceError: The agent or a scorer cannot be loaded, a scorer returns no number for a
            recording, no conversation is chosen, an option is invalid, or `output` cannot be
            written. No conversation has run.
    """
    if max_calls < 0 or (jobs is not None and jobs < 1):
        raise TraceError("max_calls must be 0 or more, and jobs must be 1 or more.")
    if jobs is not None and not isinstance(agent, str):
        raise TraceError("With jobs, give the agent as module:name, so that each can import it.")
    with isolated():
        loaded_agent = Agent(agent)
    loaded_agent.require_whole_turns("An experiment")
    result = Experiment(f"exp-{os.urandom(3).hex()}", agent if isinstance(agent, str) else "")
    shared = SharedOptions(
        experiment_id=result.id,
        live=[live] if isinstance(live, str) else list(live),
        answers=dict(answers or {}),
        guard=guard,
        limit=CallLimit(max_calls),
        ignored=IgnoredPlaces(ignore),
        values=dict(values or {}),
        has_store=store is not None,
        known_calls=[],
    )
    run = _Run(loaded_agent, Scorers(scorers), shared, store, result, progress, warn)
    run.choose(search(apps) if isinstance(apps, History) else apps, output)
    run.prepare()
    if jobs is None:
        run.run_all(functools.partial(_run_in_this_process, loaded_agent, shared))
    else:
        process_count = max(min(jobs, run.checks.job_count), 1)
        run.run_all(lambda tagged: run_in_processes(agent, shared, tagged, process_count))
    return result


def _run_in_this_process(
    agent: Agent, shared: SharedOptions, jobs: Iterable[tuple[Trial, Job]]
) -> Generator[tuple[Trial, JobResult], None, None]:
    for trial, job in jobs:
        yield trial, run_job(agent, shared, job)


_JobRunner = Callable[[Iterable[tuple[Trial, Job]]], Generator[tuple[Trial, JobResult], None, None]]


class _Run:
    """One run of `experiment`. Call `choose`, `prepare` and `run_all` in that order."""

    def __init__(
        self,
        agent: Agent,
        scorers: Scorers,
        shared: SharedOptions,
        store: Store | None,
        result: Experiment,
        progress: Callable[[str, int, int], None],
        warn: Callable[[str], None],
    ) -> None:
        self.checks = AdvanceChecks(agent, shared.values.keys())
        self._agent = agent
        self._scorers = scorers
        self._shared = shared
        self._store = store
        self._result = result
        self._progress = progress
        self._show_warning = warn
        self._apps: Found | list[App] = []
        self._file: ExperimentFile | None = None
        self._scores_before: dict[AppKey, dict[str, Score]] = {}
        """The scores of the recordings. Its keys are the chosen conversations, in order."""
        self._finished: dict[AppKey, ConversationResult] = {}
        self._partly_compared: dict[str, str] = {}
        """The first reason why each conversation that is the same was not compared in full."""
        self._uncounted_calls = 0

    def _warn(self, warning: str) -> None:
        self._result.warnings.append(warning)
        self._show_warning(warning)

    def choose(
        self, apps: Found | App | Iterable[App], output: str | os.PathLike[str] | None
    ) -> None:
        """Choose the conversations of this agent, and check that `output` can be written."""
        warnings: list[str] = []
        self._apps = select_apps(self._agent, apps, self._result.gaps, warnings)
        for warning in warnings:
            self._warn(warning)
        if output is not None:
            self._file = ExperimentFile(output, self._result)

    def _trials(self) -> Iterator[tuple[AppKey, Trial]]:
        for app in self._apps:
            if app.steps and app.experiment_id is None:
                yield (app.partition_key, app.app_id), Trial(self._agent, app, self._store)

    def prepare(self) -> None:
        """Check the options against the recordings, and score those."""
        for done_count, (key, trial) in enumerate(self._trials(), 1):
            self._progress("Reading conversations", done_count, len(self._apps))
            self._scores_before[key] = dict.fromkeys(self._scorers.names, Score())
            self.checks.add(trial)
        if not self._scores_before:
            raise TraceError("No conversation was chosen. `burr-otel runs` takes the same filters.")
        self._shared.known_calls.extend(self.checks.known_calls.values())
        self._shared.for_calls()
        for warning in self.checks.finish():
            self._warn(warning)
        if self._file is not None:
            self._file.size = len(self._scores_before)
            if isinstance(self._apps, Found):
                self._file.add_recordings(self._apps.archive, list(self._scores_before))
            if self._file.is_empty:
                self._warn(
                    "The file will lack the recordings, so view it together with their traces. To "
                    "include them, pass a History that was read into `Spans(originals=[])`."
                )
        if self._scorers.names:
            self._score_recordings()
            for warning in self._scorers.take_warnings("recordings"):
                self._warn(warning)

    def _score_recordings(self) -> None:
        for done_count, (key, trial) in enumerate(self._trials(), 1):
            if trial.job is not None:
                scores = trial.score_recording(self._scorers)
                self._scores_before[key] = {name: Score(one) for name, one in scores.items()}
            self._progress("Scoring the recordings", done_count, len(self._scores_before))

    def run_all(self, run_jobs: _JobRunner) -> None:
        """Run the conversations with `run_jobs`, complete the result, and write the file."""
        result, chosen = self._result, self._scores_before
        self._progress("Running conversations", 0, len(chosen))
        try:
            with contextlib.closing(run_jobs(self._jobs())) as finished_jobs:
                for trial, done in finished_jobs:
                    trial.finish(done, result.id, self._scorers)
                    self._add(trial, done)
        except KeyboardInterrupt:
            result.is_interrupted = True
        except Exception as error:  # What has been paid for is kept, whatever has gone wrong.
            if not self._finished:
                raise
            result.gaps.append(f"The experiment ended early, with {type(error).__name__}: {error}")
        result.conversations = [self._finished[key] for key in chosen if key in self._finished]
        result.unfinished = len(chosen) - len(self._finished)
        result.calls_without_result = self._shared.limit.count - result.live_calls
        if self._file is not None and self._finished:
            try:
                self._file.write()
            except (OSError, TraceError) as error:
                result.gaps.append(f"The experiment's file could not be written. {error}")
            else:
                result.file = self._file.path
        for warning in [*self._scorers.take_warnings("new runs"), *self._closing_warnings()]:
            self._warn(warning)

    def _jobs(self) -> Iterator[tuple[Trial, Job]]:
        for key, trial in self._trials():
            trial.result.scores = dict(self._scores_before[key])
            if trial.job is None:
                self._add(trial, JobResult())
            else:
                yield trial, trial.job

    def _add(self, trial: Trial, done: JobResult) -> None:
        result = trial.result
        if self._file is not None:
            new_spans = done.spans["resourceSpans"] if trial.privacy.are_rules_known else []
            self._file.add_result(result, new_spans, trial.first_spans)
        if result.outcome == "same" and done.gaps:
            self._partly_compared[result.app_id] = done.gaps[0]
        self._uncounted_calls += trial.uncounted_calls
        self._finished[result.partition_key, result.app_id] = result
        self._progress("Running conversations", len(self._finished), len(self._scores_before))

    def _closing_warnings(self) -> Iterator[str]:
        if self._partly_compared:
            which, reason = (
                name_some(list(self._partly_compared)),
                next(iter(self._partly_compared.values())),
            )
            yield f"No difference was found for {which}, but not all could be compared. {reason}"
        wrappers = self.checks.wrappers
        if wrappers and not self._result.live_calls and self._result.counts["same"]:
            yield (
                f"{min(wrappers)}() calls a model, and got its recorded answer. To try a change "
                "inside that function, pass --live models."
            )
        if self._uncounted_calls:
            yield (
                f"The tokens and the cost leave out {self._uncounted_calls:,} of the live calls, "
                "which ran in a thread without the step's context."
            )
