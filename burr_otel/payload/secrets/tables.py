"""Reads one column of a table that is written as text: Markdown, CSV or tab-separated values."""

from __future__ import annotations

import re
from collections.abc import Iterator

from burr_otel.payload.secrets.text_values import TextRange, is_placeholder_or_common_word

_MAX_HEADER_LENGTH = 1024
# Each delimiter has a pattern that matches one cell. For the comma, the line ann,"a,b" has the
# two cells ann and "a,b".
_CELL_BY_DELIMITER = {
    delimiter: re.compile(
        rf'(?:^|(?<=[{delimiter}])) *(?P<value>"[^"\n]*"(?=[{delimiter}]|$)|[^\n{delimiter}]*)',
        re.MULTILINE,
    )
    for delimiter in "|\t,;"
}
# This matches a column heading of up to three words: `user`, `**API key**`, `"Last login time"`.
_HEADING = re.compile(r'["*`]{0,2}(?:\w[\w.-]{0,40}(?: [\w.-]{1,40}){0,2})?["*`]{0,2}')
# This matches one line, such as `ann,abc`. At a blank line the match is empty.
_LINE = re.compile(r"(?P<cells>[^\r\n]+)\r?\n?|")


def secrets_in_column(text: str, heading_start: int, rows_start: int) -> Iterator[TextRange]:
    """Yield the range of each cell below a heading, except blank cells and placeholders.

    Nothing is yielded if the heading's line does not look like the header of a table. The table
    ends at the first line that has a different number of cells.

    Args:
        text: The text that is being scanned.
        heading_start: The index of the secret name that may be a column's heading.
        rows_start: The index at which the next line starts.
    """
    line_start = text.rfind("\n", max(heading_start - _MAX_HEADER_LENGTH, 0), heading_start) + 1
    if heading_start - line_start > _MAX_HEADER_LENGTH:
        return
    header = text[line_start:rows_start].rstrip("\r\n")
    delimiter = max(_CELL_BY_DELIMITER, key=header.count)
    cell_pattern = _CELL_BY_DELIMITER[delimiter]
    headings = [cell["value"].rstrip() for cell in cell_pattern.finditer(header)]
    # Prose has a space after each comma or semicolon, and CSV does not.
    is_sentence = delimiter != "|" and f"{delimiter} " in header
    if is_sentence or len(headings) < 2 or not all(map(_HEADING.fullmatch, headings)):
        return

    column = header.count(delimiter, 0, heading_start - line_start)
    for row in _LINE.finditer(text, rows_start):
        if not row[0]:
            return
        cells = list(cell_pattern.finditer(text, *row.span("cells")))
        if len(cells) != len(headings):
            return
        value = cells[column]["value"].rstrip()
        if value == headings[column]:  # This line is the header of another table.
            return
        # Stripping skips the row of hyphens and colons under a Markdown header.
        if value.strip("-: ") and not is_placeholder_or_common_word(value.strip('"`')):
            start = cells[column].start("value")
            yield start, start + len(value)
