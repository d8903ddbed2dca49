"""`Placeholder`, a ready-made action for sketching a graph before its actions are written."""

from typing import Any

from burr_core.action import Action
from burr_core.state import State

__all__ = ["Placeholder"]


class Placeholder(Action):
    """An action that is not written yet. Running it raises `NotImplementedError`.

    Args:
        reads: The state keys that the real action will read.
        writes: The state keys that the real action will write.
    """

    def __init__(self, reads: list[str], writes: list[str]) -> None:
        super().__init__()
        self._reads = reads
        self._writes = writes

    @property
    def reads(self) -> list[str]:
        return self._reads

    @property
    def writes(self) -> list[str]:
        return self._writes

    def run(self, state: State[Any]) -> Any:
        """Raise `NotImplementedError`, because a placeholder has no code to run."""
        raise NotImplementedError(f"Action {self.name!r} is a placeholder and cannot run.")

    def update(self, result: Any, state: State[Any]) -> State[Any]:
        """Raise `NotImplementedError`, as `run` does."""
        return self.run(state)  # type: ignore[no-any-return]
