"""The help desk as `burr-otel replay` takes it. It needs no client, since it calls no model."""

from burr_core import ApplicationBuilder
from burr_core.integrations.pydantic import PydanticTypingSystem
from examples.reference import agent, planted


def builder(graph):
    return ApplicationBuilder().with_graph(graph).with_typing(PydanticTypingSystem(agent.Desk))


def current():
    """What `python -m examples.reference` runs."""
    return builder(agent.graph(None, None))


def buggy():
    """What it runs with `--plant`."""
    return builder(planted.graph(None, None))


def yen_fixed():
    """That, with the first of its two bugs fixed."""
    return builder(agent.graph(None, None, first_transitions=[planted.WITHOUT_END]))
