"""The answers as text."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from itertools import zip_longest

from rich.cells import cell_len
from rich.console import Console
from rich.style import Style

from burr_otel import names
from burr_otel.analysis import App, Blame, Comparison, Family, Snapshot, Step, Turn
from burr_otel.analysis.operations import Operation
from burr_otel.views import text
from burr_otel.views.text import JaegerUrls, counted, duration

Piece = str | tuple[str, str]
"""Text, or text and its style."""

_COLOURS = {"add": "green", "remove": "red", "replace": "yellow"}
_MAX_INDENTS = 20
_style = functools.cache(Style.parse)


class Terminal:
    """Writes lines itself, since laying out each through Rich is too slow for long histories."""

    def __init__(self, urls: JaegerUrls, stderr: bool = False) -> None:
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
        cells = [[text.printable(cell) for cell in row] for row in rows]
        widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
        for number, row in enumerate(cells):
            padded = (
                cell + " " * (width - cell_len(cell))
                for cell, width in zip(row, widths, strict=True)
            )
            self.line(("  ".join(padded).rstrip(), "none" if number else "bold"))

    def changes(self, operations: Iterable[Operation] | None, indent: str) -> None:
        for operation in operations or ():
            self.line(indent, (text.change_text(operation), _COLOURS.get(operation["op"], "none")))

    def runs(self, apps: list[App]) -> None:
        if not apps:
            self.line("The traces hold no app.")
            return
        self.table(
            ("app", "partition", "turns", "steps", "last outcome", "parent"),
            *(
                (
                    a.app_id,
                    a.partition_key,
                    len(a.turns),
                    len(a.steps),
                    a.outcome,
                    text.parentage(a),
                )
                for a in apps
            ),
        )

    def show(self, app: App) -> None:
        self.line((app.app_id, "bold"), "  ", (text.parentage(app), "magenta"))
        for number, turn in enumerate(app.turns, 1):
            self._turn(number, turn)

    def _turn(self, number: int, turn: Turn) -> None:
        stop, upcoming = turn[names.STOP_REASON] or "unknown end", turn[names.NEXT_ACTION]
        summary = f"{turn[names.METHOD] or '?'} → {stop}" + (
            f", next {upcoming}" if upcoming else ""
        )
        self.line((f"turn {number}", "bold"), f"  {summary}  ", (f"trace {turn.trace_id}", "dim"))
        for steps in turn.attempts():
            self._attempts(steps)
        if (
            turn.span
            and turn.span.error
            and all(s.span.error != turn.span.error for s in turn.steps)
        ):
            self.line("  ", (f"! {turn.span.error}", "bold red"))

    def _lead_up_to(self, step: Step) -> None:
        if step.gap:
            self.line("  ", (f"? {step.gap}", "red"))
        if step in step.app.restarts:
            self.line("  ", ("↺ the app id starts again", "magenta"))
        if step[names.ORIGIN_KIND] and not step.gap and step.previous is not None:
            kind, span_id = step[names.ORIGIN_KIND], step[names.ORIGIN_SPAN_ID]
            link = f"↳ {kind}: links to {step.previous}, span {span_id}"
            self.line("  ", (link, "magenta"))
        self._edits(step)

    def _edits(self, step: Step) -> None:
        if edits := step.edits:
            self.line("  ", ("set outside any step", "dim"))
            self.changes(edits, "      ")

    def _attempts(self, steps: list[Step]) -> None:
        """One step, or the attempts of one action folded into one."""
        first, last = steps[0], steps[-1]
        self._lead_up_to(first)
        for step in steps[1:]:
            self._edits(step)
        numbers, folded = str(first.sequence_id), ""
        if last is not first:
            numbers, folded = f"{numbers}-{last.sequence_id}", f": {text.attempts(steps)}"
        tokens = sum(step.tokens for step in steps)
        self.line(
            f"  {numbers:<3} ",
            (first.action, "bold cyan"),
            f"{folded}  {duration(sum(step.seconds for step in steps))}",
            f", {counted(tokens, 'token')}  " if tokens else "  ",
            (first.why, "dim"),
        )
        if last is first:
            self.changes(last.diff, "      ")
        errors = [f"{step.status}: {step.span.error}" for step in steps if step.span.error]
        for error in dict.fromkeys(errors):
            times = f" ({count} times)" if (count := errors.count(error)) > 1 else ""
            has_passed = last is not first and last.status == "completed"
            self.line("      ", (f"! {error}{times}", "yellow" if has_passed else "bold red"))
        if last is not first:
            self.changes([change for step in steps for change in step.diff or ()], "      ")
        for child in dict.fromkeys(child for step in steps for child in step.children):
            self.line(
                f"      ⇒ {child.app_id}: {counted(len(child.steps), 'step')}, {child.outcome}"
            )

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
            self.line((f"before {touch.step}" if touch.outside_step else str(touch.step), "bold"))
            self.changes(touch.operations, "      ")

    def state(self, found: Snapshot) -> None:
        self.line(
            (
                f"{'What is known of the state' if found.gaps else 'State'} after {found.step}",
                "bold",
            )
        )
        for line in text.indented(found.state):
            self.line(line)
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
