"""The `Grant`: all that one agent may do, resolved once. It is immutable and goes into JSON."""

import os
from collections.abc import Callable

from msgspec import Struct, field

from remit.core.errors import Refusal, ToolError
from remit.core.patterns import covers, host_matches, wildcard
from remit.policy.limits import BUILT_IN, WORKSPACE_ONLY, Allowlist, CallRule, Cap, Limits, Rule
from remit.policy.paths import fold, split
from remit.policy.protected import is_protected

# Among the used tools, it stands for results that could have come from any tool.
ANY_TOOL = "*"


class Removal(Struct, frozen=True):
    """Why a tool is not in a grant."""

    reason: str
    rule: str
    source: str


class Grant(Limits, frozen=True, kw_only=True):
    """An agent's limits, with its tools and its workspace. `granting` makes and narrows one."""

    profile: str
    source: str = ""
    # False if the profile, or one that it extends, is a project file that is not trusted.
    trusted: bool = True
    # Absolute, with no symlinks.
    workspace: str
    # Granted tool ids in catalogue order, each with the pattern that granted it.
    tools: dict[str, Rule] = field(default_factory=dict)
    # Tools that the profile lists but cannot have.
    removed: dict[str, Removal] = field(default_factory=dict)

    # Where limits say nothing, a grant has these defaults.
    read: tuple[Allowlist, ...] = (WORKSPACE_ONLY,)
    write: tuple[Allowlist, ...] = (WORKSPACE_ONLY,)
    unconfined: str = ""
    private_hosts: tuple[Allowlist, ...] = ()
    reveal: tuple[Allowlist, ...] = ()
    secrets: tuple[Allowlist, ...] = ()
    pass_env: tuple[Allowlist, ...] = ()

    # By tool id, those of `rules` that name the tool. Their `after` holds the ids that it names.
    rules_by_tool: dict[str, tuple[CallRule, ...]] = field(default_factory=dict)
    # The tools that had given a result to the agent that scheduled this one, for `after`.
    used: tuple[str, ...] = ()

    delegates: tuple[Rule, ...] = ()
    # 0 for the main agent, 1 for its children, and so on.
    depth: int = 0
    # For an isolated child: its workspace is a copy, in which commands may write even under
    # `read_only`, and `origin` is the real one, which they may only read.
    throwaway: bool = False
    origin: str = ""

    @property
    def project(self) -> str:
        """The real workspace, also for a child that works in a copy."""
        return self.origin or self.workspace

    @property
    def runs_unconfined(self) -> bool:
        return bool(self.unconfined) and not self.sandbox_rules

    def real_path(self, path: str | os.PathLike[str]) -> str:
        """Resolve a path as a tool was given it, symlinks included."""
        if "\0" in os.fspath(path):
            raise ToolError("A path cannot hold a NUL character.")
        return os.path.realpath(os.path.join(self.workspace, os.path.expanduser(path)))

    def hides(self, real_path: str) -> bool:
        return self._forbidding(self.hide, real_path) is not None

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
            why = "configures agents or git" if is_protected(name) else "is protected"
            raise Refusal(f"{name} {why}", "protected files", source)

    def protected_by(self, real_path: str) -> str:
        """Return the source of the rule that protects a path, or nothing."""
        # A workspace may itself lie in such a folder, as other agents' worktrees do.
        if is_protected(self.relative(real_path)):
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

    def may_open_private(self, host: str, port: int) -> bool:
        """Tell whether the policy lets an approval or a setting open a private host."""
        lists = self.only_private_hosts
        return not lists or _permits(lists, lambda pattern: host_matches(pattern, host, port))

    def allows_private(self, host: str, port: int) -> bool:
        return _permits(self.private_hosts, lambda pattern: host_matches(pattern, host, port))

    def reveals(self, real_path: str) -> bool:
        return _permits(self.reveal, lambda p: self._covers(p, real_path, self.workspace))

    def passes_env(self, name: str) -> bool:
        return _permits(self.pass_env, lambda pattern: wildcard(pattern, name))

    def policy_passes_env(self, name: str) -> bool:
        """Tell whether the policy lets a setting give commands a variable."""
        lists = tuple(each for policy in self.policies for each in policy.pass_env or ())
        return not lists or _permits(lists, lambda pattern: wildcard(pattern, name))

    def policy_reads(self, real_path: str) -> bool:
        """Tell whether the policy lets a setting show commands a folder."""
        lists = tuple(each for policy in self.policies for each in policy.read)
        return not lists or _permits(lists, lambda p: self._covers(p, real_path, self.workspace))

    @property
    def secret_names(self) -> list[str]:
        """The variables for which programs get a placeholder."""
        names = [[p.partition(" ")[0] for p in each.patterns] for each in self.secrets]
        return [n for n in dict.fromkeys(names[0]) if all(n in o for o in names)] if names else []

    def may_send(self, secret: str, host: str, port: int) -> bool:
        def fits(pattern: str) -> bool:
            name, _, hosts = pattern.partition(" ")
            return name == secret and host_matches(hosts, host, port)

        return _permits(self.secrets, fits)

    def cap(self, rule: str) -> Cap | None:
        """The tightest cap of one kind."""
        return min((c for c in self.caps if c.rule == rule), key=lambda c: c.amount, default=None)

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
        return covers(split(pattern), split(path))


def _permits(lists: tuple[Allowlist, ...], fits: Callable[[str], bool]) -> bool:
    """A permission needs at least one list, and a fitting pattern in each."""
    return bool(lists) and all(any(map(fits, each.patterns)) for each in lists)


def passes(check: Callable[[str], None], path: str) -> bool:
    """Tell whether `check_read` or `check_write` lets a path through."""
    try:
        check(path)
    except Refusal:
        return False
    return True
