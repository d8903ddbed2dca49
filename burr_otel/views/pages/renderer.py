"""The templates, and what they may use. Each is a set of macros."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from importlib import resources
from itertools import groupby, zip_longest
from operator import attrgetter
from typing import Any

import jinja2
from markupsafe import Markup, escape

from burr_otel import names
from burr_otel.analysis import App, Spending
from burr_otel.history.gap_messages import remedy_for
from burr_otel.history.messages import message_lists, role_of, text_of
from burr_otel.history.patches import has_cuts, texts
from burr_otel.history.times import local_time
from burr_otel.notation.text import pointer_step
from burr_otel.reading.errors import is_half_written
from burr_otel.views import text
from burr_otel.views.pages import graph_layout
from burr_otel.views.pages.addresses import name_of
from burr_otel.views.pages.conversation import caveats
from burr_otel.views.pages.edits import marked_words

_ASSETS = {"viewer.css": ["viewer.css"], "viewer.js": ["values.js", "navigation.js"]}
_LONGEST_INLINE = 80
_HELPERS: list[Any] = [
    *(attrgetter, groupby, zip_longest, local_time, texts, name_of, Spending),
    *(remedy_for, is_half_written),
    *(caveats, has_cuts, pointer_step, marked_words, message_lists, role_of, text_of),
]


def asset(name: str) -> str:
    """The style sheet or the script. Raises KeyError for another name."""
    folder = resources.files(__package__ or "") / "static"
    return "\n".join((folder / file).read_text("utf-8") for file in _ASSETS[name])


def render(macro: str, *arguments: Any) -> Markup:
    """`macro` is a template's name, a dot, and the name of a macro in it."""
    template, _, name = macro.partition(".")
    return Markup(getattr(_environment().get_template(f"{template}.html").module, name)(*arguments))


def _escapable(value: Any) -> Any:
    return value if type(value) is Markup else text.printable(value)


def _prose(words: str) -> Markup:
    """Line breaks stay, and other control characters are spelled out."""
    return escape("\n".join(text.printable(line.expandtabs(4)) for line in words.split("\n")))


def _visible(words: str) -> str:
    """With the letters spelled out that would make two short texts look alike."""
    return re.sub("[\xa0\xad\u200b\u2060\ufeff]", lambda found: f"\\u{ord(found[0]):04x}", words)


def _is_brief(value: Any) -> bool:
    """Whether it fits in a line, with nothing to unfold."""
    if type(value) is str:
        return len(value) <= _LONGEST_INLINE and "\n" not in value
    return not (isinstance(value, dict | list) and value)


def _gist(inputs: dict[str, Any]) -> str:
    """What a turn was given, in a line: its longest text, which is mostly a message."""
    said = max((one for one in inputs.values() if type(one) is str), key=len, default="")
    return " ".join(said[:120].split()) or text.value_text(inputs, 60)[1:-1][:120]


def _by_function(calls: Any) -> Any:
    """External calls under their names, without what only a replay needs."""
    if type(calls) is not list or not all(type(call) is dict for call in calls):
        return calls
    parts = "arguments", "yielded", "returned", "raised"
    return {
        f"{number}. {call.get('function')}": {part: call[part] for part in parts if part in call}
        for number, call in enumerate(calls, 1)
    }


def _in_order(children: Iterable[App]) -> list[App]:
    """By the numbers in their ids, since those of a map start in any order."""

    def place(child: App) -> list[str]:
        return [part.zfill(12) for part in re.split(r"(\d+)", child.app_id)]

    return sorted(children, key=place)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__ or ""),
        autoescape=True,
        auto_reload=False,
        finalize=_escapable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {helper.__name__: helper for helper in _HELPERS}
    environment.globals |= {"names": names, "text": text, "graph_layout": graph_layout}
    environment.filters |= {"prose": _prose, "visible": _visible, "grouped": "{:,}".format}
    environment.filters |= {"gist": _gist, "by_function": _by_function, "in_order": _in_order}
    environment.tests["brief"] = _is_brief
    return environment
