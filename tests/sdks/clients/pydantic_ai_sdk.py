from pydantic_ai import Agent
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from tests.sdks.clients.anthropic_sdk import Claude
from tests.sdks.clients.base import KEY, SYSTEM, Client, weather


class PydanticAI(Client):
    """The agent calls the tools itself."""

    def __init__(self, url):
        self.agent = Agent(self.connect(url), instructions=SYSTEM, tools=[weather])

    def connect(self, url):
        return OpenAIChatModel(self.model, provider=OpenAIProvider(f"{url}/v1", api_key=KEY))

    def converse(self, prompt, streams=False):
        if streams:
            return self.agent.run_stream_sync(prompt).get_output()
        return self.agent.run_sync(prompt).output

    async def aconverse(self, prompt, streams=False):
        if not streams:
            return (await self.agent.run(prompt)).output
        async with self.agent.run_stream(prompt) as result:
            return await result.get_output()


class PydanticAIAnthropic(PydanticAI, Claude):
    def connect(self, url):
        return AnthropicModel(self.model, provider=AnthropicProvider(base_url=url, api_key=KEY))
