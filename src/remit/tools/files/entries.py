"""Move and delete files, links and whole folders. A symlink is never followed."""

import errno
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from remit.context.session import CallContext
from remit.core.errors import Refusal, ToolError
from remit.masking.files import SecretFile
from remit.masking.names import is_template
from remit.masking.values import find_values
from remit.policy.hidden import maybe_unwritable
from remit.policy.limits import BUILT_IN
from remit.policy.protected import PROTECTED
from remit.tools.files.fileio import (
    not_found,
    open_parent,
    open_unmasked,
    outside_git,
    resolve_name,
    status,
)
from remit.tools.files.seen import refuse_if_changed
from remit.tools.files.writing import atomic_writer


def resolve_entry(context: CallContext, path: str) -> Path:
    """Like `context.writable`, but a link at the end of the path stays a link."""
    real = resolve_name(context, path)
    context.grant.check_write(str(real))
    if context.workspace.is_relative_to(real):
        raise ToolError(f"'{path}' is the workspace, or holds it. Name a file or folder in it.")
    return outside_git(context, real)


def existing(context: CallContext, path: str) -> tuple[Path, os.stat_result]:
    real = resolve_entry(context, path)
    if (found := status(real)) is None:
        raise not_found(context, real)
    return real, found


def contents(context: CallContext, folder: Path, moving_to: Path | None = None) -> list[str]:
    """Name all that a folder holds, or raise `Refusal` if any of it may not be changed."""
    grant = context.grant
    names = list(_names(folder))
    for name in maybe_unwritable(grant, str(folder), names):
        try:
            grant.check_write(f"{folder}/{name}")
        except Refusal as refusal:
            if not grant.hides(f"{folder}/{name}"):
                raise
            reason = f"{grant.relative(str(folder))} holds hidden paths"
            raise Refusal(reason, refusal.rule, refusal.source) from None
    if moving_to:
        for name in maybe_unwritable(grant, str(moving_to), names):
            grant.check_write(f"{moving_to}/{name}")
    return names


def _names(folder: Path) -> Iterator[str]:
    def fail(error: OSError) -> None:
        raise error

    with open_parent(folder) as parent:
        for inside, folders, files, _ in os.fwalk(folder.name, onerror=fail, dir_fd=parent):
            prefix = f"{inside}/"[len(folder.name) + 1 :]
            yield from (prefix + name for name in folders + files)


def delete(context: CallContext, path: str, recursive: bool) -> str:
    real, found = existing(context, path)
    name = context.grant.relative(str(real))
    with open_parent(real) as parent:
        if not stat.S_ISDIR(found.st_mode):
            refuse_if_changed(context, real)
            os.unlink(real.name, dir_fd=parent)
            context.changed(real)
            return f"Deleted {'the link ' * stat.S_ISLNK(found.st_mode)}{name}."
        count = len(contents(context, real))
        if count and not recursive:
            raise ToolError(f"{name} holds {count:,} entries. Set recursive to delete them all.")
        # Noted first, since a failure part of the way through has still deleted files.
        context.changed(real)
        shutil.rmtree(real.name, dir_fd=parent)
    return f"Deleted {name}/ and {count:,} entries in it."


def _keep_secret(context: CallContext, old: Path, new: Path) -> None:
    """A secret file is known by its name and place, so a move must not take it out of those."""
    secrets, relative = context.session.secrets, context.grant.relative
    for file in secrets.scan():
        if file.values and Path(file.path).is_relative_to(old):
            target = str(new / Path(file.path).relative_to(old))
            if not secrets.applies_to(target) or is_template(target) or not _alike(file, target):
                reason = f"{relative(file.path)} holds secrets, which {relative(target)} would show"
                raise Refusal(reason, "secret files", BUILT_IN)


def _alike(file: SecretFile, target: str) -> bool:
    """A name also says how a file is parsed: only `.pgpass` has a password in its last field."""
    return find_values(file.path, file.real) == find_values(target, file.real)


def move(context: CallContext, source: str, destination: str) -> str:
    old, found = existing(context, source)
    new = resolve_entry(context, destination)
    taken = status(new)
    # Where the file system ignores case, a file is in the way of its own new spelling.
    if taken and not (
        os.path.samestat(taken, found) and old != new and str(old).lower() == str(new).lower()
    ):
        if stat.S_ISDIR(taken.st_mode):
            advice = f"Give the whole new path, such as {destination.rstrip('/')}/{old.name}."
        else:
            advice = "Delete it first to replace it."
        raise ToolError(f"{destination} already exists. {advice}")
    if stat.S_ISDIR(found.st_mode):
        if new.is_relative_to(old):
            raise ToolError(f"{source} cannot be moved into itself.")
        contents(context, old, new)
    elif destination.endswith("/"):
        raise ToolError(f"Give the whole new path, such as {destination}{old.name}.")
    elif stat.S_ISLNK(found.st_mode):
        # A link named `.vscode` would supply a protected `.vscode/mcp.json` from elsewhere.
        for pattern in PROTECTED:
            if f"/{new.name.lower()}/" in pattern:
                context.grant.check_write(f"{new}/{pattern.rpartition('/')[2]}")
    _keep_secret(context, old, new)
    with open_parent(old) as here, open_parent(new, create=True) as there:
        try:
            os.rename(old.name, new.name, src_dir_fd=here, dst_dir_fd=there)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            if not stat.S_ISREG(found.st_mode):
                raise ToolError("Only files can be moved to another file system.") from None
            with (
                open_unmasked(context, old) as original,
                atomic_writer(context, new, mode=found.st_mode) as copy,
            ):
                shutil.copyfileobj(original, copy)
            os.unlink(old.name, dir_fd=here)
    context.changed(old, new)
    return f"Moved {context.grant.relative(str(old))} to {context.grant.relative(str(new))}."
