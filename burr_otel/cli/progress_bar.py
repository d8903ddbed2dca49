"""This module shows on standard error how far a command has come, such as in reading spans."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from rich.console import Console

if TYPE_CHECKING:
    from rich.progress import Progress


class ProgressReport(NamedTuple):
    """What a command is doing, and how much of that it has done."""

    activity: str
    done: int = 0
    total: int = 0
    """The amount of work in all, or 0 if that is unknown."""


class ProgressBar:
    """A progress bar that appears at the first call to `show`, and only on a terminal."""

    def __init__(self) -> None:
        self._console = Console(stderr=True)
        self._progress: Progress | None = None
        self.is_enabled = self._console.is_terminal
        self.latest = ProgressReport("Reading spans")
        """The last report. It is kept even if no bar is drawn, since the viewer shows it too."""

    def show(self, activity: str, done: int, total: int) -> None:
        """Draw the bar for `done` out of `total`. A new activity starts the bar again."""
        self.latest = ProgressReport(activity, done, total)
        if not self.is_enabled:
            return
        if self._progress is None:
            from rich.progress import Progress  # A command that shows no bar starts sooner.

            self._progress = Progress(console=self._console, transient=True, redirect_stdout=False)
            self._progress.add_task(activity)
            self._progress.start()
        [task] = self._progress.tasks
        if task.description != activity:
            self._progress.reset(task.id, description=activity)
        self._progress.update(task.id, completed=done, total=total or None)

    def hide(self) -> None:
        """Remove the bar from the terminal, until the next call to `show`."""
        if self._progress is not None:
            self._progress.stop()
        self._progress = None
