"""Ready-made actions."""

from typing import Any

from burr_core.action import Action
from burr_core.state import State

__all__ = ["Placeholder"]


class Placeholder(Action):
    """Stands in a graph for an action that is yet to be written, and raises if it is run."""

    def __init__(self, reads: list[str], writes: list[str]) -> None:
        super().__init__()
        self._contract = reads, writes

    @property
    def reads(self) -> list[str]:
        return self._contract[0]

    @property
    def writes(self) -> list[str]:
        return self._contract[1]

    def run(self, state: State[Any]) -> Any:
        raise NotImplementedError(f"Action {self.name!r} is a placeholder and cannot run.")

    def update(self, result: Any, state: State[Any]) -> State[Any]:
        return self.run(state)  # type: ignore[no-any-return]
