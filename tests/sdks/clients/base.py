"""The loop that every client runs: ask, call the tools that the model wants, and ask again."""

KEY = "7f3a9c1e5b2d48f6a0c4e8b1d7f2a6c9"
"""The API key. It has no well-known format, so redaction cannot find it by its looks."""
SYSTEM = "You are a travel agent."
PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}


def weather(city: str) -> str:
    """Return the weather in a city."""
    return f"Sunny in {city}."


class Client:
    """A subclass has `ask`, `stream`, `aask` and `astream`, which return the SDK's own reply.

    `start(prompt)` returns the first messages. `follow_up(reply)` returns the messages that answer
    the reply's tool calls, if it has any. `text(reply)` returns what the model said.
    """

    provider = "openai"
    model = "gpt-4o-mini"
    function = "openai.chat.completions"
    retries = True
    """Whether the client tries again after a 429 or a 500."""

    def converse(self, prompt, streams=False):
        messages = self.start(prompt)
        while True:
            reply = self.stream(messages) if streams else self.ask(messages)
            more = self.follow_up(reply)
            if not more:
                return self.text(reply)
            messages = [*messages, *more]

    async def aconverse(self, prompt, streams=False):
        messages = self.start(prompt)
        while True:
            reply = await (self.astream(messages) if streams else self.aask(messages))
            more = self.follow_up(reply)
            if not more:
                return self.text(reply)
            messages = [*messages, *more]

    def start(self, prompt):
        return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": prompt}]

    def follow_up(self, reply):
        return []

    def recorded_name(self, streams):
        return self.function
