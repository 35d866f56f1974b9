"""From a grant to the paths that a command may read and write. Every back end starts here."""

import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from remit.core.errors import Refusal
from remit.core.settings import SandboxSettings
from remit.policy.grant import Grant
from remit.policy.granting import if_it_could_write, in_origin
from remit.policy.limits import Allowlist
from remit.policy.protected import AGENT_FILES, IN_GIT_FOLDER, protected_in_home
from remit.sandbox import toolchains
from remit.sandbox.finder import Finder
from remit.sandbox.git.folders import commit_folders, enclosing_top, git_folders
from remit.sandbox.paths import follow, forbidden, inside_any, outermost, within
from remit.sandbox.scratch import in_scratch

if TYPE_CHECKING:
    from remit.sandbox.git.enclosing import Enclosing

TEMPORARY = ("/tmp", "/var/tmp")


class Layout(Struct, frozen=True, kw_only=True):
    """Real paths, all of which exist."""

    system: list[str]
    toolchains: list[str]
    # By the variable that points a package manager at each.
    caches: dict[str, str]
    # What the grant lets commands read, and of that what they may write.
    readable: list[str]
    writable: list[str]
    # Readable, and under `read_only` worth a layer that takes writes and throws them away.
    discardable: list[str]
    # Exceptions within all of the above.
    hidden: list[str]
    protected: list[str]
    # The symbolic links on the way to these paths, with their targets.
    links: dict[str, str]
    venv: str
    # Among the writable: the caches that last between sessions.
    lasting: list[str] = []
    # Among the toolchains: the repository that the workspace is only a folder of.
    enclosing: str = ""

    @property
    def visible(self) -> list[str]:
        return [*self.system, *self.toolchains, *self.caches.values(), *self.readable]

    def holders(self, more: Iterable[str] = ()) -> list[str]:
        """Return the writable folders above hidden and protected paths, and `more`.

        Renaming one would carry those paths away from their rule, so they must stay put.
        """
        found = set()
        for path in (*self.hidden, *self.protected, *more):
            while path != "/" and inside_any(path := os.path.dirname(path), self.writable):
                found.add(path)
        return sorted(found)


class Planner:
    """Makes one session's layouts. Files come and go, so each program gets a fresh one.

    `memory` is where searches of large trees are remembered between sessions.
    """

    def __init__(self, grant: Grant, settings: SandboxSettings, memory: Path | None = None) -> None:
        self._grant = grant
        self._memory = memory
        self._workspaces = [grant.workspace, *filter(None, [grant.origin])]
        self._private = [os.path.realpath(os.path.expanduser("~")), "/tmp", *self._workspaces]
        self._finders: dict[tuple[tuple[str, ...], bool], Finder] = {}
        self._links: dict[str, str] = {}
        self._lasting: list[str] = []
        mac = toolchains.MAC_SYSTEM if sys.platform == "darwin" else ()
        self._system = self._beside_workspaces(
            outermost(follow(self._links, (*toolchains.SYSTEM, *mac)))
        )
        caches = toolchains.installed(toolchains.CACHES)
        self._caches = {name: real for name in caches for real in self._outside([caches[name]])}
        self._toolchains = self._beside_workspaces(follow(self._links, toolchains.EXTRAS))
        self._toolchains += self._outside(toolchains.installed(toolchains.MANAGERS).values())
        known = [*self._system, *self._toolchains, *self._links, *self._caches.values()]
        self._toolchains += self._outside(toolchains.toolchains(self._workspaces, known))
        named = map(os.path.expanduser, settings.read)
        allowed = [path for path in named if grant.policy_reads(os.path.realpath(path))]
        self._toolchains += follow(self._links, allowed)
        cargo = self._caches.get("CARGO_HOME", os.path.expanduser("~/.cargo"))
        self._secrets = [
            *(path for path in toolchains.SYSTEM_SECRETS if os.access(path, os.R_OK)),
            *(f"{cargo}/credentials{suffix}" for suffix in ("", ".toml")),
            *(rule.pattern for rule in grant.hide if _is_literal(rule.pattern)),
        ]
        self._secrets = [path for path in self._secrets if not within(path, "/proc")]

    def layout(self) -> Layout:
        grant = self._grant
        venv = toolchains.find_venv(self._workspaces)
        needed = self._toolchains + self._linked(toolchains.venv_needs(venv) if venv else ())
        own = self._granted(grant, grant.read, grant.check_read)
        readable = list(own)
        if grant.origin:
            parent = in_origin(grant)
            readable += self._granted(parent, grant.read, parent.check_read)
        if not grant.paths_limited:
            for workspace in self._workspaces:
                needed += self._linked(git_folders(workspace))
        top = self.enclosing.top if self.enclosing else ""
        needed += filter(None, [top])
        writable = self._writable()
        if grant.workspace in writable and not (grant.paths_limited or grant.throwaway):
            writable += self._for_commits(writable)
        caches = {name: at for name, at in self._caches.items() if not inside_any(at, readable)}
        shown = [*self._system, *caches.values(), *readable]
        needed = outermost(path for path in needed if not _is_shown(path, shown))
        hidden = self.hidden(outermost(shown + needed))
        # What lies in a hidden folder is hidden, so it is not shown in the first place.
        needed = [path for path in needed if not inside_any(path, hidden)]
        caches = {name: path for name, path in caches.items() if not inside_any(path, hidden)}
        readable = [path for path in outermost(readable) if not inside_any(path, hidden)]
        guarded = self._guarded(writable)
        protected = [path for path in guarded if not inside_any(path, hidden)]
        writable = [path for path in writable if not inside_any(path, hidden + protected)]
        writable += self._lasting
        shown = [*self._system, *needed, *caches.values(), *readable]
        return Layout(
            system=self._system,
            toolchains=needed,
            caches=caches,
            readable=readable,
            writable=writable,
            discardable=own if grant.read_only and not grant.throwaway else [],
            hidden=[path for path in hidden if inside_any(path, shown)],
            protected=protected,
            links={
                link: target
                for link, target in self._links.items()
                if not (_is_shown(link, [*shown, *hidden, "/proc", "/dev"]) or in_scratch(link))
            },
            venv=venv,
            lasting=self._lasting,
            enclosing=top,
        )

    @cached_property
    def enclosing(self) -> Enclosing | None:
        grant = self._grant
        # With `apart`, the repository could hold other users' folders.
        if grant.paths_limited or grant.apart or grant.origin:
            return None
        top = enclosing_top(grant.workspace)
        if not top or not (git := toolchains.host_program("git", top)):
            return None
        from remit.sandbox.git.enclosing import open_enclosing

        # Beside the listings, since those expire.
        memory = self._memory and self._memory.with_name("tracked")
        return open_enclosing(git, top, grant.workspace, memory)

    def show(self, paths: Iterable[str]) -> None:
        """Let commands read files that the user's own settings name."""
        self._toolchains += self._outside(paths)

    def add_home(self, secret: Iterable[str], lasting: list[str]) -> None:
        """Hide the user's settings files that hold a login, and open the lasting caches."""
        real = [os.path.realpath(path) for path in secret]
        self._secrets += (path for path in real if not inside_any(path, self._workspaces))
        # Cargo refuses to start from a home whose settings it may not read.
        cargo = self._caches.get("CARGO_HOME")
        if cargo and any(within(path, cargo) for path in real):
            self.show([f"{self._caches.pop('CARGO_HOME')}/bin"])
        self._lasting = [path for path in lasting if not in_scratch(path)]

    def hidden(self, roots: list[str]) -> list[str]:
        """Return what is hidden now. Absolute patterns are sought only in `roots`."""
        patterns = [rule.pattern for rule in self._grant.hide if not _is_literal(rule.pattern)]
        found = list(self._secrets)
        if relative := [pattern for pattern in patterns if not pattern.startswith("/")]:
            for workspace in self._workspaces:
                found += self._finder(relative, forbids=True).find(workspace)
        if enclosing := self.enclosing:
            # What the user's settings or PATH name stays in view.
            named = self._toolchains
            found += (p for p in enclosing.hidden() if not any(within(n, p) for n in named))
            if anywhere := [pattern for pattern in relative if pattern.startswith("**/")]:
                found += self._finder(anywhere, forbids=True).find(enclosing.top)
        # The back ends keep other processes' secrets in /proc out of reach by other means.
        if absolute := [p for p in patterns if p.startswith("/") and not within(p, "/proc")]:
            for root in set(roots) - {"/sys"}:
                found += self._finder(absolute, forbids=True).find(root, anchored=True)
        return forbidden(found)

    def close(self) -> None:
        """Drop the searches, and with them the kernel's watches."""
        self._finders.clear()
        if enclosing := vars(self).get("enclosing"):
            enclosing.close()

    def _writable(self) -> list[str]:
        grant = self._grant
        if grant.read_only and not grant.throwaway:
            return []
        judge = if_it_could_write(grant)
        found = self._granted(judge, grant.read + grant.write, judge.check_write)
        if grant.read_only:
            found = [path for path in found if within(path, grant.workspace)]
        return [
            path
            for path in found
            if within(path, grant.workspace) or not (grant.origin and within(path, grant.origin))
        ]

    def _for_commits(self, writable: list[str]) -> list[str]:
        """A linked worktree, a submodule and a subfolder keep their git folder outside."""
        workspace, enclosing = self._grant.workspace, self.enclosing
        folders = commit_folders(workspace, enclosing.top if enclosing else workspace)
        folders += enclosing.cargo_lock() if enclosing else []
        return [path for path in self._linked(folders) if not inside_any(path, writable)]

    def _guarded(self, writable: list[str]) -> list[str]:
        """Return what stays read-only in the writable folders.

        A project's own protected files are not among them, since git must be able to change them.
        `remit.protection` takes back any other change to those.
        """
        if not writable:
            return []
        grant = self._grant
        found = [grant.origin] if grant.origin else []
        for rule in grant.protect:
            if not (rule.implicit and rule.pattern in AGENT_FILES):
                found += self._expand(grant, rule.pattern, forbids=True)
        if inside_any(self._private[0], writable):
            found += protected_in_home()
        for path in writable:
            # A linked worktree's own git folder.
            if path != grant.workspace and os.path.isfile(f"{path}/gitdir"):
                found += (f"{path}/{name}" for name in ("gitdir", *IN_GIT_FOLDER))
        return [path for path in forbidden(found) if inside_any(path, writable)]

    def _granted(
        self, grant: Grant, lists: tuple[Allowlist, ...], check: Callable[[str], None]
    ) -> list[str]:
        """The lists intersect: take what any one names, and keep what all of them allow."""
        allowed = []
        for pattern in {pattern for listed in lists for pattern in listed.patterns}:
            for real in follow(self._links, self._expand(grant, pattern, forbids=False)):
                with suppress(Refusal):
                    check(real)
                    allowed.append(real)
        return outermost(allowed)

    def _expand(self, grant: Grant, pattern: str, *, forbids: bool) -> list[str]:
        if "*" not in pattern:
            return [grant.absolute(pattern)]
        finder = self._finder([pattern], forbids=forbids)
        if not pattern.startswith("/"):
            return finder.find(grant.workspace)
        return finder.find(os.path.dirname(pattern.partition("*")[0]), anchored=True)

    def _finder(self, patterns: Iterable[str], *, forbids: bool) -> Finder:
        key = (tuple(patterns), forbids)
        if key not in self._finders:
            self._finders[key] = Finder(key[0], forbids=forbids, memory=self._memory)
        return self._finders[key]

    def _beside_workspaces(self, roots: Iterable[str]) -> list[str]:
        """A workspace can lie in `/usr/src` or `/opt`, and only the grant may open it."""
        kept = []
        for root in roots:
            if not any(within(workspace, root) for workspace in self._workspaces):
                kept.append(root)
            elif root not in self._workspaces:
                with suppress(OSError), os.scandir(root) as entries:
                    for entry in entries:
                        if entry.is_symlink():
                            self._links[entry.path] = os.readlink(entry.path)
                        else:
                            kept += self._beside_workspaces([entry.path])
        return kept

    def _linked(self, paths: Iterable[str]) -> list[str]:
        """Follow paths that the workspace's own files name, and so that an agent can choose."""
        apart = self._grant.apart

        def is_anothers(path: str) -> bool:
            places = (os.path.realpath(each) for each in (path, os.path.dirname(path)))
            return any(inside_any(p, apart) and not inside_any(p, self._workspaces) for p in places)

        return self._outside(path for path in paths if not (apart and is_anothers(path)))

    def _outside(self, paths: Iterable[str]) -> list[str]:
        """Follow the paths, but for those so wide that they would show the user's own files."""
        return [
            real
            for real in follow(self._links, dict.fromkeys(paths))
            if not any(within(folder, real) for folder in self._private)
            and not (inside_any(real, self._workspaces + self._lasting) or in_scratch(real))
        ]


def _is_shown(path: str, roots: list[str]) -> bool:
    """Showing `/` does not show the temporary folders, since private ones cover them."""
    if inside_any(path, TEMPORARY):
        roots = [root for root in roots if root != "/"]
    return inside_any(path, roots)


def _is_literal(pattern: str) -> bool:
    return pattern.startswith("/") and "*" not in pattern
