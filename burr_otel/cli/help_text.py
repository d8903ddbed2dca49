"""This module lays out the paragraphs and the examples of `--help`.

argparse is told to print these texts as they are, because a wrapped example could not be copied.
"""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from typing import NamedTuple

PROGRAM = "burr-otel"
_WIDTH = 78


class Example(NamedTuple):
    """A command line that a user can copy."""

    comment: str
    """A short sentence that says what the command does."""
    arguments: str
    """The words after the program's name, quoted for a shell."""


def paragraphs(*texts: str) -> str:
    """Return the texts wrapped for a terminal, with an empty line between them."""
    return "\n\n".join(textwrap.fill(text, _WIDTH, break_on_hyphens=False) for text in texts)


def example_section(heading: str, examples: Iterable[Example]) -> str:
    """Return the examples under a heading, in the style of argparse's own sections."""
    lines = [f"{heading}:"]
    for comment, arguments in examples:
        lines += [f"  # {comment}", f"  {PROGRAM} {arguments}"]
    return "\n".join(lines)
