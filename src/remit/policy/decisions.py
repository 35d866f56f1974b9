"""Decide on one call. Each decision is a value, and making one changes nothing."""

from collections.abc import Hashable, Iterable
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct

from remit.core.errors import Refusal, ToolError, did_you_mean
from remit.core.events import Outcome
from remit.core.tool import Needs, Tool, to_json, wire_name
from remit.policy.grant import Grant
from remit.policy.limits import Rule

NOTHING = Needs()


class Decision(Struct, frozen=True):
    """`rule` is the one that decided, and `source` is where it was written."""

    outcome: Outcome
    reason: str
    rule: str
    source: str
    # For "ask": what an answer of "session" covers, and the command in question.
    scope: Hashable = None
    preview: str = ""
    # Whether the call could change files.
    changes: bool = False

    @classmethod
    def of(cls, refusal: Refusal) -> Decision:
        return cls("deny", refusal.reason, refusal.rule, refusal.source)

    def refusal(self) -> Refusal:
        return Refusal(self.reason, self.rule, self.source)


def decide_tool(grant: Grant, name: str, offered: Iterable[str] = ()) -> Decision:
    """Say whether a grant has a tool, whatever the arguments. `offered` is for a suggestion."""
    if rule := grant.tools.get(name):
        how = "is listed" if rule.pattern == name else f"matches `{rule.pattern}`"
        return Decision("allow", f"{name} {how}", "tools", rule.source)
    for tool_id, removal in grant.removed.items():
        # `mcp::SERVER::*` stands for the tools of a server that was not started to list them.
        prefixes = (tool_id[:-1], wire_name(tool_id[:-1])) if tool_id.endswith("::*") else ()
        if name in (tool_id, wire_name(tool_id)) or name.startswith(prefixes):
            return Decision("deny", f"{name} {removal.reason}", removal.rule, removal.source)
    reason = f"the profile '{grant.profile}' has no tool {name[:100]}"
    hint = did_you_mean(name, offered)
    return Decision("deny", f"{reason}.{hint}" if hint else reason, "tools", grant.source)


def decide_call(grant: Grant, tool: Tool, arguments: dict[str, Any]) -> Decision:
    """Judge a granted tool's final arguments. Raises `ToolError` for a malformed path or URL."""
    needs = tool.needs(arguments) if tool.needs else NOTHING
    effects = tool.effects | needs.effects
    try:
        asking = _check(grant, tool, needs, effects)
    except Refusal as refusal:
        return Decision.of(refusal)
    writes = bool(needs.writes or effects & {"write", "exec"})
    changes = not grant.read_only and (writes or "paths" in tool.escapes)
    preview = needs.command or ""

    def ask(reason: str, rule: str, source: str, scope: Hashable = None) -> Decision:
        return Decision("ask", reason, rule, source, scope, preview, changes)

    # A call gets one question, the gravest. A yes to a command never covers another command.
    if grant.unconfined and tool.uses_sandbox:
        reason = f"{tool.name} would run outside the sandbox"
        return ask(reason, "unconfined", grant.unconfined, to_json(arguments))
    if asking:
        return ask(
            f"the command matches `{asking.pattern}`", "commands.ask", asking.source, preview
        )
    if tool.approval:
        return ask(f"{tool.name} always needs approval", "approval", tool.id)
    if grant.confirm_writes and writes:
        return ask(f"{tool.name} can change things", "confirm_writes", grant.confirm_writes)
    source = grant.tools[tool.id].source
    return Decision("allow", "no rule stops it", "tools", source, changes=changes)


def _check(grant: Grant, tool: Tool, needs: Needs, effects: frozenset[str]) -> Rule | None:
    """Raise `Refusal` if a limit forbids the call. Return the `commands.ask` rule that it meets."""
    if grant.read_only and "write" in effects:
        raise Refusal(f"this call of {tool.name} would write", "read_only", grant.read_only)
    if grant.no_network and "network" in effects:
        raise Refusal(f"this call of {tool.name} uses the network", "no_network", grant.no_network)
    for path in needs.reads:
        grant.check_read(grant.real_path(path))
    for path in needs.writes:
        grant.check_write(grant.real_path(path))
    for url in needs.urls:
        _check_url(url, grant)
    if needs.command is None or not grant.commands_limited:
        return None
    from remit.policy.shell.commands import judge_command

    return judge_command(needs.command, grant)


def _check_url(url: str, grant: Grant) -> None:
    try:
        # Clients take `example.com/page` for an address too.
        has_scheme = "://" in url or url.lower().startswith(("about:", "data:", "file:"))
        parts = urlsplit(url if has_scheme else f"//{url}")
        host, port = parts.hostname, parts.port or (80 if parts.scheme == "http" else 443)
    except ValueError as error:
        raise ToolError(f"{url[:200]} is not a valid address: {error}") from None
    if host:
        grant.check_host(host, port)
    elif parts.scheme not in ("about", "data", "file"):
        raise ToolError(f"{url[:200]} is not a valid address: it has no host.")
