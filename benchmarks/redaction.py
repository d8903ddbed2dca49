"""How well secrets are found, and at what cost."""

import base64
import json
import random
import re
from pathlib import Path

from benchmarks.harness import medians, report, timed
from burr_otel.payload.redact.redactor import Redactor
from examples.reference.corpus import passage
from tests import corpora

_DOCUMENT = 3000
_LARGE = 1_000_000


def _texts():
    rng = random.Random(0)
    source = "".join(path.read_text("utf-8") for path in Path(json.__file__).parent.glob("*.py"))
    logs = (
        f"2026-03-{n % 28 + 1:02}T10:{n % 60:02}:07Z INFO auth user={rng.getrandbits(32):x} "
        f"GET https://example.com/v1/items?page={n}&key={rng.getrandbits(64):x} tokens={n} 200\n"
        for n in range(_LARGE // 100)
    )
    for language, name in (("en", "English"), ("zh", "Chinese"), ("ar", "Arabic")):
        passages = (passage(rng, language, _DOCUMENT) for _ in range(2 * _LARGE // _DOCUMENT))
        yield f"{name} prose", " ".join(passages)
    yield "base64", base64.b64encode(rng.randbytes(_LARGE)).decode()
    yield "minified code", re.sub(r"\s+", "", source) * 40
    yield "logs, a secret a line", "".join(logs)


def _scanner(text, length):
    scrub, parts = Redactor().scrub, [text[at : at + length] for at in range(0, len(text), length)]
    return lambda: timed(lambda: [*map(scrub, parts)], len(text.encode()) / 1000)


def scanning():
    """Nanoseconds per byte to scan for secrets"""
    for name, text in _texts():
        scanners = {length: _scanner(text[:_LARGE], length) for length in (_DOCUMENT, _LARGE)}
        for length, value in medians(scanners, rounds=5).items():
            report(f"{name}, in texts of {length:,} characters", value, "ns")


def redaction_rates():
    """Samples of the two corpora that come out right"""
    for name, is_wrong in (("secrets", corpora.leaks), ("harmless", corpora.is_changed)):
        samples = corpora.samples(name)
        right = len(samples) - sum(map(is_wrong, samples))
        report(f"{name}: {right} of {len(samples)}", 100 * right / len(samples), "%")
