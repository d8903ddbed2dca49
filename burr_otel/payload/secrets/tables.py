"""Reads a column of a table in text: Markdown, CSV or tab-separated."""

from __future__ import annotations

import re
from collections.abc import Iterator

from burr_otel.payload.secrets.values import Place, is_no_secret

_LONGEST_HEADER = 1024
_CELLS = {
    divider: re.compile(
        rf'(?:^|(?<=[{divider}])) *(?P<value>"[^"\n]*"(?=[{divider}]|$)|[^\n{divider}]*)', re.M
    )
    for divider in "|\t,;"
}
_HEADING = re.compile(r'["*`]{0,2}(?:\w[\w.-]{0,40}(?: [\w.-]{1,40}){0,2})?["*`]{0,2}')
_LINE = re.compile(r"(?P<cells>[^\r\n]+)\r?\n?|")


def cells_below(text: str, heading_at: int, rows_at: int) -> Iterator[Place]:
    """The cells under the heading at that place, if its line is the header of a table."""
    start = text.rfind("\n", max(heading_at - _LONGEST_HEADER, 0), heading_at) + 1
    if heading_at - start > _LONGEST_HEADER:
        return
    header = text[start:rows_at].rstrip("\r\n")
    divider = max(_CELLS, key=header.count)
    headings = [found["value"].rstrip() for found in _CELLS[divider].finditer(header)]
    is_sentence = divider != "|" and f"{divider} " in header
    if is_sentence or len(headings) < 2 or not all(map(_HEADING.fullmatch, headings)):
        return
    column = header.count(divider, 0, heading_at - start)
    for row in _LINE.finditer(text, rows_at):
        cells = list(_CELLS[divider].finditer(text, *row.span("cells"))) if row[0] else []
        if len(cells) != len(headings):
            return
        at, value = cells[column].start("value"), cells[column]["value"].rstrip()
        if value == headings[column]:  # the next table begins
            return
        if value.strip("-: ") and not is_no_secret(value.strip('"`')):
            yield at, at + len(value)
