"""The smallest profile that covers what some sessions did."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from remit.core.errors import ConfigError, RemitError, did_you_mean
from remit.core.messages import AssistantMessage, Entry, ToolCall, ToolMessage
from remit.core.store import LOCAL_USER, SessionInfo
from remit.core.tokens import spec_tokens
from remit.core.tool import Tool
from remit.policy.containment import (
    Contains,
    command_contains,
    host_contains,
    intersection,
    is_covered,
    path_contains,
)
from remit.policy.limits import Allowlist, Rule
from remit.profiles.profile import Profile
from remit.profiles.resolved import Resolved
from remit.profiles.writing import to_markdown
from remit.review.project import ReviewedProject

type Use = tuple[ToolCall, ToolMessage]
_MAX_CHILDREN = 100_000


class Suggestion(Struct, frozen=True):
    name: str
    tools: list[str]
    calls: dict[str, int]
    tokens: int
    tokens_before: int
    tokens_saved: int
    # The profile, as a Markdown file.
    profile: str
    warnings: list[str]


async def suggest(app: ReviewedProject, session_ids: Sequence[str], name: str | None) -> Suggestion:
    """It keeps the limits that the sessions ran under, so it is never the wider profile."""
    sessions = [await _session(app, session_id) for session_id in session_ids]
    warnings: list[str] = []
    sources = [await _ran_under(app, each, warnings) for each in {s.profile for s in sessions}]
    found = [each for each in sources if each]
    source = found[0] if len(sources) == 1 and found else None
    if len(sources) > 1:
        warnings.append("The sessions ran under different profiles, so no limit or prompt is kept.")
    delegated = {rule.pattern for rule in source.grant.delegates} if source else set()
    own: list[Use] = []
    below: list[Use] = []
    for session in sessions:
        await _gather(app, session, delegated, own, below)
    calls = Counter(result.tool for _, result in own)
    used = [result.tool for _, result in own + below]
    tools = {
        tool.id: tool
        for tool in (await app.resolve(Profile("used", tools=sorted(set(used))))).tools
    }
    effects = {
        e for call, result in own + below for e in _effects(tools.get(result.tool), call, result)
    }

    name = name or (f"{source.profile.name}-minimal" if source else "minimal")
    listed = [*(t for t in tools if t in calls), *(t for t in calls if t not in tools)]
    fields: dict[str, Any] = {"name": name, "description": "", "tools": listed}
    if source:
        fields |= _kept(source, "exec" in effects, bool(below))
    fields["description"] = fields["description"] or "The tools that some runs used"
    behavior = fields.pop("behavior", {})
    # A command may have written or connected, and the session does not say.
    behavior |= {"read_only": True} if not effects & {"write", "exec"} else {}
    behavior |= {"no_network": True} if not effects & {"network", "exec"} else {}
    tokens = sum(spec_tokens(tools[tool_id].spec) for tool_id in listed if tool_id in tools)
    had = {tool.id: tool for each in found for tool in each.tools}
    before = sum(spec_tokens(tool.spec) for tool in (had or tools).values())
    text = to_markdown(fields | ({"behavior": behavior} if behavior else {}))
    return Suggestion(name, listed, dict(calls), tokens, before, before - tokens, text, warnings)


async def _session(app: ReviewedProject, session_id: str) -> SessionInfo:
    if session := await app.store.session(LOCAL_USER, session_id):
        return session
    hint = did_you_mean(session_id, [each.id for each in await app.store.sessions(LOCAL_USER)])
    raise ConfigError(f"There is no session '{session_id}'.{hint or ' See `remit sessions list`.'}")


async def _ran_under(app: ReviewedProject, reference: str, warnings: list[str]) -> Resolved | None:
    try:
        return await app.resolve(reference)
    except ConfigError as error:
        warnings.append(f"The limits of '{reference}' are not kept. {error}")
        return None


async def _gather(
    app: ReviewedProject,
    session: SessionInfo,
    delegated: set[str],
    own: list[Use],
    below: list[Use],
) -> None:
    """A child needs its parent to hold its tools, unless it is a delegate."""
    own += _uses(await app.store.entries(LOCAL_USER, session.id))
    for child in await app.store.sessions(LOCAL_USER, parent_id=session.id, limit=_MAX_CHILDREN):
        is_delegate = not delegated.isdisjoint((child.profile, child.profile.partition(":")[2]))
        await _gather(app, child, delegated, below if is_delegate else own, below)


def _uses(entries: Sequence[Entry]) -> Iterator[Use]:
    calls: dict[str, ToolCall] = {}
    for entry in entries:
        if isinstance(entry, AssistantMessage):
            calls = {call.id: call for call in entry.calls}
        elif isinstance(entry, ToolMessage) and entry.tool and not entry.refused_by:
            yield calls.get(entry.call_id, ToolCall("", entry.name, "")), entry


def _effects(tool: Tool | None, call: ToolCall, result: ToolMessage) -> frozenset[str]:
    """Some tools write only with certain arguments, as `http_request` does with POST."""
    if tool is None:
        return frozenset({"write", "network"})
    if tool.needs is None:
        return tool.effects
    try:
        arguments = msgspec.json.decode(call.arguments.strip() or "{}", type=dict[str, Any])
        # Under tool search, a call may be wrapped in another.
        inner = arguments if call.name in (tool.name, tool.id) else arguments.get("arguments", {})
        needs = tool.needs(tool.arguments.parse(inner))
    except msgspec.DecodeError, RemitError:
        return tool.effects if result.is_error else tool.effects | {"write"}
    return tool.effects | needs.effects | ({"write"} if needs.writes else set())


def _kept(source: Resolved, runs_commands: bool, has_delegates: bool) -> dict[str, Any]:
    """The grant's limits as one file's fields. `extends` would bring all its tools along."""
    grant, profile = source.grant, source.profile

    def allowed(lists: Sequence[Allowlist], contains: Contains) -> list[str] | None:
        written = any(not each.implicit for each in lists)
        return intersection(lists, contains) if written else None

    def patterns(rules: Sequence[Rule]) -> list[str] | None:
        return list(dict.fromkeys(r.pattern for r in rules if not r.implicit)) or None

    # In one file an `ask` pattern is allowed too, which another file's allowlist may have stopped.
    commands, asks = allowed(grant.commands_allow, command_contains), patterns(grant.commands_ask)
    stopped = [
        p
        for p in asks or ()
        if commands is not None and not is_covered(p, commands, command_contains)
    ]
    if commands is not None and all(each.asks for each in grant.commands_allow):
        asks = [*(asks or ()), "*"]
        stopped = [pattern for pattern in stopped if pattern == "*"]
    rules = ("read_only", "no_network", "confirm_writes")
    fields = {
        "description": profile.description,
        "system_prompt": source.system_prompt,
        "deny": patterns(grant.deny) if has_delegates else None,
        "behavior": {rule: True for rule in rules if getattr(grant, rule)},
        "paths": {
            "read": allowed(grant.read, path_contains),
            # A file's `write` list is readable too, so it must lie within what was.
            "write": allowed(grant.write + grant.read, path_contains),
            "hide": patterns(grant.hide),
            "protect": [p for each in profile.lineage() for p in each.paths.protect] or None,
        },
        "hosts": allowed(grant.hosts, host_contains),
        "private_hosts": allowed(grant.private_hosts, host_contains),
        "commands": {
            "allow": commands,
            "ask": asks,
            "deny": [*(patterns(grant.commands_deny) or ()), *stopped] or None,
        },
        "delegates": patterns(grant.delegates) if has_delegates else None,
        # The grant is also unconfined where the machine has no sandbox.
        "unconfined": (runs_commands and grant.unconfined and any(profile.inherited("unconfined")))
        or None,
        "model": next(profile.inherited("model"), None) if grant.trusted else None,
        "max_turns": next(profile.inherited("max_turns"), None),
    }
    return _without_blanks(fields)


def _without_blanks(fields: dict[str, Any]) -> dict[str, Any]:
    cleaned = {k: _without_blanks(v) if isinstance(v, dict) else v for k, v in fields.items()}
    return {key: value for key, value in cleaned.items() if value is not None and value != {}}
