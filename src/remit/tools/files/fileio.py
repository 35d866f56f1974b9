"""Open and walk files for a tool, within the grant.

Tools run in the host's process, while a sandboxed job may swap a folder for a symlink at any
moment. So a path is resolved and judged first, then opened name by name, following no link.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from remit.context.session import CallContext
from remit.core.errors import Refusal, ToolError, did_you_mean
from remit.masking.disk import MAX_BYTES as MAX_SECRET_BYTES
from remit.policy.hidden import Hidden
from remit.policy.limits import BUILT_IN
from remit.tools.files.ignore import IgnoreFile
from remit.tools.files.lookalikes import name_differences

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Where there is O_PATH, passing through a folder needs no right to list it.
_PASS_THROUGH = _FOLDER | getattr(os, "O_PATH", 0)
MAX_DEPTH = 200
# In a larger file, known secrets are masked only once they are in a result.
MAX_MASKED_BYTES = 1 << 20


class Entry(NamedTuple):
    """One thing in a folder. `kind` is `file`, `folder`, `link` or `other`."""

    # Absolute.
    path: str
    kind: str
    # Bytes; 0 for all but files.
    size: int
    modified_ns: int


@contextmanager
def open_parent(real: Path, *, create: bool = False) -> Iterator[int]:
    """Give a descriptor for the folder that holds a resolved path, to use as `dir_fd`."""
    folder = os.open("/", _PASS_THROUGH)
    try:
        for name in real.parts[1:-1]:
            try:
                inner = _enter(folder, name, create)
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(real)) from None
            os.close(folder)
            folder = inner
        yield folder
    finally:
        os.close(folder)


def _enter(folder: int, name: str, create: bool) -> int:
    try:
        return os.open(name, _PASS_THROUGH, dir_fd=folder)
    except FileNotFoundError:
        if not create:
            raise
    with suppress(FileExistsError):
        os.mkdir(name, dir_fd=folder)
    return os.open(name, _PASS_THROUGH, dir_fd=folder)


def _open(real: Path, flags: int) -> int:
    with open_parent(real) as parent:
        try:
            return os.open(real.name or ".", flags, dir_fd=parent)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(real)) from None


def open_folder(real: Path) -> int:
    return _open(real, _FOLDER)


def status(real: Path) -> os.stat_result | None:
    """Describe what is at a resolved path, a link as a link. `None` if nothing is."""
    with suppress(FileNotFoundError, NotADirectoryError), open_parent(real) as parent:
        return os.lstat(real.name or ".", dir_fd=parent)
    return None


def version(found: os.stat_result | None) -> tuple[int, int, int] | None:
    """Return what differs once a file has been written to or replaced."""
    return (found.st_ino, found.st_size, found.st_mtime_ns) if found else None


def is_folder(context: CallContext, real: Path) -> bool:
    """Tell a folder from a file, or raise if nothing is there."""
    found = status(real)
    if found is None:
        raise not_found(context, real)
    return stat.S_ISDIR(found.st_mode)


def resolve_name(context: CallContext, path: str) -> Path:
    """Resolve a path, but a link at its end stays a link. The grant is not yet checked."""
    if "\0" in path:
        raise ToolError("A path cannot hold a NUL character.")
    folder, name = os.path.split(os.path.expanduser(path).rstrip("/") or path)
    if name in ("", ".", ".."):
        return Path(os.path.realpath(context.workspace / folder / name))
    return Path(os.path.realpath(context.workspace / folder), name)


def outside_git(context: CallContext, real: Path) -> Path:
    """Refuse to change git's own data, which could be rearranged to show a hidden file."""
    name = context.grant.relative(str(real))
    if ".git" in name.lower().split("/"):
        raise Refusal(f"{name} is git's own data", "protected files", BUILT_IN)
    return real


def open_readable(context: CallContext, path: str | Path) -> BinaryIO:
    """Open a regular file that the grant lets the agent read, or its copy if it holds secrets."""
    if not hasattr(context, "session"):
        # Skills are listed before there is a session, from `SKILL.md` and ignore files alone.
        return open_unmasked(context, path)
    real, secrets = context.readable(path), context.session.secrets
    with ExitStack() as stack:
        file = stack.enter_context(open_unmasked(context, real))
        found = os.fstat(file.fileno())
        is_small = found.st_size <= MAX_MASKED_BYTES
        if secrets.applies_to(str(real)) or (is_small and secrets.masker.values):
            data = os.pread(file.fileno(), min(found.st_size, MAX_SECRET_BYTES + 1), 0)
            if (shown := secrets.view(str(real), found.st_ino, data)) != data:
                return _holding(shown)
        stack.pop_all()
    return file


def _holding(data: bytes) -> BinaryIO:
    """A real file, since ripgrep and the data workers take descriptors."""
    import tempfile

    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.seek(0)
        return os.fdopen(os.dup(file.fileno()), "rb")


def open_unmasked(context: CallContext, path: str | Path) -> BinaryIO:
    """Open the file itself, for content that the agent is never shown."""
    real = context.readable(path)
    try:
        # Without O_NONBLOCK, opening a FIFO waits for a writer.
        descriptor = _open(real, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
    except FileNotFoundError, NotADirectoryError:
        raise not_found(context, real) from None
    try:
        require_file(context, real, os.fstat(descriptor))
    except ToolError:
        os.close(descriptor)
        raise
    return os.fdopen(descriptor, "rb")


def read_if_any(context: CallContext, path: str | Path) -> str:
    """Return the first megabyte of a file as text, or nothing if it cannot be read."""
    # Asked first, since explaining a missing file takes a listing of its folder.
    if os.path.isfile(path):
        with suppress(OSError, ToolError), open_readable(context, path) as file:
            return file.read(1 << 20).decode("utf-8-sig", "surrogateescape")
    return ""


def require_file(context: CallContext, real: Path, found: os.stat_result) -> None:
    if not stat.S_ISREG(found.st_mode):
        what = "a folder, not a file" if stat.S_ISDIR(found.st_mode) else "not a regular file"
        raise ToolError(f"{context.grant.relative(str(real))} is {what}.")


def not_found(context: CallContext, real: Path) -> ToolError:
    """Say that a path is missing, and name the nearest one that is there."""
    grant = context.grant
    first_missing = real
    while status(first_missing.parent) is None:
        first_missing = first_missing.parent
    rest = real.relative_to(first_missing)
    near = {}
    with suppress(OSError, ToolError):
        entries = walk(context, first_missing.parent, depth=1, folders=True, ignored=True)
        near = {os.path.basename(e.path): e.path for e in entries}
    hint = did_you_mean(first_missing.name, near.keys() - {first_missing.name})
    for name, path in near.items():
        if hint.endswith(f" '{name}'?"):
            hint = f" Did you mean '{grant.relative(str(Path(path, rest)))}'?"
            hint += name_differences(name, first_missing.name)
            break
    return ToolError(f"{grant.relative(str(real))} does not exist.{hint}")


def walk(
    context: CallContext,
    root: str | Path,
    *,
    depth: int = MAX_DEPTH,
    folders: bool = False,
    ignored: bool = False,
) -> Iterator[Entry]:
    """Yield the regular files under a folder in name order, but none that the grant hides.

    No symlink is followed, and a folder that cannot be listed is passed over.

    Args:
        depth: 1 is the folder's own entries.
        folders: Also yield folders, links and special files.
        ignored: Also yield `.git` and what `.gitignore` files exclude.
    """
    real = context.readable(root)
    hidden = Hidden(context.grant, str(real))

    def visit(folder: int, prefix: str, rules: list[IgnoreFile], left: int) -> Iterator[Entry]:
        with os.scandir(folder) as listing:
            items = {item.name: item for item in listing}
        if not ignored and ".gitignore" in items:
            rules = _read_ignores(context, prefix, ".gitignore") + rules
        for name in sorted(items.keys() - hidden.among(prefix, items)):
            item, path = items[name], prefix + name
            descends = item.is_dir(follow_symlinks=False)
            if not ignored and (name == ".git" or _is_ignored(rules, path, descends)):
                continue
            try:
                entry = _describe(path, item.stat(follow_symlinks=False))
            except OSError:
                continue
            if folders or entry.kind == "file":
                yield entry
            if descends and left > 1:
                try:
                    inner = os.open(name, _FOLDER, dir_fd=folder)
                except OSError:
                    continue
                try:
                    yield from visit(inner, path + "/", rules, left - 1)
                finally:
                    os.close(inner)

    if status(real) is None:
        raise not_found(context, real)
    top = open_folder(real)
    try:
        above = [] if ignored else _ignores_above(context, real)
        yield from visit(top, str(real).rstrip("/") + "/", above, min(depth, MAX_DEPTH))
    finally:
        os.close(top)


_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}


def _describe(path: str, found: os.stat_result) -> Entry:
    kind = _KINDS.get(stat.S_IFMT(found.st_mode), "other")
    return Entry(path, kind, found.st_size if kind == "file" else 0, found.st_mtime_ns)


def _read_ignores(context: CallContext, prefix: str, name: str) -> list[IgnoreFile]:
    text = read_if_any(context, prefix + name)
    return [IgnoreFile(prefix, text)] if text else []


def _ignores_above(context: CallContext, root: Path) -> list[IgnoreFile]:
    """The workspace's rules that reach `root`, nearest first; none if they exclude it whole."""
    rules: list[IgnoreFile] = []
    if root.is_relative_to(context.workspace):
        for folder in root.parents:
            if folder.is_relative_to(context.workspace):
                rules += _read_ignores(context, os.path.join(folder, ""), ".gitignore")
        rules += _read_ignores(context, os.path.join(context.workspace, ""), ".git/info/exclude")
    return [] if root != context.workspace and _is_ignored(rules, str(root), True) else rules


def is_ignored(context: CallContext, root: Path, real: Path) -> bool:
    """Tell whether a walk from `root` would pass over a file below it."""
    rules, here = _ignores_above(context, root), root
    for name in real.relative_to(root).parts:
        rules = _read_ignores(context, os.path.join(here, ""), ".gitignore") + rules
        if name == ".git" or _is_ignored(rules, str(here := here / name), here != real):
            return True
    return False


def _is_ignored(rules: list[IgnoreFile], path: str, folder: bool) -> bool:
    for file in rules:
        if (verdict := file.ignores(path, folder)) is not None:
            return verdict
    return False
