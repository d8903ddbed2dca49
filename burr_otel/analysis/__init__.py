"""Answers from spans alone. Each answer lists its `gaps`: the reasons why it may be incomplete."""

from burr_otel.analysis.compare import Comparison, Side, compare
from burr_otel.analysis.family import Family, Relative, lineage
from burr_otel.analysis.history import History
from burr_otel.analysis.model import App, Step, Turn
from burr_otel.analysis.replay import Blame, Snapshot, blame, state_at

__all__ = [
    "App",
    "Blame",
    "Comparison",
    "Family",
    "History",
    "Relative",
    "Side",
    "Snapshot",
    "Step",
    "Turn",
    "blame",
    "compare",
    "lineage",
    "state_at",
]
