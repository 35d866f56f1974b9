"""Write a file whole or not at all, and never over a change that was made meanwhile."""

import asyncio
import errno
import fcntl
import os
import stat
import threading
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import partial, wraps
from pathlib import Path
from typing import Any, BinaryIO

from remit.context.session import CallContext
from remit.core.errors import ToolError
from remit.masking.disk import MAX_BYTES
from remit.masking.masker import PREFIX
from remit.tools.files.fileio import (
    open_folder,
    open_parent,
    open_unmasked,
    outside_git,
    require_file,
    status,
    version,
)

LOCK_SECONDS = 30
# Each lock is an open file. Past this many, the check before each rename is the only guard.
_MAX_LOCKS = 200

# While folders are locked: what was at each path when they were.
_locked: ContextVar[dict[Path, os.stat_result | None] | None] = ContextVar("locked", default=None)
_cancelled: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)


def runs_to_completion[**P, T](function: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Run a function in a thread that a cancelled call, and the process's exit, both wait for.

    Other tools are abandoned when they are cancelled, which would leave a change half made.
    """

    @wraps(function)
    async def run(*args: P.args, **kwargs: P.kwargs) -> T:
        variables, cancelled = copy_context(), threading.Event()
        variables.run(_cancelled.set, cancelled)
        work = partial(function, *args, **kwargs)
        future = asyncio.get_running_loop().run_in_executor(None, variables.run, work)
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError:
            cancelled.set()
            while not future.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([future])
            # Taken, so that asyncio does not log it.
            future.exception()
            raise
        return future.result()

    return run


def stop_if_cancelled() -> None:
    """Call this under `runs_to_completion`, wherever the work could still be taken back."""
    if (cancelled := _cancelled.get()) and cancelled.is_set():
        raise ToolError("The call was cancelled.")


@contextmanager
def locked(paths: Iterable[Path]) -> Iterator[None]:
    """Keep every other Remit process from changing these resolved paths.

    The lock is on each one's folder, since a write replaces the file itself.
    """
    if _locked.get() is not None:
        yield
        return
    paths = list(paths)
    folders = {next(filter(os.path.isdir, path.parents), path) for path in paths}
    with ExitStack() as stack:
        # In one order, so that two patches never wait for each other.
        for folder in sorted(folders)[:_MAX_LOCKS]:
            # Some file systems have no locks for folders, and a folder may not be readable.
            with suppress(OSError):
                descriptor = open_folder(folder)
                stack.callback(os.close, descriptor)
                _lock(descriptor, folder)
        stop_if_cancelled()
        with _locked.set({path: status(path) for path in paths}):
            yield


def _lock(descriptor: int, folder: Path) -> None:
    deadline = time.monotonic() + LOCK_SECONDS
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        stop_if_cancelled()
        time.sleep(0.002)
    raise ToolError(f"Another process has kept {folder} locked for {LOCK_SECONDS} seconds.")


@contextmanager
def atomic_writer(
    context: CallContext,
    path: str | Path,
    *,
    mode: int | None = None,
    made_from: os.stat_result | None = None,
    notes: list[str] | None = None,
) -> Iterator[BinaryIO]:
    """Give a file that takes the path's place when the block ends, unless the block raises.

    Args:
        mode: By default the old file's, or else the umask's.
        made_from: The old file as it was when read, if that was not under `locked`.
        notes: Gets a sentence for whatever the new file does not keep of the old one.
    """
    real = outside_git(context, context.writable(path))
    name = context.grant.relative(str(real))
    temporary = f".remit-{os.urandom(6).hex()}.tmp"
    with open_parent(real, create=True) as folder:
        old = status(real)
        expected = (_locked.get() or {}).pop(real, made_from or old)
        if old is not None:
            require_file(context, real, old)
            if not old.st_mode & 0o222:
                raise PermissionError(errno.EACCES, "The file is marked read-only", str(real))
            mode = old.st_mode if mode is None else mode
        flags = os.O_RDWR | os.O_CREAT | os.O_EXCL
        descriptor = os.open(temporary, flags, 0o666 if mode is None else 0o600, dir_fd=folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                # A copy, so that a caller's text wrapper may close what it was given.
                with os.fdopen(os.dup(descriptor), "wb") as given:
                    yield given
                edited_copy = _unmask(context, real, old, descriptor)
                lost = [] if mode is None else _take_over(descriptor, old, mode)
                os.fsync(file)
            with locked([real]):
                # An editor, or any other program, takes no lock.
                if version(status(real)) != version(expected):
                    raise ToolError(
                        f"{name} was changed meanwhile, so it was left alone. Try again."
                    )
                if old is None or edited_copy is None:
                    os.replace(temporary, real.name, src_dir_fd=folder, dst_dir_fd=folder)
                else:
                    context.session.secrets.files.save(str(real), old.st_ino, edited_copy)
                    os.unlink(temporary, dir_fd=folder)
                    lost = []
        except BaseException:
            with suppress(OSError):
                os.unlink(temporary, dir_fd=folder)
            raise
    context.changed(real)
    if notes is not None:
        notes += [f"{name} {what}." for what in lost]


def _unmask(context: CallContext, real: Path, old: os.stat_result | None, new: int) -> bytes | None:
    """The agent saw placeholders in the old file, so give the new one their values back.

    For a secret file, return the new content instead, as that one must be written in place.
    """
    secrets = context.session.secrets
    is_named = secrets.applies_to(str(real))
    if not (is_named or secrets.masker.values) or (size := os.fstat(new).st_size) > MAX_BYTES:
        return None
    written = os.pread(new, size, 0)
    if is_named:
        secrets.files.examine([str(real)])
        if any(file.path == str(real) for file in secrets.files.known):
            return written
        secrets.files.mark_own(str(real), written)
    elif PREFIX in written:
        masker, before = secrets.masker, b""
        if old is not None:
            with open_unmasked(context, real) as file:
                before = file.read(MAX_BYTES)
        restored = masker.unmask(written, masker.found_in(before))
        for placeholder in map(masker.placeholder, masker.values):
            if placeholder in restored and placeholder not in before:
                raise ToolError(
                    f"{context.grant.relative(str(real))} was not written. {placeholder.decode()} "
                    "stands for a secret, and in this file it would stay a placeholder. Have the "
                    "code read the value from its variable or file, or leave it out."
                )
        os.pwrite(new, restored, 0)
        os.ftruncate(new, len(restored))
    return None


def _take_over(descriptor: int, old: os.stat_result | None, mode: int) -> list[str]:
    """Give a new file its mode and the old one's owner. Return what it could not be given."""
    if old is not None:
        with suppress(PermissionError):
            os.fchown(descriptor, old.st_uid, old.st_gid)
    new = os.fstat(descriptor)
    # With another owner, a setuid or setgid bit would lend that owner's rights.
    same_owner = old is not None and (old.st_uid, old.st_gid) == (new.st_uid, new.st_gid)
    os.fchmod(descriptor, mode & (0o7777 if same_owner else 0o777))
    lost = []
    if stat.S_IMODE(os.fstat(descriptor).st_mode) != stat.S_IMODE(mode):
        lost.append("has lost its setuid, setgid or sticky bit")
    # Writing through the link could change a file that the grant does not cover, such as the
    # copy in a package manager's cache.
    if old is not None and old.st_nlink > 1:
        lost.append("had hard links, which are now separate files with the old content")
    return lost
