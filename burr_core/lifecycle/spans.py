"""The identity of a `__tracer` block."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class ActionSpan:
    """A `__tracer` block as hooks see it: its name, its step and the block around it."""

    action: str
    action_sequence_id: int
    name: str
    parent: ActionSpan | None
    sequence_id: int = 0
    child_count: int = 0

    @classmethod
    def create_initial(
        cls, action: str, name: str, sequence_id: int, action_sequence_id: int
    ) -> ActionSpan:
        return cls(action, action_sequence_id, name, None, sequence_id)

    def spawn(self, name: str) -> ActionSpan:
        """The next block inside this one."""
        child = ActionSpan(self.action, self.action_sequence_id, name, self, self.child_count)
        self.child_count += 1
        return child

    @property
    def uid(self) -> str:
        """The step, then the position at each level of nesting, as in `3:0.1`."""
        prefix = f"{self.action_sequence_id}:" if self.parent is None else f"{self.parent.uid}."
        return f"{prefix}{self.sequence_id}"
