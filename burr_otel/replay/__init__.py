"""Runs recorded steps against the current code, keeps a step as a test, and forks an app.

- `review.py` has `replay`, which uses `route_checks.py` and `step_checks.py` on each step.
- `cases.py` saves one step as a test, called a case, and runs it.
- `forks.py` has `fork`, which continues a recorded app. `conversations.py` feeds it the recorded
  turns, and `conversation_calls.py` answers its calls.
- `agent.py` loads the user's code, and `hosts/` adapts to the runtime that it is written for.
- `recorded_answers.py` answers its external calls, and `guard/` stops its other side effects.
- `privacy.py` keeps the app's secrets out of everything that is shown or written.

The recorded states and values are rebuilt by `burr_otel.history`, never here.
"""

from burr_otel.replay.cases import accept_case, replay_case, save_case
from burr_otel.replay.forks import Fork, fork
from burr_otel.replay.review import Review, replay
from burr_otel.replay.verdicts import Difference, Verdict

__all__ = [
    "Difference",
    "Fork",
    "Review",
    "Verdict",
    "accept_case",
    "fork",
    "replay",
    "replay_case",
    "save_case",
]
