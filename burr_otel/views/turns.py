"""Prints the output of `burr-otel show`: an app's turns and steps, or its chat transcript.

A turn is one call of `run`, `step` or a similar method of the app. `show --follow` prints turns
as their steps arrive, so the heading, the steps and the ending each have their own function.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable
from itertools import groupby

from burr_otel import names
from burr_otel.analysis import App, ChatMessage, Feedback, Step, Turn
from burr_otel.history.times import local_time
from burr_otel.history.tracebacks import traceback_of
from burr_otel.views import text
from burr_otel.views.feedback import (
    feedback_after_messages,
    feedback_text,
    release_text,
    replaced_feedback,
)
from burr_otel.views.selection import EVERYTHING, Selection
from burr_otel.views.terminal import INDENT, Terminal
from burr_otel.views.text import counted, duration

_MAX_CHILDREN = 12


PrintCalls = Callable[[Step], None]
"""A function that prints the calls of a step."""


def show(
    out: Terminal,
    app: App,
    selection: Selection = EVERYTHING,
    print_calls: PrintCalls | None = None,
) -> None:
    """Print the selected steps of `app`, turn by turn."""
    out.line((app.app_id, "bold"), "  ", (text.parentage(app), "magenta"))
    selected_turns = list(selection.turns(app))
    replaced = replaced_feedback(app)
    for number, turn, selected_steps in selected_turns:
        heading(out, number, turn)
        steps(out, turn, selected_steps, selection, print_calls)
        ending(out, turn)
        feedback(out, turn.feedback, replaced)
    feedback(out, [one for one in app.feedback if one.turn is None], replaced)
    if not selected_turns:
        out.line("None of these steps failed.")


def heading(out: Terminal, number: int, turn: Turn, with_outcome: bool = True) -> None:
    """Print the first line of a turn. A turn that is still running has no outcome to print."""
    details = text.timestamp(local_time(turn.start))
    if with_outcome:
        seconds = (turn.end - turn.start) / 1e9
        details = f"{_outcome(turn)}  {duration(seconds)}  {details}"
    if turn.release is not None:
        details += f"  release {release_text(turn.release)}"
    out.line((f"turn {number}", "bold"), f"  {details}  ", (f"trace {turn.trace_id}", "dim"))


def ending(out: Terminal, turn: Turn, with_outcome: bool = False) -> None:
    """Print the turn's own error, if any, and optionally the outcome that its heading lacked."""
    if turn.error:
        out.line("  ", (f"! {turn.error}", "bold red"))
    if with_outcome:
        out.line("  ", (_outcome(turn), "bold"))


def feedback(out: Terminal, entries: Iterable[Feedback], replaced: Container[Feedback]) -> None:
    """Print each piece of feedback with its comment, and mark those that were `replaced`."""
    for entry in entries:
        details = "feedback"
        if entry.sequence_id is not None:
            details += f" on step {entry.sequence_id}"
        if entry.turn is None:
            details += ", outside this app's traced turns"
        details += f", {text.timestamp(entry.given)}"
        if entry in replaced:
            details += ", replaced later"
        out.line("  ", (f"★ {feedback_text(entry)}", "bold yellow"), "  ", (details, "dim"))
        for line in (entry.comment or "").splitlines():
            out.line(INDENT, line.expandtabs(4))


def _outcome(turn: Turn) -> str:
    """Return how a turn was started and why it stopped: `run → halt_before, next approve`."""
    method = turn[names.METHOD] or "?"
    stop_reason = turn[names.STOP_REASON] or "unknown end"
    outcome = f"{method} → {stop_reason}"
    if turn[names.NEXT_ACTION]:
        outcome += f", next {turn[names.NEXT_ACTION]}"
    return outcome


def steps(
    out: Terminal,
    turn: Turn,
    selected_steps: list[Step],
    selection: Selection,
    print_calls: PrintCalls | None,
) -> None:
    """Print some steps of a turn, without the changes that `selection` hides."""
    selected = set(selected_steps)
    for all_attempts in turn.attempts():
        attempts = [step for step in all_attempts if step in selected]
        if attempts:
            _print_attempts(out, attempts, selection, print_calls)


def _print_attempts(
    out: Terminal, attempts: list[Step], selection: Selection, print_calls: PrintCalls | None
) -> None:
    """Print one step, or several attempts of a retried action as if they were one step."""
    _print_origin(out, attempts[0])
    for step in attempts:
        if edits := selection.changes(step.edits):
            out.line("  ", ("set outside any step", "dim"))
            out.changes(edits)
    _print_action_line(out, attempts)
    if print_calls is not None:
        for step in attempts:
            print_calls(step)
    changes = [change for step in attempts for change in selection.changes(step.diff) or ()]
    if len(attempts) == 1:
        out.changes(changes)
        _print_errors(out, attempts)
    else:  # The failed attempts came before the one that changed the state.
        _print_errors(out, attempts)
        out.changes(changes)
    children = dict.fromkeys(child for step in attempts for child in step.children)
    _print_children(out, list(children))


def _print_origin(out: Terminal, step: Step) -> None:
    """Print what precedes `step`: missing steps, a restart, or a link to an earlier step."""
    if step.gap_before:
        out.line("  ", (f"? {step.gap}", "red"))
    if step in step.app.restarts:
        out.line("  ", ("↺ the app id starts again", "magenta"))
    if step[names.ORIGIN_KIND] and not step.gap_before and step.previous is not None:
        kind, span_id = step[names.ORIGIN_KIND], step[names.ORIGIN_SPAN_ID]
        out.line("  ", (f"↳ {kind}: links to {step.previous}, span {span_id}", "magenta"))


def _print_action_line(out: Terminal, attempts: list[Step]) -> None:
    first, last = attempts[0], attempts[-1]
    sequence_ids = str(first.sequence_id)
    details = f"  {duration(sum(step.seconds for step in attempts))}"
    if len(attempts) > 1:
        sequence_ids += f"-{last.sequence_id}"
        details = f": {_describe_attempts(attempts)}{details}"
    if tokens := sum(step.tokens for step in attempts):
        details += f", {counted(tokens, 'token')}"
    out.line(
        f"  {sequence_ids:<3} ", (first.action, "bold cyan"), f"{details}  ", (first.why, "dim")
    )


def _describe_attempts(attempts: list[Step]) -> str:
    """Return a summary such as "3 attempts, 1.5 s waiting, then apologize"."""
    first, last = attempts[0], attempts[-1]
    summary = f"{last.attempt} attempts"
    if first.attempt > 1:
        summary += f" ({first.attempt - 1} earlier)"
    waited = sum(step.waited for step in attempts)
    if waited >= 0.1:
        summary += f", {waited:.1f} s waiting"
    elif waited:
        summary += f", {duration(waited)} waiting"
    if last.fallback is not None:
        summary += f", then {last.fallback}"
    return summary


def _print_errors(out: Terminal, attempts: list[Step]) -> None:
    errors = [f"{step.status}: {step.error}" for step in attempts if step.error]
    if not errors:
        return
    has_recovered = len(attempts) > 1 and attempts[-1].status == "completed"
    style = "yellow" if has_recovered else "bold red"
    for error, count in Counter(errors).items():
        times = f" ({count} times)" if count > 1 else ""
        out.line(INDENT, (f"! {error}{times}", style))
    if not out.folds:
        for traceback in dict.fromkeys(filter(None, map(traceback_of, attempts))):
            for line in traceback.splitlines():
                out.line(INDENT, "  ", (line, "dim"))


def _print_children(out: Terminal, children: list[App]) -> None:
    """Print the apps that a map step spawned: the first few, and all that failed."""
    listed = [
        child
        for index, child in enumerate(children)
        if not out.folds or index < _MAX_CHILDREN or child.outcome == "error"
    ]
    for child in listed:
        out.line(f"{INDENT}⇒ {child.app_id}: {counted(len(child.steps), 'step')}, {child.outcome}")
    if len(listed) < len(children):
        out.line(f"{INDENT}⇒ and {len(children) - len(listed):,} more; --full lists them")


def transcript(out: Terminal, messages: list[ChatMessage]) -> None:
    """Print chat messages, each under its role and the step that added it."""
    for message in messages:
        step = message.step
        out.line(
            (message.role, "bold green" if message.role == "user" else "bold cyan"),
            (f"  step {step.sequence_id} {step.action}, {text.timestamp(step.started)}", "dim"),
        )
        for line in message.text.splitlines():
            out.line("    ", line.expandtabs(4))
        out.line()
    if not messages:
        out.line("These steps added no message.")


def transcript_with_feedback(
    out: Terminal, app: App, all_messages: list[ChatMessage], selection: Selection
) -> None:
    """Print the messages of the selected steps, and each turn's feedback after its last message."""
    feedback_by_step = feedback_after_messages(app, all_messages)
    replaced = replaced_feedback(app)
    messages = [message for message in all_messages if selection.includes(message.step)]
    if not messages:
        transcript(out, [])
    for step, of_step in groupby(messages, lambda message: message.step):
        transcript(out, list(of_step))
        if step in feedback_by_step:
            feedback(out, feedback_by_step.pop(step), replaced)
            out.line()
    feedback(out, [one for one in app.feedback if one.turn is None], replaced)
