"""The stored file of an experiment, and edited copies of it."""

import copy
import gzip
import json

from tests.support import ROOT

STORED = ROOT / "tests" / "fixtures" / "experiment_v1.jsonl.gz"
RESULT = "burr.experiment.result"


def stored_lines():
    return [json.loads(line) for line in gzip.decompress(STORED.read_bytes()).splitlines()]


def write(path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def first_span(line):
    return line["resourceSpans"][0]["scopeSpans"][0]["spans"][0]


def values_in(line):
    """The attributes of a line's first span. A change to one of them changes the line."""
    return {one["key"]: one["value"] for one in first_span(line)["attributes"]}


def is_result(line):
    return RESULT in values_in(line)


def result_line(lines, app_id):
    results = filter(is_result, lines)
    return next(one for one in results if values_in(one)["burr.app_id"]["stringValue"] == app_id)


def edit_result(line, **fields):
    value = values_in(line)[RESULT]
    value["stringValue"] = json.dumps(json.loads(value["stringValue"]) | fields)


def copies_of_result(line, count):
    """Results of as many other conversations, of which the traces have neither run."""
    for number in range(count):
        other, app_id = copy.deepcopy(line), f"copy-{number:03}"
        first_span(other)["spanId"] = f"{number + 1:016x}"
        values_in(other)["burr.app_id"]["stringValue"] = app_id
        edit_result(other, app_id=app_id, new_app_id=None)
        yield other
