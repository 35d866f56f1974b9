"""Judge one call's final arguments against the grant."""

from collections.abc import Hashable
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct

from remit.context.session import CallContext
from remit.core.errors import Refusal, ToolError
from remit.core.tool import Needs, Tool, to_json
from remit.policy.grant import Grant, Rule

NOTHING = Needs()


class Ask(Struct, frozen=True):
    """Why a call needs approval, and what an answer of "session" then covers."""

    reason: str
    rule: str
    source: str
    scope: Hashable = None
    preview: str = ""


def judge(tool: Tool, arguments: dict[str, Any], context: CallContext) -> Ask | None:
    """Raise `Refusal` if a rule forbids the call. Return the question for the user, if any."""
    grant = context.grant
    needs = tool.needs(arguments) if tool.needs else NOTHING
    effects = tool.effects | needs.effects
    if grant.read_only and "write" in effects:
        raise Refusal(f"this call of {tool.name} would write", "read_only", grant.read_only)
    if grant.no_network and "network" in effects:
        raise Refusal(f"this call of {tool.name} uses the network", "no_network", grant.no_network)
    for path in needs.reads:
        context.readable(path)
    for path in needs.writes:
        context.writable(path)
    for url in needs.urls:
        _check_url(url, grant)
    asking = None if needs.command is None else _check_command(needs.command, grant)

    # A call gets one question, the gravest. A yes to a command never covers another command.
    preview = needs.command or ""
    if grant.unconfined and tool.uses_sandbox:
        reason = f"{tool.name} would run outside the sandbox"
        return Ask(reason, "unconfined", grant.unconfined, to_json(arguments), preview)
    if asking:
        reason = f"the command matches `{asking.pattern}`"
        return Ask(reason, "commands.ask", asking.source, preview, preview)
    if tool.approval:
        return Ask(f"{tool.name} always needs approval", "approval", tool.id, None, preview)
    if grant.confirm_writes and (needs.writes or effects & {"write", "exec"}):
        reason = f"{tool.name} can change things"
        return Ask(reason, "confirm_writes", grant.confirm_writes, None, preview)
    return None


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


def _check_command(command: str, grant: Grant) -> Rule | None:
    if not grant.commands_limited:
        return None
    from remit.policy.shell.commands import judge_command

    return judge_command(command, grant)
