"""A line of a trace file gives the same data as the standard library's parser would."""

import io
import json

import pytest

from burr_otel.reading.documents import ChunkReader


@pytest.mark.parametrize(
    "value",
    [
        "[NaN, Infinity, -Infinity, 1e999, -0, -0.0, 2.2250738585072011e-308]",
        r'["\ud800", "\udc00\ud800", "\ud83d\ude00", "\u0000"]',
        '{"a": 1, "b": 2, "a": 3}',
        "9" * 4300,
        "[" * 300 + "]" * 300,
    ],
    ids=["numbers", "surrogates", "duplicate keys", "huge integer", "deep nesting"],
)
@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_unusual_json_is_read_as_python_reads_it(value, start):
    line = f'{{"value": {value}}}\n'
    [chunk] = ChunkReader(io.BytesIO((start + line).encode()), "traces.jsonl")
    assert repr(chunk.documents) == repr([json.loads(line)])
