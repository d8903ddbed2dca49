"""Builds the `burr-otel` command lines that a page offers for copying into a POSIX shell.

App ids come from the traces and may contain anything, so every word is quoted for the shell, and
none can be mistaken for an option.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from burr_otel.analysis import App, Step
from burr_otel.history.apps import ParentStep
from burr_otel.views.text import printable


class Variable(str):
    """The name of a shell variable that replaces a value which is unknown or must stay secret."""


class Commands(NamedTuple):
    """Builds command lines from the options that the viewer itself was started with."""

    source: Sequence[str] = ()
    """The options that say where the spans are, such as `--traces FILE`."""
    agent: str = Variable("AGENT")
    database: str = Variable("DB")
    table: str | None = None

    @property
    def variables(self) -> list[str]:
        """The shell variables that the reader must set before running a command."""
        words = self.agent, self.database, *self.source
        return [word for word in words if isinstance(word, Variable)]

    def fork(self, step: Step, turns: int) -> str:
        """Return the command that forks after `step`, with `--turns` unless `turns` is 0.

        It names no id for the fork, so each run of it gets a free one.
        """
        options = ["--at", str(step.sequence_id)]
        if turns:
            options += ["--turns", str(turns)]
        options += self._database_options()
        return self._command_line("fork", step.app, options, agent=self.agent)

    def fork_before(self, step: Step) -> str:
        """Return the command that forks an app at its first step, and runs that again."""
        options = ["--before", str(step.sequence_id), *self._database_options()]
        return self._command_line("fork", step.app, options, agent=self.agent)

    def case(self, step: Step) -> str:
        """Return the command that saves `step` as a regression test."""
        file_stem = re.sub(r"[^\w.]+", "-", step.app.app_id)[:48].strip(".-") or "case"
        options = ["--at", str(step.sequence_id), "-o", f"{file_stem}-{step.sequence_id}.json"]
        # `case` works without a database and an agent, so it never asks for a shell variable.
        if not isinstance(self.database, Variable):
            options += self._database_options()
            if not isinstance(self.agent, Variable):
                options += option("--agent", self.agent)
        return self._command_line("case", step.app, options)

    def show(self, step: Step, *flags: str) -> str:
        """Return the command that prints all the changes of `step`, and what `flags` add."""
        options = ["--steps", str(step.sequence_id), "--full", *flags]
        return self._command_line("show", step.app, options)

    def report(self, app: App | ParentStep) -> str:
        """Return the command that writes a report about `app`."""
        return self._command_line("report", app, ["-o", "report.html"])

    def _database_options(self) -> list[str]:
        return [*option("--db", self.database), *option("--table", self.table)]

    def _command_line(
        self, command: str, app: App | ParentStep, options: list[str], agent: str | None = None
    ) -> str:
        options = [*options, *option("--partition", app.partition_key or None), *self.source]
        arguments = [app.app_id] if agent is None else [agent, app.app_id]
        if app.app_id.startswith("-"):  # After "--", the id cannot be taken for an option.
            words = [*options, "--", *arguments]
        else:
            words = [*arguments, *options]
        return " ".join(map(_quote, ["burr-otel", command, *words]))


def option(flag: str, value: str | None) -> list[str]:
    """Return the words that give `flag` this value, or no words if the value is None."""
    if value is None:
        return []
    if value.startswith("-"):  # As a separate word, the value would be taken for another flag.
        return [f"{flag}={value}"]
    return [flag, value]


def _quote(word: str) -> str:
    if isinstance(word, Variable):
        return f'"${word}"'
    if printable(word) == word:
        return shlex.quote(word)
    # A page cannot show some of these characters, so use the $'\xNN' notation of bash and zsh.
    escaped = "".join(map(_escape_byte, word.encode(errors="backslashreplace")))
    return f"$'{escaped}'"


def _escape_byte(byte: int) -> str:
    is_plain = 32 <= byte < 127 and chr(byte) not in "\\'!"
    return chr(byte) if is_plain else f"\\x{byte:02x}"
