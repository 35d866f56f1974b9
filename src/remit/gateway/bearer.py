"""`remit mcp --http`: one profile at `/mcp`, for whoever holds the bearer token."""

import hmac
import os
import secrets
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from remit.app.project import ProfileLike
from remit.core.errors import ConfigError, RemitError
from remit.core.store import LOCAL_USER
from remit.mcp_client.config import TOKEN_VARIABLE

if TYPE_CHECKING:
    from remit.gateway.http import HttpGateway

LOOPBACK = ("localhost", "127.0.0.1", "::1")
SAFE_TOKEN_LENGTH = 16


def bearer_token(data: Path) -> tuple[str, str]:
    """Return the token and where it is: in the variable, or in a file made on first use."""
    file = data / "mcp-token"
    if token := os.environ.get(TOKEN_VARIABLE, "").strip():
        place = TOKEN_VARIABLE
    else:
        try:
            if not file.exists():
                data.mkdir(mode=0o700, parents=True, exist_ok=True)
                file.touch(0o600)
                file.write_text(secrets.token_urlsafe(32) + "\n")
            token, place = file.read_text(errors="replace").strip(), str(file)
        except OSError as error:
            raise ConfigError(f"Cannot use {file}: {error.strerror}.") from None
    if len(token) < SAFE_TOKEN_LENGTH or not token.isascii():
        needed = f"{SAFE_TOKEN_LENGTH} or more ASCII characters"
        raise ConfigError(f"The token in {place} must be {needed}.")
    return token, place


def token_in(headers: Headers) -> str:
    """Return a request's bearer token, or nothing."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def guarded(gateway: HttpGateway, profile: ProfileLike, token: str) -> ASGIApp:
    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        refusal = _refusal(scope, token)
        if refusal is None:
            try:
                await gateway.handle(scope, receive, send, profile=profile, user=LOCAL_USER)
            except RemitError as error:
                refusal = PlainTextResponse(str(error), 503)
        if refusal:
            await refusal(scope, receive, send)

    return serve


def _refusal(scope: Scope, token: str) -> PlainTextResponse | None:
    headers = Headers(scope=scope)
    if (origin := headers.get("origin")) and not _is_local(origin):
        return PlainTextResponse("Web pages on other hosts may not use this gateway.", 403)
    if not hmac.compare_digest(token_in(headers).encode(), token.encode()):
        message = "Send the gateway's token, as `Authorization: Bearer TOKEN`."
        return PlainTextResponse(message, 401, {"WWW-Authenticate": "Bearer"})
    if scope["path"].rstrip("/") != "/mcp":
        return PlainTextResponse("The gateway is at /mcp.", 404)
    return None


def _is_local(origin: str) -> bool:
    with suppress(ValueError):
        return urlsplit(origin).hostname in LOOPBACK
    return False
