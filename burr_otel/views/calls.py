"""Prints the calls of a step for `burr-otel show --calls`, each with its prompt and its answer.

Each prompt of a chat repeats the conversation so far. So what has been printed already is only
mentioned, and the output grows with the conversation and not with its square. `--full` prints all.
"""

from __future__ import annotations

from itertools import groupby
from typing import Any

from burr_otel.analysis import Call, Calls, Message, Spending, Step
from burr_otel.history import model_bodies
from burr_otel.history.messages import chat_in
from burr_otel.notation.splices import find_splices
from burr_otel.views import text
from burr_otel.views.terminal import INDENT, Terminal
from burr_otel.views.text import counted

_PART_INDENT = INDENT + "  "
_TEXT_INDENT = INDENT + "    "
_ANSWER_STYLE = "bold green"
# These lengths are in characters.
_LONGEST_REPEATED_TEXT = 240
_CONTEXT_LENGTH = 60

_EARLIER_TEXTS_COMPARED = 4
_LINES_AT_EACH_END = 10


class CallPrinter:
    """Prints calls, and remembers which messages and texts it has printed."""

    def __init__(self, out: Terminal) -> None:
        self._out = out
        self._printed_texts: set[str] = set()
        self._long_texts: list[str] = []
        self._last_prompt: list[Message] = []
        self._last_settings: dict[str, Any] = {}

    def print_step(self, calls: Calls, step: Step) -> None:
        """Print the calls that `step` made."""
        for call in calls.by_step.get(step, ()):
            self._print_call(call)

    def _print_call(self, call: Call) -> None:
        """Print one call: a heading, what was sent, and what came back."""
        name = call.function or ("a model call" if call.model_call else call.step.action)
        self._out.line(INDENT, (f"» {name}", "bold magenta"), "  ", ", ".join(call_facts(call)))
        if call.entry and call.arguments is None and not call.on_span:
            self._note("What was sent is not recorded.")
        if call.kind in ("model", "logged"):
            self._print_model_call(call)
        else:
            self._print_other_call(call)
        if call.error:
            self._out.line(_PART_INDENT, (f"! {call.error}", "bold red"))

    def _print_model_call(self, call: Call) -> None:
        settings = call.settings
        settings.pop("model", None)
        if settings and (settings != self._last_settings or not self._out.folds):
            self._print_settings(settings)
        self._last_settings = settings
        self._print_messages(call.prompt)
        for message in call.answer:
            self._print_text("answer", message.text, _ANSWER_STYLE)

        response = call.returned if type(call.returned) is dict else {}
        body = response.get("json", response.get("text"))
        if count := model_bodies.count_embeddings(body):
            self._print_text("answer", counted(count, "embedding"), _ANSWER_STYLE)
        elif body and not call.answer and not call.error:
            self._print_value("answer", body, _ANSWER_STYLE)
        if call.ending:
            self._note(call.ending)

    def _print_settings(self, settings: dict[str, Any]) -> None:
        if self._out.folds and type(settings.get("tools")) is list:
            settings = settings | {"tools": model_bodies.tool_names(settings["tools"])}
        self._note(f"with {self._out.value_text(settings)}")

    def _print_other_call(self, call: Call) -> None:
        arguments = call.arguments if type(call.arguments) is dict else {}
        for name, value in arguments.items():
            self._print_value(name, value)
        if items := call.entry.get("yielded"):
            is_text = all(type(item) is str for item in items)
            self._print_value("yielded", "".join(items) if is_text else items, _ANSWER_STYLE)
        if "returned" not in call.entry or (items and call.returned is None):
            return
        if call.kind == "request" and type(call.returned) is dict:
            response = {key: value for key, value in call.returned.items() if key != "headers"}
            self._print_value("returned", response, _ANSWER_STYLE)
        else:
            self._print_value("returned", call.returned, _ANSWER_STYLE)

    def _print_value(self, label: str, value: Any, style: str = "bold") -> None:
        """Print an argument or an answer: as messages or a text if it is one, or else as JSON."""
        if type(value) is str:
            self._print_text(label, value, style)
        elif messages := chat_in(value):
            self._print_messages(messages)
        elif self._out.folds and (messages := model_bodies.answer_in(value)):
            for message in messages:
                self._print_text(label, message.text, style)
        else:
            self._out.line(_PART_INDENT, (f"{label}:", style), " ", self._out.value_text(value))

    def _print_messages(self, messages: list[Message]) -> None:
        folds = self._out.folds
        if folds and messages and messages == self._last_prompt:
            self._note("The prompt is the same as the last one.")
            return
        self._last_prompt = messages
        texts = [message.text for message in messages]

        def is_folded(index: int) -> bool:
            # The last message is what the call is about, even if it only says "ok" once more.
            return folds and texts[index] in self._printed_texts and index < len(texts) - 1

        runs = [(folded, list(run)) for folded, run in groupby(range(len(texts)), is_folded)]
        for folded, indexes in runs:
            if folded and len(indexes) > 1:
                self._note(f"… {len(indexes):,} messages as above")
                continue
            for index in indexes:
                self._print_text(messages[index].role, texts[index], "bold cyan")

    def _print_text(self, label: str, content: str, style: str) -> None:
        shown = self._without_repeats(content) if self._out.folds else content
        self._printed_texts.add(content)
        first_line, *other_lines = shown.expandtabs(4).split("\n")
        self._out.line(_PART_INDENT, (f"{label}:", style), " ", first_line)
        folded_count = len(other_lines) - 2 * _LINES_AT_EACH_END
        if self._out.folds and style != _ANSWER_STYLE and folded_count > _LINES_AT_EACH_END:
            for line in other_lines[:_LINES_AT_EACH_END]:
                self._out.line(_TEXT_INDENT, line)
            self._out.line(_TEXT_INDENT, (f"… {folded_count:,} more lines; --full has them", "dim"))
            other_lines = other_lines[-_LINES_AT_EACH_END:]
        for line in other_lines:
            self._out.line(_TEXT_INDENT, line)

    def _without_repeats(self, content: str) -> str:
        """Return a text with a note in place of each long stretch that a recent text has too."""
        if len(content) <= _LONGEST_REPEATED_TEXT:
            return content
        if content in self._printed_texts:
            return _as_above(content)
        recent_texts = self._long_texts[-_EARLIER_TEXTS_COMPARED:]
        versions = {earlier: _edits_only(earlier, content) for earlier in recent_texts}
        most_similar = min(versions, key=lambda earlier: len(versions[earlier]), default=None)
        shown = content if most_similar is None else versions[most_similar]
        if most_similar is not None and shown != content:
            self._long_texts.remove(most_similar)  # The new text is its next version.
        self._long_texts.append(content)
        return shown

    def _note(self, note: str) -> None:
        self._out.line(_PART_INDENT, (note, "dim"))


def call_facts(call: Call) -> list[str]:
    """Return the phrases for a call's heading, such as its model, its tokens and its time."""
    facts: list[str | None] = []
    host = call.entry.get("host")
    if counts := call.model_call:
        usage = counts.usage
        host = usage.host
        facts.append(usage.model)
        if usage.tokens:
            cached = f" ({usage.cache_read_tokens:,} cached)" if usage.cache_read_tokens else ""
            facts.append(f"{counted(usage.input_tokens, 'token')} in{cached}")
            facts.append(f"{usage.output_tokens:,} out")
        facts.append(text.duration(counts.seconds))
        facts.append("replayed" if counts.is_replayed else text.cost(Spending.of([counts])))
        if not counts.is_recorded and not call.entry:
            facts.append("known only from a span")
    elif call.entry.get("replayed"):
        facts.append("replayed, so it did not really run")
    if call.kind == "logged":
        facts.append("a logged prompt")
    facts.append(host)
    if "inside" in call.entry:
        facts.append(f"inside {call.entry['inside']}()")
    return [str(fact) for fact in facts if fact]


def _edits_only(earlier: str, content: str) -> str:
    splices = find_splices(earlier, content)
    if splices is None:
        return content
    pieces, position = [], 0
    for at, removed, inserted in splices:
        pieces += [_as_above(earlier[position:at]), inserted]
        position = at + removed
    return "".join([*pieces, _as_above(earlier[position:])])


def _as_above(repeated: str) -> str:
    if len(repeated) <= _LONGEST_REPEATED_TEXT:
        return repeated
    start, end = repeated[:_CONTEXT_LENGTH], repeated[-_CONTEXT_LENGTH:]
    return f"{start}…[{len(repeated) - 2 * _CONTEXT_LENGTH:,} characters as above]…{end}"
