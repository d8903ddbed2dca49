"""Saves a case, runs it, and updates what it expects. A case holds one step or a conversation."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from burr_otel.history.apps import App
from burr_otel.history.gap_messages import describe_gaps
from burr_otel.history.recordings import Recording
from burr_otel.history.snapshots import step_at
from burr_otel.history.step_states import StateReader
from burr_otel.reading import TraceError
from burr_otel.replay.agent import CLASSES_WITHOUT_AGENT, Agent
from burr_otel.replay.cases import (
    conversation_cases,
    conversation_file,
    files,
    step_cases,
    step_file,
)
from burr_otel.replay.cases.case_values import CaseValueChooser
from burr_otel.replay.guard import unguarded
from burr_otel.replay.ignored_places import IgnoredPlaces
from burr_otel.replay.isolation import isolated
from burr_otel.replay.privacy import Privacy
from burr_otel.replay.recorded_turns import RecordedConversation
from burr_otel.replay.verdicts import Verdict

if TYPE_CHECKING:
    from burr_otel.reading.checkpoints import Store

_READERS_BY_VERSION: dict[int, Callable[[dict[str, Any]], Recording | RecordedConversation]] = {
    step_file.VERSION: step_file.from_json,
    conversation_file.VERSION: conversation_file.from_json,
}


def save_case(
    app: App,
    sequence_id: int | None,
    path: str | os.PathLike[str],
    *,
    store: Store | None = None,
    full: bool = False,
    agent: Any = None,
    check: str | Iterable[str] = (),
) -> list[str]:
    """Write a step or a conversation as a case, and return why replaying it would be skipped.

    Args:
        app: The recorded app.
        sequence_id: The step to save, or None for the whole conversation.
        path: The file to write.
        store: Supplies the values that the spans lost, without what the app's hook hides.
        full: For a step, keep a long value even if the action did not declare its key.
        agent: The agent, in any form that `replay` takes. It supplies the classes in the state,
            the rules of the app's hook, and the runtime that the app ran on.
        check: For a conversation, the keys of the state to compare after each turn.

    Raises:
        TraceError: The app has no such step or key, a step is lost, cancelled or undone, the agent
            cannot be loaded, or the file cannot be written.
    """
    checked_keys = [check] if isinstance(check, str) else list(dict.fromkeys(check))
    if checked_keys and sequence_id is not None:
        raise TraceError(
            "`check` is for a whole conversation. The case of a step checks every key."
        )
    loaded_agent = None
    if agent is not None:
        with isolated():
            loaded_agent = Agent(agent)
    step = app.head if sequence_id is None else step_at(app, sequence_id)
    hooks = loaded_agent.hooks if loaded_agent else []
    classes = loaded_agent.classes if loaded_agent else CLASSES_WITHOUT_AGENT
    chooser = CaseValueChooser(Privacy(hooks, app, store, step), classes)
    types_kept_on_resume = loaded_agent.host.types_kept_on_resume if loaded_agent else None
    states = StateReader(store, types_kept_on_resume, chooser.choose, reading_context=unguarded)
    if sequence_id is not None:
        return step_cases.save(step, states, path, full)
    if loaded_agent is not None:
        loaded_agent.require_whole_turns("The case of a conversation")
    return conversation_cases.save(app, states, path, checked_keys, classes)


def read_case(path: str | os.PathLike[str]) -> Recording | RecordedConversation:
    """Return what the case at `path` holds.

    Raises:
        TraceError: The file is missing, too large, not a case, of a later version, or damaged.
    """
    return files.read(path, _READERS_BY_VERSION)


def replay_case(
    agent: Any,
    path: str | os.PathLike[str],
    *,
    guard: bool = True,
    ignore: str | Iterable[str] = (),
) -> Verdict:
    """Run a case with no live call, and compare its outcome with the expected one.

    Args:
        agent: The agent, in any form that `replay` takes.
        path: The case file.
        guard: If False, side effects outside external functions really happen.
        ignore: Keys or JSON pointers whose differences do not count, as for `replay`.

    Raises:
        TraceError: The file is missing or damaged, or the graph lacks the case's first action.
    """
    ignored = IgnoredPlaces(ignore)
    case = read_case(path)
    with isolated():
        if isinstance(case, Recording):
            verdict = step_cases.replay(Agent(agent), case, guard, ignored)
        else:
            verdict = conversation_cases.replay(Agent(agent), case, guard, ignored)
            verdict.conversation_file = os.fspath(path)
    verdict.reasons = describe_gaps(verdict.gap_records)
    return verdict


def accept_case(
    agent: Any,
    path: str | os.PathLike[str],
    *,
    guard: bool = True,
    ignore: str | Iterable[str] = (),
) -> Verdict:
    """Make a case expect the outcome of the current code, and return how that outcome differed.

    An external call with other arguments keeps its recorded answer. The arguments of this function
    are those of `replay_case`.

    Raises:
        TraceError: `replay_case` would raise it. Or the code cannot run to the end, is stopped by
            the guard, or makes a call that has no answer.
    """
    verdict = replay_case(agent, path, guard=guard, ignore=ignore)
    if verdict.verdict == "same":
        return verdict
    # A run may add gaps to the case, which must not be saved. So a second copy is kept for saving.
    case, saved = read_case(path), read_case(path)
    with isolated():
        if isinstance(case, Recording):
            assert isinstance(saved, Recording)
            content = step_file.to_json(step_cases.accepted(Agent(agent), case, saved, guard))
        else:
            assert isinstance(saved, RecordedConversation)
            try:
                accepted = conversation_cases.accepted(Agent(agent), case, saved, guard)
            except TraceError as error:
                raise TraceError(f"{os.fspath(path)} cannot be accepted. {error}") from None
            content = conversation_file.to_json(accepted)
    files.write(path, content)
    return verdict
