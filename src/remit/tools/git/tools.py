"""Tools for git: status, diff, log, show, blame and commit."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from remit.context.session import CallContext
from remit.core.errors import ToolError
from remit.core.tool import Needs, Tool, ToolResult, path_arguments, tool
from remit.policy.grant import passes
from remit.policy.hidden import maybe_unwritable
from remit.tools.files.fileio import not_found, read_if_any, status
from remit.tools.git.repository import (
    Change,
    NoCommits,
    Repository,
    commit_name,
    commit_range,
    literal,
)
from remit.tools.rows import clip, counted, fit, page

MAX_COMMITS = 200
MAX_PATCHED_FILES = 300
MAX_BLAMED_LINES = 400
MAX_MESSAGE = 20_000
_ONE_LINE = "--format=%h %as %an: %s"
_STAGED = ("diff", "--cached", "--no-renames", "--ignore-submodules=none")


def _missing(settings: object) -> str | None:
    return None if shutil.which("git") else "needs git: install the `git` package"


_reading_tool = tool(
    effects={"read", "exec"}, needs=path_arguments(reads=["path"]), missing=_missing
)


@_reading_tool
async def git_status(context: CallContext, path: str = "", offset: int = 0) -> ToolResult:
    """Show the branch and the changed files, as git status --short does."""
    async with Repository(context, path) as repository:
        branch, changes = await repository.status([repository.name])
    changes = repository.visible(changes)
    rows = [branch, *changes] if changes else [branch, _none(context, repository, "changes")]
    text = page(context, rows, offset, show=repository.row)
    return ToolResult(text, {"branch": branch.removeprefix("## "), "changes": len(changes)})


@_reading_tool
async def git_diff(
    context: CallContext,
    rev: str = "",
    path: str = "",
    staged: bool = False,
    names_only: bool = False,
    offset: int = 0,
) -> str:
    """Show unstaged or staged changes, those since rev, or those in a range like main...HEAD."""
    if staged and ".." in rev:
        raise ToolError("`staged` compares with one commit. Leave it out to see a range.")
    command = ["diff", "-M", *["--cached"] * staged, *([commit_range(rev)] if rev else [])]
    async with Repository(context, path) as repository:
        heading = [] if staged or ".." in rev else await _untracked_note(repository)
        return await _changes(context, repository, command, heading, names_only, offset)


async def _untracked_note(repository: Repository) -> list[str]:
    if repository.is_large and repository.name == ".":
        # Counting them would take as long as the diff itself.
        return ["[Untracked paths are not shown. git_status lists them.]"]
    if not (new := repository.visible(await repository.untracked())):
        return []
    return [f"[Not shown: {counted(len(new), 'untracked path')}. git_status lists them.]"]


async def _changes(
    context: CallContext,
    repository: Repository,
    command: list[str],
    heading: list[str],
    names_only: bool,
    offset: int,
) -> str:
    changes = await repository.changes(command, repository.name)
    rows: Sequence[Change | str] = repository.visible(changes)
    advice = ""
    if len(rows) < len(changes):
        heading = [*heading, "[Paths that this profile may not read are left out.]"]
    if not rows:
        rows = [_none(context, repository, "changes")]
    elif len(rows) > MAX_PATCHED_FILES and not names_only:
        heading = [*heading, f"[{len(rows):,} files changed. For a patch give a narrower path.]"]
    elif not names_only:
        rows, advice = _lines(await repository.patch(command, changes)), ", path or names_only"
    return page(context, [*heading, *rows], offset, advice, repository.row)


def _none(context: CallContext, repository: Repository, things: str) -> str:
    """To git, a misspelt path is one that has not changed."""
    if status(real := repository.top / repository.name):
        return f"[No {things}.]"
    return f"[No {things}. {not_found(context, real)}]"


def _lines(text: str) -> list[str]:
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n")


@_reading_tool
async def git_log(
    context: CallContext,
    rev: str = "HEAD",
    path: str = "",
    grep: str = "",
    limit: int = 20,
    offset: int = 0,
) -> str:
    """List commits, newest first. rev may be a range; grep is text in the message."""
    limit, offset = min(max(limit, 1), MAX_COMMITS), min(max(offset, 0), 1 << 30)
    command = ["log", _ONE_LINE, f"--max-count={limit + 1}", f"--skip={offset}"]
    if grep:
        command += ["--fixed-strings", "--regexp-ignore-case", f"--grep={grep[:1000]}"]
    command += [commit_range(rev or "HEAD"), "--"]
    async with Repository(context, path) as repository:
        try:
            # Even `.` would drop merges and empty commits.
            output = await repository.run(*command, *literal({repository.name} - {"."}))
        except NoCommits:
            return "[No commits yet.]"
    commits = _lines(output) if output else []
    rows = fit(context, (clip(row, 300) for row in commits[:limit]))
    if len(rows) < len(commits):
        rows.append(f"[For more use offset={offset + len(rows)}.]")
    return "\n".join(rows) or _none(context, repository, "commits")


def _show_needs(arguments: dict[str, Any]) -> Needs:
    paths = (arguments["path"], arguments["rev"].partition(":")[2])
    return Needs(reads=[path for path in paths if path])


@tool(effects={"read", "exec"}, needs=_show_needs, missing=_missing)
async def git_show(
    context: CallContext,
    rev: str = "HEAD",
    path: str = "",
    names_only: bool = False,
    offset: int = 0,
) -> str:
    """Show a commit's message and patch. With rev as REV:FILE, show that version of a file."""
    revision, _, file = (rev or "HEAD").partition(":")
    commit = commit_name(revision)
    async with Repository(context, file or path) as repository:
        if file:
            version = f"{commit}:./{repository.name}"
            if await repository.run("cat-file", "-t", version) != "blob\n":
                raise ToolError(f"{file} is a folder at {revision}. Name a file in it.")
            text = (await repository.run("cat-file", "blob", version)).removeprefix("\ufeff")
            if "\0" in text:
                raise ToolError(f"{file} is binary at {revision}.")
            return page(context, _lines(text), offset) or "[The file is empty.]"
        layout = "--format=commit %H%nAuthor: %an <%ae>%nDate: %ai%n%n%B"
        heading = _lines(await repository.run("log", "--max-count=1", layout, commit, "--"))
        # A merge is shown as what it brought to its first parent.
        command = ["show", "--format=", "--root", "-M", "-m", "--first-parent"]
        command.append(heading[0].split()[1])
        return await _changes(context, repository, command, heading, names_only, offset)


@_reading_tool
async def git_blame(
    context: CallContext, path: str, start: int = 1, end: int | None = None, rev: str = ""
) -> str:
    """Show the commit that last changed each line of a file, or of lines start to end."""
    start = min(max(start, 1), 1 << 30)
    end = None if end is not None and end < 0 else end  # As in file_read.
    if end is not None and end < start:
        raise ToolError(f"end ({end}) is before start ({start}). Both are line numbers.")
    last = min(start + MAX_BLAMED_LINES, end or 1 << 31)
    command = ["blame", "--line-porcelain", "--no-textconv", f"-L{start},{last}"]
    command += [commit_name(rev)] if rev else []
    async with Repository(context, path) as repository:
        output = await repository.run(*command, "--", f"./{repository.name}")
    blocks = _blame_blocks(output)
    shown = fit(context, blocks[:MAX_BLAMED_LINES])
    if len(shown) < len(blocks):
        shown.append(f"[For more use start={start + len(shown)}.]")
    return "\n".join(shown)


def _blame_blocks(output: str) -> list[str]:
    """Make a text for each line; the first of a run from one commit names that commit."""
    blocks, previous = [], ""
    entry = r"^(\w{40,}) \d+ (\d+).*\n((?:[^\t].*\n)*)\t(.*)"
    for commit, number, header, text in re.findall(entry, output, re.M):
        heading = ""
        if commit != previous:
            facts = dict(line.partition(" ")[::2] for line in header.split("\n"))
            day = datetime.fromtimestamp(int(facts["author-time"]), UTC).date()
            heading = f"{commit[:8]} {day} {facts['author']}: {facts['summary']}"
            heading = (clip(heading, 300) if commit.strip("0") else "Not committed") + "\n"
        blocks.append(f"{heading}  {number}: {clip(text.rstrip(), 300)}")
        previous = commit
    return blocks


def _commit_needs(arguments: dict[str, Any]) -> Needs:
    # So that a `commands` rule about `git commit` holds for this tool too.
    command = shlex.join(["git", "commit", "-m", arguments["message"], *arguments["paths"]])
    return Needs(reads=arguments["paths"], command=command)


@tool(effects={"read", "write", "exec"}, needs=_commit_needs, missing=_missing, timeout=600)
async def git_commit(context: CallContext, message: str, paths: tuple[str, ...] = ()) -> str:
    """Stage and commit these files or folders ("." for all). With no paths, commit what is
    staged."""
    if not message.strip() or len(message) > MAX_MESSAGE:
        raise ToolError(f"The message must have 1 to {MAX_MESSAGE:,} characters.")
    async with Repository(context, paths[0] if paths else "", runs_hooks=True) as repository:
        if paths:
            count, left = await _commit_paths(context, repository, message, paths)
        else:
            count, left = await _commit_staged(context, repository, message), []
        made = await repository.run("log", "--max-count=1", _ONE_LINE)
    rows = [f"Committed {counted(count, 'file')}: {made.strip()}"]
    if left := repository.visible(left):
        rows.append("Left out, since this profile may not change them:")
        rows += map(repository.row, left[:20])
    return "\n".join(rows)


async def _commit_staged(context: CallContext, repository: Repository, message: str) -> int:
    staged = await repository.changes(_STAGED, ".")
    barred = _barred(context, repository, staged)
    if barred and barred - await _from_merge(repository, staged):
        raise ToolError("Files that this profile may not change are staged. Name yours in `paths`.")
    if not staged and not await repository.has("MERGE_HEAD"):
        raise ToolError("There is nothing to commit. Give `paths`.")
    await repository.run("commit", "--quiet", f"--message={message}")
    return len(staged)


async def _commit_paths(
    context: CallContext, repository: Repository, message: str, paths: tuple[str, ...]
) -> tuple[int, list[Change]]:
    """Return the number of files committed, and the changes that had to be left out."""
    names = [repository.name_of(path) for path in paths]
    _, changes = await repository.status(names, "--no-renames")
    for name in names:
        # git would notice only after the other paths were staged.
        known = any(f"{change.name}/".startswith(f"{name}/") for change in changes)
        if not known and status(repository.top / name) is None:
            raise not_found(context, repository.top / name)
    barred = _barred(context, repository, changes)
    chosen = {change.name for change in changes} - barred
    for name in sorted(chosen & {c.name for c in changes if c.code in ("UU", "AA")}):
        if re.search("^<{7} ", read_if_any(context, repository.prefix + name), re.M):
            raise ToolError(f"{repository.shown(name)} still has conflict markers.")
    # Staging a name again would undo `git rm --cached` of a file that is now ignored.
    if unstaged := [c.name for c in changes if c.name in chosen and c.code[1] != " "]:
        stage = ("update-index", "--add", "--remove", "--replace", "-z", "--stdin")
        await repository.run(*stage, names=unstaged)
    staged = await repository.changes(_STAGED, ".")
    ours = [change for change in staged if change.name in chosen]
    if not ours:
        advice = "No file that this profile may change differs there."
        raise ToolError(f"There is nothing to commit. {advice}")
    command, selection = ["commit", "--quiet", f"--message={message}"], []
    # `--only` is slow, fails in a merge and takes files from the disk, so it is the last resort.
    merged = await _from_merge(repository, staged) & barred if barred else set()
    if len(ours) + len(merged) < len(staged):
        for change in ours:
            if change.code == "D" and os.path.isfile(repository.prefix + change.name):
                raise ToolError(
                    f"{repository.shown(change.name)} is staged for removal but still exists, "
                    "so git would add it back. Leave it out, or commit all that is staged."
                )
        command += ["--only", "--pathspec-from-file=-", "--pathspec-file-nul"]
        selection = [*literal(names), *literal(barred, exclude=True)]
    await repository.run(*command, names=selection)
    barred -= merged
    left = [change for change in changes if change.name in barred]
    return len(ours) + len(merged), left


async def _from_merge(repository: Repository, staged: list[Change]) -> set[str]:
    """Return the staged files that are just as the branch being merged has them."""
    if not await repository.has("MERGE_HEAD"):
        return set()
    differing = await repository.changes([*_STAGED, "MERGE_HEAD"], ".")
    return {change.name for change in staged} - {change.name for change in differing}


def _barred(context: CallContext, repository: Repository, changes: list[Change]) -> set[str]:
    grant = context.grant
    names = maybe_unwritable(grant, str(repository.top), [change.name for change in changes])
    return {name for name in names if not passes(grant.check_write, repository.prefix + name)}


TOOLS: list[Tool] = [git_status, git_diff, git_log, git_show, git_blame, git_commit]
