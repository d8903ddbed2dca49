"""Command lines to copy from a page into a POSIX shell."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from burr_otel.analysis import App, Step
from burr_otel.history.apps import Branch
from burr_otel.views.text import printable


class Variable(str):
    """A shell variable, in place of a value that is not known or must not be shown."""


class Commands(NamedTuple):
    source: Sequence[str] = ()
    """The options that say where the spans are."""
    agent: str = Variable("AGENT")
    database: str = Variable("DB")
    table: str | None = None

    @property
    def variables(self) -> list[str]:
        words = self.agent, self.database, *self.source
        return [word for word in words if isinstance(word, Variable)]

    def fork(self, step: Step, turns: int) -> str:
        options = ["--at", str(step.sequence_id), *(["--turns", str(turns)] if turns else ())]
        options += [*option("--as", f"{step.app.app_id}-at-{step.sequence_id}"), *self._store]
        return self._line("fork", [self.agent], step.app, options)

    def case(self, step: Step) -> str:
        name = re.sub(r"[^\w.]+", "-", step.app.app_id)[:48].strip(".-") or "case"
        options = ["--at", str(step.sequence_id), "-o", f"{name}-{step.sequence_id}.json"]
        store = [] if isinstance(self.database, Variable) else self._store
        if store and not isinstance(self.agent, Variable):
            store += option("--agent", self.agent)
        return self._line("case", [], step.app, [*options, *store])

    def show(self, step: Step) -> str:
        return self._line("show", [], step.app, ["--steps", str(step.sequence_id), "--full"])

    def report(self, app: App | Branch) -> str:
        return self._line("report", [], app, ["-o", "report.html"])

    @property
    def _store(self) -> list[str]:
        return [*option("--db", self.database), *option("--table", self.table)]

    def _line(self, command: str, first: list[str], app: App | Branch, options: list[str]) -> str:
        options = [*options, *option("--partition", app.partition_key or None), *self.source]
        named = [*first, app.app_id]
        words = [*options, "--", *named] if app.app_id.startswith("-") else [*named, *options]
        return " ".join(map(_quoted, ["burr-otel", command, *words]))


def option(flag: str, value: str | None) -> list[str]:
    """A value that begins with a dash would pass for a flag."""
    if value is None:
        return []
    return [f"{flag}={value}"] if value.startswith("-") else [flag, value]


def _quoted(word: str) -> str:
    if isinstance(word, Variable):
        return f'"${word}"'
    if printable(word) == word:
        return shlex.quote(word)
    # What cannot be seen on a page is spelled in bytes, as bash and zsh read them.
    data = word.encode(errors="backslashreplace")
    spelled = (chr(b) if 32 <= b < 127 and chr(b) not in "\\'!" else f"\\x{b:02x}" for b in data)
    return f"$'{''.join(spelled)}'"
