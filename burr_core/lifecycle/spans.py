"""`ActionSpan`, which identifies a `with __tracer("name"):` block to hooks."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class ActionSpan:
    """A description of one `__tracer` block. It is not an OpenTelemetry span.

    Attributes:
        action: The name of the action that opened the block.
        action_sequence_id: The sequence id of that action's step.
        name: The name of the block.
        parent: The block around this one, or None for an outermost block.
        sequence_id: The position of this block among those with the same parent, from 0.
        child_count: The number of blocks that have been opened directly inside this one.
    """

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
        """Create the span of an outermost block. The class describes the arguments."""
        return cls(action, action_sequence_id, name, None, sequence_id)

    def spawn(self, name: str) -> ActionSpan:
        """Create the span of the next block inside this one, and count it in `child_count`."""
        child = ActionSpan(self.action, self.action_sequence_id, name, self, self.child_count)
        self.child_count += 1
        return child

    @property
    def uid(self) -> str:
        """An id that is unique within the app. `3:0.1` is block 1 inside block 0 of step 3."""
        if self.parent is None:
            return f"{self.action_sequence_id}:{self.sequence_id}"
        return f"{self.parent.uid}.{self.sequence_id}"
