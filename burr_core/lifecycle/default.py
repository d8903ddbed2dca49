"""Two ready-made hooks, for debugging and for demonstrations."""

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
    """JSON, with the `str` of each value that JSON lacks."""
    import json

    return json.dumps(obj, default=str)


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _now() -> str:
    from datetime import datetime

    return datetime.now().isoformat()


class StateAndResultsFullLogger(PreRunStepHook, PostRunStepHook):
    """Writes each step's whole state and result as a line of JSON. Nothing is redacted."""

    def __init__(
        self,
        jsonl_path: str | os.PathLike[str],
        mode: Literal["append", "w"] = "append",
        json_dump: Callable[[dict[str, Any]], str] = safe_json,
    ) -> None:
        if mode not in ("append", "w"):
            raise ValueError(f"mode must be 'append' or 'w', not {mode!r}.")
        self.jsonl_path, self.json_dump = jsonl_path, json_dump
        open(jsonl_path, mode[0], opener=_open_private).close()

    @takes_event(StepStarted)
    def pre_run_step(self, started: StepStarted) -> None:
        started.step_storage[self] = _now()

    @takes_event(StepEnded)
    def post_run_step(self, ended: StepEnded) -> None:
        line = {
            "state": ended.state.get_all(),
            "action": ended.step.action.name,
            "result": ended.result,
            "exception": str(ended.exception),
            "start_time": ended.step.step_storage[self],
            "end_time": _now(),
        }
        with open(self.jsonl_path, "a", encoding="utf-8", opener=_open_private) as log:
            log.write(self.json_dump(line) + "\n")


class SlowDownHook(PreRunStepHook, PostRunStepHook):
    """Sleeps for these seconds before and after each step."""

    def __init__(self, pre_sleep_time: float = 0.5, post_sleep_time: float = 0.5) -> None:
        self.pre_sleep_time, self.post_sleep_time = pre_sleep_time, post_sleep_time

    def pre_run_step(self, **details: Any) -> None:
        time.sleep(self.pre_sleep_time)

    def post_run_step(self, **details: Any) -> None:
        time.sleep(self.post_sleep_time)
