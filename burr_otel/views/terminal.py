"""The answers as text."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable
from itertools import zip_longest
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.style import Style

from burr_otel.analysis import App, Blame, Comparison, Family, Snapshot
from burr_otel.history.patches import Operation
from burr_otel.reading.checkpoints import Checkpoint
from burr_otel.views import text
from burr_otel.views.text import JaegerUrls, counted, duration

Piece = str | tuple[str, str]
"""Text, or text and its style."""

_COLOURS = {"add": "green", "remove": "red", "replace": "yellow"}
_MAX_INDENTS = 20
_style = functools.cache(Style.parse)


class Terminal:
    """Writes lines itself, since laying out each through Rich is too slow for long histories."""

    def __init__(self, urls: JaegerUrls, stderr: bool = False, folds: bool = True) -> None:
        self.folds = folds
        console = Console(stderr=stderr)
        self._urls, self._file, self._encoding = urls, console.file, console.encoding
        self._is_styled = console.color_system is not None and not console.no_color
        self._pending: list[str] = []
        self._lines_a_write = 1 if stderr else 1000

    def line(self, *pieces: Piece) -> None:
        shown = ""
        for piece in pieces:
            if isinstance(piece, str):
                shown += text.printable(piece)
            elif self._is_styled:
                shown += _style(piece[1]).render(text.printable(piece[0]))
            else:
                shown += text.printable(piece[0])
        self._pending.append(shown.rstrip() + "\n")
        if len(self._pending) >= self._lines_a_write:
            self.flush()

    def flush(self) -> None:
        encoded = "".join(self._pending).encode(self._encoding, "backslashreplace")
        self._pending.clear()
        self._file.write(encoded.decode(self._encoding))

    def table(self, *rows: Iterable[object]) -> None:
        """The first row is the heading. A column whose name begins with `>` is set right."""
        cells = [[text.printable(cell) for cell in row] for row in rows]
        is_right = [name.startswith(">") for name in cells[0]]
        cells[0] = [name.removeprefix(">") for name in cells[0]]
        widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
        for number, row in enumerate(cells):
            padded = (
                pad + cell if right else cell + pad
                for cell, width, right in zip(row, widths, is_right, strict=True)
                for pad in [" " * (width - _width(cell))]
            )
            self.line(("  ".join(padded).rstrip(), "none" if number else "bold"))

    def changes(self, operations: Iterable[Operation] | None, indent: str) -> None:
        for operation in operations or ():
            shown = text.change_text(operation, 160 if self.folds else sys.maxsize // 16)
            self.line(indent, (shown, _COLOURS.get(operation["op"], "none")))

    def lineage(self, family: Family, asked: App) -> None:
        rails: list[str] = []
        for member, following in zip_longest(family.members, family.members[1:]):
            app, branch = member.app, ""
            del rails[max(min(member.depth, _MAX_INDENTS) - 1, 0) :]
            if member.depth:
                branch = "".join(rails) + ("└─ " if member.is_last else "├─ ")
                rails.append("   " if member.is_last else "│  ")
            has_forks = following is not None and following.depth > member.depth
            indent = "".join(rails) + ("│  " if has_forks else "   ")
            self.line(
                branch,
                (app.app_id, "bold reverse" if app is asked else "bold"),
                f"  {counted(len(app.steps), 'step')}, {app.outcome}  ",
                (text.parentage(app), "magenta"),
            )
            self.changes(member.overrides, indent)
            if member.first_step is not None:
                self.line(indent, (self._urls.step(member.first_step), "dim"))

    def diff(self, found: Comparison) -> None:
        sides = {"A": found.a, "B": found.b}
        self.line("A is ", (found.a.app.app_id, "bold"), ", B is ", (found.b.app.app_id, "bold"))
        self.line(text.parting(found))
        for label, side in sides.items():
            if found.parted_after and side.overrides:
                self.line((f"{label} goes on with", "bold"))
                self.changes(side.overrides, "      ")
        if found.a.first_differing_step or found.b.first_differing_step:
            self.line(("First step at which they differ", "bold"))
            for label, side in sides.items():
                step = side.first_differing_step
                self.line(
                    f"  {label}: "
                    + (f"{step.sequence_id} {step.action}" if step else "has no further step")
                )
                self.changes(step.diff if step else None, "      ")
        else:
            self.line(
                "Their steps make the same changes."
                if found.is_first_difference_known
                else "The traces cannot tell at which step they first differ."
            )
        self.line(
            (
                "Final state, from A to B"
                if found.differences
                else "No difference is seen in their final states.",
                "bold",
            )
        )
        self.changes(found.differences, "      ")
        if found.not_compared:
            self.line("      ", (f"? not compared: {', '.join(found.not_compared)}", "red"))
        self.table(
            ("since parting", "steps", "time", "tokens"),
            *((label, len(s.steps), duration(s.seconds), s.tokens) for label, s in sides.items()),
        )

    def blame(self, found: Blame) -> None:
        for touch in found.changes:
            who = f"before {touch.step}" if touch.outside_step else str(touch.step)
            self.line((who, "bold"), (f"  {text.moment(touch.step.started)}", "dim"))
            self.changes(touch.operations, "      ")

    def state(self, found: Snapshot) -> None:
        self.line(
            (
                f"{'What is known of the state' if found.gaps else 'State'} after {found.step}",
                "bold",
            )
        )
        self._values(found.state)
        if found.step.fallback is not None:
            self.line(f"That step failed, so a fork would go on to {found.step.fallback}.")
        elif found.step.status != "completed":
            self.line(f"That step is {found.step.status}, so a fork would run it again.")
        if found.fork_arguments is None:
            self.line(f"{found.step.app.app_id} was started again, so this checkpoint is gone.")
            return
        self.line(("To fork from here, pass to initialize_from():", "bold"))
        self.line(
            "  " + ", ".join(f"{name}={value!r}" for name, value in found.fork_arguments.items())
        )

    def checkpoint(self, found: Checkpoint) -> None:
        step = f"step {found.sequence_id} ({found.action}) of {found.app_id}"
        has_failed = found.status != "completed"
        self.line((f"Checkpoint after {step}{', which failed' if has_failed else ''}", "bold"))
        self._values(found.state)

    def _values(self, state: dict[str, Any]) -> None:
        shown = text.with_texts_folded(state) if self.folds else state
        for line in text.indented(shown):
            self.line(line)
        if self.folds and text.indented(shown) != text.indented(state):
            self.line(("Long texts are folded. --full and --json give them whole.", "dim"))


def _width(cell: str) -> int:
    return len(cell) if cell.isascii() else cell_len(cell)
