"""The `Grant`: all that one agent may do, resolved once. It is immutable and goes into JSON."""

import unicodedata
from collections.abc import Callable

from msgspec import Struct

from remit.core.errors import Refusal
from remit.core.patterns import covers, host_matches

# These hold an agent's limits, or code that later runs outside any sandbox.
PROTECTED = (
    "**/.remit",
    "**/.agents",
    "**/.claude",
    "**/.codex",
    "**/.cursor",
    "**/.gemini",
    "**/.gptme",
    "**/.opencode",
    "**/.github/agents",
    "**/.mcp.json",
    "**/.vscode/mcp.json",
    "**/.gitconfig",
    "**/.git/**/hooks",
    "**/.git/**/config",
    "**/.git/**/config.worktree",
    "**/.git/**/commondir",
)
# Each has a plain name after its `**`, which rules out most paths at once.
_PROTECTED = [pattern.split("/") for pattern in PROTECTED]
BUILT_IN = "built into Remit"


class Rule(Struct, frozen=True):
    """One pattern, and where it was written (`reviewer.md:5`)."""

    pattern: str
    source: str


class Allowlist(Struct, frozen=True):
    """One profile's list. A grant holds several, and every one must allow a thing."""

    patterns: tuple[str, ...]
    source: str
    # For commands: what the list does not name needs approval, in place of being refused.
    asks: bool = False


class Removal(Struct, frozen=True):
    """Why a tool is not in a grant."""

    reason: str
    rule: str
    source: str


class Grant(Struct, frozen=True, kw_only=True):
    """Path patterns are absolute, or relative to `workspace`; see `patterns.covers`."""

    profile: str
    source: str = ""
    # False if the profile, or one that it extends, is a project file that is not trusted.
    trusted: bool = True
    # Absolute, with no symlinks.
    workspace: str
    # Granted tool ids in catalogue order, each with the pattern that granted it.
    tools: dict[str, Rule] = {}
    # Tools that the profile lists but cannot have.
    removed: dict[str, Removal] = {}
    deny: tuple[Rule, ...] = ()

    # Each holds where it was written, and is empty when the rule is off.
    read_only: str = ""
    no_network: str = ""
    confirm_writes: str = ""
    unconfined: str = ""

    read: tuple[Allowlist, ...] = (Allowlist((".",), BUILT_IN),)
    # A path is writable only if it is readable too.
    write: tuple[Allowlist, ...] = (Allowlist((".",), BUILT_IN),)
    hide: tuple[Rule, ...] = ()
    # Readable but never writable, on top of `PROTECTED`.
    protect: tuple[Rule, ...] = ()
    # Where a profile set `paths`; empty when only the defaults apply.
    paths_limited: str = ""

    # No allowlist means any host.
    hosts: tuple[Allowlist, ...] = ()
    # No allowlist means none.
    private_hosts: tuple[Allowlist, ...] = ()

    # No allowlist means any command.
    commands_allow: tuple[Allowlist, ...] = ()
    commands_ask: tuple[Rule, ...] = ()
    commands_deny: tuple[Rule, ...] = ()

    delegates: tuple[Rule, ...] = ()
    # 0 for the main agent, 1 for its children, and so on.
    depth: int = 0
    # For an isolated child: its workspace is a copy, in which commands may write even under
    # `read_only`, and `origin` is the real one, which they may only read.
    throwaway: bool = False
    origin: str = ""
    # Other users' folders, which no link from the workspace to a virtual environment or a
    # repository may open.
    apart: tuple[str, ...] = ()

    @property
    def project(self) -> str:
        """The real workspace, also for a child that works in a copy."""
        return self.origin or self.workspace

    @property
    def commands_limited(self) -> str:
        """Where a profile set `commands`; empty when none did."""
        rules = self.commands_allow or self.commands_deny or self.commands_ask
        return rules[0].source if rules else ""

    def absolute(self, pattern: str) -> str:
        if pattern == ".":
            return self.workspace
        return pattern if pattern.startswith("/") else f"{self.workspace.rstrip('/')}/{pattern}"

    def check_read(self, real_path: str) -> None:
        """Raise `Refusal` unless the path, absolute and free of symlinks, may be read."""
        if rule := self._forbidding(self.hide, real_path):
            raise Refusal(f"{self.relative(real_path)} is hidden", "paths.hide", rule.source)
        self._check_within(self.read, real_path, "read")

    def check_write(self, real_path: str) -> None:
        """Raise `Refusal` unless the path, absolute and free of symlinks, may be changed."""
        name = self.relative(real_path)
        if self.read_only:
            raise Refusal(f"{name} cannot be changed", "read_only", self.read_only)
        self._check_within(self.write, real_path, "write")
        self.check_read(real_path)
        if source := self.protected_by(real_path):
            why = "configures agents or git" if source == BUILT_IN else "is protected"
            raise Refusal(f"{name} {why}", "protected files", source)

    def protected_by(self, real_path: str) -> str:
        """Return the source of the rule that protects a path, or nothing."""
        # A workspace may itself lie in such a folder, as other agents' worktrees do.
        names = _split(fold(self.relative(real_path)))
        # A `.git` file points git at another folder's hooks and config.
        if names[-1:] == [".git"] or any(p[1] in names and covers(p, names) for p in _PROTECTED):
            return BUILT_IN
        rule = self._forbidding(self.protect, real_path)
        return (rule.source or "the profile") if rule else ""

    def check_host(self, host: str, port: int) -> None:
        """Raise `Refusal` unless `no_network` and `hosts` let a connection through."""
        if self.no_network:
            raise Refusal(f"{host} cannot be reached", "no_network", self.no_network)
        for allowed in self.hosts:
            if not any(host_matches(pattern, host, port) for pattern in allowed.patterns):
                listed = ", ".join(allowed.patterns) or "none"
                raise Refusal(f"{host} is not an allowed host ({listed})", "hosts", allowed.source)

    def allows_private(self, host: str, port: int) -> bool:
        return bool(self.private_hosts) and all(
            any(host_matches(pattern, host, port) for pattern in allowed.patterns)
            for allowed in self.private_hosts
        )

    def relative(self, real_path: str) -> str:
        """Shorten a path in the workspace; leave any other as it is."""
        if real_path == self.workspace:
            return "."
        return real_path.removeprefix(self.workspace.rstrip("/") + "/")

    def _forbidding(self, rules: tuple[Rule, ...], real_path: str) -> Rule | None:
        path, workspace = fold(real_path), fold(self.workspace)
        found = (rule for rule in rules if self._covers(fold(rule.pattern), path, workspace))
        return next(found, None)

    def _check_within(self, lists: tuple[Allowlist, ...], real_path: str, access: str) -> None:
        for allowed in lists:
            if not any(self._covers(p, real_path, self.workspace) for p in allowed.patterns):
                listed = ", ".join("the workspace" if p == "." else p for p in allowed.patterns)
                reason = f"{self.relative(real_path)} is outside the paths it may {access}"
                raise Refusal(f"{reason}: {listed or 'none'}", f"paths.{access}", allowed.source)

    @staticmethod
    def _covers(pattern: str, path: str, workspace: str) -> bool:
        if not pattern.startswith("/"):
            # The workspace's own name is literal, even if it holds a `*`.
            root = workspace.rstrip("/") + "/"
            if not (path + "/").startswith(root):
                return False
            path = path[len(root) :]
        elif "*" not in pattern:
            return (path + "/").startswith(pattern.rstrip("/") + "/")
        return covers(_split(pattern), _split(path))


def passes(check: Callable[[str], None], path: str) -> bool:
    """Tell whether `check_read` or `check_write` lets a path through."""
    try:
        check(path)
    except Refusal:
        return False
    return True


def _split(path: str) -> list[str]:
    return [name for name in path.split("/") if name not in ("", ".")]


def fold(path: str) -> str:
    """Some file systems ignore case and Unicode form, so what forbids must ignore them too."""
    return path.lower() if path.isascii() else unicodedata.normalize("NFC", path).casefold()
