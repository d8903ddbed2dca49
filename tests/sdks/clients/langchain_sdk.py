import functools
import operator

from langchain_anthropic import ChatAnthropic
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

from tests.sdks.clients.anthropic_sdk import Claude
from tests.sdks.clients.base import KEY, Client, weather

WEATHER = tool(weather)


class _LangChain(Client):
    def ask(self, messages):
        return self.chat.invoke(messages)

    async def aask(self, messages):
        return await self.chat.ainvoke(messages)

    def stream(self, messages):
        return functools.reduce(operator.add, self.chat.stream(messages))

    async def astream(self, messages):
        return functools.reduce(operator.add, [c async for c in self.chat.astream(messages)])

    def follow_up(self, reply):
        return [reply, *map(WEATHER.invoke, reply.tool_calls)] if reply.tool_calls else []

    def text(self, reply):
        return str(reply.text)


class LangChainOpenAI(_LangChain):
    def __init__(self, url):
        chat = ChatOpenAI(model=self.model, base_url=f"{url}/v1", api_key=KEY, stream_usage=True)
        self.chat = chat.bind_tools([WEATHER])


class LangChainAnthropic(_LangChain, Claude):
    def __init__(self, url):
        chat = ChatAnthropic(model=self.model, base_url=url, api_key=KEY)
        self.chat = chat.bind_tools([WEATHER])
