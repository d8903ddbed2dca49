"""Chooses, among the apps that a user has asked for, those that belong to the agent."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from burr_otel.analysis import App, Found, Summary
from burr_otel.analysis.selectors import ancestors_of
from burr_otel.reading import TraceError
from burr_otel.replay.agent import Agent


def select_apps(
    agent: Agent, apps: Found | App | Iterable[App], gaps: list[str], warnings: list[str]
) -> Found | list[App]:
    """Return the apps to run, and add what the user should know to `gaps` and `warnings`."""
    if isinstance(apps, Found):
        gaps += apps.gaps
        warnings += apps.warnings
        return _apps_of_agent(agent, apps, warnings)
    selected = [apps] if isinstance(apps, App) else list(dict.fromkeys(apps))
    gaps += [gap for app in selected for gap in Summary.of(app).gaps]
    return selected


def _apps_of_agent(agent: Agent, found: Found, warnings: list[str]) -> Found:
    """Return the apps that ran an action of this agent, since traces may hold several agents."""
    own_apps, other_apps = [], []
    for summary in found.summaries:
        if not agent.actions.keys().isdisjoint(map(agent.current_name, summary.actions)):
            own_apps.append(summary)
        elif summary.steps and not summary.spawned_by:
            other_apps.append(summary)
    if other_apps:
        example = other_apps[0]
        if not own_apps:
            raise TraceError(
                f"No app ran any action of this graph. {example.app_id} ran "
                f"{', '.join(example.actions)}."
            )
        warnings.append(
            f"Apps of another graph were left out: {len(other_apps):,}, such as {example.app_id}."
        )
    # A child is checked as part of its parent's step, unless the agent is the children's own graph.
    other_keys = {summary.key for summary in other_apps}
    summaries = {summary.key: summary for summary in found.summaries}
    outermost_apps = [
        summary
        for summary in own_apps
        if summary.spawned_by is None or ancestors_of(summary, summaries)[-1] in other_keys
    ]
    return replace(found, summaries=outermost_apps or own_apps)
