"""Plays the students and the person who approves refunds.

One seed always gives the same conversations, on one version of Python. Only their random ids and
their times differ.
"""

import random

from examples.reference import agent, mock_model, planted, ratings, tools
from examples.reference.corpus import ENGLISH, QUESTIONS, SYSTEM_PROMPT

RETRY_WAIT = 0.01  # The mock index needs no time to come back.
NEW_RULE = " NEVER POLL the student for feedback."


class Fleet:
    """Sends requests to the agent. Creating a fleet starts the mock model.

    Args:
        store: The async persister that gets the checkpoints.
        hooks: The hooks of every app.
        seed: The seed of what the students say, and of the outages of the search index.
        build_graph: The function that builds the graph of the release to run.
        is_rated: Whether the students rate the last of the turns that they play in one go.
    """

    def __init__(self, store, hooks, seed=0, build_graph=agent.build_graph, is_rated=False):
        self._is_rated = is_rated
        self._graph = build_graph(retry_wait=RETRY_WAIT)
        self._store = store
        self._hooks = hooks
        self._rng = random.Random(seed)
        tools.index.reset(seed)
        mock_model.start()

    async def request(self, app_id, inputs, **options):
        """Send one request, with any options of `handle_request`, and return the app."""
        return await agent.handle_request(
            self._graph, self._store, self._hooks, app_id, inputs, **options
        )

    async def play_turns(self, app_id, language, count, **fork):
        """Play `count` turns, and return the sequence id at which each of them ended."""
        turn_ends = []
        for _ in range(count):
            app = await self.request(app_id, {"message": self._write_message(language)}, **fork)
            if app.get_next_action().name == "approve":
                app = await self.request(app_id, {"approved": self._rng.random() < 0.8}, **fork)
            turn_ends.append(app.sequence_id)
        if self._is_rated:
            ratings.rate(app)
        return turn_ends

    async def play_conversation(self, number):
        """Play the conversation with this number.

        One conversation in twenty is long, and the one after it is forked. The fork of `c001` is
        forked again.
        """
        app_id = f"c{number:03}"
        [language] = self._rng.choices(["en", "zh", "ar"], weights=[8, 1, 1])
        if number % 20 == 0:
            turn_count = self._rng.randint(31, 40)
        else:
            turn_count = self._rng.randint(2, 5)
        turn_ends = await self.play_turns(app_id, language, turn_count)

        if number % 20 == 1:
            new_values = {"system_prompt": SYSTEM_PROMPT + NEW_RULE}
            turn_ends = await self._play_fork(app_id, turn_ends[0], language, new_values)
        if number == 1:
            new_values = {"history_summary": "The student prefers short answers."}
            await self._play_fork(f"{app_id}-fork", turn_ends[0], language, new_values)

        # Some students send one more message. If it asks for a refund, nobody approves that.
        if self._rng.random() < 0.3:
            await self.request(app_id, {"message": self._write_message(language)})

    async def _play_fork(self, parent_id, sequence_id, language, new_values):
        return await self.play_turns(
            f"{parent_id}-fork",
            language,
            count=2,
            fork_from_app_id=parent_id,
            fork_from_sequence_id=sequence_id,
            override_state_values=new_values,
        )

    def _write_message(self, language):
        rng = self._rng
        question, comparison, refund = QUESTIONS[language]
        [template] = rng.choices([question, comparison, refund], weights=[7, 1.5, 1.5])
        if template == refund:
            message = template.format(f"A-{rng.randint(1000, 9999)}")
        else:
            message = template.format(rng.choice(list(ENGLISH)))
        if rng.random() < 0.01:  # Students do paste their keys.
            message += f" My script begins with OPENAI_API_KEY=sk-{rng.getrandbits(128):032x}"
        return message


async def run_fleet(
    store, hooks, conversations=200, seed=0, on_each=None, plant=False, first=0, is_rated=False
):
    """Play the conversations `c000`, `c001` and so on, and call `on_each` after each of them.

    `first` is the number of the first conversation, and `is_rated` makes the students give stars.

    With `plant`, the release has bugs, and four more conversations follow that someone has to find.

    Returns:
        The id of each planted conversation, by what is wrong with it.
    """
    fleet = Fleet(store, hooks, seed, planted.build_graph if plant else agent.build_graph, is_rated)
    for number in range(first, first + conversations):
        await fleet.play_conversation(number)
        if on_each is not None:
            on_each()
    if not plant:
        return {}
    return await planted.play_conversations(fleet, first_number=first + conversations)
