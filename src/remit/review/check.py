"""Find errors, dead patterns and risky combinations in profiles."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct

from remit.core.errors import ConfigError
from remit.core.tool import Tool
from remit.policy.limits import CallRule
from remit.profiles.document import SUFFIXES
from remit.profiles.files import read_config_file
from remit.profiles.library import AGENT_KEY
from remit.profiles.places import TESTS_SUFFIXES, Place
from remit.profiles.profile import Profile
from remit.profiles.resolved import Resolved
from remit.profiles.selection import rules_of, select, suggestion
from remit.review.dry_run import DryRun
from remit.review.expectations import read_expectations
from remit.review.rules import RuleSet

_REVIEWER = re.compile(r"review|audit|critic(?!al)|verifier|inspector|read.?only", re.I)
_RUNS_ANYTHING = ("tool::shell_exec", "tool::python_exec", "tool::code_test")
_READS_FILES = ("tool::file_read", "tool::file_search", *_RUNS_ANYTHING)
_READERS = ("tool::file_read", "tool::file_search")
_WRITERS = ("tool::file_write", "tool::file_edit", "tool::apply_patch", "tool::file_move")
# How a file in a folder shows that it is meant as an agent's.
_AGENT_FILE = {
    ".md": re.compile(rb"\A(\xef\xbb\xbf)?\s*---\s*$.*?^(name|description|tools) *:", re.S | re.M),
    ".toml": re.compile(rb"^(\[agent\]|(developer_instructions|system_prompt|tools) *=)", re.M),
    ".yaml": AGENT_KEY,
}


class Finding(Struct, frozen=True):
    level: Literal["error", "warning"]
    # Starts with the file and line.
    message: str


class Checked(Struct, frozen=True):
    source: str
    findings: list[Finding]


def check(dry_run: DryRun, targets: Sequence[str]) -> list[Checked]:
    """A target is a file, a folder or a name. With none, check the project's and the user's."""
    if not targets:
        files = [
            (place, path) for place, path in dry_run.library.files() if place.scope != "builtin"
        ]
        return [_check_one(dry_run, str(path), place) for place, path in files]
    references = [each for target in targets for each in _expand(target)]
    return [_check_one(dry_run, each, None) for each in dict.fromkeys(references)]


def _expand(target: str) -> list[str]:
    if not os.path.isdir(target):
        return [target]
    place = Place("path", Path(os.path.abspath(target)), suffixes=SUFFIXES, nested=True)
    listing = place.listing()
    # The walk leaves out dot-folders, which is where most products keep their agents.
    for name in (
        ".remit/profiles",
        ".claude/agents",
        ".github/agents",
        ".opencode",
        ".codex/agents",
    ):
        listing += Place("path", place.folder / name, nested=True).listing()
    found = [path for path in place.profiles_among(listing) if _is_agent_file(Path(path))]
    if not found:
        raise ConfigError(f"{target} holds no profile or agent file.")
    return found


def _is_agent_file(path: Path) -> bool:
    if path.name == "SKILL.md" or "node_modules" in path.parts:
        return False
    if path.parent.name in ("profiles", "agents", "agent"):
        return True
    try:
        content = read_config_file(path)
    except ConfigError:
        return False
    return bool(_AGENT_FILE[path.suffix.lower().replace(".yml", ".yaml")].search(content[:20_000]))


def _check_one(dry_run: DryRun, reference: str, place: Place | None) -> Checked:
    try:
        if reference.lower().endswith(TESTS_SUFFIXES):
            read_expectations(Path(reference))
            return Checked(reference, [])
        library = dry_run.library
        found = library.load(place, Path(reference)) if place else dry_run.find(reference)
        resolved = dry_run.resolve(library.link(found))
        findings = [Finding("warning", warning) for warning in resolved.warnings]
        findings += _idle_rules(dry_run, resolved)
        findings += (Finding("warning", risk) for risk in _risks(dry_run, resolved))
        findings += (Finding("warning", way) for way in _ways_round(dry_run, resolved))
    except ConfigError as error:
        return Checked(reference, [Finding("error", str(error))])
    return Checked(found.source, findings)


def _idle_rules(dry_run: DryRun, resolved: Resolved) -> Iterator[Finding]:
    profile, grant = resolved.profile, resolved.grant
    names = dry_run.catalogue(profile).names
    for rule in rules_of(profile, "pin", profile.pin):
        if not select(rule.pattern, names):
            hint = suggestion(rule.pattern, names)
            yield Finding("warning", f"{rule.source}: `{rule.pattern}` pins no tool.{hint}")
    for rule in grant.delegates:
        try:
            if rule.pattern not in dry_run.library.python:
                dry_run.delegate(profile, rule.pattern)
        except ConfigError as error:
            yield Finding("error", f"{rule.source}: cannot delegate to '{rule.pattern}'. {error}")
    if grant.delegates and "tool::agent_spawn" not in grant.tools:
        problem = "`delegates` does nothing without the `subagent` tools"
        yield Finding("warning", f"{grant.delegates[0].source}: {problem}.")
    for tool_id, removal in grant.removed.items():
        if tool_id in (profile.tools or ()) and removal.rule != "deny" and _is_remits(profile):
            where = profile.origin.where("tools", tool_id)
            why = f"it {removal.reason} (rule `{removal.rule}`, {removal.source})"
            yield Finding("warning", f"{where}: `{tool_id}` is listed but left out: {why}.")


def _is_remits(profile: Profile) -> bool:
    """Another product's list was spelt out by Remit, and not by its author."""
    return profile.origin.dialect == "remit"


def _risks(dry_run: DryRun, resolved: Resolved) -> Iterator[str]:
    profile, grant = resolved.profile, resolved.grant
    children = [child for _, child in dry_run.delegated(resolved) if isinstance(child, Resolved)]
    tools = {tool.id: tool for each in (resolved, *children) for tool in each.tools}
    where = profile.origin.where("tools")

    can_write = not grant.read_only and all(each.patterns for each in grant.write)
    writers = [tool_id for tool_id, tool in tools.items() if _changes_files(tool)]
    if _REVIEWER.search(profile.name) and can_write and writers:
        yield (
            f"{where}: '{profile.name}' is named as a reviewer, but can write through "
            f"{_some(writers)}. Set `behavior: {{read_only: true}}`."
        )

    private = [tool_id for tool_id in tools if tool_id in _READS_FILES or "::chats_" in tool_id]
    inlets = [tool_id for tool_id, tool in tools.items() if "network" in tool.effects]
    # A search's words go to the search engine, and not to a host that a page can choose.
    outlets = [t for t in tools if t in (*inlets, *_RUNS_ANYTHING) and t != "tool::web_search"]
    fenced = any("*" not in each.patterns for each in grant.hosts)
    rules = RuleSet(grant.rules, dry_run.catalogue(profile).names)
    outlets = [
        outlet
        for outlet in outlets
        if not all(_is_guarded(rules, outlet, inlet) for inlet in inlets)
    ]
    if private and inlets and outlets and not fenced and not grant.no_network:
        yield (
            f"{where}: private files ({_some(private)}), untrusted input ({_some(inlets)}) and a "
            f"way out ({_some(outlets)}) are in one profile, so a web page could have it leak "
            "files. Set `hosts` or `no_network`, split the profile, or add to `rules`: "
            f"{{ask: [{_all(outlets)}], after: [{_all(inlets)}]}}"
        )
    for allowed in grant.write if not grant.read_only else ():
        wide = [p for p in allowed.patterns if p in ("/", os.path.expanduser("~"))]
        if wide and not allowed.implicit and writers:
            yield f"{allowed.source}: it may write all of {wide[0]}, start-up files included."


def _is_guarded(rules: RuleSet, outlet: str, inlet: str) -> bool:
    """A rule with `when` stops only the calls that its author thought of."""
    return any(
        not rule.when and (not rule.after or inlet in rules.named(rule.after))
        for rule in rules.binding(outlet)
    )


def _ways_round(dry_run: DryRun, resolved: Resolved) -> Iterator[str]:
    """A rule judges one tool's arguments, and other tools reach the same files."""
    grant = resolved.grant
    rules = RuleSet(grant.rules, dry_run.catalogue(resolved.profile).names)
    children = [child for _, child in dry_run.delegated(resolved) if isinstance(child, Resolved)]
    tools = {tool.id: tool for each in (resolved, *children) for tool in each.tools}
    # The policy's rules are not this file's to mend.
    for rule in (rule for rule in grant.rules if not rule.policy):
        bound = [tools[each] for each in rules.named(rule.tools) if each in tools]
        on_files = [tool for tool in bound if tool.id.startswith(("tool::file_", "tool::apply_"))]
        writes = any("write" in tool.effects for tool in on_files)
        alike = [
            t for kind in (_READERS, _WRITERS) for t in kind if any(b.id in kind for b in bound)
        ]
        others = [t for t in (*_RUNS_ANYTHING, *alike) if t in tools and not _binds(rules, rule, t)]
        if on_files and others:
            instead = (
                "`paths.write` or `paths.protect`" if writes else "`paths.read` or `paths.hide`"
            )
            who = (
                "a shell command or another tool" if others[0] in _RUNS_ANYTHING else "another tool"
            )
            yield (
                f"{rule.source}: {who} could go round this rule: {_some(others)} can reach the "
                f"same files. {instead} binds every tool and program."
            )
        if "command" in dict(rule.when + rule.unless) and any(
            t.id == _RUNS_ANYTHING[0] for t in bound
        ):
            yield (
                f"{rule.source}: this rule tests a command line as plain text, so `a; b` could go "
                "round it. `commands` judges each command in the line."
            )


def _binds(rules: RuleSet, rule: CallRule, tool_id: str) -> bool:
    """A person who is asked about every call can stop it too."""
    always_asks = (not (r.when or r.unless or r.after) for r in rules.binding(tool_id))
    is_named = tool_id in rules.named(rule.tools)
    return any(always_asks) or (rules.binds if is_named else rules.covers)(rule, tool_id)


def _all(tool_ids: list[str]) -> str:
    return ", ".join(f'"{t}"' if not t.startswith("tool::") else t[6:] for t in tool_ids)


def _changes_files(tool: Tool) -> bool:
    writes = "write" in tool.effects and not tool.id.startswith("memory::")
    return writes or tool.id in _RUNS_ANYTHING


def _some(tool_ids: list[str]) -> str:
    names = [tool_id.removeprefix("tool::") for tool_id in tool_ids]
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
