"""Builds the URL of each page of the viewer, such as `/step?app=partition/id&at=3`.

An app's id goes into the query and never into the path, where a browser would interpret the
slashes and dots that it may contain.
"""

from __future__ import annotations

from typing import Protocol
from urllib.parse import urlencode

from burr_otel import names
from burr_otel.analysis import App, Step, Summary
from burr_otel.notation.text import pointer_keys, pointer_step
from burr_otel.reading.spans import AppKey


class AppLike(Protocol):
    """Anything that names an app, such as an `App`, a `Summary` or a `ParentStep`."""

    @property
    def app_id(self) -> str: ...

    @property
    def partition_key(self) -> str: ...


def app_name(app: AppLike) -> str:
    """Return the name of `app` in a URL: `id` or `partition/id`, escaped like a JSON pointer."""
    pointer = pointer_step(app.app_id)
    if app.partition_key:
        pointer = pointer_step(app.partition_key) + pointer
    return pointer.removeprefix("/")


def parse_app_name(name: str) -> AppKey:
    """Return the partition key and the app id in a name that `app_name` made."""
    *partition, app_id = pointer_keys(f"/{name}")
    return "/".join(partition), app_id


def branch_point(fork: App) -> Step | None:
    """Return the step that `fork` was forked from, or None if the traces do not have it.

    This follows the span link of the fork's first step. The sequence id alone is ambiguous,
    because the parent may have used it twice.
    """
    if not fork.steps:
        return None
    first_step = fork.restarts[-1] if fork.restarts else fork.steps[0]
    if first_step[names.ORIGIN_KIND] != "fork" or first_step.gap_before:
        return None
    return first_step.previous


class Addresses:
    """Builds links between pages. Templates know it as `site.link`.

    Args:
        prefix: Goes before each address. A report is a single file, so it uses "#".
    """

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        # These are cached, because the list of an app's steps asks for thousands of addresses.
        self._app_addresses: dict[App, str] = {}
        self._latest_steps: dict[App, dict[int, Step]] = {}

    def page(self, path: str, /, **query: object) -> str:
        """Return the address of any page, without the query parameters that are None."""
        parameters = {name: value for name, value in query.items() if value is not None}
        query_string = urlencode(parameters, doseq=True, safe="/", errors="backslashreplace")
        address = self._prefix + path
        return f"{address}?{query_string}" if query_string else address

    def about(self, app: AppLike, path: str = "/step", **query: object) -> str:
        """Return the address of a page about `app`. By default that shows its last step."""
        return self.page(path, app=app_name(app), **query)

    def parent_step(self, app: App | Summary) -> str | None:
        """Return the address of the step that `app` was forked from or spawned by, if any."""
        if isinstance(app, App) and (step := branch_point(app)):
            return self.step(step)
        parent = app.forked_from or app.spawned_by
        return self.about(parent, at=parent.sequence_id or 0) if parent else None

    def step(self, step: Step) -> str:
        """Return the address of `step`.

        A sequence id can be used twice, for example after a failed save. The id alone then means
        the later step, and the address of the earlier one also has its span id.
        """
        app = step.app
        if app not in self._app_addresses:
            self._app_addresses[app] = self.about(app)
            self._latest_steps[app] = {own.sequence_id: own for own in app.steps}
        if self._latest_steps[app][step.sequence_id] is step:
            return f"{self._app_addresses[app]}&at={step.sequence_id}"
        return self.about(app, at=step.sequence_id, span=step.span_id)

    def comparison(self, a: App, b: App) -> str:
        """Return the address of the page that shows `a` and `b` side by side."""
        return self.about(a, "/compare", other=app_name(b))

    def experiment(self, experiment_id: str | None = None, page: int = 1) -> str:
        """Return the address of an experiment's page. By default that shows the latest one."""
        return self.page("/experiment", id=experiment_id, page=page if page > 1 else None)

    def side_by_side(self, experiment_id: str, original: AppLike) -> str:
        """Return the address of the page that shows `original` beside its run in an experiment."""
        return self.page("/experiment", id=experiment_id, app=app_name(original))
