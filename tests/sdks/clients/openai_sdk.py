import json

import httpx
import openai
from openai.types.chat import ChatCompletionMessage

from tests.sdks.clients.base import KEY, PARAMETERS, Client, weather

FUNCTION = {"name": "weather", "parameters": PARAMETERS, "strict": True}
CHAT_TOOLS = [{"type": "function", "function": FUNCTION}]
WITH_USAGE = {"stream_options": {"include_usage": True}}


def tool_messages(calls):
    return [
        {
            "role": "tool",
            "tool_call_id": call.id,
            "content": weather(**json.loads(call.function.arguments)),
        }
        for call in calls
    ]


def _joined(chunks):
    text, calls = "", {}
    for delta in (chunk.choices[0].delta for chunk in chunks if chunk.choices):
        text += delta.content or ""
        for call in delta.tool_calls or ():
            if call.index in calls:
                calls[call.index]["function"]["arguments"] += call.function.arguments
            else:
                calls[call.index] = call.model_dump(exclude={"index"})
    return ChatCompletionMessage(role="assistant", content=text, tool_calls=list(calls.values()))


class Chat(Client):
    def __init__(self, url):
        self.sync = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY)
        self.aio = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY)

    def request(self, messages):
        return {"model": self.model, "messages": messages, "tools": CHAT_TOOLS}

    def ask(self, messages):
        return self.sync.chat.completions.create(**self.request(messages)).choices[0].message

    async def aask(self, messages):
        completion = await self.aio.chat.completions.create(**self.request(messages))
        return completion.choices[0].message

    def stream(self, messages):
        request = self.request(messages) | WITH_USAGE
        return _joined(self.sync.chat.completions.create(**request, stream=True))

    async def astream(self, messages):
        request = self.request(messages) | WITH_USAGE
        chunks = await self.aio.chat.completions.create(**request, stream=True)
        return _joined([chunk async for chunk in chunks])

    def follow_up(self, reply):
        return [reply, *tool_messages(reply.tool_calls)] if reply.tool_calls else []

    def text(self, reply):
        return reply.content


class ChatOnHttpx(Chat):
    """The SDK uses httpx2, unless it is given a client of httpx."""

    def __init__(self, url):
        options = {"base_url": f"{url}/v1", "api_key": KEY}
        self.sync = openai.OpenAI(**options, http_client=httpx.Client())
        self.aio = openai.AsyncOpenAI(**options, http_client=httpx.AsyncClient())


class ChatHelpers(Chat):
    def ask(self, messages):
        return self.sync.chat.completions.parse(**self.request(messages)).choices[0].message

    async def aask(self, messages):
        completion = await self.aio.chat.completions.parse(**self.request(messages))
        return completion.choices[0].message

    def stream(self, messages):
        with self.sync.chat.completions.stream(**self.request(messages), **WITH_USAGE) as stream:
            return stream.get_final_completion().choices[0].message

    async def astream(self, messages):
        request = self.request(messages) | WITH_USAGE
        async with self.aio.chat.completions.stream(**request) as stream:
            return (await stream.get_final_completion()).choices[0].message


class Responses(Chat):
    function = "openai.responses"

    def request(self, messages):
        return {"model": self.model, "input": messages, "tools": [{"type": "function", **FUNCTION}]}

    def ask(self, messages):
        return self.sync.responses.create(**self.request(messages))

    async def aask(self, messages):
        return await self.aio.responses.create(**self.request(messages))

    def stream(self, messages):
        return list(self.sync.responses.create(**self.request(messages), stream=True))[-1].response

    async def astream(self, messages):
        events = await self.aio.responses.create(**self.request(messages), stream=True)
        return [event async for event in events][-1].response

    def follow_up(self, reply):
        results = [
            {
                "type": "function_call_output",
                "call_id": item.call_id,
                "output": weather(**json.loads(item.arguments)),
            }
            for item in reply.output
            if item.type == "function_call"
        ]
        return [*reply.output, *results] if results else []

    def text(self, reply):
        return reply.output_text


class ResponsesHelpers(Responses):
    def ask(self, messages):
        return self.sync.responses.parse(**self.request(messages))

    async def aask(self, messages):
        return await self.aio.responses.parse(**self.request(messages))

    def stream(self, messages):
        with self.sync.responses.stream(**self.request(messages)) as stream:
            return stream.get_final_response()

    async def astream(self, messages):
        async with self.aio.responses.stream(**self.request(messages)) as stream:
            return await stream.get_final_response()
