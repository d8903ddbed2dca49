"""Records the refund agent against a mock that counts its model calls and its payments."""

import pytest

from burr_otel import OTelHook
from tests.fixtures import refunds
from tests.otel.captured import history_of
from tests.sdks.replies import Raw, Reply
from tests.sdks.server import MockModels

WITH_A_REFUND = ["Hello", "Please refund A-5", True, "Thanks, though it was late"]


def answer(request):
    system, *_, question = request.json["messages"]
    tone = system["content"].split()[1]
    return Reply(f"A {tone} answer to {question['content']}")


class Shop:
    def __init__(self, mock, spans, store):
        self.mock, self.spans, self.store = mock, spans, store

    def record(self, app_id="c1", turns=WITH_A_REFUND, **hook_options):
        """Record a conversation, and start the mock's counts again."""
        refunds.talk(self.store, app_id, turns, [OTelHook(**hook_options)])
        self.mock.requests.clear()
        return self.history.app(app_id)

    @property
    def history(self):
        return history_of(self.spans.finished)

    @property
    def payments(self):
        return [request.json for request in self.mock.requests if request.path == "/pay"]

    @property
    def model_calls(self):
        return len(self.mock.requests) - len(self.payments)


@pytest.fixture
def shop(burr_spans, store, monkeypatch):
    with MockModels(answer) as mock:
        mock.routes["/pay"] = Raw.json({"receipt": "R-1"})
        monkeypatch.setenv("REFUNDS_URL", mock.url)
        yield Shop(mock, burr_spans, store)
