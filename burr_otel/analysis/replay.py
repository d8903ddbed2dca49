"""Rebuilds states from patches, keeping track of what the spans do not say."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import jsonpatch

from burr_otel import names
from burr_otel.analysis.model import App, Operation, Step, flaw, gaps_in, texts
from burr_otel.reading import TraceError


def top_level_key(operation: Operation) -> str | None:
    """None if the operation is on the whole state."""
    parts = operation["path"].split("/", 2)
    return str(parts[1].replace("~1", "/").replace("~0", "~")) if len(parts) > 1 else None


class Replay:
    """A key whose value is unknown is left out. One with a cut or hidden part keeps its marker."""

    def __init__(self) -> None:
        self.state: dict[str, Any] = {}
        self.doubts: dict[str | None, str] = {}
        """By key, why it is not exact. Under None, why keys may be missing altogether."""

    def advance(self, step: Step) -> None:
        if step.gap:
            self._forget(f"{step.gap} Only keys set since then are known.")
        edits, diff = step.edits, step.diff
        omitted = step[names.OMITTED_CHANGES]
        for operation in (edits or []) + (diff or []):
            self._apply(operation, step)
        if edits is None or diff is None or (omitted and (edits or step[names.OMITTED_KEYS])):
            self._forget(
                f"Some changes of {step} are truncated away. Only keys set since then are known."
            )
        elif omitted:
            for key in texts(step[names.CHANGED]):
                self.state.pop(key, None)
                self.doubts[key] = f"Key {key!r} is left out: its changes in {step} are truncated."

    def _forget(self, reason: str) -> None:
        self.state, self.doubts = {}, {None: reason}

    def _apply(self, operation: Operation, step: Step) -> None:
        key, problem = top_level_key(operation), flaw(operation)
        if key is None:
            whole = operation.get("value")
            self.state, self.doubts = whole if isinstance(whole, dict) else {}, {}
            if problem:
                self.doubts[None] = f"The state is {problem} in {step}."
            return
        if operation["path"].count("/") == 1:
            self.doubts.pop(key, None)
            if "value" in operation:
                self.state[key] = operation["value"]
            else:
                self.state.pop(key, None)
        elif operation["path"] == f"/{key}/-" and type(self.state.get(key)) is list:
            self.state[key].append(operation.get("value"))  # the common case, many times quicker
        elif key in self.state:
            try:
                jsonpatch.apply_patch(self.state, [operation], in_place=True)
            except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException, TypeError):
                del self.state[key]
                self.doubts[key] = f"Key {key!r} is left out: the change in {step} does not apply."
        elif None not in self.doubts:
            self.doubts.setdefault(key, f"Key {key!r} is left out: it is unknown before {step}.")
        if problem:
            self.doubts.setdefault(key, f"Key {key!r} is {problem} in {step}.")


def replayed(steps: Iterable[Step], after: Replay | None = None) -> Replay:
    replay = copy.deepcopy(after) or Replay()
    for step in steps:
        replay.advance(step)
    return replay


@dataclass
class Snapshot:
    step: Step
    state: dict[str, Any]
    gaps: list[str]

    @property
    def fork_arguments(self) -> dict[str, Any] | None:
        """What `initialize_from` needs to fork from here. None if the app id was used again."""
        app = self.step.app
        if app.is_superseded(self.step):
            return None
        partition = {"fork_from_partition_key": app.partition_key} if app.partition_key else {}
        return {
            "fork_from_app_id": app.app_id,
            **partition,
            "fork_from_sequence_id": self.step.sequence_id,
        }


def state_at(app: App, sequence_id: int | None = None) -> Snapshot:
    """The state after that step, by default the last. A fork's early steps are its parent's."""
    line = app.line()
    if sequence_id is not None:
        places = [n for n, step in enumerate(line) if step.sequence_id == sequence_id]
        if not places:
            raise TraceError(
                f"Step {sequence_id} of {app.app_id!r} is not in the traces, which run from step "
                f"{line[0].sequence_id} to step {line[-1].sequence_id}."
            )
        line = line[: places[-1] + 1]
    replay = replayed(line)
    gaps = [*replay.doubts.values(), *(app.gaps_at_end() if sequence_id is None else ())]
    saved = [step for step in line if step.status != "unsaved"]  # the others left no checkpoint
    return Snapshot(saved[-1] if saved else line[-1], replay.state, gaps)


@dataclass
class Touch:
    step: Step
    outside_step: bool
    """The change came just before the step: the initial state, an override or `update_state`."""
    operations: list[Operation]


@dataclass
class Blame:
    key: str
    changes: list[Touch]
    gaps: list[str]


def blame(app: App, key: str) -> Blame:
    """Every change to a top-level key, oldest first, through the ancestors of a fork."""
    changes, gaps = [], []
    for step in app.line():
        edits, diff = step.edits, step.diff
        is_doubtful = edits is None or diff is None or step[names.OMITTED_CHANGES]
        for outside_step, patch in ((True, edits), (False, diff)):
            if operations := [op for op in patch or () if top_level_key(op) in (key, None)]:
                changes.append(Touch(step, outside_step, operations))
                is_doubtful = is_doubtful or any(map(flaw, operations))
        gaps += gaps_in([step]) if is_doubtful else [step.gap] if step.gap else []
    gaps += app.gaps_at_end()
    if not changes and not gaps:
        raise TraceError(f"The state of {app.app_id!r} never had the key {key!r}.")
    return Blame(key, changes, gaps)
