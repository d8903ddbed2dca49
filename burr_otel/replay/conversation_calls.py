"""Decides what becomes of each external call while a recorded conversation is run again.

| today's code makes                       | the record has it   | the record lacks it        |
|------------------------------------------|---------------------|----------------------------|
| a model call                             | the recorded answer | a live call                |
| a marked function that wraps model calls | the recorded answer | it runs under the guard    |
| another marked call or recorded request  | the recorded answer | the conversation stops     |
| any other request                        |                     | it is left to the guard    |

In a case, any call that the record lacks stops the conversation. Calls are matched within one turn,
and each recorded answer is used once.
"""

from __future__ import annotations

import asyncio
import inspect
import threading
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Generator, Iterable
from typing import Any, NamedTuple, NoReturn

from opentelemetry.trace import Tracer

from burr_core import ApplicationContext
from burr_core.visibility.blocks import running_step
from burr_core.visibility.external import ExternalCall
from burr_otel.history.call_answers import CallRecord
from burr_otel.history.gap_messages import describe_gap
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.unknown_values import CannotRebuildError, UnknownValueUsed
from burr_otel.replay.call_matcher import Claim
from burr_otel.replay.call_options import CallOptions, advice_for_host, is_generator
from burr_otel.replay.guard import Permit, current_permit, is_exempt, make_call
from burr_otel.replay.recorded_turns import RecordedTurn
from burr_otel.replay.turn_records import TurnRecords


class AnsweredCall(NamedTuple):
    """A call that got a recorded answer, with the step that made it and the place of its record."""

    app_id: str
    sequence_id: int | None
    turn_index: int
    position: int


class ConversationCalls:
    """The stub that gets every external call of one conversation.

    Args:
        agent_packages: The top-level packages of the agent's actions.
        options: The user's choices of live calls and answers.
        all_records: All the calls of the recorded app. They show which functions wrap model calls.
        records: Finds a call's record within the turn.
        stop: Ends the conversation for the reason that it is given, and raises an exception.
        check_running: Raises an exception if the conversation has stopped.
    """

    tracer: Tracer | None = None
    """If this is set, every `OTelHook` traces a dry run with it, and not with its own tracer."""

    def __init__(
        self,
        agent_packages: Collection[str],
        options: CallOptions,
        all_records: Collection[CallRecord],
        records: TurnRecords,
        stop: Callable[[str, Gap | None], NoReturn],
        check_running: Callable[[], None],
    ) -> None:
        self.counts = Counter[str]()
        """How many calls were `answered` without being made, and how many were `live`."""
        self.used_answers: set[str] = set()
        """The functions that have got the answer which the user gave."""
        self.live_targets = Counter[str]()
        """How many of the live calls went to `a model`, to each function and to each host."""
        self.live_model_calls = 0
        """How many model calls were made, including those inside a live function."""
        self.answered_calls: list[AnsweredCall] = []
        self._turn_index = -1
        self._agent_packages = agent_packages
        self._options = options
        self._records = records
        self._stop = stop
        self._check_running = check_running
        self._lock = threading.Lock()
        self._ended_steps: set[tuple[str, int]] = set()
        self._model_hosts_by_wrapper: dict[str, set[str]] = {}
        for record in all_records:
            if record.get("kind") == "model" and record.get("inside"):
                self._model_hosts_by_wrapper.setdefault(record["inside"], set()).add(record["host"])

    @property
    def skips_waits(self) -> bool:
        """Whether a retry need not wait, since no call has reached the outside so far."""
        return self._options.is_guarded and not self.counts["live"]

    def begin_turn(self, turn: RecordedTurn) -> RecordedTurn:
        """Answer calls from the record of `turn` from now on, and return the turn to feed."""
        self._turn_index += 1
        turn = self._records.begin_turn(turn)
        for record in turn.calls:
            # A live call may give another id than the recorded one did, and they must not match.
            kind = record.get("kind", "function")
            if kind != "model" and self._options.is_live(
                kind, record["function"], record.get("host")
            ):
                self._records.add_given([record.get("returned"), record.get("yielded")])
        return turn

    def end_step(self, app_id: str, sequence_id: int) -> None:
        """Note that a step has ended, so that nothing waits for its calls any more."""
        self._ended_steps.add((app_id, sequence_id))

    def __call__(self, call: ExternalCall) -> Any:
        """Answer one call or make it, and return what its function would return."""
        if call.kind == "request" and is_exempt(self._agent_packages):
            return call.make()  # An exporter or a log handler is sending this.
        self._check_running()
        if current_permit().allows_everything:  # A live function makes its own calls for real.
            self._count_model_call(call)
            return call.make()
        is_inside_wrapper = current_permit().allows_everything is False
        if self._options.is_live(call.kind, call.name, call.host):
            self._records.compare_live_call(call, is_inside_wrapper)
            return self._make_live(call)
        model_hosts = self._model_hosts_by_wrapper.get(call.name, ())
        if any(self._options.is_live("model", call.name, host) for host in model_hosts):
            self._records.compare_live_call(call, is_inside_wrapper)
            return self._run_wrapper(call)

        gap = None
        claim = self._records.claim(call, is_inside_wrapper)
        if claim is None and self._options.accepts_new_arguments:
            claim = self._records.claim_most_similar(call)
        if claim is not None:
            gap = _gap_in_answer(claim)
            if gap is None:
                return self._recorded_answer(claim)

        if call.kind == "model" and self._options.asks_models:
            return self._make_live(call)
        if self._options.has_answer(call):
            return self._given_answer(call)
        if model_hosts and self._options.asks_models:
            return self._run_wrapper(call)
        if call.kind == "request" and (is_inside_wrapper or not self._records.records_requests()):
            return make_call(
                call, current_permit()._replace(call_name=call.host, allows_network=False)
            )
        is_unfinished = gap is not None and gap.kind is GapKind.CALL_UNFINISHED
        if claim is not None and is_unfinished and inspect.iscoroutinefunction(call.function):
            return self._stop_unless_given_up(claim, gap)
        return self._stop_without_answer(call, gap or self._records.reason_for_no_match(call))

    def _count(self, outcome: str) -> None:
        with self._lock:
            self.counts[outcome] += 1

    def _count_model_call(self, call: ExternalCall) -> None:
        """Count a live call if it is to a model, or stop the conversation at the limit."""
        if call.kind != "model":
            return
        limit = self._options.limit
        if limit is not None and not limit.take_one():
            reason = f"The limit on live model calls, {limit.maximum:,}, was reached."
            self._stop(f"{reason} To allow more, pass --max-calls.", None)
        with self._lock:
            self.live_model_calls += 1

    def _make_live(self, call: ExternalCall) -> Any:
        self._count_model_call(call)
        self._count("live")
        targets = {"model": "a model", "function": f"{call.name}()", "request": str(call.host)}
        with self._lock:
            self.live_targets[targets[call.kind]] += 1
        if call.kind == "function":
            return make_call(call, Permit(call.name, allows_everything=True))
        return make_call(call, current_permit()._replace(allows_network=True))

    def _run_wrapper(self, call: ExternalCall) -> Any:
        """Run a marked function so that only its model calls go out, even with `--no-guard`."""
        return make_call(call, Permit(call.name, allows_everything=False))

    def _recorded_answer(self, claim: Claim) -> Any:
        """Return a recorded answer in the form in which the call's function gives one."""
        call = claim.call
        self._count("answered")
        if context := ApplicationContext.get():
            step = context.app_id, context.sequence_id
            self.answered_calls.append(AnsweredCall(*step, self._turn_index, claim.position))

        def read_on() -> None:
            self._stop_without_answer(call, Gap(GapKind.CALL_UNFINISHED, name=call.name))

        def answer() -> Generator[Any, Any, Any]:
            if call.kind == "function":
                _mark_as_replayed()
            try:
                yield from claim.items()
                result = self._records.finish(claim)
            except UnknownValueUsed as unknown:  # The app reads further than it did then.
                self._stop_without_answer(call, unknown.gap)
            return result if call.kind == "function" else result | {"read_on": read_on}

        async def answer_in_recorded_order() -> Any:
            await self._records.wait_for_earlier_calls(claim)
            return await _in_form_of(call.function, answer())

        if inspect.iscoroutinefunction(call.function):
            return answer_in_recorded_order()
        return _in_form_of(call.function, answer())

    async def _stop_unless_given_up(self, claim: Claim, gap: Gap | None) -> NoReturn:
        """Stop at a call that never ended, unless its step does without it, as it did then."""
        context = ApplicationContext.get()
        await self._records.wait_for_earlier_calls(claim)
        if context is not None and (context.app_id, context.sequence_id) in self._ended_steps:
            raise asyncio.CancelledError
        self._stop_without_answer(claim.call, gap)

    def _given_answer(self, call: ExternalCall) -> Any:
        try:
            value = self._options.answer(call)
        except ValueError as error:
            self._stop(f"The --answer for {call.name}() does not fit it: {error}.", None)
        self._count("answered")
        self.used_answers.add(call.name)
        self._records.add_given(value)
        if is_generator(call.function):
            return _in_form_of(call.function, _giving(value, None))
        return _in_form_of(call.function, _giving((), value))

    def _stop_without_answer(self, call: ExternalCall, reason: Gap | str | None) -> NoReturn:
        """Stop the conversation, and name the option that would let it go on."""
        if call.kind == "function":
            subject = f"this call of {call.name}()"
            remedy = f"To call it for real, pass --live {call.name}. "
            remedy += f"To give it an answer, pass --answer {call.name}=JSON."
        elif call.kind == "model":
            subject = f"this request to {call.host}"
            remedy = "To send it, pass --live models."
        else:
            subject = f"this request to {call.host}"
            remedy = advice_for_host(call.host or "")
        gap = None
        if isinstance(reason, Gap):
            gap, reason = reason, describe_gap(reason)
        if reason:
            remedy = f"{reason} {remedy}"
        self._stop(f"The recorded turn has no answer for {subject}. {remedy}", gap)


def _gap_in_answer(claim: Claim) -> Gap | None:
    """Return why a recorded answer cannot be given. That must be known before any of it is."""
    answer = claim.recorded_answer()
    try:
        for position in range(answer.item_count):
            answer.item(position)
        if answer.has_returned:
            answer.return_value()
        elif "raised" in claim.record or not answer.item_count:
            answer.error()  # A generator with neither was left early, as it may be again.
    except CannotRebuildError as inexact:
        return claim.unknown(inexact.gap).gap
    return None


def _mark_as_replayed() -> None:
    """Note in the trace that the marked function whose block is open does not really run.

    A generator's block opens only at its first item, so call this when the answer is first read.
    """
    if tracer := getattr(running_step.get(), "tracer", None):
        tracer.log(None, {}, replayed=True)


def _giving(items: Iterable[Any], result: Any) -> Generator[Any, Any, Any]:
    _mark_as_replayed()
    yield from items
    return result


def _in_form_of(function: Callable[..., Any], answer: Generator[Any, Any, Any]) -> Any:
    """Return what `function` would return if it yielded and returned what `answer` does."""

    def result() -> Any:
        try:
            while True:
                next(answer)
        except StopIteration as finished:
            return finished.value

    async def async_result() -> Any:
        return result()

    async def async_items() -> AsyncIterator[Any]:
        for item in answer:
            yield item

    if inspect.isasyncgenfunction(function):
        return async_items()
    if inspect.isgeneratorfunction(function):
        return answer
    if inspect.iscoroutinefunction(function):
        return async_result()
    return result()
