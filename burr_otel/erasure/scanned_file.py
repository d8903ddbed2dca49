"""Reads the records of one trace file, remembers where each span is, and erases spans by key."""

from __future__ import annotations

import contextlib
import functools
import gzip
import json
import os
import re
from collections.abc import Container, Iterator
from typing import IO, NamedTuple
from urllib.parse import quote

from burr_otel.erasure import overwriting, records
from burr_otel.erasure.overwriting import Edit
from burr_otel.erasure.records import Record
from burr_otel.erasure.span_ranges import find_span_ranges
from burr_otel.notation.text import escaped
from burr_otel.reading.batches import read_batches
from burr_otel.reading.bookmarks import Bookmark, may_be_in_use
from burr_otel.reading.documents import MAX_DOCUMENT_BYTES, parse_json_values
from burr_otel.reading.formats import erasure_marks
from burr_otel.reading.formats.erasure_marks import ByteRange
from burr_otel.reading.paths import TraceFile
from burr_otel.reading.spans import SpanKey

# A line that is indented, or that closes a bracket, continues the document of the line before it.
_BEFORE_A_DOCUMENT = re.compile(rb"(?<=\n)(?=[^\s\]}])")


class _Lines(NamedTuple):
    """Some whole lines of a file, and the keys of the spans in them."""

    place: ByteRange
    keys: list[SpanKey]
    is_valid_json: bool = True


class ScannedFile:
    """One trace file, as it was when it was read.

    Attributes:
        links: The names of the file. There are several if it has hard links.
        status: The status of the file before it was read.
        records: The record of each span, by its key.
    """

    def __init__(self, links: list[TraceFile], status: os.stat_result) -> None:
        self.links = links
        self.status = status
        self.records: dict[SpanKey, Record] = {}
        self._bookmark = Bookmark()
        self._was_edited = False
        self._lines: list[_Lines] = []
        self._half_erased: list[ByteRange] = []
        self._keys_being_written: list[SpanKey] = []
        self._unknown_damage: list[int] = []
        """The numbers of the damaged lines whose owners cannot be told."""
        self._read()

    @property
    def name(self) -> str:
        """The name to show in messages."""
        return self.links[0].name

    @property
    def is_half_erased(self) -> bool:
        """Whether an earlier erasure was killed while it changed this file."""
        return bool(self._half_erased) and self._bookmark.gzip_error is None

    def has_changed(self, status: os.stat_result) -> bool:
        """Return whether the file must be read again, now that it has this `status`."""
        return self._was_edited or _version(status) != _version(self.status)

    def _read(self) -> None:
        bookmark = self._bookmark
        without_spans: list[tuple[ByteRange, int | None]] = []
        end, line = 0, 1
        for batch in read_batches(self.links[0], bookmark):
            if end < batch.offset:
                without_spans.append((ByteRange(end, batch.offset), line))
            place = ByteRange(batch.offset, bookmark.offset)
            end, line = bookmark.offset, bookmark.line
            if batch.is_half_erased:
                self._half_erased.append(place)
            if batch.spans:
                self.records.update((span.key, records.record_of(span)) for span in batch.spans)
                self._lines.append(_Lines(place, [span.key for span in batch.spans]))
            else:
                without_spans.append((place, None))
        if not self._is_readable:
            return
        if end < bookmark.offset:
            without_spans.append((ByteRange(end, bookmark.offset), line))
        self._read_other_lines(without_spans)
        self._lines.sort()

    @property
    def _may_hold_traces(self) -> bool:
        return self._bookmark.has_traces or self._bookmark.mentions_spans

    @property
    def _is_readable(self) -> bool:
        bookmark = self._bookmark
        return self._may_hold_traces and not (bookmark.unsupported_format or bookmark.gzip_error)

    def _open(self) -> IO[bytes] | gzip.GzipFile:
        if self._bookmark.is_compressed:
            return gzip.open(self.links[0].path)
        return open(self.links[0].path, "rb")

    def _read_other_lines(self, places: list[tuple[ByteRange, int | None]]) -> None:
        """Read the lines that gave no spans. Only a damaged place comes with its line's number."""
        bookmark = self._bookmark
        with self._open() as file:
            for place, line in places:
                file.seek(place.start)
                data = file.read(place.stop - place.start)
                if line is None:
                    self._read_logs(place, data)
                else:
                    self._read_damage(place.start, data, line)
            if bookmark.half_written_line is None:
                return
            file.seek(bookmark.offset)
            data = file.readline(MAX_DOCUMENT_BYTES)
        if bookmark.is_compressed or not may_be_in_use(self.links[0]):
            self._read_damage(bookmark.offset, data, bookmark.half_written_line)
        else:
            # Spaces here could break the line that the writer is about to finish.
            self._keys_being_written = self._add_fragments(records.fragments_in(data))

    def _read_logs(self, place: ByteRange, data: bytes) -> None:
        if b'"resourceLogs"' not in data:
            return
        found: dict[SpanKey, Record] = {}
        with contextlib.suppress(AttributeError, TypeError, ValueError):  # They are not OTLP logs.
            for document in parse_json_values(erasure_marks.apply_marks(data).decode()):
                found.update(records.log_records_in(document))
        self.records.update(found)
        self._lines.append(_Lines(place, list(found)))

    def _read_damage(self, offset: int, data: bytes, line: int) -> None:
        for document in _BEFORE_A_DOCUMENT.split(data):
            fragments = records.fragments_in(document)
            first_span = fragments[0].place.start if fragments else len(document)
            if not records.is_only_start_of_document(document[:first_span]):
                self._unknown_damage.append(line)
            place = ByteRange(offset, offset + len(document))
            self._lines.append(_Lines(place, self._add_fragments(fragments), is_valid_json=False))
            offset = place.stop
            line += document.count(b"\n")

    def _add_fragments(self, fragments: list[records.Fragment]) -> list[SpanKey]:
        for fragment in fragments:
            self.records.setdefault(fragment.key, fragment.record)
        return [fragment.key for fragment in fragments]

    def erasable_keys(self, keys: Container[SpanKey]) -> set[SpanKey]:
        """Return those of `keys` that `erase` would remove from this file."""
        if self._bookmark.gzip_error is not None:  # A new file would lack the unreadable part.
            return set()
        return {key for lines in self._lines for key in lines.keys if key in keys}

    def has_attribute_value(self, text: str) -> bool:
        """Return whether some attribute in the file now has `text` as its value or in its URL."""
        if not self._is_readable:
            return False
        in_json = json.dumps(text), escaped(json.dumps(text, ensure_ascii=False))
        spellings = [*(quoted[1:-1] for quoted in in_json), quote(escaped(text), safe="")]
        alternatives = "|".join(map(re.escape, spellings))
        # The key is "stringValue" in OTLP, and "value" in a download from Jaeger.
        pattern = re.compile(f'(?:alue": ?"|[/=])(?:{alternatives})["/?&]'.encode())
        with contextlib.suppress(FileNotFoundError), self._open() as file:
            return any(map(pattern.search, file))
        return False

    def check_writable(self) -> None:
        """Raise a TraceError if this account cannot change the file."""
        for link in self.links:
            overwriting.check_writable(link.path, link.name, self._bookmark.is_compressed)

    def finish_earlier_erasure(self) -> None:
        """Erase the ranges that a killed erasure has marked, and remove its marks."""
        if self.is_half_erased:
            self._apply([Edit(at, erasure_marks.marked_ranges, True) for at in self._half_erased])
            self._half_erased = []

    def erase(self, keys: Container[SpanKey]) -> None:
        """Remove the spans with these keys.

        Raises:
            FileChangedError: The file is no longer the one that was read.
        """
        edits = []
        for lines in self._lines:
            if any(key in keys for key in lines.keys):
                find = find_span_ranges if lines.is_valid_json else _find_fragment_ranges
                edits.append(
                    Edit(lines.place, functools.partial(find, keys=keys), lines.is_valid_json)
                )
        if edits and self._bookmark.gzip_error is None:
            self._apply(edits)

    def _apply(self, edits: list[Edit]) -> None:
        self._was_edited = True
        paths = [link.path for link in self.links]
        if not self._bookmark.is_compressed:
            overwriting.edit_in_place(paths, self.status, edits)
            return
        # Any other hard link keeps the old file, and is then erased as a file of its own.
        self.status = overwriting.edit_gzip(paths[0], self.status, edits)
        del self.links[1:]

    def gaps(self, keys: Container[SpanKey]) -> Iterator[str]:
        """Yield the reasons why this file may still hold some of `keys` after `erase`."""
        bookmark, name = self._bookmark, self.name
        is_named = any(link.is_named for link in self.links)
        if bookmark.unsupported_format is not None:
            if is_named or bookmark.format_may_hold_spans:
                yield f"{name} was not searched. It is {bookmark.unsupported_format}"
        elif bookmark.gzip_error is not None:
            yield f"{name} was not changed, because it is a damaged gzip file. Unpack it first."
        elif not self._may_hold_traces:
            if is_named and (bookmark.damaged_lines or bookmark.half_written_line):
                yield f"{name} was not searched, because it is not OTLP JSON in UTF-8."
        elif bookmark.has_too_much_damage:
            yield f"{name} has too many damaged lines, and was searched up to line {bookmark.line}."
        else:
            for line in self._unknown_damage:
                yield f"{name}: line {line} is damaged, and may be anyone's. Fix or delete it."
        if any(key in keys for key in self._keys_being_written):
            yield (
                f"{name}: line {bookmark.half_written_line}, the last, is half written and has "
                "spans to erase. Run this again when it is finished, or in 5 minutes."
            )
        has_other_links = self.status.st_nlink > len(self.links)
        if bookmark.is_compressed and has_other_links and self.erasable_keys(keys):
            yield f"{name} has other hard links, which keep its old content. Erase in them too."

    def warnings(self) -> Iterator[str]:
        """Yield a message if the file holds no traces, but may hold users' values."""
        bookmark, file = self._bookmark, self.links[0]
        if file.is_named or self._may_hold_traces or bookmark.format_may_hold_spans:
            return
        if bookmark.unsupported_format is not None:
            yield f"{self.name} was skipped. It is {bookmark.unsupported_format}"
        elif file.looks_like_json and bookmark.damaged_lines:
            yield f"{self.name} was skipped, because it does not hold traces."


def _version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _find_fragment_ranges(damaged: bytes, keys: Container[SpanKey]) -> list[ByteRange]:
    """Return the ranges of the fragments with these keys. The ids that identify them come last."""
    fragments = records.fragments_in(damaged)
    erased = [fragment for fragment in fragments if fragment.key in keys]
    ranges = [ByteRange(fragment.ids_end, fragment.place.stop) for fragment in erased]
    if erased and len(erased) == len(fragments):
        # The resource before the first span goes too, and the line is then no longer damaged.
        first_span = fragments[0].place.start
        if records.is_only_start_of_document(damaged[:first_span]):
            ranges.append(ByteRange(0, first_span))
    return ranges + [ByteRange(fragment.place.start, fragment.ids_end) for fragment in erased]
