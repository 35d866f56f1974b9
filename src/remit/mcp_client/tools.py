"""Turn what a server lists into a `Tool`."""

import re
import unicodedata
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NoReturn
from urllib.parse import urlsplit

from remit.context.session import CallContext
from remit.core.errors import ToolError
from remit.core.messages import Text
from remit.core.patterns import matches, wildcard
from remit.core.tool import ALL_EFFECTS, RELAY, Limit, Needs, Tool, ToolResult
from remit.mcp_client.cache import Hints, Listed
from remit.mcp_client.config import Server
from remit.mcp_client.pins import Change
from remit.mcp_client.relay import FEATURES, TO_SERVER, Relayed, relay_id
from remit.policy.grant import Grant
from remit.policy.granting import with_tools
from remit.policy.limits import Rule

_ON_THIS_MACHINE = re.compile(r"(.+\.)?localhost\.?|127(\.\d+){3}|0\.0\.0\.0|::1?")
_FILE_WORD = re.compile(
    r"(\w*path|file\w*|\w*file|dir|folder|root|glob|uri|url|command|script|program|arg)s?"
    r"|director(y|ies)|cwd|workdir|workspace|cmd|argv|code|expression|sql|source|src|destination"
)

type Send = Callable[[Listed, dict[str, Any], CallContext], Awaitable[ToolResult]]


class ServerTool(Tool[..., Any]):
    server: str
    listed: Listed
    # How it differs from what the user has accepted.
    change: Change | None = None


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


def _takes_files(catalogue: Sequence[Listed]) -> bool:
    """Tell whether any argument, at any depth, has a name such as `filePath` or `command`."""
    names: list[str] = []
    parts: list[Any] = [listed.input_schema for listed in catalogue]
    for part in parts:
        if isinstance(part, list):
            parts += part
        elif isinstance(part, dict):
            parts += part.values()
            names += inner if isinstance(inner := part.get("properties"), dict) else ()
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+", " ".join(names))
    return any(_FILE_WORD.fullmatch(word.lower()) for word in words)


def _escapes(server: Server, effects: frozenset[str], uses_files: bool) -> list[Limit]:
    """Remit cannot see which files and hosts a program outside the sandbox touches."""
    if server.config.url:
        # `hosts` judges the address. A server on this machine can reach its files.
        local = _ON_THIS_MACHINE.fullmatch(urlsplit(server.config.url).hostname or "")
        if not (local and effects - {"network"}):
            return []
        # One that takes no file and no command, such as a tunnel to a service, cannot be pointed
        # at a hidden file.
        return ["paths"] if uses_files else ["paths.read", "paths.write"]
    if server.sandboxed and effects != ALL_EFFECTS:
        return []
    limits: dict[Limit, set[str]] = {
        "paths": {"read", "write", "exec"},
        "hosts": {"network", "exec"},
    }
    return [limit for limit, touching in limits.items() if effects & touching]


def make_tools(server: Server, catalogue: list[Listed], send: Send) -> list[ServerTool]:
    config = server.config
    excluded = [_loosely(name) for name in config.exclude_tools + config.disabled_tools]
    uses_files = bool(config.url) and _takes_files(catalogue)
    return [
        _make_tool(server, listed, send, uses_files)
        for name, listed in {listed.name: listed for listed in catalogue}.items()
        if all(only is None or matches(name, only) for only in (config.include_tools, config.tools))
        and not (excluded and matches(_loosely(name), excluded))
        # A server must not pass a tool off as one of its relayed features.
        and RELAY not in f"::{name}"
    ]


def _loosely(name: str) -> str:
    """A slip in an exclusion, such as a capital or a space, must not let the tool in."""
    return unicodedata.normalize("NFKC", name).strip(" .").casefold()


def make_relays(server: Server, send: Send) -> list[Tool]:
    """`send` takes a client's request. A server's message is only judged, not sent."""

    async def judge(**params: Any) -> ToolResult:
        return Relayed(params)

    relays: list[Tool] = []
    for feature in FEATURES:
        name, about = relay_id(server.name, feature), f"Relays {feature} through the gateway."
        if feature in TO_SERVER:
            subject = "uri" if feature == "resources" else "name"
            properties = {
                "method": {"enum": list(TO_SERVER[feature])},
                subject: {"type": "string", "default": ""},
            }
            schema = {"type": "object", "properties": properties, "required": ["method"]}
            listed = Listed(f"relay::{feature}", schema, about, Hints(read_only_hint=True))
            relays.append(_make_tool(server, listed, send))
        else:
            schema = {"type": "object"}
            relays.append(Tool(judge, name=name, description=about, parameters=schema, effects=()))
    return relays


def stand_ins(
    server: Server, patterns: Sequence[str], limits: Grant, capped_by: Grant | None
) -> list[Tool] | None:
    """If the limits leave no tool of a server, whatever it lists, return a tool for each pattern.

    These take the place of its list, so that the profile's patterns match and refusals name a rule.
    """
    prefix = f"mcp::{server.name}::"
    wanted = (pattern for pattern in patterns if RELAY not in pattern)
    names = sorted({p.removeprefix(prefix) if p.startswith(prefix) else "*" for p in wanted})
    denied = [rule.pattern for rule in limits.deny]
    if capped_by and not any(tool_id.startswith(prefix) for tool_id in capped_by.tools):
        denied.append("*")
    by_id = [pattern for pattern in denied if "::" in pattern or pattern == "*"]
    left = [name for name in names if not matches(prefix + name, by_id)]
    if f"{server.name}_*" in denied:
        left = []
    if left:
        # A limit that removes a tool also removes one with more effects, so try the mildest.
        mildest = Hints(read_only_hint=True, open_world_hint=False)
        # No pattern but `*` matches the empty name.
        kinds = [Listed(name, {}, "", mildest) for name in ("", *server.config.options.effects)]
        probes = ((_make_tool(server, kind, _unlisted, False), Rule("*", "")) for kind in kinds)
        if with_tools(limits, probes, {}, None).tools:
            return None
    return [_make_tool(server, Listed(name, {}), _unlisted) for name in names]


def _unlisted(*_: object) -> NoReturn:
    raise ToolError("This server's tools are not known, since the profile grants none of them.")


def _make_tool(server: Server, listed: Listed, send: Send, uses_files: bool = True) -> ServerTool:
    # A server's tool may have an argument of any ordinary name, `context` included.
    async def call(_remit_call: CallContext, **arguments: Any) -> ToolResult:
        result, grant = await send(listed, arguments, _remit_call), _remit_call.grant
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
    tool = ServerTool(
        call,
        name=f"mcp::{server.name}::{listed.name}",
        description=listed.description,
        parameters=listed.input_schema,
        effects=effects,
        # The connection applies the time limit, so that it can restart a server that hangs.
        timeout=None,
        needs=(lambda arguments: needs) if needs else None,
        escapes=_escapes(server, effects, uses_files),
    )
    tool.server, tool.listed = server.name, listed
    return tool


def _origin(url: str) -> str:
    address = urlsplit(url)
    return f"{address.scheme}://{address.netloc.rpartition('@')[2]}"
