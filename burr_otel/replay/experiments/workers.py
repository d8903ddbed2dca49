"""Runs the jobs of an experiment in several processes, each of which runs one job at a time.

The guard and the recorded answers hold for a whole process, so threads would not do. A pool of the
standard library would not do either: if the user's code ends one worker, a pool loses every job
that is running, and those have been paid for.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Generator, Iterable
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from burr_core.visibility.external import refuse_until_exit
from burr_otel.reading import TraceError
from burr_otel.replay.agent import Agent
from burr_otel.replay.experiments.jobs import Job, JobResult, SharedOptions, run_job
from burr_otel.replay.experiments.new_spans import SDK_DISABLED
from burr_otel.replay.guard import guard_until_exit

_Tag = TypeVar("_Tag")

_SECONDS_TO_EXIT = 5


class _Worker:
    """A process that runs the jobs which it is sent."""

    def __init__(self, agent_name: str, shared: SharedOptions) -> None:
        # A forked process would share the parent's open connections, and lack its threads.
        processes = multiprocessing.get_context("spawn")
        self.connection, own_end = processes.Pipe()
        self.process = processes.Process(target=_serve, args=(own_end, agent_name, shared))
        self.process.start()
        own_end.close()

    def wait_until_ready(self) -> None:
        """Wait until the process has loaded the agent, or raise `TraceError` if it cannot."""
        try:
            problem = self.connection.recv()
        except EOFError:
            problem = "It ended before it had loaded the agent."
        if problem is not None:
            raise TraceError(f"A job's process cannot start. {problem}")

    def receive(self) -> JobResult:
        """Return the result of the job that is running. The process may have ended instead."""
        try:
            result: JobResult = self.connection.recv()
        except (EOFError, OSError):
            self.end(wait_seconds=_SECONDS_TO_EXIT)
            return JobResult(stopped=f"Its process ended with status {self.process.exitcode}.")
        return result

    def end(self, wait_seconds: float) -> None:
        """Let the process exit, and kill it if it has not after `wait_seconds`."""
        self.connection.close()
        self.process.join(wait_seconds)
        self.process.kill()
        self.process.join()


def run_in_processes(
    agent_name: str, shared: SharedOptions, jobs: Iterable[tuple[_Tag, Job]], process_count: int
) -> Generator[tuple[_Tag, JobResult], None, None]:
    """Yield the result of each job as it finishes, with the tag that came with the job.

    Closing the generator kills the processes that are still running a job.

    Raises:
        TraceError: A process cannot load the agent.
    """
    waiting = iter(jobs)
    running: dict[Any, tuple[_Worker, _Tag]] = {}
    workers: list[_Worker] = []

    def start_next_job(worker: _Worker) -> None:
        for tag, job in waiting:
            if not worker.process.is_alive():
                worker = _Worker(agent_name, shared)
                workers.append(worker)
                worker.wait_until_ready()
            running[worker.connection] = worker, tag
            worker.connection.send(job)
            return

    try:
        for _ in range(process_count):
            workers.append(_Worker(agent_name, shared))
        for worker in workers:
            worker.wait_until_ready()
        for worker in list(workers):
            start_next_job(worker)
        while running:
            for connection in wait(list(running)):
                worker, tag = running[connection]
                result = worker.receive()
                del running[connection]
                start_next_job(worker)  # The worker goes on while the caller runs the scorers.
                yield tag, result
    finally:
        for worker, _ in running.values():
            worker.process.kill()
        for worker in workers:
            worker.connection.close()
        for worker in workers:
            worker.end(wait_seconds=_SECONDS_TO_EXIT)


def _serve(connection: Connection, agent_name: str, shared: SharedOptions) -> None:
    """Run the jobs that arrive on `connection`, until it is closed. This is a worker's program."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent, which ends us.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    os.dup2(2, 1)  # What the agent prints must stay out of the command's answer.
    sys.stdout = sys.stderr
    os.environ[SDK_DISABLED] = "true"
    # A thread that one job left behind must make no call and have no side effect afterwards.
    refuse_until_exit()
    with guard_until_exit():
        try:
            agent = Agent(agent_name)
        except TraceError as error:
            connection.send(str(error))
            return
        try:
            connection.send(None)
            while True:
                connection.send(run_job(agent, shared, connection.recv()))
        except (EOFError, BrokenPipeError):
            return


def _exit_with_parent() -> None:
    """End this process once its parent has been killed, so that it spends nothing more."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
