"""Which tools a profile's patterns name."""

from collections.abc import Iterable, Mapping

from remit.core.patterns import wildcard
from remit.core.tool import Tool, wire_name
from remit.policy.limits import CallRule, Rule
from remit.profiles.profile import Profile
from remit.profiles.tool_names import CLAUDE
from remit.profiles.typos import one_slip_apart

GROUPS: dict[str, tuple[str, ...]] = {
    "read": ("tool::file_read", "tool::file_list", "tool::file_glob", "tool::file_search"),
    "shell": ("tool::shell_exec",),
    "ipython": ("tool::python_exec",),
    "browser": ("tool::web_*", "tool::http_request", "tool::browser_*"),
    "screenshot": ("tool::screenshot",),
    "vision": ("tool::image_view",),
    "chats": ("tool::chats_*",),
    "computer": ("tool::computer",),
    "subagent": ("tool::agent_*",),
    "save": ("tool::file_write",),
    "patch": ("tool::file_edit", "tool::apply_patch"),
}
# From each tool's id to its wire name.
Names = Mapping[str, str]


def allow_rules(profile: Profile) -> list[Rule]:
    """The patterns that grant tools, the parents' first."""
    bundled = [
        Rule(item.id if isinstance(item, Tool) else item, f"the {bundle.name} capability")
        for bundle in profile.capabilities
        for item in bundle.tools
    ]
    if profile.tools == ():
        return bundled
    if profile.tools is None and not profile.extends and not profile.capabilities:
        return [Rule("*", profile.source, implicit=True)]
    inherited = [rule for parent in profile.parents for rule in allow_rules(parent)]
    return inherited + rules_of(profile, "tools", profile.tools or ()) + bundled


def rules_of(profile: Profile, key: str, patterns: Iterable[str]) -> list[Rule]:
    return [Rule(pattern, profile.origin.where(key, pattern)) for pattern in patterns]


def select(pattern: str, names: Names) -> list[str]:
    """Return the ids that one id, wire name, pattern or group stands for."""
    # An MCP server may name a tool `*`, and `deny: [mcp::SERVER::*]` must still match the rest.
    if pattern in names and "*" not in pattern:
        return [pattern]
    if group := GROUPS.get(pattern.lower()):
        return [tool_id for member in group for tool_id in select(member, names)]
    if "::" in pattern:
        found = [tool_id for tool_id in names if wildcard(pattern, tool_id)]
    else:
        found = [tool_id for tool_id, name in names.items() if wildcard(pattern, name)]
    if not found and pattern != pattern.lower():
        return select(pattern.lower(), names)
    # People bring Claude Code's names along, and `deny: [Bash]` must not be a dead letter.
    return found or [tool_id for tool_id in CLAUDE.get(pattern, ()) if tool_id in names]


def select_denied(pattern: str, names: Names) -> list[str]:
    """As `select`, but a tool that was renamed to avoid a clash answers to its plain name too."""
    if "::" in pattern:
        return select(pattern, names)
    if pattern.startswith("mcp__"):
        # Claude Code's spelling of one tool, or of a whole server.
        own = pattern.replace("__", "::", 2)
        return select(own, names) + select(f"{own}::*", names)
    return select(pattern, names) + select(pattern, {each: wire_name(each) for each in names})


def exempt_tools(rule: CallRule, names: Names) -> set[str]:
    """These patterns lift a limit, so they are matched as those that grant are."""
    return {tool_id for pattern in rule.exempt for tool_id in select(pattern, names)}


def nearest(pattern: str, names: Names, cutoff: float = 0.6) -> str | None:
    """Return the pattern that a dead one most probably meant."""
    from difflib import get_close_matches

    if slips := [tool_id for tool_id in names if one_slip_apart(pattern, tool_id)]:
        return slips[0]
    if pattern.startswith("mcp::"):
        # Its server may only be absent, so a built-in tool with a like name is not what it meant.
        # The shared prefix would make any two of a server's tools look alike.
        typed = pattern[:200].rpartition("::")[2]
        alike = [
            each
            for each in _same_server(pattern, names)
            if each.endswith("::*") or get_close_matches(typed, each.split("::")[-1:], 1, cutoff)
        ]
        return next(iter(get_close_matches(pattern[:200], alike, 1)), None)
    namespace, _, bare = pattern[:200].lower().rpartition("::")
    known = {name: tool_id if namespace else name for tool_id, name in names.items()}
    known |= {tool_id.rpartition("::")[2]: tool_id for tool_id in names if namespace}
    if bare.endswith("*"):
        known = {
            f"{name.partition('_')[0]}_*": f"{full.rpartition('_')[0]}_*"
            for name, full in known.items()
            if name.count("_") == 1
        } | {"memory::*": "memory::*"}
        bare = pattern.lower() if bare == "*" else bare
    else:
        known |= {group: group for group in GROUPS}
    close = get_close_matches(bare, known, 1, cutoff)
    return known[close[0]] if close else None


def suggestion(pattern: str, names: Names) -> str:
    return f" Did you mean `{meant}`?" if (meant := nearest(pattern, names)) else ""


def _same_server(pattern: str, names: Names) -> list[str]:
    """The tools of the servers whose name is the pattern's, give or take a slip."""
    typed = pattern.split("::")[1]
    parts = [tool_id.split("::") for tool_id in names if tool_id.startswith("mcp::")]
    whole = pattern.count("::") == 1 or pattern.endswith("::*")
    return [
        f"mcp::{part[1]}::*" if whole else "::".join(part)
        for part in parts
        if one_slip_apart(typed, part[1])
    ]


def could_name_server(pattern: str, server: str) -> bool:
    """Tell, without listing its tools, whether a pattern could match one of an MCP server's."""
    if pattern.lower() in GROUPS:
        return False
    start, star, _ = pattern.lower().partition("*")
    prefixes = (f"mcp::{server}::".lower(), wire_name(f"mcp::{server}::x")[: len(server) + 1])
    return any(
        start.startswith(prefix.lower()) or (bool(star) and prefix.lower().startswith(start))
        for prefix in prefixes
    )
