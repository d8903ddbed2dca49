"""The URL of each page. An id goes into the query, where no browser takes it for a path."""

from __future__ import annotations

from urllib.parse import urlencode

from burr_otel import names
from burr_otel.analysis import App, Step, Summary
from burr_otel.history.apps import Branch
from burr_otel.notation.text import pointer_keys, pointer_step
from burr_otel.reading.otlp import AppKey

Named = App | Summary | Branch


def name_of(app: Named) -> str:
    """`id` or `partition/id`, each escaped as in a JSON pointer."""
    return "".join(map(pointer_step, [*filter(None, [app.partition_key]), app.app_id]))[1:]


def key_in(name: str) -> AppKey:
    *partition, app_id = pointer_keys(f"/{name}")
    return "/".join(partition), app_id


def branch_point(fork: App) -> Step | None:
    """The very step, if the traces have it. Its number alone may have been used again."""
    first = next(iter(fork.restarts[-1:] or fork.steps), None)
    is_known = first and first[names.ORIGIN_KIND] == "fork" and not first.gap_before
    return first.previous if first and is_known else None


def address(path: str, /, **query: object) -> str:
    given = {name: value for name, value in query.items() if value is not None}
    text = urlencode(given, doseq=True, safe="/", errors="backslashreplace")
    return f"{path}?{text}" if text else path


class Addresses:
    """In a report they follow a `#`."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._known: dict[App, tuple[str, dict[int, Step]]] = {}

    def page(self, path: str, /, **query: object) -> str:
        return self._prefix + address(path, **query)

    def about(self, app: Named, path: str = "/step", **query: object) -> str:
        return self.page(path, app=name_of(app), **query)

    def source(self, app: App | Summary) -> str | None:
        """The step that it was forked from, or else the one that spawned it."""
        if isinstance(app, App) and (step := branch_point(app)):
            return self.step(step)
        source = app.forked_from or app.spawned_by
        return self.about(source, at=source.sequence_id) if source else None

    def step(self, step: Step) -> str:
        """A number can be used twice, as after a failed save. It then means the later step."""
        if step.app not in self._known:
            by_number = {one.sequence_id: one for one in step.app.steps}
            self._known[step.app] = self.about(step.app), by_number
        start, by_number = self._known[step.app]
        if by_number[step.sequence_id] is step:
            return f"{start}&at={step.sequence_id}"
        return self.about(step.app, at=step.sequence_id, span=step.span_id)

    def comparison(self, a: App, b: App) -> str:
        return self.about(a, "/compare", other=name_of(b))
