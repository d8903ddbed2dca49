"""Chooses the apps and the comparisons that a report includes.

A report is one file with every page already rendered, so its size must be limited. Sizes are
counted in steps, including the steps that a fork inherits from its ancestors.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

from burr_otel.analysis import App
from burr_otel.views.pages.conversation import Conversation

MAX_STEPS_OF_RELATIVES = 5000
_MAX_STEPS_OF_COMPARISONS = 20_000
_MIN_SIZE = 5  # The pages of the shortest app still take as much space as a few steps.


class Scope(NamedTuple):
    """The apps that a report includes in full, and the relatives that it leaves out."""

    included: list[App]
    left_out: list[App]


def choose_apps(conversation: Conversation, against: App | None) -> Scope:
    """Choose the apps for a report about `conversation`, which is compared with `against`.

    The apps that the user named and their ancestors are always included. Forks and the children
    of maps are added while they fit. Another partition may belong to another customer, so a fork
    or an ancestor in another partition is included only if the user named it.
    """
    app = conversation.app
    named = [app] if against is None else [app, against]
    included = dict.fromkeys(named)  # an ordered set
    for named_app in named:
        for step in named_app.line():
            if step.app.partition_key == named_app.partition_key:
                included[step.app] = None

    family = [member.app for member in conversation.family.members]
    same_partition = [member for member in family if member.partition_key == app.partition_key]
    room = MAX_STEPS_OF_RELATIVES
    visited: dict[App, None] = {}
    # This is a stack, so an app's children get their turn before the next app does.
    pending = [*included, *same_partition][::-1]
    while pending:
        candidate = pending.pop()
        if candidate in visited:
            continue
        visited[candidate] = None
        if candidate not in included:
            size = _size(candidate)
            if size > room:
                continue
            included[candidate] = None
            room -= size
        pending += reversed([child for step in candidate.steps for child in step.children])

    relatives = dict.fromkeys([*family, *visited])
    return Scope(list(included), [relative for relative in relatives if relative not in included])


def choose_comparisons(
    conversation: Conversation, against: App | None, included: list[App]
) -> Iterator[tuple[App, App]]:
    """Yield as many pairs of branches to compare as fit, the most useful first.

    The pair that the user asked for comes first, then the pairs with the report's own app. Among
    equals, a parent with its fork comes before two more distant relatives.
    """
    app, history = conversation.app, conversation.history
    family = [member.app for member in conversation.family.members]
    branches = [branch for branch in family if branch.steps and branch in included]
    pairs = [pair for pair in combinations(branches, 2) if set(pair) != {app, against}]
    pairs.sort(key=lambda pair: (app not in pair, history.parent_of(pair[1]) is not pair[0]))
    if against is not None:
        is_parent = against is history.parent_of(app)
        pairs.insert(0, (against, app) if is_parent else (app, against))

    room = _MAX_STEPS_OF_COMPARISONS
    for a, b in pairs:
        yield a, b
        room -= _size(a) + _size(b)
        if room < 0:
            return


def _size(app: App) -> int:
    step_count = len(app.line()) if app.steps else 0
    return max(step_count, _MIN_SIZE)
