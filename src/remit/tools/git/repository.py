"""Run git in the sandbox, and keep what it says within the grant.

The sandbox hides files, but not their history. So every name that git reports is judged here,
and content is asked for only by a name that has passed.
"""

import os
import re
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Self

from msgspec import Struct

from remit.context.session import CallContext, SessionView
from remit.core.errors import ToolError
from remit.policy.grant import passes
from remit.policy.hidden import Hidden
from remit.tools.files.fileio import resolve_name, status
from remit.tools.programs import Series
from remit.tools.rows import one_line

MAX_BYTES = 32 << 20
# About 10,000 files.
LARGE_INDEX_BYTES = 1 << 20
_SETTINGS = (
    "core.quotePath=false",
    "core.fsmonitor=false",
    "color.ui=false",
    "log.showSignature=false",
    "log.follow=false",
    "safe.bareRepository=explicit",
    "gc.auto=0",
    "maintenance.auto=false",
)
_REVISION = re.compile(r"[\w@][^:\x00-\x1f]{0,250}")


class NoCommits(ToolError):
    """HEAD was asked for on a branch that has no commit."""


class Change(Struct, gc=False):
    code: str
    # Relative to the top of the repository.
    name: str
    # The name before a rename.
    old: str = ""


def commit_name(revision: str) -> str:
    """Spell a revision so that it is no option, and names a commit, never a file's content."""
    if not _REVISION.fullmatch(revision) or ".." in revision:
        raise ToolError(f"{revision[:100]!r} is not a commit. Give a branch, tag, hash or HEAD~2.")
    return revision + "^{commit}"


def commit_range(revisions: str) -> str:
    """Like `commit_name`, but also take `A..B` and `A...B`."""
    if ends := re.fullmatch(r"(.*?)(\.\.\.?)(.*)", revisions):
        return commit_name(ends[1] or "HEAD") + ends[2] + commit_name(ends[3] or "HEAD")
    return commit_name(revisions)


def literal(names: Iterable[str], *, exclude: bool = False) -> list[str]:
    return [f":(literal{',exclude' * exclude}){name}" for name in names]


@asynccontextmanager
async def _idle_shells(session: SessionView) -> AsyncIterator[list[Series]]:
    idle: list[Series] = []
    try:
        yield idle
    finally:
        for series in idle:
            await series.stop()


class Repository:
    """The repository that holds a path; with no path, the one that holds the workspace.

    The commands of an `async with` block share one sandbox. It is kept for the next call, unless
    this one `runs_hooks`, which could leave jobs behind.
    """

    def __init__(self, context: CallContext, path: str = "", *, runs_hooks: bool = False) -> None:
        self._context = context
        # Under `read_only`, a discarded write to the index would go on covering the real one.
        self._shares = not (runs_hooks or context.grant.read_only)
        real = self._readable(path) if path else context.workspace
        top = next((f for f in (real, *real.parents) if os.path.lexists(f / ".git")), None)
        if top is None:
            raise ToolError(f"{path or 'The workspace'} is not in a git repository.")
        self.top = top
        self.name = str(real.relative_to(top))
        self.prefix = os.path.join(top, "")
        if context.grant.hides(self.prefix + ".git"):
            context.grant.check_read(self.prefix + ".git")
        self._git = [
            "/usr/bin/env",
            "GIT_OPTIONAL_LOCKS=0",
            f"GIT_CEILING_DIRECTORIES={top.parent}",
        ]
        self._git += ["git", "-C", str(top), f"--work-tree={top}", "--no-replace-objects"]
        self._git += [part for setting in _SETTINGS for part in ("-c", setting)]

    async def __aenter__(self) -> Self:
        session = self._context.session
        # The sandbox comes first, so that it is closed after the shell that is kept.
        _ = session.sandbox
        self._idle = await session.resource(_idle_shells) if self._shares else []
        while self._idle:
            self._series = self._idle.pop()
            if await self._series.refresh():
                return self
            await self._series.stop()
        self._series = await Series.start(session, MAX_BYTES)
        return self

    async def __aexit__(self, failure: object, *details: object) -> None:
        # After a cancellation, git may still be running.
        if self._shares and not failure and not self._idle:
            self._idle.append(self._series)
        else:
            await self._series.stop()

    @property
    def is_large(self) -> bool:
        index = status(self.top / ".git/index")
        return bool(index and index.st_size > LARGE_INDEX_BYTES)

    def _readable(self, path: str) -> Path:
        real = resolve_name(self._context, path)
        self._context.grant.check_read(str(real))
        return real

    def name_of(self, path: str) -> str:
        real = self._readable(path)
        if not real.is_relative_to(self.top):
            raise ToolError(f"{path} is in another repository.")
        return str(real.relative_to(self.top))

    def visible(self, changes: list[Change]) -> list[Change]:
        grant = self._context.grant
        names = [change.name for change in changes] + [c.old for c in changes if c.old]
        # Mostly a whole folder is readable, and then only `hide` can bar a name in it.
        if passes(grant.check_read, str(self.top)):
            barred = Hidden(grant, self.prefix).among(self.prefix, names)
        else:
            barred = {name for name in names if not passes(grant.check_read, self.prefix + name)}
        if not barred:
            return changes
        return [c for c in changes if c.name not in barred and c.old not in barred]

    def shown(self, name: str) -> str:
        """Spell a name as the file tools take it."""
        return self._context.grant.relative(self.prefix + name)

    def row(self, change: Change | str) -> str:
        """Spell a change as `git status --short` does. A line of text stays as it is."""
        if isinstance(change, str):
            return change
        names = (one_line(self.shown(name)) for name in (change.old, change.name) if name)
        return f"{change.code} {' -> '.join(names)}"

    async def run(self, *arguments: str, names: Sequence[str] = ()) -> str:
        """Return what git prints. `names` are its input, each ended by a NUL."""
        return (await self._output(arguments, names)).decode(errors="replace")

    async def has(self, reference: str) -> bool:
        done = await self._series.run([*self._git, "rev-parse", "--quiet", "--verify", reference])
        return done.status != 1

    async def _output(self, arguments: Sequence[str], names: Sequence[str] = ()) -> bytes:
        done = await self._series.run([*self._git, *arguments], names)
        if done.status:
            message = (done.stderr.strip() or done.stdout.strip()).decode(errors="replace")
            # A commit's message may be a hook's, about something else.
            if arguments[0] != "commit" and "HEAD" in message and not await self.has("HEAD"):
                raise NoCommits("The branch has no commits yet.")
            cause = self._context.session.sandbox.explain(message)
            raise ToolError(f"git failed: {message.replace('^{commit}', '')}\n{cause}".strip())
        if len(done.stdout) > MAX_BYTES:
            raise ToolError(f"git's output is over {MAX_BYTES >> 20} MB. Give a narrower path.")
        return done.stdout

    async def _fields(self, command: Sequence[str], names: Sequence[str]) -> Iterator[str]:
        output = await self._output([*command, "-z", "--", *literal(names)])
        return iter(os.fsdecode(output).split("\0")[:-1])

    async def status(self, names: Sequence[str], *options: str) -> tuple[str, list[Change]]:
        """Return the line about the branch, and every change, visible or not."""
        command = ["status", "--porcelain", "--branch", "--untracked-files=all", *options]
        fields = await self._fields(command, names)
        branch, changes = next(fields), []
        for field in fields:
            code = field[:2]
            old = next(fields) if "R" in code or "C" in code else ""
            changes.append(Change(code, field[3:], old))
        return branch, changes

    async def untracked(self) -> list[Change]:
        """List the files and folders that git neither tracks nor ignores, visible or not."""
        command = ["ls-files", "--others", "--exclude-standard", "--directory"]
        names = await self._fields([*command, "--no-empty-directory"], [self.name])
        return [Change("??", name) for name in names]

    async def changes(self, command: Sequence[str], name: str) -> list[Change]:
        """List what a `diff` or `show` command would cover, visible or not."""
        fields = await self._fields([*command, "--name-status"], [name])
        changes = []
        for code in fields:
            old = next(fields) if code[0] in "RC" else ""
            changes.append(Change(code[0], next(fields), old))
        return changes

    async def patch(self, command: Sequence[str], changes: list[Change]) -> str:
        """Return the patch of the visible changes."""
        names = _names(self.visible(changes))
        if not names:
            return ""
        # A name also selects all that is below it, where a file has become a folder.
        folders = tuple(f"{name}/" for name in names)
        below = [name for name in _names(changes) - names if name.startswith(folders)]
        workspace = self._context.workspace
        options = ["--patch", "--no-color", "--no-ext-diff", "--no-textconv"]
        if self.top in workspace.parents and (self.top / self.name).is_relative_to(workspace):
            options.append(f"--relative={workspace.relative_to(self.top)}/")
        inner = self.shown("") if self.top.is_relative_to(workspace) else ""
        options += ["--submodule=short", f"--src-prefix=a/{inner}", f"--dst-prefix=b/{inner}"]
        paths = [*literal(sorted(names)), *literal(below, exclude=True)]
        return await self.run(*command, *options, "--", *paths)


def _names(changes: list[Change]) -> set[str]:
    return {name for change in changes for name in (change.name, change.old) if name}
