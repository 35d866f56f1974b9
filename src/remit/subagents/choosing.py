"""Decide which profile a child runs under, and what it is left with below its parent."""

import re

from msgspec.structs import replace

from remit.context.extensions import RequestContext
from remit.core.errors import ConfigError, UnknownProfile, did_you_mean
from remit.core.spawner import Task
from remit.engine.session import user_message
from remit.policy.grant import Grant, Removal
from remit.policy.granting import also_delegating, inherited, remove_tools
from remit.profiles.profile import DynamicProfile, Profile
from remit.profiles.resolved import Resolved
from remit.subagents.opener import Opener
from remit.tools import FAMILIES

ROLES = {
    "general": "default",
    "explore": "explorer",
    "implement": "developer",
    "verify": "verifier",
}
ALIASES = {
    "explore": "explorer",
    "research": "researcher",
    "impl": "developer",
    "dev": "developer",
    "verify": "verifier",
    "check": "verifier",
}
# With more profile files than this, the prompt names only the usual ones.
MAX_FILES_DESCRIBED = 20
Found = Profile | DynamicProfile


def choose_profile(app: Opener, task: Task, parent: Resolved | None) -> Found | None:
    """Check a task, and go by its `profile`, its `role`, then its id as a name or an alias.

    `None` stands for the parent's tools.
    """
    user_message(task.prompt)
    if not re.fullmatch(r"\w[\w .-]{0,63}", task.agent_id) or task.agent_id in ("any", "all"):
        raise ConfigError(
            "agent_id must be up to 64 letters, digits and dashes, and not any or all."
        )
    if task.role is not None and task.role not in ROLES:
        hint = did_you_mean(task.role, ROLES)
        raise ConfigError(f"There is no role '{task.role}'; there are {', '.join(ROLES)}.{hint}")
    if isinstance(task.profile, Profile | DynamicProfile):
        return task.profile
    if task.profile is not None:
        # Only a script may name a file, since naming one trusts it.
        return _named(app, task.profile, parent) if parent else app.library.find(task.profile)
    if task.role:
        return _named(app, ROLES[task.role], parent)
    try:
        return _named(app, task.agent_id, parent)
    except UnknownProfile:
        alias = ALIASES.get(task.agent_id)
        return _named(app, alias, parent) if alias else None


def _named(app: Opener, name: str, parent: Resolved | None) -> Found:
    return app.library.delegate(parent.profile if parent else None, name)


def startable(app: Opener, parent: Resolved, everything: bool) -> dict[str, str]:
    names = [rule.pattern for rule in parent.grant.delegates]
    purposes = {}
    if everything or not names:
        own_files = sum(place.scope != "builtin" for place, _ in app.library.files())
        if everything or 0 < own_files + len(app.library.python) <= MAX_FILES_DESCRIBED:
            # An untrusted file's words stay out of the prompt.
            usable = [each for each in app.library.entries() if each.trusted and not each.error]
            purposes = {e.name: e.description for e in usable if everything or e.scope != "builtin"}
        if not everything:
            # Looked up again below, which leaves out those that this agent may not start.
            names, purposes = list(purposes), {}
        names += ["explorer", "researcher", "developer", "verifier"]
    for name in names:
        try:
            purposes[name] = _named(app, name, parent).description
        except ConfigError:
            continue
    return purposes


async def resolve_child(
    app: Opener, found: Found | None, request: RequestContext, parent: Resolved | None
) -> Resolved:
    if parent is None:
        return await app.resolve(found or "default", request)
    if found is None:
        resolved = _inherit(parent)
    else:
        # Another profile may carry a delegate's name, as `builtin:developer` can.
        named = (r for r in parent.grant.delegates if _named(app, r.pattern, parent) is found)
        above = parent.with_grant(
            also_delegating(parent.grant, found.name, (r.source for r in named))
        )
        resolved = await app.resolve(found, request, above)
    if (depth := resolved.grant.depth) < app.settings.subagents.max_depth:
        return resolved
    removal = Removal(f"would go deeper than {depth} levels", "subagents.max_depth", "the config")
    spawning = dict.fromkeys(FAMILIES["subagents"], removal)
    return resolved.with_grant(remove_tools(resolved.grant, spawning))


def _inherit(parent: Resolved) -> Resolved:
    """The parent's tools and limits, without the role that its prompt gives it."""
    above = parent.profile
    profile = Profile(
        above.name,
        above.description,
        tools=list(parent.grant.tools),
        delegates=[each for ancestor in above.lineage() for each in ancestor.own_delegates],
        origin=above.origin,
        **parent.run_defaults,
    )
    return replace(parent, profile=profile, warnings=[]).with_grant(inherited(parent.grant))


def describe_withheld(grant: Grant, parent: Grant) -> list[str]:
    by_rule: dict[str, list[str]] = {}
    for tool_id, removal in grant.removed.items():
        if removal.rule == "delegates":
            removal = parent.removed.get(tool_id, removal)
        rule = "not among your own tools" if removal.rule == "delegates" else removal.rule
        by_rule.setdefault(rule, []).append(tool_id.removeprefix("tool::"))
    return [
        f"Withheld ({rule}): {', '.join(names[:30])}{', and more' if len(names) > 30 else ''}."
        for rule, names in by_rule.items()
    ]
