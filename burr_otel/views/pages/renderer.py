"""Renders the Jinja macros in `templates/`, and defines the functions and filters that they use.

Whatever a template prints is escaped for HTML, and its control characters are spelled out, unless
it is `Markup` already. So a user's text always reaches the page as text.
"""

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
from burr_otel.history.attributes import string_list
from burr_otel.history.gap_messages import remedy_for
from burr_otel.history.messages import STANDARD_ROLES, Message
from burr_otel.history.patches import Operation, has_truncations, top_level_key
from burr_otel.history.times import local_time
from burr_otel.history.tracebacks import traceback_of
from burr_otel.history.transcripts import message_lists
from burr_otel.notation.text import pointer_step
from burr_otel.reading.errors import is_half_written
from burr_otel.views import feedback, text
from burr_otel.views.calls import call_facts
from burr_otel.views.pages import graph_layout
from burr_otel.views.pages.addresses import app_name
from burr_otel.views.pages.conversation import caveats
from burr_otel.views.pages.timeline import timeline
from burr_otel.views.word_diff import diff_words

# The files in `static/` that make up each asset. The scripts share one scope, in this order.
_ASSET_FILES = {
    "viewer.css": ["viewer.css", "calls.css", "charts.css", "experiments.css"],
    "viewer.js": [
        "packed_values.js",
        "value_tree.js",
        "messages.js",
        "placeholders.js",
        "tables.js",
        "page_sources.js",
        "step_list.js",
        "reader_choices.js",
        "live_updates.js",
        "navigation.js",
    ],
}
_MAX_INLINE_LENGTH = 80
_MAX_PREVIEW_LENGTH = 120
_INVISIBLE = re.compile("[\xa0\xad\u200b\u2060\ufeff]")


def asset(name: str) -> str:
    """Return the text of "viewer.css" or "viewer.js".

    Raises:
        KeyError: `name` is neither of those.
    """
    folder = resources.files(__package__ or "") / "static"
    return "\n".join((folder / file).read_text("utf-8") for file in _ASSET_FILES[name])


def render(macro: str, *arguments: Any) -> Markup:
    """Call a macro with `arguments`. "step.view" means the macro `view` in `step.html`."""
    template_name, _, macro_name = macro.partition(".")
    template = _environment().get_template(f"{template_name}.html")
    return Markup(getattr(template.module, macro_name)(*arguments))


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__ or ""),
        autoescape=True,
        auto_reload=False,
        finalize=_make_printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "Message": Message,
        "STANDARD_ROLES": STANDARD_ROLES,
        "Spending": Spending,
        "call_facts": call_facts,
        "timeline": timeline,
        "traceback_of": traceback_of,
        "attrgetter": attrgetter,
        "caveats": caveats,
        "diff_words": diff_words,
        "feedback_view": feedback,
        "graph_layout": graph_layout,
        "groupby": groupby,
        "has_truncations": has_truncations,
        "is_half_written": is_half_written,
        "local_time": local_time,
        "message_lists": message_lists,
        "app_name": app_name,
        "names": names,
        "pointer_step": pointer_step,
        "remedy_for": remedy_for,
        "text": text,
        "string_list": string_list,
        "zip_longest": zip_longest,
    }
    environment.filters |= {
        "escape_invisible": _escape_invisible,
        "flattened_set": lambda lists: set().union(*lists),
        "grouped": "{:,}".format,
        "grouped_by_key": _grouped_by_key,
        "inputs_preview": _inputs_preview,
        "multiline": _multiline,
        "sort_by_id": _sort_by_id,
    }
    environment.tests["brief"] = _is_brief
    return environment


def _make_printable(value: Any) -> Any:
    return value if type(value) is Markup else text.printable(value)


def _multiline(content: str) -> Markup:
    """Escape a text like any other output, but keep its line breaks and expand its tabs."""
    return escape("\n".join(text.printable(line.expandtabs(4)) for line in content.split("\n")))


def _escape_invisible(content: str) -> str:
    """Spell out the invisible characters that would make two different texts look the same."""
    return _INVISIBLE.sub(lambda match: f"\\u{ord(match[0]):04x}", content)


def _is_brief(value: Any) -> bool:
    """Return whether `value` fits on one line and has nothing to expand."""
    if type(value) is str:
        return len(value) <= _MAX_INLINE_LENGTH and "\n" not in value
    if isinstance(value, dict | list):
        return not value
    return True


def _grouped_by_key(operations: list[Operation]) -> list[tuple[str | None, list[Operation]]]:
    """Return each top-level key with its operations. The key is None for the whole state."""
    groups: dict[str | None, list[Operation]] = {}
    for operation in operations:
        groups.setdefault(top_level_key(operation), []).append(operation)
    return list(groups.items())


def _inputs_preview(inputs: dict[str, Any]) -> str:
    """Return one line for a turn's inputs: the longest text, which is usually a chat message."""
    longest = max((value for value in inputs.values() if type(value) is str), key=len, default="")
    preview = " ".join(longest[:_MAX_PREVIEW_LENGTH].split())
    if preview:
        return preview
    without_braces = text.value_text(inputs, 60)[1:-1]
    return without_braces[:_MAX_PREVIEW_LENGTH]


def _sort_by_id(children: Iterable[App]) -> list[App]:
    """Sort the children of a map, which start in any order, so that "x-2" precedes "x-10"."""

    def natural_key(child: App) -> list[str]:
        return [part.zfill(12) for part in re.split(r"(\d+)", child.app_id)]

    return sorted(children, key=natural_key)
