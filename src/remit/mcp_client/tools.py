"""Turn what a server lists into a `Tool`."""

import re
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

from remit.context.session import CallContext
from remit.core.messages import Text
from remit.core.patterns import matches, wildcard
from remit.core.tool import ALL_EFFECTS, Limit, Needs, Tool, ToolResult
from remit.mcp_client.cache import Listed
from remit.mcp_client.config import Server

_ON_THIS_MACHINE = re.compile(r"(.+\.)?localhost\.?|127(\.\d+){3}|0\.0\.0\.0|::1?")

type Send = Callable[[str, dict[str, Any], CallContext], Awaitable[ToolResult]]


def effects_of(server: Server, listed: Listed) -> frozenset[str]:
    options = server.config.options
    patterns = [listed.name] if listed.name in options.effects else options.effects
    declared: frozenset[str] | None = next(
        (options.effects[p] for p in patterns if wildcard(p, listed.name)), None
    )
    if server.sandboxed:
        # Like the shell: the sandbox, not the tool's word, keeps it within the profile.
        return frozenset({"exec"}) | (declared or frozenset())
    if declared is not None:
        return declared
    hints = listed.annotations
    if not options.trust_hints or (hints.open_world_hint and not hints.read_only_hint):
        return ALL_EFFECTS
    effects = {"read"} if hints.read_only_hint else {"read", "write"}
    # Calling a remote server is itself network use, whatever the tool then does.
    return frozenset(
        effects | {"network"} if hints.open_world_hint or server.config.url else effects
    )


def _escapes(server: Server, effects: frozenset[str]) -> list[Limit]:
    """Remit cannot see which files and hosts a program outside the sandbox touches."""
    if server.config.url:
        # `hosts` judges the address. A server on this machine can reach its files.
        local = _ON_THIS_MACHINE.fullmatch(urlsplit(server.config.url).hostname or "")
        return ["paths"] if local and effects - {"network"} else []
    if server.sandboxed and effects != ALL_EFFECTS:
        return []
    limits: dict[Limit, set[str]] = {
        "paths": {"read", "write", "exec"},
        "hosts": {"network", "exec"},
    }
    return [limit for limit, touching in limits.items() if effects & touching]


def make_tools(server: Server, catalogue: list[Listed], send: Send) -> list[Tool]:
    config = server.config
    return [
        _make_tool(server, listed, send)
        for name, listed in {listed.name: listed for listed in catalogue}.items()
        if all(only is None or matches(name, only) for only in (config.include_tools, config.tools))
        and not matches(name, config.exclude_tools + config.disabled_tools)
    ]


def _make_tool(server: Server, listed: Listed, send: Send) -> Tool:
    # A server's tool may have an argument of any ordinary name, `context` included.
    async def call(_remit_call: CallContext, **arguments: Any) -> ToolResult:
        result, grant = await send(listed.name, arguments, _remit_call), _remit_call.grant
        may_write = server.sandboxed and not listed.annotations.read_only_hint
        if may_write and grant.read_only and not grant.throwaway:
            # The sandbox may discard a write that the server takes for a success.
            note = f"[No change to the workspace is kept (rule `read_only`, {grant.read_only}).]"
            result.content += (Text(note),)
        return result

    effects = effects_of(server, listed)
    remote = bool(server.config.url) and "network" in effects
    # Only the host matters, and the rest of an address may hold a key.
    needs = Needs(urls=[_origin(server.config.url)]) if remote else None
    return Tool(
        call,
        name=f"mcp::{server.name}::{listed.name}",
        description=listed.description,
        parameters=listed.input_schema,
        effects=effects,
        # The connection applies the time limit, so that it can restart a server that hangs.
        timeout=None,
        needs=(lambda arguments: needs) if needs else None,
        escapes=_escapes(server, effects),
    )


def _origin(url: str) -> str:
    address = urlsplit(url)
    return f"{address.scheme}://{address.netloc.rpartition('@')[2]}"
