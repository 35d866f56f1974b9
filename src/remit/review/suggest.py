"""The smallest profile that covers what some sessions did."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from remit.core.errors import ConfigError
from remit.core.patterns import wildcard
from remit.core.tokens import spec_tokens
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
from remit.profiles.selection import GROUPS
from remit.profiles.writing import to_markdown
from remit.review.activity import Activity, read_activity
from remit.review.compare import secret_contains
from remit.review.project import ReviewedProject
from remit.review.proposals import Proposals
from remit.review.rules import as_written

_OF_LAUNCHED_AGENTS = [
    tool for group in ("read", "shell", "save", "patch") for tool in GROUPS[group]
]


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
    sessions = [await read_activity(app.store, each) for each in dict.fromkeys(session_ids)]
    warnings: list[str] = []
    sources = [await _ran_under(app, each, warnings) for each in {s.reference for s in sessions}]
    found = [each for each in sources if each]
    source = found[0] if len(sources) == 1 and found else None
    if len(sources) > 1:
        warnings.append("The sessions ran under different profiles, so no limit or prompt is kept.")
    delegated = {rule.pattern for rule in source.grant.delegates} if source else set()
    own = [each for session in sessions for each in _with_own_tools(session, delegated)]
    every = [each for session in sessions for each in session.with_descendants()]
    calls = Counter(use.tool for each in own for use in each.uses)
    used = {use.tool for each in every for use in each.uses}
    needed = set(calls)
    if any(each.launched for each in sessions):
        # The record does not show which of its own tools a launched agent used.
        needed |= {t for each in found for t in each.grant.tools if t in _OF_LAUNCHED_AGENTS}
    plain = await app.resolve(Profile("used", tools=sorted(used | needed)))
    tools = {tool.id: tool for tool in (*plain.tools, *(t for each in found for t in each.tools))}
    tools = {tool_id: tool for tool_id, tool in tools.items() if tool_id in used | needed}
    proposals = Proposals(every, tools, (source or plain).grant)
    effects = proposals.effects

    name = name or (f"{source.profile.name}-minimal" if source else "minimal")
    listed = [*(t for t in tools if t in needed), *sorted(needed - tools.keys())]
    fields: dict[str, Any] = {"name": name, "description": "", "tools": listed}
    if source:
        fields |= _kept(source, "exec" in effects, len(every) > len(own))
    fields["description"] = fields["description"] or "The tools that some runs used"
    behavior = fields.pop("behavior", {})
    # A command may have written a cache or git's files, and the record does not list those.
    behavior |= {"read_only": True} if not effects & {"write", "exec"} else {}
    behavior |= {"no_network": True} if not effects & {"network", "exec"} else {}
    _propose(fields, proposals, behavior)
    if "exec" in effects and "write" in fields.get("paths", {}) and proposals.writes():
        warnings.append(
            "`paths.write` may lack folders, such as caches, that the record leaves out."
        )
    tokens = sum(spec_tokens(tools[tool_id].spec) for tool_id in listed if tool_id in tools)
    had = {tool.id: tool for each in found for tool in each.tools}
    before = sum(spec_tokens(tool.spec) for tool in (had or tools).values())
    text = to_markdown(fields | ({"behavior": behavior} if behavior else {}))
    return Suggestion(name, listed, dict(calls), tokens, before, before - tokens, text, warnings)


def _propose(fields: dict[str, Any], proposals: Proposals, behavior: dict[str, bool]) -> None:
    if writes := proposals.writes():
        fields.setdefault("paths", {})["write"] = writes
    if reads := proposals.reads():
        paths = fields.setdefault("paths", {})
        paths["read"] = reads
        # A file's `write` list is readable too, and one that nothing used would add to `read`.
        if "write" not in proposals.effects:
            paths.pop("write", None)
    if not behavior.get("no_network") and (hosts := proposals.hosts()) is not None:
        fields["hosts"] = hosts
    if commands := proposals.commands():
        fields.setdefault("commands", {})["allow"] = commands


async def _ran_under(app: ReviewedProject, reference: str, warnings: list[str]) -> Resolved | None:
    try:
        return await app.resolve(reference)
    except ConfigError as error:
        warnings.append(f"The limits of '{reference}' are not kept. {error}")
        return None


def _with_own_tools(session: Activity, delegated: set[str]) -> Iterator[Activity]:
    """A child needs its parent to hold its tools, unless it is a delegate."""
    yield session
    for child in session.children:
        if delegated.isdisjoint((child.reference, child.reference.partition(":")[2])):
            yield from _with_own_tools(child, delegated)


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
    secrets: dict[str, list[str]] = {}
    for pair in intersection(grant.secrets, secret_contains) if runs_commands else ():
        secrets.setdefault(pair.partition(" ")[0], []).append(pair.partition(" ")[2])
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
            "reveal": allowed(grant.reveal, path_contains) or None,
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
        "rules": [as_written(rule) for rule in grant.rules if not rule.policy] or None,
        "secrets": secrets,
        "pass_env": (runs_commands and allowed(grant.pass_env, wildcard)) or None,
        "delegates": patterns(grant.delegates) if has_delegates else None,
        # The grant is also unconfined where the machine has no sandbox.
        "unconfined": (runs_commands and grant.unconfined and any(profile.inherited("unconfined")))
        or None,
        "model": next(profile.inherited("model"), None) if grant.trusted else None,
        "max_turns": next(profile.inherited("max_turns"), None),
        "max_tokens": (tokens := grant.cap("max_tokens")) and int(tokens.amount),
        "max_cost": (cost := grant.cap("max_cost")) and cost.amount,
    }
    return _without_blanks(fields)


def _without_blanks(fields: dict[str, Any]) -> dict[str, Any]:
    cleaned = {k: _without_blanks(v) if isinstance(v, dict) else v for k, v in fields.items()}
    return {key: value for key, value in cleaned.items() if value is not None and value != {}}
