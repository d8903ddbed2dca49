"""The two commands that show the pages: `ui` and `report`."""

from __future__ import annotations

import json
import os
from argparse import Namespace

from burr_otel.cli import parsers
from burr_otel.cli.trace_commands import Answer, Asked
from burr_otel.notation.text import without_credentials
from burr_otel.reading import TraceError
from burr_otel.reading.output import write_output
from burr_otel.views.pages import graph_layout
from burr_otel.views.pages.commands import Commands, Variable, option
from burr_otel.views.report import pack
from burr_otel.views.terminal import Terminal
from burr_otel.views.text import counted

INSTALL_UI = "pip install 'burr-otel[ui]'"


def _commands(asked: Asked) -> Commands:
    """No password goes onto a page, so neither a header nor the URL of a database."""
    options: Namespace = asked.options
    if options.jaeger:
        source = ["--jaeger", without_credentials(options.jaeger)]
        source += option("--service", options.service)
        source += option("--days", options.days and f"{options.days:g}")
        source += option("--limit", options.limit and str(options.limit))
    else:
        places = [Variable("TRACES")] if asked.source.is_a_stream else options.traces
        source = [word for place in places for word in option("--traces", place)]
    is_a_path = options.db and "://" not in options.db
    database = options.db if is_a_path else Variable("DB")
    return Commands(source, options.agent or Variable("AGENT"), database, options.table)


def report(asked: Asked) -> Answer:
    target = os.path.expanduser(asked.options.output)
    asked.source.refuse_as_output(target, "report")
    written = pack(*asked.apps(), asked.urls, _commands(asked))
    write_output(target, written.html.encode(), "report")
    named = [app.app_id for app in written.apps if app.spawned_by is None or app is written.apps[0]]
    others = f" and {counted(len(named) - 4, 'other')}" if named[4:] else ""

    def as_text(out: Terminal) -> None:
        out.line(f"Wrote {target}")
        out.line(f"It holds values of {', '.join(named[:4])}{others}, which may be personal data.")
        if not graph_layout.can_draw():
            out.line(f"Its graph is a table. For the picture: {INSTALL_UI}")

    held = [app.app_id for app in written.apps]
    return Answer(as_text, lambda: {"file": target, "apps": held}, written.gaps)


def serve(asked: Asked) -> None:
    """Until it is interrupted."""
    try:
        from burr_otel.web import access, server
    except ModuleNotFoundError as error:
        raise TraceError(f"The viewer needs {error.name}: {INSTALL_UI}") from None
    from burr_otel.web.routes import Routes
    from burr_otel.web.watcher import Watch

    options = asked.options
    asked.source.stop_showing_progress()
    watch = Watch(asked.source, is_remote=bool(options.jaeger), warn=asked.warn)
    routes = Routes(watch, asked.urls, _commands(asked), options.partition)
    with server.listening(options.port, parsers.DEFAULT_PORT) as socket, watch:
        port, token = socket.getsockname()[1], access.new_token()
        url = f"http://{server.LOOPBACK}:{port}/?{access.PARAMETER}={token}"
        told = json.dumps({"url": url}) if options.json else f"The viewer is at {url}"
        print(told if options.json else f"{told}\nCtrl-C stops it.", flush=True)
        server.run(server.application(routes, token, port), socket)
