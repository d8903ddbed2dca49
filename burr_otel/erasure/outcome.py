"""Describes what an erasure removes, and what it must leave."""

from __future__ import annotations

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from burr_otel.erasure.scanned_file import ScannedFile
from burr_otel.erasure.selection import Selection
from burr_otel.reading.spans import AppKey


@dataclass
class Erasure:
    """What an erasure would remove, or has removed.

    Attributes:
        apps: The partition key and the id of each app that goes whole, children included.
        stored_apps: Those of them that are in the database.
        shared_apps: The apps that stay, but lose the turns which they ran for the erased ones.
        spans: How many spans go from each file, by the file's name.
        gaps: The reasons why something that was asked for is, or may be, left.
        warnings: Other things that the user should know.
        is_done: False for a plan, and for an erasure that was declined.
    """

    apps: set[AppKey] = field(default_factory=set)
    stored_apps: set[AppKey] = field(default_factory=set)
    shared_apps: set[AppKey] = field(default_factory=set)
    spans: Counter[str] = field(default_factory=Counter)
    gaps: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    is_done: bool = False

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing to remove."""
        return not (self.stored_apps or self.spans)


def describe(selection: Selection, files: list[ScannedFile], is_retention: bool) -> Erasure:
    """Return what erasing `selection` would do.

    Args:
        selection: The chosen apps and spans.
        files: The trace files.
        is_retention: Whether the apps were chosen for being idle. It is then no fault that an app
            which is still in use keeps a copy of their data.
    """
    relations = selection.relations
    plan = Erasure(stored_apps=selection.stored_apps)
    plan.apps = plan.stored_apps | (selection.apps & relations.spans_of.keys())
    for app, runs in relations.runs_of.items():
        if app not in selection.apps and any(run in selection.distances for run in runs):
            plan.shared_apps.add(app)
    for file in files:
        if keys := file.erasable_keys(selection.distances):
            plan.spans[file.name] = len(keys)
        plan.gaps += file.gaps(selection.distances)
        plan.warnings += file.warnings()
    copies = plan.warnings if is_retention else plan.gaps
    copies += _copies_in_other_apps(selection, plan.shared_apps)
    copies += _unclear_owners(selection)
    for trace_id in sorted(selection.shared_traces):
        plan.warnings.append(
            f"Trace {trace_id} also has other apps, so the spans that they share are kept."
        )
    return plan


def _copies_in_other_apps(selection: Selection, shared_apps: set[AppKey]) -> Iterator[str]:
    relations = selection.relations
    forks_of = defaultdict(list)
    for fork, parent in sorted(relations.forked_from.items()):
        forks_of[parent].append(fork)
    originals = sorted(selection.apps)
    for original in originals:  # The list grows during the loop.
        for fork in forks_of.pop(original, ()):
            if fork not in selection.apps:
                originals.append(fork)
                yield (
                    f"The fork {fork[1]!r} is kept, and it began with a copy of the state of "
                    f"{original[1]!r}. {_how_to_erase(fork)}"
                )
    for app in sorted(shared_apps & relations.stored.keys()):
        yield (
            f"The checkpoints of {app[1]!r} are kept, because it also has other turns. Its state "
            f"may hold what the erased apps gave it. {_how_to_erase(app)}"
        )


def _unclear_owners(selection: Selection) -> Iterator[str]:
    relations = selection.relations
    for app_id, feedback in sorted(relations.unclear_feedback.items()):
        is_kept = feedback[0] not in selection.distances
        if is_kept and not relations.apps_by_id[app_id].isdisjoint(selection.apps):
            yield (
                f"Some feedback on {app_id!r} is kept, because it names no partition and several "
                f"have that id. {_how_to_erase(('', app_id))} That works while several have the id."
            )
    # A step's span is exported when the step ends, so a process that was killed leaves none.
    unfinished_traces = {
        key[0]
        for key in selection.distances
        if key in relations.app_of
        and relations.records[key].role != "run"
        and not relations.records[key].is_evaluation
        and relations.records[key].parent not in relations.records
    }
    for app, runs in sorted(relations.runs_of.items()):
        for run in runs:
            if run in selection.distances or run[0] not in selection.chosen_traces:
                continue
            ancestors = list(relations.ancestors_of(run))
            if run in relations.detached_runs:
                may_be_within = any(ancestor in selection.distances for ancestor in ancestors)
            else:
                _, missing_parent = relations.records[[run, *ancestors][-1]].parent
                may_be_within = bool(missing_parent) and run[0] in unfinished_traces
            if may_be_within:
                yield (
                    f"The app {app[1]!r} is kept, though an erased app may have started it. "
                    f"{_how_to_erase(app)}"
                )
                break


def _how_to_erase(app: AppKey) -> str:
    partition_key, app_id = map(shlex.quote, app)
    return f"To erase it too, pass --app {app_id} --partition {partition_key}."
