"""Saves a case, runs it, and updates what it expects. A case holds one step or a conversation."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from burr_otel import names
from burr_otel.export_rules import annotations_for, rules_for_file
from burr_otel.history.apps import App, Step
from burr_otel.history.gap_messages import describe_gaps
from burr_otel.history.recordings import Recording
from burr_otel.history.snapshots import step_at
from burr_otel.history.step_states import StateReader
from burr_otel.reading import TraceError
from burr_otel.replay.agent import CLASSES_WITHOUT_AGENT, Agent
from burr_otel.replay.cases import (
    conversation_cases,
    conversation_file,
    conversation_updates,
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

_UNKNOWN_RULES = "unknown"


class Case(NamedTuple):
    """What the file of a case holds."""

    content: Recording | RecordedConversation
    rules: dict[str, Any] | str
    """The hook's rules beyond the defaults, or `unknown` if the file cannot have them."""

    def privacy(self, agent: Agent) -> Privacy:
        """Return the rules by which to hide what the current code makes of this case."""
        annotations = [annotations_for(self.rules)] if isinstance(self.rules, dict) else []
        return Privacy(agent.hooks, annotations=annotations)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the file."""
        if isinstance(self.content, Recording):
            data = step_file.to_json(self.content)
        else:
            data = conversation_file.to_json(self.content)
        files.write(path, data | {"rules": self.rules} if self.rules else data)


def save_case(
    app: App,
    sequence_id: int | None,
    path: str | os.PathLike[str],
    *,
    store: Store | None = None,
    full: bool = False,
    agent: Any = None,
    check: str | Iterable[str] = (),
    chat_key: str | None = None,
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
        chat_key: For a conversation, the key or the pointer of the list that has the replies. By
            default it is the list that is most likely the chat.

    Raises:
        TraceError: The app has no such step or key, a step is lost, cancelled or undone, the app is
            a fork that stopped, the agent cannot be loaded, or the file cannot be written.
    """
    checked_keys = [check] if isinstance(check, str) else list(dict.fromkeys(check))
    if (checked_keys or chat_key) and sequence_id is not None:
        raise TraceError("`check` and `chat_key` are for a conversation, and not for one step.")
    loaded_agent = None
    if agent is not None:
        with isolated():
            loaded_agent = Agent(agent)
    step = app.head if sequence_id is None else step_at(app, sequence_id)
    hooks = loaded_agent.hooks if loaded_agent else []
    classes = loaded_agent.classes if loaded_agent else CLASSES_WITHOUT_AGENT
    privacy = Privacy(hooks, app, store, step)
    chooser = CaseValueChooser(privacy, classes)
    types_kept_on_resume = loaded_agent.host.types_kept_on_resume if loaded_agent else None
    states = StateReader(store, types_kept_on_resume, chooser.choose, reading_context=unguarded)
    rules = _rules_to_save(privacy, step)
    if sequence_id is not None:
        recording, reasons = step_cases.make(step, states, full)
        Case(recording, rules).write(path)
        return reasons
    if loaded_agent is not None:
        loaded_agent.require_whole_turns("The case of a conversation")
    conversation = conversation_cases.make(app, states, checked_keys, chat_key, classes)
    Case(conversation, rules).write(path)
    return describe_gaps(
        [*conversation_cases.reasons_for_skipping(conversation), *app.gaps_at_end()]
    )


def _rules_to_save(privacy: Privacy, step: Step) -> dict[str, Any] | str:
    if not privacy.are_rules_known and step[names.RECORD_CALLS] is None:
        return {}  # The spans of an older release do not say whether there were any.
    rules = rules_for_file(privacy.settings_for_span_values) if privacy.are_rules_known else None
    return _UNKNOWN_RULES if rules is None else rules


def read_case(path: str | os.PathLike[str]) -> Case:
    """Return what the case at `path` holds.

    Raises:
        TraceError: The file is missing, too large, not a case, of a later version, or damaged.
    """
    formats = step_file, conversation_file
    return files.read(
        path, {one.VERSION: functools.partial(_parse, one.from_json) for one in formats}
    )


def _parse(from_json: Callable[[dict[str, Any]], Any], data: dict[str, Any]) -> Case:
    rules = data.pop("rules", {})
    if rules != _UNKNOWN_RULES:
        annotations_for(rules)  # This checks them.
    return Case(from_json(data), rules)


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
        loaded_agent = Agent(agent)
        privacy = case.privacy(loaded_agent)
        if isinstance(case.content, Recording):
            verdict = step_cases.replay(loaded_agent, privacy, case.content, guard, ignored)
        else:
            verdict = conversation_cases.replay(loaded_agent, privacy, case.content, guard, ignored)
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
    case, saved = read_case(path), read_case(path).content
    accept: Callable[..., Any] = conversation_updates.accepted
    if isinstance(saved, Recording):
        accept = step_cases.accepted
    with isolated():
        loaded_agent = Agent(agent)
        try:
            if case.rules == _UNKNOWN_RULES and not loaded_agent.hooks:
                raise TraceError(
                    "The app's hook has rules that the case lacks, so a new value may be a secret. "
                    "Let AGENT be a builder that has the app's OTelHook."
                )
            content = accept(loaded_agent, case.privacy(loaded_agent), case.content, saved, guard)
        except TraceError as error:
            raise TraceError(f"{os.fspath(path)} cannot be accepted. {error}") from None
    Case(content, case.rules).write(path)
    return verdict
