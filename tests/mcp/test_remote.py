"""Servers at an address: the SDK's own server, and its authorization server, on loopback."""

import secrets
import time
from contextlib import aclosing, asynccontextmanager
from urllib.parse import urlencode

import httpx2
import pytest
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import Context, MCPServer
from mcp.shared.auth import OAuthToken
from starlette.responses import Response

from remit.app import App
from remit.core.errors import ToolError
from remit.gateway.listener import bind
from remit.mcp_client import McpServers
from remit.mcp_client.oauth import sign_in, sign_out
from tests.mcp.helpers import serving


def make_server(**options):
    server = MCPServer("remote", log_level="ERROR", **options)

    @server.tool(annotations={"readOnlyHint": True, "openWorldHint": False})
    def header(name: str, context: Context) -> str:
        return context.request_context.request.headers.get(name, "")

    @server.tool(structured_output=False)
    async def large(context: Context) -> str:
        await context.report_progress(1)
        return "x" * 3_000_000

    return server


@asynccontextmanager
async def remote(server, listener=None, legacy=False):
    app = server.streamable_http_app()

    async def older(scope, receive, send):
        discovering = (b"mcp-method", b"server/discover") in scope["headers"]
        await (Response(status_code=400) if discovering else app)(scope, receive, send)

    async with serving(older if legacy else app, listener) as url, server.session_manager.run():
        yield f"{url}/mcp"


async def test_headers_are_sent_and_large_answers_arrive(session, configure, monkeypatch):
    monkeypatch.setenv("KEY", "the-key")
    async with remote(make_server()) as url:
        entry = {"type": "http", "url": url, "headers": {"X-Key": "Key ${KEY}"}}
        async with session(configure(web=entry)) as gate:
            assert (await gate.invoke("web_header", {"name": "x-key"})).text == "Key the-key"
            assert "characters cut" in (await gate.invoke("web_large", {})).text


async def test_the_older_sse_transport_works(session, configure):
    async with (
        serving(make_server().sse_app()) as url,
        session(configure(web={"type": "sse", "url": f"{url}/sse", "headers": {"A": "b"}})) as gate,
    ):
        assert (await gate.invoke("web_header", {"name": "a"})).text == "b"


async def test_a_remote_server_is_network_use_whatever_its_hints(session, configure):
    async with remote(make_server()) as url:
        config = configure(web={"url": url, "remit": {"trustHints": True}})
        async with session(config, behavior={"no_network": True}) as gate:
            assert not gate.tools
        async with session(config, hosts=["localhost"]) as gate:
            assert (await gate.invoke("web_header", {"name": "a"})).refusal.rule == "hosts"
        async with session(config, hosts=["127.0.0.1"], behavior={"read_only": True}) as gate:
            assert not (await gate.invoke("web_header", {"name": "a"})).is_error


async def test_a_server_on_this_machine_cannot_be_held_to_paths(session, configure):
    async with remote(make_server()) as url:
        config = configure(web={"url": url, "remit": {"effects": {"large": ["network"]}}})
        async with session(config, paths={"read": ["docs"]}) as gate:
            assert list(gate.tools) == ["web_large"]


@pytest.mark.parametrize("legacy", [False, True])
async def test_calls_fail_while_a_server_is_down_and_work_after(session, configure, legacy):
    listener = bind("127.0.0.1", 0)
    port = listener.getsockname()[1]
    config = configure(web={"url": f"http://127.0.0.1:{port}/mcp"})
    async with remote(make_server(), listener, legacy), session(config):
        pass
    async with session(config) as gate:
        for _ in range(2):
            down = await gate.invoke("web_header", {"name": "host"})
            assert down.is_error and "'web' could not be reached" in down.text
            async with remote(make_server(), bind("127.0.0.1", port), legacy):
                assert (await gate.invoke("web_header", {"name": "host"})).text.endswith(f":{port}")


class Authority:
    """Signs in whoever asks."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def authorize(self, client, params):
        code = secrets.token_hex(16)
        self.codes[code] = AuthorizationCode(
            code=code,
            expires_at=time.time() + 600,
            client_id=client.client_id,
            **{**params.model_dump(exclude={"state"}), "scopes": []},
        )
        return f"{params.redirect_uri}?{urlencode({'code': code, 'state': params.state})}"

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, *given):
        access, refresh = secrets.token_hex(16), secrets.token_hex(16)
        self.access[access] = AccessToken(token=access, client_id=client.client_id, scopes=[])
        self.refresh[refresh] = RefreshToken(token=refresh, client_id=client.client_id, scopes=[])
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)

    exchange_refresh_token = exchange_authorization_code

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh.get(refresh_token)

    async def load_access_token(self, token):
        return self.access.get(token)


async def test_oauth_signs_in_once_refreshes_and_signs_out(session, configure, workspace):
    listener, authority = bind("127.0.0.1", 0), Authority()
    origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
    auth = AuthSettings(
        issuer_url=origin,
        validate_token_resource=False,
        resource_server_url=f"{origin}/mcp",
        client_registration_options=ClientRegistrationOptions(enabled=True),
    )

    async def browser(url):
        async with httpx2.AsyncClient(follow_redirects=True) as http:
            await http.get(url)

    async with remote(make_server(auth=auth, auth_server_provider=authority), listener) as url:
        config = configure(web={"url": url})
        app = App(workspace)
        async with aclosing(McpServers([config], app.settings)) as upstream:
            with pytest.raises(ToolError, match="remit mcp login web"):
                await upstream.tools("web")
            await sign_in(upstream.server("web"), app.settings, browser)
        async with session(config) as gate:
            first = (await gate.invoke("web_header", {"name": "authorization"})).text
            assert authority.access.pop(first.removeprefix("Bearer "))
            second = (await gate.invoke("web_header", {"name": "authorization"})).text
            assert second.removeprefix("Bearer ") in authority.access
            await sign_out(upstream.server("web"), app.settings)
        async with session(config) as gate:
            assert "remit mcp login web" in (await gate.invoke("web_header", {"name": "a"})).text


async def test_hidden_paths_remove_only_a_local_server_that_takes_files(session, configure):
    files = make_server()

    @files.tool()
    def show(filePath: str) -> str:
        return filePath

    async with remote(make_server()) as url, remote(files) as other:
        config = configure(web={"url": url}, files={"url": other})
        async with session(config, paths={"hide": ["secrets"]}) as gate:
            assert set(gate.tools) == {"web_header", "web_large"}
            assert not (await gate.invoke("web_header", {"name": "a"})).is_error
            assert (await gate.invoke("files_large", {})).refusal.rule == "paths"
        for access in ("read", "write"):
            async with session(config, paths={access: ["docs"]}) as gate:
                assert not gate.tools
