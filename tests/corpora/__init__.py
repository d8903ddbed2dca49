"""Two model-labelled corpora. Every secret in them is invented, and stands between ⟦ and ⟧."""

import json
import re
from pathlib import Path

from burr_otel.payload.redact.redactor import Redactor
from burr_otel.payload.redact.renderer import Renderer, as_plain_json

_MARKED = re.compile("⟦(.*?)⟧", re.DOTALL)


def samples(name):
    lines = Path(__file__).with_name(f"{name}.jsonl").read_text("utf-8").splitlines()
    return [json.loads(line)["value"] for line in lines]


def redacted(value):
    unmarked = json.loads(re.sub("[⟦⟧]", "", json.dumps(value, ensure_ascii=False)))
    return as_plain_json(Renderer(Redactor()).render(unmarked))


def leaks(sample):
    """Whether a marked secret is left, or any six characters of one that are nowhere else."""
    text, shown = (json.dumps(one, ensure_ascii=False) for one in (sample, redacted(sample)))
    rest = _MARKED.sub("", text)
    parts = [s[at : at + 6] for s in _MARKED.findall(text) for at in range(max(len(s) - 5, 1))]
    return any(part in shown and part not in rest for part in parts)


def is_changed(sample):
    return redacted(sample) != sample
