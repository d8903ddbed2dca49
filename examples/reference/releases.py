"""Versions of the help desk, to name as the AGENT of `burr-otel replay`, `fork` and `experiment`.

For example, `examples.reference.releases:current`. Each function starts the mock model, because a
fork or an experiment may ask it. A replay never does, and works just as well without it.
"""

from burr_core import ApplicationBuilder
from burr_core.integrations.pydantic import PydanticTypingSystem
from examples.reference import agent, mock_model, planted


def builder_for(graph):
    """Return an unbuilt builder, from which the commands learn the graph and the state's type."""
    return ApplicationBuilder().with_graph(graph).with_typing(PydanticTypingSystem(agent.Desk))


def _release(graph):
    mock_model.start()
    return builder_for(graph)


def current():
    """Return the release that `python -m examples.reference` runs."""
    return _release(agent.build_graph())


def reworded():
    """Return the current release with two words of a prompt changed."""
    instructions = agent.ANSWER_INSTRUCTIONS.replace("short and friendly", "thorough and formal")
    return _release(agent.build_graph(instructions=instructions))


def buggy():
    """Return the release that `python -m examples.reference --plant` runs."""
    return _release(planted.build_graph())


def yen_fixed():
    """Return the buggy release with the first of its three bugs fixed."""
    return _release(planted.build_graph(quote=agent.quote))


def prompt_fixed():
    """Return the buggy release with the bug in its prompt fixed."""
    return _release(planted.build_graph(instructions=agent.ANSWER_INSTRUCTIONS))
