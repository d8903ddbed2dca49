"""`ApplicationBuilder`, which builds an application, and `Application`, which runs it."""

from burr_core.action import Action, Condition
from burr_core.application.app import Application, ApplicationGraph, StartingHistory
from burr_core.application.builder import ApplicationBuilder
from burr_core.engine.context import ApplicationContext, ApplicationIdentifiers
from burr_core.state import PRIOR_STEP, SEQUENCE_ID, State

__all__ = [
    "PRIOR_STEP",
    "SEQUENCE_ID",
    "Action",
    "Application",
    "ApplicationBuilder",
    "ApplicationContext",
    "ApplicationGraph",
    "ApplicationIdentifiers",
    "Condition",
    "StartingHistory",
    "State",
]
