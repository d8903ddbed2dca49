"""What `show` prints: turns and their steps, or a transcript."""

from __future__ import annotations

from burr_otel import names
from burr_otel.analysis import App, Step, Turn
from burr_otel.history.messages import Message, role_of, text_of
from burr_otel.history.times import local_time
from burr_otel.views import text
from burr_otel.views.selection import EVERYTHING, Selection
from burr_otel.views.terminal import Terminal
from burr_otel.views.text import counted, duration

_INDENT = "      "
_CHILDREN_LISTED = 12


def show(out: Terminal, app: App, chosen: Selection = EVERYTHING) -> None:
    out.line((app.app_id, "bold"), "  ", (text.parentage(app), "magenta"))
    shown = list(chosen.turns(app))
    for number, turn, its_steps in shown:
        heading(out, number, turn)
        steps(out, turn, its_steps, chosen)
        ending(out, turn)
    if not shown:
        out.line("None of these steps failed.")


def _outcome(turn: Turn) -> str:
    stop, upcoming = turn[names.STOP_REASON] or "unknown end", turn[names.NEXT_ACTION]
    return f"{turn[names.METHOD] or '?'} → {stop}" + (f", next {upcoming}" if upcoming else "")


def heading(out: Terminal, number: int, turn: Turn, with_outcome: bool = True) -> None:
    took = f"{_outcome(turn)}  {duration((turn.end - turn.start) / 1e9)}  " if with_outcome else ""
    began = text.moment(local_time(turn.start))
    out.line((f"turn {number}", "bold"), f"  {took}{began}  ", (f"trace {turn.trace_id}", "dim"))


def ending(out: Terminal, turn: Turn, with_outcome: bool = False) -> None:
    if turn.error:
        out.line("  ", (f"! {turn.error}", "bold red"))
    if with_outcome:
        out.line("  ", (_outcome(turn), "bold"))


def steps(out: Terminal, turn: Turn, shown: list[Step], chosen: Selection) -> None:
    wanted = set(shown)
    for group in turn.attempts():
        if attempts := [step for step in group if step in wanted]:
            _attempts(out, attempts, chosen)


def _lead_up_to(out: Terminal, step: Step) -> None:
    if step.gap_before:
        out.line("  ", (f"? {step.gap}", "red"))
    if step in step.app.restarts:
        out.line("  ", ("↺ the app id starts again", "magenta"))
    if step[names.ORIGIN_KIND] and not step.gap_before and step.previous is not None:
        kind, span_id = step[names.ORIGIN_KIND], step[names.ORIGIN_SPAN_ID]
        out.line("  ", (f"↳ {kind}: links to {step.previous}, span {span_id}", "magenta"))


def _attempts(out: Terminal, attempts: list[Step], chosen: Selection) -> None:
    """One step, or the attempts of one action folded into one."""
    first, last = attempts[0], attempts[-1]
    _lead_up_to(out, first)
    for step in attempts:
        if edits := chosen.changes(step.edits):
            out.line("  ", ("set outside any step", "dim"))
            out.changes(edits, _INDENT)
    numbers, folded = str(first.sequence_id), ""
    if last is not first:
        numbers, folded = f"{numbers}-{last.sequence_id}", f": {text.attempts(attempts)}"
    tokens = sum(step.tokens for step in attempts)
    out.line(
        f"  {numbers:<3} ",
        (first.action, "bold cyan"),
        f"{folded}  {duration(sum(step.seconds for step in attempts))}",
        f", {counted(tokens, 'token')}  " if tokens else "  ",
        (first.why, "dim"),
    )
    changes = [change for step in attempts for change in chosen.changes(step.diff) or ()]
    if last is first:
        out.changes(changes, _INDENT)
    errors = [f"{step.status}: {step.error}" for step in attempts if step.error]
    for error in dict.fromkeys(errors):
        times = f" ({count} times)" if (count := errors.count(error)) > 1 else ""
        has_passed = last is not first and last.status == "completed"
        out.line(_INDENT, (f"! {error}{times}", "yellow" if has_passed else "bold red"))
    if last is not first:
        out.changes(changes, _INDENT)
    _children(out, list(dict.fromkeys(child for step in attempts for child in step.children)))


def _children(out: Terminal, children: list[App]) -> None:
    """Of a wide map, the first few and those that failed."""
    listed = [
        child
        for number, child in enumerate(children)
        if not out.folds or number < _CHILDREN_LISTED or child.outcome == "error"
    ]
    for child in listed:
        out.line(f"{_INDENT}⇒ {child.app_id}: {counted(len(child.steps), 'step')}, {child.outcome}")
    if len(listed) < len(children):
        out.line(f"{_INDENT}⇒ and {len(children) - len(listed):,} more; --full lists them")


def transcript(out: Terminal, messages: list[Message]) -> None:
    for message in messages:
        step, role = message.step, role_of(message.value) or "item"
        out.line(
            (role, "bold green" if role in ("user", "human") else "bold cyan"),
            (f"  step {step.sequence_id} {step.action}, {text.moment(step.started)}", "dim"),
        )
        for line in text_of(message.value).splitlines():
            out.line("    ", line.expandtabs(4))
        out.line()
    if not messages:
        out.line("These steps added no message.")
