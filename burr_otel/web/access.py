"""Admits only the browser that has the viewer's token, since anyone can connect to loopback."""

from __future__ import annotations

import secrets

from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp

PARAMETER = "token"

_REFUSAL = "Open the address that `burr-otel ui` printed, with its token. It is new at each start."


def new_token() -> str:
    """Return a token that cannot be guessed."""
    return secrets.token_hex(24)


class TokenRequired(BaseHTTPMiddleware):
    """Takes the token from the URL once, and from a cookie after that."""

    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        super().__init__(app)
        self._token = token
        self._cookie = f"burr-otel-{port}"  # A browser shares a host's cookies between its ports.

    async def dispatch(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        is_in_url = self._is_right(request.query_params.get(PARAMETER, ""))
        if not (is_in_url or self._is_right(request.cookies.get(self._cookie, ""))):
            return PlainTextResponse(_REFUSAL, 403)
        response = await call_next(request)
        if is_in_url:
            response.set_cookie(self._cookie, self._token, httponly=True, samesite="lax")
        return response

    def _is_right(self, given: str) -> bool:
        return secrets.compare_digest(given.encode(), self._token.encode())
