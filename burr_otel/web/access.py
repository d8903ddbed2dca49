"""Restricts the viewer's web server to the user who started it.

The server listens on loopback, where every other user of the machine can connect too. So
`burr-otel ui` prints a URL with a random token, and a request without that token is refused.
"""

from __future__ import annotations

import secrets

from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp

TOKEN_PARAMETER = "token"

_REFUSAL = (
    "This request lacks the viewer's token. Open the address that `burr-otel ui` printed. "
    "The token changes each time the viewer starts."
)


def new_token() -> str:
    """Return a token that cannot be guessed."""
    return secrets.token_hex(24)


class TokenRequired(BaseHTTPMiddleware):
    """Refuses a request unless its URL or its cookie has the token.

    The response to a URL with the token sets the cookie, so the pages' own links need no token.
    """

    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        super().__init__(app)
        self._token = token
        # A browser shares a host's cookies between its ports, so each viewer needs its own name.
        self._cookie_name = f"burr-otel-{port}"

    async def dispatch(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        is_in_url = self._is_token(request.query_params.get(TOKEN_PARAMETER, ""))
        is_in_cookie = self._is_token(request.cookies.get(self._cookie_name, ""))
        if not is_in_url and not is_in_cookie:
            return PlainTextResponse(_REFUSAL, status_code=403)
        response = await call_next(request)
        if is_in_url:
            response.set_cookie(self._cookie_name, self._token, httponly=True, samesite="lax")
        return response

    def _is_token(self, text: str) -> bool:
        # The comparison takes constant time. It is given bytes because it rejects non-ASCII text.
        return secrets.compare_digest(text.encode(), self._token.encode())
