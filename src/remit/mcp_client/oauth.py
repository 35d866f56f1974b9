"""Signing in to remote servers. Only `sign_in` opens a browser; a run uses the stored tokens."""

from collections.abc import Awaitable, Callable
from functools import partial

from mcp.client import oauth

from remit.core.errors import ConfigError, ToolError
from remit.core.settings import Settings
from remit.mcp_client.config import Server

type OpenUrl = Callable[[str], Awaitable[object]]


def user_auth(
    server: Server, settings: Settings, handler: oauth.AuthorizationHandler | None = None
) -> oauth.UserAuth:
    if not server.config.url:
        raise ConfigError(server.say("is a local program, which needs no signing in."))
    # Remit's data folder is hidden from every agent.
    store = oauth.FileOAuthStore(settings.folders.data / "mcp", encryption_key=None)
    try:
        known = {server.config.url: _server_settings(server)}
    except ValueError as error:
        raise ConfigError(server.say(f"has unusable `oauth` settings: {error}")) from None
    app = oauth.OAuthApp("Remit", store=store, server_settings=known, authorization_handler=handler)
    return app.auth(server.config.url, user_id="local")


def _server_settings(server: Server) -> oauth.ServerSettings:
    given = server.config.oauth
    client = None
    if given.client_id:
        if not given.issuer:
            raise ValueError("`clientId` needs `issuer`, the address that it is registered with")
        client = oauth.RegisteredClient(
            issuer=given.issuer, client_id=given.client_id, client_secret=given.client_secret
        )
    port = given.callback_port
    if port and not given.issuer:
        # Without an issuer, only the redirect's path tells authorization servers apart.
        raise ValueError("`callbackPort` needs `issuer`")
    return oauth.ServerSettings(
        client=client,
        issuer=given.issuer,
        scopes=given.scopes.split() if isinstance(given.scopes, str) else given.scopes,
        redirect_uri=f"http://localhost:{port}/callback" if port else None,
        allow_fixed_redirect_uri=bool(port),
    )


async def sign_in(server: Server, settings: Settings, open_url: OpenUrl | None = None) -> None:
    handler = partial(oauth.authorize_in_browser, open_url=open_url)
    try:
        await user_auth(server, settings, handler).authorize()
    except oauth.OAuthError as error:
        raise ToolError(server.say(f"did not sign you in: {error}")) from None


async def sign_out(server: Server, settings: Settings) -> None:
    try:
        await user_auth(server, settings).delete_tokens()
    except oauth.OAuthError as error:
        raise ToolError(server.say(f"did not sign you out: {error}")) from None
