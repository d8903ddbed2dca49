"""Holds recorded steps against today's code, keeps one as a test, and forks an app to run live."""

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
