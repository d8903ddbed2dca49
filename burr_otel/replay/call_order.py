"""Checks the order of a replayed step's external calls, and ends them in their recorded order.

A call must come after every call that had ended before it began in the recorded run. Calls that
overlapped may begin in any order. Each of them is held back until it is its turn to end, so that
code which uses `as_completed` sees the answers as it did then.

An entry of `burr.calls` has `began`, the number of calls that had ended when it began, and `ended`,
its rank in ending. Both count only the calls of its own step, and a map's step has several.
"""

from __future__ import annotations

import asyncio
import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from burr_otel.history.call_answers import CallRecord
from burr_otel.replay.branches import Branch, current_branch, next_moment
from burr_otel.replay.verdicts import Difference

# A call waits by polling. It first only lets other code run, and then sleeps between polls. The
# number of polls is limited, because the current code may no longer make the calls that it awaits.
_POLLS_WITHOUT_SLEEP = 50
_SLEEPING_POLLS = 400
_SECONDS_PER_POLL = 0.002


@dataclass(eq=False)
class _Call:
    """A recorded call, with what has become of it in the current run."""

    record: CallRecord
    position: int
    """The position of the call in the order in which the calls of its step began."""
    began: int
    ended: int
    peers: list[_Call]
    """The calls of the same step."""
    branch: Branch | None = None
    """The branch that has made the call, or None if it has not been made yet."""
    made_at: int = 0
    is_finished: bool = False


class CallOrder:
    """The order of one step's calls. A call is named by the index of its record.

    Args:
        records: The step's recorded calls.
        branches: The tasks and threads that the step has started so far. The list may grow.
        can_run_again: Returns whether the step will be run again if its order is not repeated.
            A call then does not wait long for its turn.
    """

    def __init__(
        self,
        records: list[CallRecord],
        branches: list[Branch],
        can_run_again: Callable[[], bool] = lambda: False,
    ) -> None:
        self._can_run_again = can_run_again
        self._branches = branches
        self._calls = _calls_of(records)
        self._made: list[_Call] = []
        self._latest_began = 0
        self._awaited_in_vain: list[_Call] = []

    @property
    def was_not_repeated(self) -> bool:
        """Whether a call ended before its turn, since the call that it awaited came too late."""
        return any(call.branch is not None for call in self._awaited_in_vain)

    def first_call_of(self, branch: Branch | None) -> int:
        """Return the index of the first record that `branch` or its children have used, or -1."""
        for index, call in enumerate(self._calls):
            if call.branch is not None and branch in call.branch.lineage():
                return index
        return -1

    def is_alone(self) -> bool:
        """Return whether no other code of the step can be running at the same time as this."""
        own_branch = current_branch()
        running = (branch for branch in self._branches if not branch.is_done())
        return not own_branch.is_thread and all(branch is own_branch for branch in running)

    def begin(self, index: int) -> CallRecord | None:
        """Note that a call is made. If it comes too late, return the call that overtook it."""
        call = self._calls[index]
        call.branch, call.made_at = current_branch(), next_moment()
        may_be_late = call.ended < self._latest_began and must_be_made(call.record)
        overtakers = (other for other in self._made if _has_overtaken(other, call))
        overtaker = next(overtakers, None) if may_be_late else None
        self._made.append(call)
        self._latest_began = max(self._latest_began, call.began)
        return overtaker.record if overtaker else None

    def finish(self, index: int) -> None:
        """Note that a call has been answered."""
        call = self._calls[index]
        if call.branch is not None:
            call.branch.last_answered = next_moment()
        call.is_finished = True

    def wait_for_turn(self, index: int) -> None:
        """Block this thread until it is the call's turn to end."""
        # Blocking an event loop's thread would stop the very calls that are awaited.
        if asyncio._get_running_loop() is None:
            for seconds in self._polls(self._calls[index]):
                time.sleep(seconds or _SECONDS_PER_POLL / 4)

    async def await_turn(self, index: int) -> None:
        """Let other tasks run until it is the call's turn to end."""
        for seconds in self._polls(self._calls[index]):
            await asyncio.sleep(seconds)

    def _polls(self, call: _Call) -> Iterator[float]:
        """Yield a number of seconds to wait, again and again until it is the turn of `call`."""
        if self._awaited_in_vain or call.record.get("spare") or self.is_alone():
            return
        peers = [other for other in call.peers if _can_be_awaited(other, call)]
        earlier = [other for other in peers if other.ended < call.ended]
        overlapping = [other for other in peers if other.began <= call.ended < other.ended]

        def is_pending(other: _Call) -> bool:
            return not other.is_finished if other.ended < call.ended else other.branch is None

        sleeping_polls = _SLEEPING_POLLS // 20 if self._can_run_again() else _SLEEPING_POLLS
        for other in sorted(earlier + overlapping, key=lambda other: other.ended):
            polls = 0
            while is_pending(other):
                if self._awaited_in_vain:
                    return
                if polls >= _POLLS_WITHOUT_SLEEP + sleeping_polls or self.is_alone():
                    self._awaited_in_vain = list(filter(is_pending, earlier + overlapping))
                    return
                yield 0 if polls < _POLLS_WITHOUT_SLEEP else _SECONDS_PER_POLL
                polls += 1

        # A call without an answer may have been given up because an earlier one ended, as `gather`
        # does when that one fails. The code gets the time to give it up again.
        if earlier and not _has_answer(call.record):
            yield from [0] * _POLLS_WITHOUT_SLEEP
            return

        # The caller of the previous call gets to use its answer first.
        previous = max(earlier, key=lambda other: other.ended, default=None)
        if previous and previous.branch and previous.branch not in current_branch().lineage():
            for _ in range(_POLLS_WITHOUT_SLEEP):
                has_moved_on = self._has_moved_on(previous)
                yield 0
                if has_moved_on:
                    return

    def _has_moved_on(self, call: _Call) -> bool:
        """Return whether the branch that made a finished call has ended, or made another call."""
        if call.branch is None or call.branch.is_done():
            return True
        later = itertools.takewhile(lambda other: other is not call, reversed(self._made))
        return any(other.branch is call.branch for other in later)


def must_be_made(record: CallRecord) -> bool:
    """Return whether a replay has changed if it does not make this call.

    That is not so for a call that never finished, that an earlier attempt of the step made, or that
    was made inside a marked function.
    """
    return _has_answer(record) and not record.get("spare") and "inside" not in record


def order_difference(first: str, second: str) -> Difference:
    """Return the difference for a call of the function `first` that has overtaken `second`."""
    subject = f"calls {first}() before {second}(), where it called it afterwards"
    if first == second:
        subject = f"makes its calls of {first}() in another order"
    return Difference("call", subject, function=first)


def _has_answer(record: CallRecord) -> bool:
    return "returned" in record or "raised" in record or "yielded" in record


def renumbered(
    records: list[CallRecord], indexes: list[int], is_reordered: bool
) -> list[CallRecord]:
    """Return the records at `indexes`, with `began` and `ended` counting only those.

    If `is_reordered` is true, the calls are recorded as one after the other, in the given order.
    """
    calls = _calls_of(records)
    chosen = [calls[index] for index in (indexes if is_reordered else sorted(indexes))]
    renumbered_records = []
    for call in chosen:
        peers = [other for other in chosen if other.peers is call.peers]
        record = {name: part for name, part in call.record.items() if name != "ended"}
        began = peers.index(call)
        if not is_reordered:
            began = sum(other.ended < call.began for other in peers)
            if "ended" in call.record:
                record["ended"] = sum(other.ended < call.ended for other in peers)
        if "began" in record:
            record["began"] = began
        renumbered_records.append(record)
    return renumbered_records


def _calls_of(records: list[CallRecord]) -> list[_Call]:
    calls = []
    peers_by_step: dict[object, list[_Call]] = {}
    for record in records:
        peers = peers_by_step.setdefault(record.get("step"), [])
        position = len(peers)
        # A user may have deleted calls from a case. An older release recorded no `began`.
        began = min(record.get("began", position), position)
        calls.append(_Call(record, position, began, record.get("ended", position), peers))
        peers.append(calls[-1])
    return calls


def _can_be_awaited(other: _Call, call: _Call) -> bool:
    """Return False for a call that is never answered, or that was made while reading `call`."""
    is_same_task = other.record.get("task") == call.record.get("task") and "began" in call.record
    is_nested = other.position > call.position and is_same_task and "kind" in call.record
    return must_be_made(other.record) and not is_nested


def _has_overtaken(early: _Call, late: _Call) -> bool:
    """Return whether the code now makes `early` before `late`, which had ended before it began."""
    if early.peers is not late.peers or late.ended >= early.began:
        return False
    assert early.branch and late.branch
    if early.branch is late.branch:
        return True
    # If one task made all the recorded calls, their order was no accident. But one thread of a pool
    # may have run all the jobs by chance.
    had_one_task = "began" in late.record and not any("task" in one.record for one in late.peers)
    if had_one_task and not _is_in_thread(early.branch, late.branch):
        return True
    if not early.is_finished:
        return False
    own_branches = _lineage_apart_from(late.branch, early.branch)
    return not own_branches or own_branches[-1].started > early.made_at


def _is_in_thread(first: Branch, second: Branch) -> bool:
    """Return whether each of two branches is in a thread that the other is not in."""
    return all(
        any(branch.is_thread for branch in _lineage_apart_from(one, other))
        for one, other in ((first, second), (second, first))
    )


def _lineage_apart_from(branch: Branch, other: Branch) -> list[Branch]:
    shared = set(other.lineage())
    return [ancestor for ancestor in branch.lineage() if ancestor not in shared]
