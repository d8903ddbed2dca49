"""Defines what a command returns, and how that becomes output and an exit status.

An answer goes to standard output, as text or as JSON. Its gaps go to standard error. A gap is a
reason why the answer may be incomplete, such as a missing span or a truncated value.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from burr_otel.views.terminal import Terminal

# The exit statuses. argparse exits with 2 on bad usage.
SUCCESS = 0
FAILED = 1
INCOMPLETE = 3
CHANGED = 4
INTERRUPTED = 130

_MAX_GAPS_LISTED = 20


class Answer(NamedTuple):
    """A command's result. Its two forms are functions, so only the one that is needed is built."""

    print_text: Callable[[Terminal], None]
    json_data: Callable[[], Any]
    gaps: Sequence[str] = ()
    status: int = SUCCESS
    """The exit status. `SUCCESS` becomes `INCOMPLETE` if there are gaps."""
    has_gaps_in_json: bool = True
    """Whether the key "gaps" is added to the JSON. A state must keep exactly its own keys."""

    @property
    def exit_status(self) -> int:
        if self.status == SUCCESS and self.gaps:
            return INCOMPLETE
        return self.status


def print_answer(answer: Answer, out: Terminal, errors: Terminal, *, as_json: bool) -> None:
    """Print `answer` to standard output, and then its gaps to `errors`."""
    gaps = list(dict.fromkeys(answer.gaps))
    if as_json:
        data = answer.json_data()
        if answer.has_gaps_in_json:
            data = data | {"gaps": gaps}
        print(json.dumps(data, indent=2 if sys.stdout.isatty() else None))
    else:
        answer.print_text(out)
        out.flush()
    sys.stdout.flush()

    for gap in gaps[:_MAX_GAPS_LISTED]:
        errors.line(("incomplete: ", "red"), gap)
    if len(gaps) > _MAX_GAPS_LISTED:
        errors.line(("incomplete: ", "red"), f"and {len(gaps) - _MAX_GAPS_LISTED:,} more.")
