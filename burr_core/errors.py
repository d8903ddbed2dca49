"""The errors that the runtime raises itself."""

__all__ = [
    "BurrError",
    "CheckpointConflictError",
    "ContractError",
    "CorruptCheckpointError",
    "ErrorStandIn",
    "NotInitializedError",
    "ResumeError",
    "SerdeError",
    "StepLimitError",
]


class BurrError(ValueError):
    """Base of the errors below, but for `ErrorStandIn`."""


class ContractError(BurrError):
    """An action read or wrote a key that it did not declare, skipped one, or gave no state."""


class StepLimitError(BurrError):
    """A call has taken its `max_steps` and is not done. Another call goes on from there."""


class SerdeError(BurrError):
    """A value cannot be stored, or rebuilt, exactly."""


class ResumeError(BurrError):
    """The checkpoint asked for is missing, or going on from it would damage a history."""


class CheckpointConflictError(BurrError):
    """Another writer has already saved this step of this app, or has deleted the app."""

    @classmethod
    def after_deletion(cls, app_id: str, sequence_id: int) -> "CheckpointConflictError":
        return cls(
            f"Step {sequence_id} of app {app_id!r} was not saved: the checkpoint that it goes on "
            "from has been deleted, and saving would bring its state back. Building the app again "
            "starts it afresh."
        )

    @classmethod
    def at(cls, app_id: str, sequence_id: int, newest: int) -> "CheckpointConflictError":
        return cls(
            f"Step {sequence_id} of app {app_id!r} was not saved: the store already holds its "
            f"step {newest}. Build the app again with initialize_from() to go on from there, "
            "or use a new app id."
        )


class CorruptCheckpointError(BurrError):
    """A stored row cannot be turned back into its state."""

    @classmethod
    def at(cls, app_id: str, sequence_id: int, cause: object) -> "CorruptCheckpointError":
        return cls(f"Cannot load app {app_id!r} at sequence id {sequence_id}: {cause}")


class NotInitializedError(BurrError, RuntimeError):
    """A persister's table does not exist yet."""

    @classmethod
    def of(cls, persister: object) -> "NotInitializedError":
        return cls(
            f"This {type(persister).__name__} is uninitialized: it has no table yet. "
            "Call its initialize() before you build the app."
        )


class ErrorStandIn(Exception):
    """An error of yours by name and message: a fallback's cause, or one that cannot be rebuilt."""

    def __init__(self, type_name: str, message: str) -> None:
        super().__init__(type_name, message)
        self.type_name, self.message = type_name, message

    def __str__(self) -> str:
        return f"{self.type_name}: {self.message}"
