"""This package answers questions about apps from their spans alone.

Spans can be lost, truncated or redacted, so each answer lists its `gaps`: the reasons why it may be
incomplete.
"""

from burr_otel.analysis.blame import Blame, blame
from burr_otel.analysis.compare import Comparison, Side, compare
from burr_otel.analysis.filters import Filters
from burr_otel.analysis.lineage import Family, Relative, lineage
from burr_otel.analysis.results import results
from burr_otel.analysis.search import Found, search
from burr_otel.analysis.statistics import Stats, stats
from burr_otel.analysis.summary import Summary
from burr_otel.analysis.tallies import Row
from burr_otel.history.apps import App, Step, Turn
from burr_otel.history.call_contents import Call
from burr_otel.history.calls import Calls, calls
from burr_otel.history.feedback import Feedback
from burr_otel.history.history import History
from burr_otel.history.messages import Message, Part
from burr_otel.history.model_calls import ModelCall, Spending
from burr_otel.history.snapshots import Snapshot, state_at
from burr_otel.history.transcripts import Chat, ChatMessage, chat

__all__ = [
    "App",
    "Blame",
    "Call",
    "Calls",
    "Chat",
    "ChatMessage",
    "Comparison",
    "Family",
    "Feedback",
    "Filters",
    "Found",
    "History",
    "Message",
    "ModelCall",
    "Part",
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
    "calls",
    "chat",
    "compare",
    "lineage",
    "results",
    "search",
    "state_at",
    "stats",
]
