"""Implements the two commands that show the viewer's pages.

`report` writes the pages of one app and its relatives into a single HTML file. `ui` serves the
pages of all apps to a browser on this machine.
"""

from __future__ import annotations

import json
import os

from burr_otel.analysis import App
from burr_otel.cli import parsers
from burr_otel.cli.answer import Answer
from burr_otel.cli.invocation import Invocation
from burr_otel.notation.text import without_credentials
from burr_otel.reading import TraceError
from burr_otel.reading.output import write_output
from burr_otel.views.pages import graph_layout
from burr_otel.views.pages.commands import Commands, Variable, option
from burr_otel.views.report import build_report
from burr_otel.views.terminal import Terminal
from burr_otel.views.text import counted

_INSTALL_UI = "pip install 'burr-otel[ui]'"
_MAX_APPS_NAMED = 4


def report(invocation: Invocation) -> Answer:
    """Write an app's pages into one self-contained HTML file."""
    path = os.path.expanduser(invocation.options.output)
    invocation.source.refuse_as_output(path, "report")
    history, app, other = invocation.load_apps()
    packed = build_report(history, app, other, invocation.urls, _commands_for_pages(invocation))
    write_output(path, packed.html.encode(), "report")

    def print_text(out: Terminal) -> None:
        out.line(f"Wrote {path}")
        out.line(f"It holds values of {_name_apps(packed.apps)}, which may be personal data.")
        if not graph_layout.can_draw():
            out.line(f"The graph is shown as a table. To have it drawn, run: {_INSTALL_UI}")

    app_ids = [included.app_id for included in packed.apps]
    return Answer(print_text, lambda: {"file": path, "apps": app_ids}, packed.gaps)


def _name_apps(apps: list[App]) -> str:
    """Return a short list of app ids: the report's own app, and others that no app spawned."""
    app_ids = [app.app_id for app in apps if app is apps[0] or app.spawned_by is None]
    text = ", ".join(app_ids[:_MAX_APPS_NAMED])
    if len(app_ids) > _MAX_APPS_NAMED:
        text += f" and {counted(len(app_ids) - _MAX_APPS_NAMED, 'other')}"
    return text


def serve(invocation: Invocation) -> None:
    """Print the viewer's URL, and serve its pages until the user interrupts the command.

    Raises:
        TraceError: The `ui` extra is not installed, or the port cannot be used.
    """
    try:
        from burr_otel.web import access, server
    except ModuleNotFoundError as error:
        raise TraceError(f"The viewer needs {error.name}. Run: {_INSTALL_UI}") from None
    from burr_otel.web.routes import Routes
    from burr_otel.web.watcher import Watcher

    options = invocation.options
    invocation.source.stop_showing_progress()
    watcher = Watcher(invocation.source, is_remote=bool(options.jaeger), warn=invocation.warn)
    given = {"partition": options.partition, "service": options.service}
    default_filters = {name: value for name, value in given.items() if value is not None}
    routes = Routes(watcher, invocation.urls, _commands_for_pages(invocation), default_filters)
    with server.listen(options.port, parsers.DEFAULT_PORT) as listener, watcher:
        port = listener.getsockname()[1]
        token = access.new_token()
        url = f"http://{server.LOOPBACK}:{port}/?{access.TOKEN_PARAMETER}={token}"
        if options.json:
            print(json.dumps({"url": url}), flush=True)
        else:
            print(f"The viewer is at {url}\nCtrl-C stops it.", flush=True)
        server.run(server.create_application(routes, token, port), listener)


def _commands_for_pages(invocation: Invocation) -> Commands:
    """Return the options for the command lines that the pages offer for copying.

    A password must never appear on a page. So `--header` is left out, and the shell variable `$DB`
    replaces a database URL. A variable also replaces each value that is unknown.
    """
    options = invocation.options
    is_database_a_file = options.db and "://" not in options.db
    database = options.db if is_database_a_file else Variable("DB")
    agent = options.agent or Variable("AGENT")
    return Commands(_source_arguments(invocation), agent, database, options.table)


def _source_arguments(invocation: Invocation) -> list[str]:
    """Return the arguments that make another command read the same traces."""
    options = invocation.options
    if options.jaeger:
        arguments = ["--jaeger", without_credentials(options.jaeger)]
        arguments += option("--service", options.service)
        if options.days:
            arguments += option("--days", f"{options.days:g}")
        if options.limit:
            arguments += option("--limit", str(options.limit))
        return arguments
    if invocation.source.is_a_stream:  # A pipe cannot be read a second time.
        return option("--traces", Variable("TRACES"))
    return [word for path in options.traces for word in option("--traces", path)]
