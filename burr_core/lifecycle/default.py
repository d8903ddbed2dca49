"""Two ready-made hooks: one logs every step to a file, and one slows an application down."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import Any, Literal

from burr_core.lifecycle.base import PostRunStepHook, PreRunStepHook
from burr_core.lifecycle.events import StepEnded, StepStarted
from burr_core.lifecycle.internal import takes_event

__all__ = ["SlowDownHook", "StateAndResultsFullLogger", "safe_json"]


def safe_json(obj: Any) -> str:
    """Return `obj` as JSON text, using `str(value)` for each value that JSON cannot express."""
    import json

    return json.dumps(obj, default=str)


def _open_for_owner_only(path: str, flags: int) -> int:
    """Open a file, and if it is new let only its owner access it, since states may hold secrets."""
    return os.open(path, flags, 0o600)


def _timestamp() -> str:
    from datetime import datetime

    return datetime.now().isoformat()


class StateAndResultsFullLogger(PreRunStepHook, PostRunStepHook):
    """A debugging hook that writes each step's whole state and result as a line of JSON.

    Nothing is redacted.

    Args:
        jsonl_path: The file to write to. It is created if it does not exist.
        mode: "append" keeps what the file holds already, and "w" empties it first.
        json_dump: The function that turns one step's record into a line of text.

    Raises:
        ValueError: `mode` is neither "append" nor "w".
        OSError: The file cannot be opened.
    """

    def __init__(
        self,
        jsonl_path: str | os.PathLike[str],
        mode: Literal["append", "w"] = "append",
        json_dump: Callable[[dict[str, Any]], str] = safe_json,
    ) -> None:
        if mode not in ("append", "w"):
            raise ValueError(f"mode must be 'append' or 'w', not {mode!r}.")
        self.jsonl_path = jsonl_path
        self.json_dump = json_dump
        # Opening the file now creates or empties it, and reports a bad path before any step runs.
        file_mode = "a" if mode == "append" else "w"
        open(jsonl_path, file_mode, opener=_open_for_owner_only).close()

    @takes_event(StepStarted)
    def pre_run_step(self, started: StepStarted) -> None:
        """Remember when the step started."""
        started.step_storage[self] = _timestamp()

    @takes_event(StepEnded)
    def post_run_step(self, ended: StepEnded) -> None:
        """Append a line about the step to the file."""
        record = {
            "state": ended.state.get_all(),
            "action": ended.step.action.name,
            "result": ended.result,
            "exception": str(ended.exception),
            "start_time": ended.step.step_storage[self],
            "end_time": _timestamp(),
        }
        with open(self.jsonl_path, "a", encoding="utf-8", opener=_open_for_owner_only) as log:
            log.write(self.json_dump(record) + "\n")


class SlowDownHook(PreRunStepHook, PostRunStepHook):
    """A hook that sleeps before and after each step, so that people can follow a demonstration.

    Args:
        pre_sleep_time: The seconds to sleep before each step.
        post_sleep_time: The seconds to sleep after each step.
    """

    def __init__(self, pre_sleep_time: float = 0.5, post_sleep_time: float = 0.5) -> None:
        self.pre_sleep_time = pre_sleep_time
        self.post_sleep_time = post_sleep_time

    def pre_run_step(self, **details: Any) -> None:
        time.sleep(self.pre_sleep_time)

    def post_run_step(self, **details: Any) -> None:
        time.sleep(self.post_sleep_time)
