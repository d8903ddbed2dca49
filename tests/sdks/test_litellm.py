"""litellm, called directly inside an action. It is imported late, because that takes seconds."""

import pytest

from tests.sdks.checks import ClientChecks

pytestmark = pytest.mark.filterwarnings(  # litellm's own use of pydantic causes these.
    "ignore::UserWarning:pydantic", "ignore::pydantic.PydanticDeprecationWarning"
)


class TestLiteLLM(ClientChecks):
    @pytest.fixture(params=["LiteLLM", "LiteLLMAnthropic", "LiteLLMGemini"])
    def client(self, request, mock):
        from tests.sdks.clients import litellm_sdk

        return getattr(litellm_sdk, request.param)(mock.url)
