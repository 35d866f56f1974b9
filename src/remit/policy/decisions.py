"""Decide on one call. Each decision is a value, and making one changes nothing."""

from collections.abc import Collection, Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from remit.core.errors import Refusal, ToolError, did_you_mean
from remit.core.events import Outcome
from remit.core.tool import Needs, Tool, to_json, wire_name
from remit.policy.grant import Grant
from remit.policy.limits import CallRule, Limits

if TYPE_CHECKING:
    from remit.policy.rules import ToolRules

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
    # The machine's policy asks, so only a person may answer.
    policy: bool = False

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


class Decider:
    """Judges calls under one grant. It keeps nothing but each tool's compiled rules."""

    def __init__(self, grant: Grant) -> None:
        self._grant = grant
        self._rules: dict[str, ToolRules] = {}

    def decide(self, tool: Tool, arguments: dict[str, Any], used: Collection[str] = ()) -> Decision:
        """Judge a granted tool's final arguments. Raises `ToolError` for a malformed path or URL.

        `used` holds the ids of the tools that have given a result, for rules with `after`.
        """
        grant = self._grant
        needs = tool.needs(arguments) if tool.needs else NOTHING
        writes = bool(needs.writes or (tool.effects | needs.effects) & {"write", "exec"})
        changes = not grant.read_only and (writes or "paths" in tool.escapes)
        try:
            _check(grant, tool, needs)
            asks = [*_asks(grant, tool, needs, writes)]
            asks += [
                replace(ask, policy=True)
                for policy in grant.policies
                for ask in _asks(policy, tool, needs, writes)
            ]
        except Refusal as refusal:
            return Decision.of(refusal)
        by_rules = []
        for by_rule in self._by_rules(tool, arguments, needs, used):
            if by_rule.outcome == "deny":
                return by_rule
            by_rules.append(by_rule)
        asks = by_rules + asks
        if tool.approval:
            asks.append(Decision("ask", f"{tool.name} always needs approval", "approval", tool.id))
        if grant.unconfined and tool.uses_sandbox:
            reason = f"{tool.name} would run outside the sandbox"
            asks.insert(
                0, Decision("ask", reason, "unconfined", grant.unconfined, to_json(arguments))
            )
        if not asks:
            source = grant.tools[tool.id].source
            return Decision("allow", "no rule stops it", "tools", source, changes=changes)
        return replace(_one_question(asks), preview=needs.command or "", changes=changes)

    def _by_rules(
        self, tool: Tool, arguments: dict[str, Any], needs: Needs, used: Collection[str]
    ) -> Iterator[Decision]:
        if not self._grant.rules_by_tool.get(tool.id):
            return
        if tool.id not in self._rules:
            from remit.policy.rules import ToolRules

            self._rules[tool.id] = ToolRules(self._grant, tool)
        for rule in self._rules[tool.id].fired(arguments, needs, used):
            verb = "is denied" if rule.outcome == "deny" else "needs approval"
            reason = rule.reason or f"{tool.name} {verb}{describe_conditions(rule)}"
            # A yes to some arguments never covers others.
            scope = to_json(arguments) if rule.when or rule.unless else rule.after
            yield Decision(rule.outcome, reason, "rules", rule.source, scope, policy=rule.policy)


def describe_conditions(rule: CallRule) -> str:
    def tests(pairs: Iterable[tuple[str, str]]) -> str:
        return " and ".join(f"{name} fits {test[:200]}" for name, test in pairs)

    parts = {
        "when": tests(rule.when),
        "unless": tests(rule.unless),
        "after": ", ".join(rule.after[:3]),
    }
    return "".join(f" {word} {text}" for word, text in parts.items() if text)


def _one_question(asks: list[Decision]) -> Decision:
    """A call gets one question, the gravest. A policy's joins it, since it needs a person."""
    gravest = min(asks, key=lambda ask: ask.rule == "confirm_writes")
    by_policy = next((ask for ask in asks if ask.policy), gravest)
    reason = ", and ".join(dict.fromkeys((gravest.reason, by_policy.reason)))
    # An answer of "session" must not cover a later call that meets other rules.
    scope = tuple((ask.rule, ask.source, ask.scope) for ask in asks)
    return replace(by_policy, reason=reason, scope=scope)


def _check(grant: Grant, tool: Tool, needs: Needs) -> None:
    effects = tool.effects | needs.effects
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


def _asks(limits: Limits, tool: Tool, needs: Needs, writes: bool) -> Iterator[Decision]:
    """Raises `Refusal` for a command that may not run at all."""
    if needs.command is not None and limits.commands_limited:
        from remit.policy.shell.commands import judge_command

        if rule := judge_command(needs.command, limits):
            # A yes to a command never covers another command.
            reason = f"the command matches `{rule.pattern}`"
            yield Decision("ask", reason, "commands.ask", rule.source, needs.command)
    if limits.confirm_writes and writes:
        reason = f"{tool.name} can change things"
        yield Decision("ask", reason, "confirm_writes", limits.confirm_writes)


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
