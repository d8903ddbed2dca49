"""Gives a command its options, its traces, and the apps that its arguments name.

An app is one application in the traces. It is identified by a partition key and an app id, and the
user may leave out the partition key if the id is unique.
"""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from typing import NamedTuple, cast

from burr_otel.analysis import App, Filters, History
from burr_otel.cli.source import Source
from burr_otel.reading import TraceError
from burr_otel.reading.suggestions import names_meant
from burr_otel.views.selection import Selection
from burr_otel.views.text import JaegerUrls


class LoadedApps(NamedTuple):
    """The apps that a command's arguments name."""

    history: History
    """A history that contains both apps, with their ancestors, forks and children."""
    app: App
    other: App | None
    """The second app of `diff`, or of `report --against`."""


class Invocation(NamedTuple):
    """One run of a command that reads traces."""

    options: Namespace
    source: Source
    urls: JaegerUrls
    warn: Callable[[str], None]
    """Prints a warning to standard error, unless it has been printed before."""

    @property
    def wants_chat(self) -> bool:
        """Whether `show` should print a transcript of messages instead of the steps."""
        return self.options.chat or self.options.chat_key is not None

    def filters(self) -> Filters:
        """Return the filter options, as keyword arguments for `search` or `stats`."""
        return cast(
            Filters, {name: getattr(self.options, name) for name in Filters.__annotations__}
        )

    def selection(self) -> Selection:
        """Return the steps and keys that `--steps`, `--errors` and `--hide` select for `show`."""
        options = self.options
        hidden_keys: list[str] = []
        for argument in options.hide:
            # The argument may be a list with commas, or a single key that contains a comma.
            hidden_keys += [key for key in (argument, *argument.split(",")) if key]
        first, last = options.steps or (None, None)
        return Selection(first, last, options.errors, hidden_keys)

    def load_apps(self, with_originals: bool = False) -> LoadedApps:
        """Read the command's app from the traces, and its second app if it has one.

        Args:
            with_originals: Also keep the spans in their OTLP form, which `export` writes out.

        Raises:
            TraceError: An app is not in the traces, or its id is in several partitions.
        """
        options = self.options
        wanted = [(options.partition, options.app)]
        if options.other:
            wanted.append((options.other_partition, options.other))
        history = self.source.archive.history(*wanted, with_originals=with_originals)
        app = history.app(options.app, options.partition)
        if options.service is not None:
            _check_service(app, options.service)
        other = self._find_other_app(history) if options.other else None
        self._warn_if_restarted(app)
        if other is not None:
            self._warn_if_restarted(other)
        return LoadedApps(history, app, other)

    def _find_other_app(self, history: History) -> App:
        options = self.options
        partition_key = options.other_partition
        # `--partition` is only a preference here, because a fork may be in another partition.
        if partition_key is None and (options.partition, options.other) in history.apps:
            partition_key = options.partition
        return history.app(options.other, partition_key)

    def _warn_if_restarted(self, app: App) -> None:
        if app.restarts:
            self.warn(
                f"The app id {app.app_id} was started {len(app.restarts) + 1} times. `show` and "
                "the counts cover every start. All other answers cover only the last one."
            )


def _check_service(app: App, service: str) -> None:
    """Raise TraceError unless `service` ran a turn of `app`."""
    services = {turn.service for turn in app.turns if turn.service}
    if not names_meant(service, services):
        raise TraceError(
            f"The service {service!r} ran no turn of {app.app_id!r}. "
            f"Its services are: {', '.join(sorted(services)) or 'none'}."
        )
