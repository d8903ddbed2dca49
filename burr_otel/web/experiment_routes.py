"""Maps the URLs of an experiment's pages to those pages, and caches the experiments' results."""

from __future__ import annotations

from burr_otel.reading import TraceError
from burr_otel.replay.experiments.loading import load_experiments
from burr_otel.views.pages.addresses import parse_app_name
from burr_otel.views.pages.experiments import ExperimentPages
from burr_otel.views.pages.queries import Query
from burr_otel.views.pages.site import Page, Site
from burr_otel.web.watcher import Watcher


class ExperimentRoutes:
    """Renders the pages of the experiments in the traces. The caller holds the watcher's lock."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._experiments: dict[str, ExperimentPages] = {}
        """The experiments by id, with the oldest first."""
        self._loaded_version: str | None = None

    def page(self, site: Site, query: Query) -> Page:
        """Return the page of the conversation `app`, or without that the experiment's own page.

        The parameter `id` names the experiment, which by default is the latest one.

        Raises:
            TraceError: The traces have no such experiment or conversation.
        """
        pages = self._find(query.get("id"))
        archive = self._watcher.source.archive
        app_name = query.get("app")
        if app_name is not None:
            key = parse_app_name(app_name)
            return pages.conversation(site, key, archive.history(key))
        try:
            page_number = query.page_number()
        except ValueError as error:
            return site.problem("Check the page number", str(error), 400)
        return pages.overview(site, list(self._experiments), page_number, archive.gaps)

    def _find(self, experiment_id: str | None) -> ExperimentPages:
        version = self._watcher.version()
        if version != self._loaded_version:
            experiments = load_experiments(self._watcher.source.archive)
            self._experiments = {one.id: ExperimentPages(one) for one in experiments}
            self._loaded_version = version
        if not self._experiments:
            raise TraceError(
                "The traces have no experiment. `burr-otel experiment -o FILE` saves one, and "
                "`burr-otel ui --traces FILE` shows it."
            )
        if experiment_id is None:
            experiment_id = next(reversed(self._experiments))
        if experiment_id not in self._experiments:
            raise TraceError(f"The traces have no experiment {experiment_id!r}.")
        return self._experiments[experiment_id]
