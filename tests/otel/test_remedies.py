"""An incomplete answer blames the right place, and names a remedy that works."""

import threading

import pytest

from burr_otel.history.gap_messages import REMEDIES
from burr_otel.history.gaps import GapCause
from tests.otel.captured import assert_exact, prose, rebuilt, through

API_KEY = "sk-" + "a1B2" * 12


def mask(pointer, value):
    return "***" if value == "a@b" else value


@pytest.mark.parametrize("is_added_later", [False, True])
@pytest.mark.parametrize(
    ("key", "make", "options", "remedy"),
    [
        ("text", lambda: prose(300_000), {}, REMEDIES[GapCause.TOO_LARGE]),
        ("lock", threading.Lock, {}, REMEDIES[GapCause.ONLY_DESCRIBED]),
        ("ids", lambda: [0] * 300_000, {}, REMEDIES[GapCause.TOO_MANY_ITEMS]),
        ("k" * 9000, int, {}, REMEDIES[GapCause.LONG_KEY]),
        ("token", lambda: "abc", {}, REMEDIES[GapCause.REDACTED]),
        (API_KEY, int, {}, REMEDIES[GapCause.REDACTED_KEY]),
        ("email", lambda: "a@b", {"redact": mask}, REMEDIES[GapCause.REWRITTEN]),
    ],
    ids=["large", "object", "items", "long key", "secret", "secret key", "function"],
)
def test_each_cause_has_its_own_remedy(burr_spans, key, make, options, remedy, is_added_later):
    updates = [{"box": {}}] * is_added_later + [{"box": {key: make()}}]
    through(burr_spans, *updates, **options)
    [gap] = rebuilt(burr_spans).gaps
    assert gap.endswith(remedy)


@pytest.mark.parametrize(
    ("markup", "max_step_bytes"),
    [("<b>Hi</b>", 0), ("</p>", 0), ("<br>", None), ({"<b>": "[3 more items]"}, None)],
)
def test_markup_beside_a_cut_value_is_not_taken_for_a_marker(burr_spans, markup, max_step_bytes):
    pages = ({"page": {"title": markup, "body": body}} for body in (prose(300_000), "short"))
    assert_exact(burr_spans, through(burr_spans, *pages, max_step_bytes=max_step_bytes))
