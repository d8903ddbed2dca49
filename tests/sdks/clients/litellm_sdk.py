"""litellm is slow to import, so only its own tests import this module."""

import litellm

from tests.sdks.clients.anthropic_sdk import Claude
from tests.sdks.clients.base import KEY, Client
from tests.sdks.clients.openai_sdk import CHAT_TOOLS, WITH_USAGE, tool_messages


class LiteLLM(Client):
    prefix, path = "openai", "/v1"

    def __init__(self, url):
        self.options = {
            "model": f"{self.prefix}/{self.model}",
            "api_base": url + self.path,
            "api_key": KEY,
            "tools": CHAT_TOOLS,
        }

    def ask(self, messages):
        return litellm.completion(messages=messages, **self.options)

    async def aask(self, messages):
        return await litellm.acompletion(messages=messages, **self.options)

    def stream(self, messages):
        chunks = litellm.completion(messages=messages, stream=True, **WITH_USAGE, **self.options)
        return litellm.stream_chunk_builder(list(chunks))

    async def astream(self, messages):
        options = self.options | WITH_USAGE
        chunks = await litellm.acompletion(messages=messages, stream=True, **options)
        return litellm.stream_chunk_builder([chunk async for chunk in chunks])

    def follow_up(self, reply):
        message = reply.choices[0].message
        return [message, *tool_messages(message.tool_calls)] if message.tool_calls else []

    def text(self, reply):
        return reply.choices[0].message.content


class LiteLLMAnthropic(LiteLLM, Claude):
    prefix, path = "anthropic", ""
    retries = False


class LiteLLMGemini(LiteLLM):
    """litellm's own code speaks to Gemini."""

    prefix, path = "gemini", "/v1beta"
    retries = False
    provider = "gcp.gemini"
    model = "gemini-2.5-flash"

    def recorded_name(self, streams):
        return "gemini.streamGenerateContent" if streams else "gemini.generateContent"
