"""Propose `paths`, `hosts` and `commands` that allow what some sessions did, and little more."""

import copy
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import urlsplit

from remit.core.audit import CUT
from remit.core.errors import Refusal, RemitError
from remit.core.tool import Needs, Tool
from remit.policy.containment import (
    Contains,
    command_contains,
    host_contains,
    is_covered,
    path_contains,
)
from remit.policy.grant import Grant
from remit.policy.limits import Allowlist, Limits
from remit.policy.shell.commands import judge_command
from remit.policy.shell.syntax import Command
from remit.policy.shell.words import has_hole
from remit.policy.shell.wrappers import examine
from remit.review.activity import Activity, Use

# Programs whose second word says what they do.
_WITH_SUBCOMMANDS = (
    *("git", "gh", "npm", "pnpm", "yarn", "npx", "cargo", "go", "uv", "pip", "poetry", "make"),
    *("docker", "kubectl", "helm", "terraform", "aws", "gcloud", "apt", "brew", "systemctl"),
)


class Proposals:
    """Each proposal lies within `grant`, and is `None` where the sessions do not show enough."""

    def __init__(
        self, sessions: Sequence[Activity], tools: Mapping[str, Tool], grant: Grant
    ) -> None:
        uses = [use for session in sessions for use in session.uses]
        self._grant = grant
        found = [_needs(tools.get(use.tool), use) for use in uses]
        self._needs = [needs for needs in found if needs is not None]
        self._records = [r for each in sessions for r in each.records if r.arguments is not None]
        self._launched = any(each.launched for each in sessions)
        self._known = len(self._needs) == len(uses)
        # Such a limit would remove the tool.
        self._escaped = {
            limit.partition(".")[0] for tool in tools.values() for limit in tool.escapes
        }
        self.effects = {effect for tool in tools.values() for effect in tool.effects}
        self.effects |= {effect for needs in self._needs for effect in needs.effects}
        self.effects |= {"write"} if any(needs.writes for needs in self._needs) else set()
        self.effects |= {"exec"} if self._launched else set()
        self.effects |= set() if self._known else {"write", "network"}
        # What programs did is known only if the sandbox watched and the record has it.
        self._watched = all(each.recorded for each in sessions) and not grant.unconfined

    def _can_tell(self, limit: str, hidden_by: set[str]) -> bool:
        unseen = self.effects & hidden_by and not self._watched
        return self._known and limit not in self._escaped and not unseen

    def reads(self) -> list[str] | None:
        """Nothing records what a program reads."""
        paths = [path for needs in self._needs for path in needs.reads]
        if not paths or "exec" in self.effects or not self._can_tell("paths", set()):
            return None
        return self._folders(paths, self._grant.read)

    def writes(self) -> list[str] | None:
        paths = [path for needs in self._needs for path in needs.writes]
        paths += [path for each in self._records for path in each.arguments.get("paths", ())]
        if not paths or not self._can_tell("paths", {"exec"}):
            return None
        lists = self._grant.write + self._grant.read
        # Git's own files are not listed as changes.
        uses_git = self._launched or any(
            re.search(r"\bgit\b", needs.command or "") for needs in self._needs
        )
        if uses_git and os.path.isdir(self._grant.absolute(".git")):
            paths += _first_within([".git"], lists, path_contains)
        return self._folders(paths, lists)

    def _folders(self, paths: Iterable[str], lists: Sequence[Allowlist]) -> list[str] | None:
        """A file stands for its folder, unless that is the whole workspace or outside it."""
        chosen: set[str] = set()
        for path in set(paths):
            if "*" in path or CUT in path or "\0" in path:
                return None
            real = self._grant.real_path(path)
            name = self._grant.relative(real)
            alone = os.path.isdir(real) or name.startswith("/") or "/" not in name
            options = [name] if alone else [os.path.dirname(name), name]
            if name == "." or not (found := _first_within(options, lists, path_contains)):
                return None
            chosen.update(found)
        kept = _widest(chosen, path_contains)
        return [f"./{name}" if name.startswith("~") else name for name in kept]

    def hosts(self) -> list[str] | None:
        if not self._can_tell("hosts", {"exec", "network"}) or self._grant.no_network:
            return None
        reached = {
            (r.arguments["host"], r.arguments["port"])
            for r in self._records
            if r.kind == "connection"
        }
        # A page may have come from a cache, or the host may not have answered.
        for url in (url for needs in self._needs for url in needs.urls):
            try:
                parts = urlsplit(url if "://" in url else f"//{url}")
                port = parts.port or (80 if parts.scheme == "http" else 443)
            except ValueError:
                continue
            reached |= {(parts.hostname, port)} if parts.hostname else set()
        chosen: set[str] = set()
        for host, port in reached:
            if "*" in host:
                return None
            name = f"[{host}]" if ":" in host else host
            chosen.update(_first_within([name, f"{name}:{port}"], self._grant.hosts, host_contains))
        return sorted(chosen)

    def commands(self) -> list[str] | None:
        lines = {needs.command for needs in self._needs if needs.command is not None}
        grant = self._grant
        # Beside a list, `ask: ["*"]` would no longer ask about the commands on it.
        asks_all = any(rule.pattern == "*" for rule in grant.commands_ask)
        if not lines or self._launched or asks_all or not self._can_tell("commands", set()):
            return None
        if any(CUT in line for line in lines):
            return None
        chosen = {
            pattern
            for line in lines
            for command in examine(line).commands
            for pattern in _first_within(_patterns(command), grant.commands_allow, command_contains)
        }
        kept = _widest(chosen, command_contains)
        try:
            for line in lines:
                judge_command(line, Limits(commands_allow=(Allowlist(tuple(kept), ""),)))
        except Refusal:
            return None
        return kept


def _needs(tool: Tool | None, use: Use) -> Needs | None:
    if tool is None or tool.needs is None:
        return Needs() if tool else None
    try:
        if use.arguments is not None:
            return tool.needs(tool.arguments.parse(copy.deepcopy(use.arguments)))
    except RemitError:
        pass
    return Needs() if use.failed else None


def _patterns(command: Command) -> list[str]:
    """The patterns that would allow a command, the one that is most likely meant first."""
    variables, words = [each.partition("=")[0] + "=*" for each in command.variables], command.words
    if not words:
        return [" ".join(variables)]
    if has_hole(words[0]) or "*" in words[0]:
        return []
    has_subcommand = words[0] in _WITH_SUBCOMMANDS and re.fullmatch(
        r"[a-z][\w:-]*", "".join(words[1:2])
    )
    kept = 3 if words[1:2] == ("-m",) else 2 if has_subcommand else 1
    start = words[0] if words[0] in ("<", ">") else shlex.join(words[:kept])
    options = [f"{start} *", shlex.join(words)]
    return [" ".join((*variables, option)) for option in options if not has_hole(option)]


def _first_within(
    options: Iterable[str], lists: Sequence[Allowlist], contains: Contains
) -> list[str]:
    fitting = (o for o in options if all(is_covered(o, each.patterns, contains) for each in lists))
    return [*fitting][:1]


def _widest(patterns: set[str], contains: Contains) -> list[str]:
    kept: list[str] = []
    for pattern in sorted(
        patterns, key=lambda each: (len(each.removesuffix(" *")), "*" not in each)
    ):
        if not is_covered(pattern, kept, contains):
            kept.append(pattern)
    return sorted(kept)
