"""Plays many conversations. One seed always gives the same ones, on one version of Python."""

import random

from examples.reference import agent, planted
from examples.reference.corpus import ENGLISH, QUESTIONS, SYSTEM_PROMPT
from examples.reference.model import scripted_client
from examples.reference.tools import Index

LONG_ONE_IN = FORKED_ONE_IN = 20
RETRY_WAIT = 0.01  # the stub index needs no time to come back
NEW_RULE = " NEVER POLL the student for feedback."


class Fleet:
    def __init__(self, graph, store, hooks, seed):
        self._graph, self._store, self._hooks = graph, store, hooks
        self._rng = random.Random(seed)

    def conversation(self, number):
        """Every twentieth is long. As many are forked, and the first fork is forked again."""
        rng, app_id = self._rng, f"c{number:03}"
        language = rng.choices(["en", "zh", "ar"], [8, 1, 1])[0]
        is_long = number % LONG_ONE_IN == 0
        ends = self.turns(app_id, language, rng.randint(31, 40) if is_long else rng.randint(2, 5))
        if number % FORKED_ONE_IN == 1:
            prompt = SYSTEM_PROMPT + NEW_RULE
            ends = self._fork(app_id, ends[0], language, system_prompt=prompt)
            if number == 1:
                self._fork(f"{app_id}-fork", ends[0], language, notes="Prefers short answers.\n")
        self._leave_unfinished(app_id, language)

    def _fork(self, parent, sequence_id, language, **overrides):
        source = {"fork_from_app_id": parent, "fork_from_sequence_id": sequence_id}
        return self.turns(f"{parent}-fork", language, 2, override_state_values=overrides, **source)

    def turns(self, app_id, language, count, **fork):
        """Play so many, and return the sequence id at which each ended."""
        ends = []
        for _ in range(count):
            app = self.request(app_id, {"message": self._message(language)}, **fork)
            if app.get_next_action().name == "approve":
                app = self.request(app_id, {"approved": self._rng.random() < 0.8}, **fork)
            ends.append(app.sequence_id)
        return ends

    def _leave_unfinished(self, app_id, language):
        """Some conversations are left waiting for an approval."""
        if self._rng.random() < 0.3:
            self.request(app_id, {"message": self._message(language)})

    def request(self, app_id, inputs, **fork):
        return agent.handle(self._graph, self._store, self._hooks, app_id, inputs, **fork)

    def _message(self, language):
        rng = self._rng
        question, comparison, refund = QUESTIONS[language]
        kind = rng.choices([question, comparison, refund], [7, 1.5, 1.5])[0]
        text = kind.format(
            f"A-{rng.randint(1000, 9999)}" if kind is refund else rng.choice([*ENGLISH])
        )
        if rng.random() < 0.01:  # students do paste their keys
            text += f" My script begins with OPENAI_API_KEY=sk-{rng.getrandbits(128):032x}"
        return text


def run_fleet(store, hooks, conversations=200, seed=0, on_each=None, plant=False):
    """Save each step of the conversations `c000`, `c001` and so on to the store.

    With `plant`, the release has bugs, four more conversations follow, and it returns their ids.
    """
    graph, index = (planted.graph, planted.MoodyIndex) if plant else (agent.graph, Index)
    with scripted_client() as client:
        fleet = Fleet(graph(client, index(seed), RETRY_WAIT), store, hooks, seed)
        for number in range(conversations):
            fleet.conversation(number)
            if on_each is not None:
                on_each()
        more = [f"c{conversations + number:03}" for number in range(len(planted.COMMANDS))]
        return planted.play(fleet.request, more) if plant else {}
