"""Answers from spans alone. Each answer lists its `gaps`: the reasons why it may be incomplete."""

from burr_otel.analysis.calls import Call, Spending
from burr_otel.analysis.chat import Chat, chat
from burr_otel.analysis.compare import Comparison, Side, compare
from burr_otel.analysis.family import Family, Relative, lineage
from burr_otel.analysis.figures import Row, Stats, stats
from burr_otel.analysis.history import History
from burr_otel.analysis.model import App, Step, Turn
from burr_otel.analysis.replay import Blame, Snapshot, blame, state_at
from burr_otel.analysis.search import Filters, Found, search
from burr_otel.analysis.summary import Summary

__all__ = [
    "App",
    "Blame",
    "Call",
    "Chat",
    "Comparison",
    "Family",
    "Filters",
    "Found",
    "History",
    "Relative",
    "Row",
    "Side",
    "Snapshot",
    "Spending",
    "Stats",
    "Step",
    "Summary",
    "Turn",
    "blame",
    "chat",
    "compare",
    "lineage",
    "search",
    "state_at",
    "stats",
]
