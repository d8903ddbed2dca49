"""The HTTP side of the viewer. It only reads, and only for the user who started it."""

from __future__ import annotations

import os
import socket

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from burr_otel.reading import TraceError
from burr_otel.views.pages.renderer import asset
from burr_otel.web.access import PARAMETER, TokenRequired
from burr_otel.web.routes import Routes

LOOPBACK = "127.0.0.1"
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_TYPES = {"viewer.css": "text/css", "viewer.js": "text/javascript"}


def application(routes: Routes, token: str, port: int) -> Starlette:
    """Return the viewer's web application, which answers only requests that have the token."""

    def page(request: Request) -> Response:
        path = f"/{request.path_params['path']}"
        pairs = [pair for pair in request.query_params.multi_items() if pair[0] != PARAMETER]
        return HTMLResponse(*routes.html(path, pairs))

    async def version(request: Request) -> Response:
        return PlainTextResponse(routes.watch.version())

    assets = [
        Route(f"/{name}", Response(asset(name), media_type=kind), methods=["GET"])
        for name, kind in _TYPES.items()
    ]
    # A site whose name was pointed at this machine would otherwise read the traces.
    hosts = Middleware(TrustedHostMiddleware, allowed_hosts=[LOOPBACK, "localhost"])
    return Starlette(
        routes=[*assets, Route("/version", version), Route("/{path:path}", page)],
        middleware=[hosts, Middleware(TokenRequired, token, port)],
    )


def listening(port: int | None, default: int) -> socket.socket:
    """Without a port, the default or else a free one."""
    try:
        return socket.create_server((LOOPBACK, default if port is None else port))
    except OSError as error:
        if port is None:
            return listening(0, default)
        reason = os.strerror(error.errno or 0)
        raise TraceError(f"Cannot listen on port {port}: {reason}. Try --port 0.") from None


def run(app: Starlette, listener: socket.socket) -> None:
    config = uvicorn.Config(
        app,
        headers=list(_HEADERS.items()),
        log_level="warning",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=1,
    )
    uvicorn.Server(config).run([listener])
