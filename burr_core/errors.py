"""The exceptions that the runtime raises, as opposed to those that come from a user's action."""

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
    """The base class of the runtime's own errors.

    `Retry` never retries these errors. `on_error` catches one only if it names this class or a
    subclass.
    """


class ContractError(BurrError):
    """An action broke its contract.

    It read or wrote a state key that it did not declare, did not write a key that it declared, or
    returned something of the wrong type, such as None in place of the new state.
    """


class StepLimitError(BurrError):
    """A call such as `run()` took `max_steps` steps without finishing.

    The next call continues where this one stopped.
    """


class SerdeError(BurrError):
    """A value cannot be serialized, or cannot be deserialized exactly as it was."""


class ResumeError(BurrError):
    """The requested checkpoint is missing, or resuming from it would damage an app's history."""


class CheckpointConflictError(BurrError):
    """Another writer has already saved this step of this app, or has deleted the app."""

    app_id: str | None = None
    """The app whose step was refused, if that is known. It may be a child of the caller's app."""
    newest_sequence_id: int | None = None
    """The newest step that the store holds: -1 after a deletion, or None if it is not known."""

    @classmethod
    def after_deletion(cls, app_id: str, sequence_id: int) -> "CheckpointConflictError":
        """Return the error for a step whose previous checkpoint has been deleted."""
        error = cls(
            f"Step {sequence_id} of app {app_id!r} was not saved: the checkpoint that it continues "
            "from has been deleted, and saving would bring the deleted state back. Build the app "
            "again to start it from the beginning."
        )
        error.app_id, error.newest_sequence_id = app_id, -1
        return error

    @classmethod
    def at(cls, app_id: str, sequence_id: int, newest: int) -> "CheckpointConflictError":
        """Return the error for saving step `sequence_id` when step `newest` is already stored."""
        error = cls(
            f"Step {sequence_id} of app {app_id!r} was not saved: the store already holds its "
            f"step {newest}. Build the app again with initialize_from() to continue from there, "
            "or use a new app id."
        )
        error.app_id, error.newest_sequence_id = app_id, newest
        return error


class CorruptCheckpointError(BurrError):
    """A stored checkpoint cannot be turned back into a state."""

    @classmethod
    def at(cls, app_id: str, sequence_id: int, cause: object) -> "CorruptCheckpointError":
        """Return the error for one checkpoint, with `cause` as the reason in its message."""
        return cls(f"Cannot load app {app_id!r} at sequence id {sequence_id}: {cause}")


class NotInitializedError(BurrError, RuntimeError):
    """A persister's database table does not exist yet."""

    @classmethod
    def for_persister(cls, persister: object) -> "NotInitializedError":
        """Return the error for `persister`, with a message that names its class."""
        return cls(
            f"This {type(persister).__name__} is uninitialized: it has no table yet. "
            "Call its initialize() before you build the app."
        )


class ErrorStandIn(Exception):
    """A substitute for a user's exception that keeps only its class name and its message.

    A fallback action gets one as `__context.error`. A checkpoint also gives one in place of a
    stored exception that cannot be rebuilt.

    Attributes:
        type_name: The name of the original exception's class.
        message: The original exception as text.
    """

    def __init__(self, type_name: str, message: str) -> None:
        super().__init__(type_name, message)
        self.type_name = type_name
        self.message = message

    def __str__(self) -> str:
        return f"{self.type_name}: {self.message}"
