"""Prints styled lines and tables, and with them fork trees, comparisons, blames and states.

Traces contain text that anyone may have written. Every line therefore goes through
`text.printable`, so that an escape sequence in a value cannot control the reader's terminal.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable
from itertools import zip_longest
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.style import Style

from burr_otel.analysis import App, Blame, Comparison, Family, Side, Snapshot
from burr_otel.history.patches import Operation
from burr_otel.reading.checkpoints import Checkpoint
from burr_otel.views import text
from burr_otel.views.text import JaegerUrls, counted, duration

Piece = str | tuple[str, str]
"""A part of a line: plain text, or a pair of text and a Rich style such as "bold red"."""

INDENT = "      "
"""The indentation of a change or an error below the line that names its step."""

_COLOURS = {"add": "green", "remove": "red", "replace": "yellow"}
_MAX_TREE_DEPTH = 20  # Deeper forks are not indented any further.
_NO_LIMIT = sys.maxsize // 16
_parse_style = functools.cache(Style.parse)


class Terminal:
    """Writes lines to standard output or standard error. Call `flush` after the last one.

    Rich only detects the terminal and supplies the colour codes. Letting it lay out each line is
    too slow for long histories.

    Args:
        urls: Builds the links to Jaeger.
        stderr: Whether to write to standard error, where each line appears at once.
        folds: Whether to shorten long values and long lists. `--full` turns this off.
    """

    def __init__(self, urls: JaegerUrls, stderr: bool = False, folds: bool = True) -> None:
        console = Console(stderr=stderr)
        self.folds = folds
        self._urls = urls
        self._file = console.file
        self._encoding = console.encoding
        self._is_styled = console.color_system is not None and not console.no_color
        self._pending: list[str] = []
        self._lines_per_write = 1 if stderr else 1000

    def line(self, *pieces: Piece) -> None:
        """Print the pieces as one line, with their control characters escaped."""
        line = ""
        for piece in pieces:
            if isinstance(piece, str):
                line += text.printable(piece)
                continue
            content, style = piece
            if self._is_styled:
                line += _parse_style(style).render(text.printable(content))
            else:
                line += text.printable(content)
        self._pending.append(line.rstrip() + "\n")
        if len(self._pending) >= self._lines_per_write:
            self.flush()

    def flush(self) -> None:
        """Write the buffered lines, and escape any character that the stream cannot encode."""
        encoded = "".join(self._pending).encode(self._encoding, "backslashreplace")
        self._pending.clear()
        self._file.write(encoded.decode(self._encoding))

    def table(self, *rows: Iterable[object]) -> None:
        """Print rows as aligned columns.

        The first row is the heading. A column whose heading starts with `>` is right-aligned.
        """
        heading, *body = ([text.printable(cell) for cell in row] for row in rows)
        right_aligned = [name.startswith(">") for name in heading]
        heading = [name.removeprefix(">") for name in heading]
        widths = [max(map(_width, column)) for column in zip(heading, *body, strict=True)]

        def aligned(row: list[str]) -> str:
            return "  ".join(map(_pad, row, widths, right_aligned)).rstrip()

        self.line((aligned(heading), "bold"))
        for row in body:
            self.line((aligned(row), "none"))

    def value_text(self, value: Any) -> str:
        """Return a value as one line of JSON, which is shortened if this terminal folds."""
        return text.value_text(value, text.VALUE_LENGTH if self.folds else _NO_LIMIT)

    def changes(self, operations: Iterable[Operation] | None, indent: str = INDENT) -> None:
        """Print each operation of a JSON patch on its own line, coloured by its kind."""
        limit = text.VALUE_LENGTH if self.folds else _NO_LIMIT
        for operation in operations or ():
            colour = _COLOURS.get(operation["op"], "none")
            self.line(indent, (text.change_text(operation, limit), colour))

    def lineage(self, family: Family, highlighted: App) -> None:
        """Print a tree of forks, each with the values that it overrode and a link to Jaeger."""
        # One entry per level: a vertical line if more siblings follow at that level, else blanks.
        guides: list[str] = []
        for member, following in zip_longest(family.members, family.members[1:]):
            app = member.app
            depth = min(member.depth, _MAX_TREE_DEPTH)
            del guides[max(depth - 1, 0) :]
            branch = ""
            if depth:
                branch = "".join(guides) + ("└─ " if member.is_last else "├─ ")
                guides.append("   " if member.is_last else "│  ")
            self.line(
                branch,
                (app.app_id, "bold reverse" if app is highlighted else "bold"),
                f"  {counted(len(app.steps), 'step')}, {app.outcome}  ",
                (text.parentage(app), "magenta"),
            )
            has_forks = following is not None and following.depth > member.depth
            indent = "".join(guides) + ("│  " if has_forks else "   ")
            self.changes(member.overrides, indent)
            if member.first_step is not None:
                self.line(indent, (self._urls.step(member.first_step), "dim"))

    def diff(self, whole: Comparison) -> None:
        """Print where two apps diverge, their first differing step, and how their states differ."""
        comparison = whole.pause.comparison if whole.pause else whole
        a, b = comparison.a, comparison.b
        sides = {"A": a, "B": b}
        self.line("A is ", (a.app.app_id, "bold"), ", B is ", (b.app.app_id, "bold"))
        self.line(text.divergence(comparison))
        if whole.pause:
            self.line(text.pause(whole))
        for label, side in sides.items():
            if comparison.parted_after and side.overrides:
                self.line((f"{label} continues with these overrides", "bold"))
                self.changes(side.overrides)

        if a.first_differing_step or b.first_differing_step:
            self._first_differing_steps(sides, comparison.first_step_differences)
        else:
            self.line(text.first_difference(comparison))
        if comparison.first_other_ids:
            self.line(text.other_ids(comparison))

        self._state_differences(comparison, "state at that point" if whole.pause else "final state")
        if whole.pause:
            self._state_differences(whole, "final state")

        totals = [
            (label, len(side.steps), duration(side.seconds), side.tokens)
            for label, side in sides.items()
        ]
        self.table(("since diverging", "steps", "time", "tokens"), *totals)

    def _state_differences(self, comparison: Comparison, subject: str) -> None:
        if comparison.differences:
            self.line((f"{subject.capitalize()}, from A to B", "bold"))
            self.changes(comparison.differences)
        else:
            states = subject.replace("state", "states")
            self.line((f"No difference was found in their {states}.", "bold"))
        if comparison.not_compared:
            self.line(INDENT, (f"? not compared: {', '.join(comparison.not_compared)}", "red"))

    def _first_differing_steps(self, sides: dict[str, Side], differences: list[Operation]) -> None:
        self.line(("First step at which they differ", "bold"))
        changes: list[Operation] = []
        for label, side in sides.items():
            step = side.first_differing_step
            if step is None:
                self.line(f"  {label}: has no further step")
            else:
                self.line(f"  {label}: {step.sequence_id} {step.action}")
                self.changes(step.diff)
                changes += step.diff or ()
        is_shortened = any(text.change_text(c) != text.change_text(c, _NO_LIMIT) for c in changes)
        if differences and is_shortened:
            self.line("  from A to B:")
            self.changes(differences)

    def blame(self, blame: Blame) -> None:
        """Print every change to one key, under the step that made it."""
        for change in blame.changes:
            heading = f"before {change.step}" if change.outside_step else str(change.step)
            self.line((heading, "bold"), (f"  {text.timestamp(change.step.started)}", "dim"))
            self.changes(change.operations)

    def state(self, snapshot: Snapshot) -> None:
        """Print a state that was rebuilt from spans, and how to fork from it."""
        step = snapshot.step
        subject = "What is known of the state" if snapshot.gaps else "State"
        self.line((f"{subject} after {step}", "bold"))
        self._state_values(snapshot.state)
        if step.fallback is not None:
            self.line(f"That step failed, so a fork would go on to {step.fallback}.")
        elif step.status != "completed":
            self.line(f"That step is {step.status}, so a fork would run it again.")
        if snapshot.fork_arguments is None:
            self.line(f"{step.app.app_id} was started again, so this checkpoint is gone.")
            return
        arguments = (f"{name}={value!r}" for name, value in snapshot.fork_arguments.items())
        self.line(("To fork from here, pass to initialize_from():", "bold"))
        self.line("  " + ", ".join(arguments))

    def checkpoint(self, checkpoint: Checkpoint) -> None:
        """Print a state that was read from a database."""
        step = f"step {checkpoint.sequence_id} ({checkpoint.action}) of {checkpoint.app_id}"
        if checkpoint.status != "completed":
            step += ", which failed"
        self.line((f"Checkpoint after {step}", "bold"))
        self._state_values(checkpoint.state)

    def _state_values(self, state: dict[str, Any]) -> None:
        full_lines = text.json_lines(state)
        lines = text.json_lines(text.shorten_texts(state)) if self.folds else full_lines
        for line in lines:
            self.line(line)
        if lines != full_lines:
            self.line(("Long texts are shortened. Use --full or --json to see all of them.", "dim"))


def _pad(cell: str, width: int, is_right_aligned: bool) -> str:
    padding = " " * (width - _width(cell))
    return padding + cell if is_right_aligned else cell + padding


def _width(cell: str) -> int:
    """Return the number of terminal columns that `cell` takes. A Chinese character takes two."""
    return len(cell) if cell.isascii() else cell_len(cell)
