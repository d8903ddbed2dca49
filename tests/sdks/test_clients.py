"""Each real client, called directly inside an action."""

import sys

import pytest

from tests.sdks.checks import ClientChecks
from tests.sdks.clients import anthropic_sdk, google_sdk, langchain_sdk, openai_sdk, pydantic_ai_sdk

CLIENTS = [
    openai_sdk.Chat,
    openai_sdk.ChatOnHttpx,
    openai_sdk.ChatHelpers,
    openai_sdk.Responses,
    openai_sdk.ResponsesHelpers,
    anthropic_sdk.Messages,
    anthropic_sdk.MessagesHelpers,
    langchain_sdk.LangChainOpenAI,
    langchain_sdk.LangChainAnthropic,
    pydantic_ai_sdk.PydanticAI,
    pytest.param(
        pydantic_ai_sdk.PydanticAIAnthropic,
        marks=pytest.mark.skipif(
            sys.version_info < (3, 11),
            reason="The last pydantic-ai for Python 3.10 fails with the current anthropic.",
        ),
    ),
    google_sdk.Gemini,
]


class TestClient(ClientChecks):
    @pytest.fixture(params=CLIENTS)
    def client(self, request, mock):
        return request.param(mock.url)
