"""The help desk as `burr-otel replay` and `fork` take it."""

import atexit
import contextlib
import functools

from burr_core import ApplicationBuilder
from burr_core.integrations.pydantic import PydanticTypingSystem
from examples.reference import agent, planted
from examples.reference.tools import Index


class ClientOnDemand:
    """A fork calls the model. A replay does not, so it starts no server."""

    @functools.cached_property
    def chat(self):
        from examples.reference.model import scripted_client

        atexit.register((stack := contextlib.ExitStack()).close)
        return stack.enter_context(scripted_client()).chat


def builder(graph):
    return ApplicationBuilder().with_graph(graph).with_typing(PydanticTypingSystem(agent.Desk))


def current():
    """What `python -m examples.reference` runs."""
    return builder(agent.graph(ClientOnDemand(), Index(0)))


def buggy():
    """What it runs with `--plant`."""
    return builder(planted.graph(ClientOnDemand(), Index(0)))


def yen_fixed():
    """That, with the first of its two bugs fixed."""
    return builder(agent.graph(ClientOnDemand(), Index(0), first_transitions=[planted.WITHOUT_END]))
