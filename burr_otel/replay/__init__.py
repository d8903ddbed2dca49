"""Runs recorded steps and conversations against the current code, and keeps them as tests.

- `review.py` has `replay`, which uses `route_checks.py` and `step_checks.py` on each step.
- `cases/` saves a step or a conversation as a test, called a case, and runs it.
- `forks.py` has `fork`, which continues a recorded app. `experiments/` runs whole conversations
  again and scores them.
- `conversations.py` feeds recorded turns to the code for all three of those, and
  `conversation_calls.py` answers its calls.
- `agent.py` loads the user's code, and `hosts/` adapts to the runtime that it is written for.
- `recorded_answers.py` answers its external calls, and `guard/` stops its other side effects.
- `privacy.py` keeps the app's secrets out of everything that is shown or written.

The recorded states and values are rebuilt by `burr_otel.history`, never here.
"""

from burr_otel.replay.cases.commands import accept_case, replay_case, save_case
from burr_otel.replay.cases.files import cases_in
from burr_otel.replay.experiments.loading import load_experiments
from burr_otel.replay.experiments.results import ConversationResult, Experiment
from burr_otel.replay.experiments.running import experiment
from burr_otel.replay.experiments.scored_runs import Conversation
from burr_otel.replay.forks import Fork, fork
from burr_otel.replay.review import Review, replay
from burr_otel.replay.verdicts import Difference, Verdict

__all__ = [
    "Conversation",
    "ConversationResult",
    "Difference",
    "Experiment",
    "Fork",
    "Review",
    "Verdict",
    "accept_case",
    "cases_in",
    "experiment",
    "fork",
    "load_experiments",
    "replay",
    "replay_case",
    "save_case",
]
