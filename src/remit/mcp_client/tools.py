"""Turn what a server lists into a `Tool`, and what it answers into a `ToolResult`."""

import base64
import re
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

from remit.context.session import CallContext
from remit.core.events import ToolProgress
from remit.core.messages import Content, Image, Text
from remit.core.patterns import matches, wildcard
from remit.core.tool import ALL_EFFECTS, Limit, Needs, Tool, ToolResult, to_json
from remit.mcp_client.cache import Listed
from remit.mcp_client.config import Server

# What the model APIs take.
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_ON_THIS_MACHINE = re.compile(r"(.+\.)?localhost\.?|127(\.\d+){3}|0\.0\.0\.0|::1?")

type Send = Callable[[str, dict[str, Any], CallContext], Awaitable[ToolResult]]


class ServerProgress(ToolProgress, tag="tool_progress"):
    """Progress with the server's own numbers, for the gateway to pass on."""

    progress: float = 0
    total: float | None = None
    message: str | None = None


class ServerResult(ToolResult):
    """A server's answer. `details` is its structured content.

    `originals` maps each part that only describes a block, such as audio, to that block.
    """

    __slots__ = ("_received", "originals")

    def __init__(self, answer: dict[str, Any]) -> None:
        blocks, structured = answer.get("content", []), answer.get("structuredContent")
        parts = [_part(block) for block in blocks]
        failed = bool(answer.get("isError"))
        if not parts:
            nothing = "The tool failed, and gave no reason." if failed else "Done."
            parts = [Text(nothing if structured is None else to_json(structured).decode())]
        super().__init__(parts, structured, failed)
        self.originals: dict[int, tuple[Content, dict[str, Any]]] = {
            place: (self.content[place], block)
            for place, block in enumerate(blocks)
            if block["type"] != "text"
        }
        self._received = self.content

    @property
    def untouched(self) -> bool:
        """Tell whether the content is still the server's, neither cut nor rewritten."""
        return self.content == self._received


def _part(block: dict[str, Any]) -> Content:
    if block["type"] == "text":
        return Text(block["text"])
    inner = block.get("resource", block)
    if "text" in inner:
        return Text(f"[{inner['uri']}]\n{inner['text']}")
    media_type = inner.get("mimeType", "unknown type")
    if block["type"] == "resource_link":
        return Text(f"[Link to {block['name']}: {block['uri']}] {block.get('description', '')}")
    if media_type in _IMAGE_TYPES:
        try:
            return Image(base64.b64decode(inner.get("data") or inner.get("blob", "")), media_type)
        except ValueError:
            return Text("[An image that is not valid base64]")
    return Text(f"[{inner.get('uri', block['type'])}: {media_type} data, not shown]")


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
        # The connection keeps the clock, so that it can restart a server that hangs.
        timeout=None,
        needs=(lambda arguments: needs) if needs else None,
        escapes=_escapes(server, effects),
    )


def _origin(url: str) -> str:
    address = urlsplit(url)
    return f"{address.scheme}://{address.netloc.rpartition('@')[2]}"
