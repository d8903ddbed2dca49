"""The help desk's tools, and mocks of the search index and the bank behind them.

A tool reaches outside the program, so it is marked `@trace(external=True)`. Its calls are then
recorded, and a replay or a fork gets the recorded answer without calling it again.
"""

import asyncio
import random

from pydantic import BaseModel

from burr_core.visibility import trace
from examples.reference.corpus import ENGLISH, language_of, passage

LESSONS = 10


class Document(BaseModel):
    title: str
    text: str
    score: float


class Order(BaseModel):
    number: str
    price: float
    currency: str
    lessons_taken: int

    def unused_share(self) -> float:
        """Return the share of the course's lessons that the student has not taken."""
        return max(LESSONS - self.lessons_taken, 0) / LESSONS


class MockIndex:
    """A search index that finds 5 to 20 KB of documents, and is down now and then."""

    UNKNOWN_TOPIC = "Befunge"
    """A search for this topic finds nothing."""
    SLOW_QUERY = "Why does my program sleep?"
    """This search takes three seconds."""

    def __init__(self):
        self.chance_to_go_down = 0.06
        self.chance_to_stay_down = 0.4
        self.reset(seed=0)

    def reset(self, seed):
        """Bring the index up. The seed decides which of the following searches fail."""
        self._outages = random.Random(seed)
        self._is_down = False
        self.is_reliable = False

    async def search(self, query):
        chance_to_fail = self.chance_to_stay_down if self._is_down else self.chance_to_go_down
        self._is_down = self._outages.random() < chance_to_fail and not self.is_reliable
        if self._is_down:
            raise ConnectionError("the search index did not answer")

        rng = random.Random(query)
        await asyncio.sleep(3 if query == self.SLOW_QUERY else rng.uniform(0, 0.003))
        if self.UNKNOWN_TOPIC in query:
            return []
        documents = []
        for title in rng.sample(list(ENGLISH), rng.randint(3, 5)):
            text = passage(rng, language_of(query), rng.randint(1700, 4000), title)
            documents.append(Document(title=title, text=text, score=round(rng.random(), 3)))
        return sorted(documents, key=lambda document: document.score, reverse=True)


class MockBank:
    """A bank that keeps a list of its payments.

    It pays whenever it is asked, even for a reference that it has seen, so that the list shows
    every payment that was made twice.
    """

    def __init__(self):
        self.payments = []

    async def transfer(self, order_number, amount, currency, reference):
        self.payments.append((order_number, amount, currency, reference))
        await asyncio.sleep(0.001)
        return order_number.replace("A-", "R-")


index = MockIndex()
bank = MockBank()


def make_up_order(number: str) -> Order:
    """Return an order that depends only on its number, in place of a row of a database."""
    rng = random.Random(number)
    price, currency = rng.choice([(64.0, "EUR"), (79.0, "USD"), (9800.0, "JPY")])
    return Order(number=number, price=price, currency=currency, lessons_taken=rng.randint(0, 12))


# The actions call these three tools themselves.


@trace(external=True)
async def search_documents(query: str) -> list[Document]:
    """Return the documents that match the query, with the best first."""
    return await index.search(query)


@trace(external=True)
async def find_order(number: str) -> Order:
    """Return the order that has this number."""
    return make_up_order(number)


@trace(external=True)
async def pay(order_number: str, amount: float, currency: str, reference: str) -> str:
    """Send money back to the student who placed the order, and return the receipt's number."""
    return await bank.transfer(order_number, amount, currency, reference)


# The model may ask for these two.


@trace(external=True)
async def find_excerpts(query: str) -> list[dict]:
    """Search the course's documents, and return excerpts from the two best."""
    documents = await index.search(query)
    return [{"title": document.title, "excerpt": document.text[:300]} for document in documents[:2]]


@trace(external=True)
async def find_lesson(topic: str) -> dict:
    """Return the lesson of the course that teaches a topic."""
    rng = random.Random(topic)
    await asyncio.sleep(rng.uniform(0, 0.003))
    return {"topic": topic, "lesson": rng.randint(1, LESSONS), "minutes": rng.randint(20, 60)}


def schema_of(tool, parameter: str) -> dict:
    """Describe a tool that has one string parameter, in OpenAI's format."""
    parameters = {
        "type": "object",
        "properties": {parameter: {"type": "string"}},
        "required": [parameter],
    }
    function = {"name": tool.__name__, "description": tool.__doc__, "parameters": parameters}
    return {"type": "function", "function": function}


TOOLS_BY_NAME = {"find_excerpts": find_excerpts, "find_lesson": find_lesson}
TOOL_SCHEMAS = [schema_of(find_excerpts, "query"), schema_of(find_lesson, "topic")]
