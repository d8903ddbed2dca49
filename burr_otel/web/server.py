"""Serves the trace viewer over HTTP, with Starlette and uvicorn.

The server changes nothing, listens only on loopback, and answers only requests that have its
token. It serves a style sheet, a script, the pages that `Routes` renders, and `/version`. An open
page polls `/version` to learn when the traces have changed.
"""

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
from burr_otel.web.access import TOKEN_PARAMETER, TokenRequired
from burr_otel.web.routes import Routes

LOOPBACK = "127.0.0.1"
# Traces hold untrusted text and personal data. These headers keep a page from running or loading
# anything foreign, keep other sites from embedding it, and keep the browser from storing it.
_SECURITY_HEADERS = {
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
_ASSET_MEDIA_TYPES = {"viewer.css": "text/css", "viewer.js": "text/javascript"}


def create_application(routes: Routes, token: str, port: int) -> Starlette:
    """Return the viewer's web application, which answers only requests that have the token."""

    # Rendering blocks. Starlette runs a function that is not async in a thread of its pool.
    def page(request: Request) -> Response:
        path = f"/{request.path_params['path']}"
        parameters = [
            (name, value)
            for name, value in request.query_params.multi_items()
            if name != TOKEN_PARAMETER
        ]
        document = routes.render_document(path, parameters)
        return HTMLResponse(document.html, document.status)

    async def version(request: Request) -> Response:
        return PlainTextResponse(routes.watcher.version())

    assets = [
        Route(f"/{name}", Response(asset(name), media_type=media_type), methods=["GET"])
        for name, media_type in _ASSET_MEDIA_TYPES.items()
    ]
    # Checking the Host header stops DNS rebinding, in which a website points its own name at this
    # machine in order to read the traces.
    host_check = Middleware(TrustedHostMiddleware, allowed_hosts=[LOOPBACK, "localhost"])
    return Starlette(
        routes=[*assets, Route("/version", version), Route("/{path:path}", page)],
        middleware=[host_check, Middleware(TokenRequired, token, port)],
    )


def listen(port: int | None, default_port: int) -> socket.socket:
    """Return a socket that listens on loopback.

    Args:
        port: The port to use, or 0 for any free one.
        default_port: The port to try if `port` is None. If it is taken, a free one is used.

    Raises:
        TraceError: `port` cannot be used.
    """
    if port is None:
        try:
            return socket.create_server((LOOPBACK, default_port))
        except OSError:
            port = 0
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise TraceError(f"Cannot listen on port {port}: {reason}. Try --port 0.") from None


def run(app: Starlette, listener: socket.socket) -> None:
    """Serve `app` on `listener` until the process is interrupted."""
    config = uvicorn.Config(
        app,
        headers=list(_SECURITY_HEADERS.items()),
        log_level="warning",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=1,
    )
    uvicorn.Server(config).run([listener])
