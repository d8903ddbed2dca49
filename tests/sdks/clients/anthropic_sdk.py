import json

import anthropic

from tests.sdks.clients.base import KEY, PARAMETERS, SYSTEM, Client, weather


def _joined(events):
    blocks, arguments = [], ""
    for event in events:
        if event.type == "content_block_start":
            blocks.append(event.content_block)
        elif event.type == "content_block_stop" and arguments:
            blocks[-1].input, arguments = json.loads(arguments), ""
        elif event.type == "content_block_delta" and event.delta.type == "input_json_delta":
            arguments += event.delta.partial_json
        elif event.type == "content_block_delta":
            name = event.delta.type.removesuffix("_delta")
            setattr(blocks[-1], name, getattr(blocks[-1], name) + getattr(event.delta, name))
    return blocks


class Claude(Client):
    provider = "anthropic"
    model = "claude-haiku-4-5"
    function = "anthropic.messages"


class Messages(Claude):
    def __init__(self, url):
        self.sync = anthropic.Anthropic(base_url=url, api_key=KEY)
        self.aio = anthropic.AsyncAnthropic(base_url=url, api_key=KEY)

    def start(self, prompt):
        return [{"role": "user", "content": prompt}]

    def request(self, messages):
        return {
            "model": self.model,
            "max_tokens": 2048,
            "system": [{"type": "text", "text": SYSTEM, "cache_control": {"type": "ephemeral"}}],
            "thinking": {"type": "enabled", "budget_tokens": 1024},
            "tools": [{"name": "weather", "input_schema": PARAMETERS}],
            "messages": messages,
        }

    def ask(self, messages):
        return self.sync.messages.create(**self.request(messages)).content

    async def aask(self, messages):
        return (await self.aio.messages.create(**self.request(messages))).content

    def stream(self, messages):
        return _joined(self.sync.messages.create(**self.request(messages), stream=True))

    async def astream(self, messages):
        events = await self.aio.messages.create(**self.request(messages), stream=True)
        return _joined([event async for event in events])

    def follow_up(self, reply):
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": weather(**block.input)}
            for block in reply
            if block.type == "tool_use"
        ]
        if not results:
            return []
        return [{"role": "assistant", "content": reply}, {"role": "user", "content": results}]

    def text(self, reply):
        return "".join(block.text for block in reply if block.type == "text")


class MessagesHelpers(Messages):
    """The beta client, whose path has a query, and `messages.stream()`."""

    def ask(self, messages):
        return self.sync.beta.messages.create(**self.request(messages)).content

    async def aask(self, messages):
        return (await self.aio.beta.messages.create(**self.request(messages))).content

    def stream(self, messages):
        with self.sync.messages.stream(**self.request(messages)) as stream:
            return stream.get_final_message().content

    async def astream(self, messages):
        async with self.aio.messages.stream(**self.request(messages)) as stream:
            return (await stream.get_final_message()).content
