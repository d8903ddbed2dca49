"""The help desk's tools. They are stubs, and the search fails now and then."""

import random

from pydantic import BaseModel

from examples.reference.corpus import ENGLISH, language_of, passage

STAYS_DOWN = 0.4


class Document(BaseModel):
    title: str
    text: str
    score: float


class Order(BaseModel):
    number: str
    price: float
    currency: str
    lessons_taken: int


class Index:
    """Finds 5 to 20 KB of documents. Its failures come in runs, and depend only on the seed."""

    def __init__(self, seed, failure_rate=0.06):
        self._rng, self._failure_rate = random.Random(seed), failure_rate
        self._is_down = False

    def search(self, query):
        rng = self._rng
        self._is_down = rng.random() < (STAYS_DOWN if self._is_down else self._failure_rate)
        if self._is_down:
            raise ConnectionError("the search index did not answer")
        found = [
            Document(
                title=title,
                text=passage(rng, language_of(query), rng.randint(1700, 4000), title),
                score=round(rng.random(), 3),
            )
            for title in rng.sample(list(ENGLISH), rng.randint(3, 5))
        ]
        return sorted(found, key=lambda document: -document.score)


def find_order(number):
    rng = random.Random(number)
    price, currency = rng.choice([(64.0, "EUR"), (79.0, "USD"), (9800.0, "JPY")])
    return Order(number=number, price=price, currency=currency, lessons_taken=rng.randint(0, 12))
