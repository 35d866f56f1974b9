"""Take back one side of a run's changes, so that a kill at any point loses nothing."""

import os
from contextlib import suppress

from remit.checkpoints.database import Database
from remit.checkpoints.disk import open_folder
from remit.checkpoints.entries import ROOT, Change, Entry, is_folder, split
from remit.checkpoints.git_files import fingerprint, is_object
from remit.checkpoints.journal import Journal
from remit.checkpoints.plan import Plan
from remit.core.errors import RemitError, describe_error


def revert(
    db: Database,
    workspace: bytes,
    journal: Journal,
    run: str,
    side: int,
    *,
    force: bool,
    skip: bool,
) -> Plan:
    """The reverse of each step is stored before any is taken, and the step is forgotten after
    all are. In between, a path is on both sides, and either undo or redo can finish the work."""
    other, draft = 1 - side, os.fsencode(f".remit-undo-{run}")
    changes = db.changes(run, side)
    interrupted = changes.keys() & db.changes(run, other).keys()
    for folder in {split(path)[0] for path in interrupted}:
        with suppress(OSError), open_folder(workspace, folder, writable=True) as descriptor:
            os.unlink(draft, dir_fd=descriptor)
    os.makedirs(workspace, exist_ok=True)
    plan = Plan(db, workspace, journal.scanner, changes, interrupted, force)
    query = "SELECT path, fingerprint FROM repositories WHERE run = ? AND side = ?"
    plan.keep_repositories_whole(dict(db.execute(query, (run, side)).fetchall()))
    plan.keep_folders_in_use()
    for repository in plan.repositories if not interrupted else ():
        row = (run, other, repository, fingerprint(db.known_below(repository, skip=b"objects")))
        db.execute("REPLACE INTO repositories VALUES (?, ?, ?, ?)", row)
    for path, step in plan.steps.items():
        if path not in plan.half_done:
            db.set_change(run, other, path, Change(_restorable(step.before), step.after))
    db.commit()

    for path, problem in _carry_out(db, workspace, plan.steps, draft).items():
        del plan.steps[path]
        plan.conflicts[path] = problem
    journal.recording = False
    journal.scanner.look(plan.steps)
    for path in plan.steps.keys() | plan.finished if plan.conflicts and not skip else changes:
        db.set_change(run, side, path, None)
    return plan


def _restorable(entry: Entry | None) -> Entry | None:
    """A folder that is left out is only ever removed when empty, and so can be made again."""
    return Entry("folder", entry.mode, owner=entry.owner) if entry and is_folder(entry) else entry


def _carry_out(
    db: Database, workspace: bytes, steps: dict[bytes, Change], draft: bytes
) -> dict[bytes, str]:
    """Return why each step that failed did so. The others are still taken."""
    failed = {}
    going = [
        path
        for path, step in steps.items()
        if step.before and (not step.after or is_folder(step.before) != is_folder(step.after))
    ]
    coming = [path for path, step in steps.items() if step.after]
    # Folders come before their files, and git's objects before the branches that need them.
    coming.sort(key=lambda p: (0 if is_folder(steps[p].after) else 1 if is_object(p) else 2, p))
    work = [(path, False) for path in sorted(going, reverse=True)] + [(p, True) for p in coming]
    for path, puts in work:
        (folder, name), step = split(path), steps[path]
        try:
            if path == ROOT and step.after:
                os.chmod(workspace, step.after.mode)
                continue
            with open_folder(workspace, folder, writable=True) as descriptor:
                if not puts:
                    (os.rmdir if is_folder(step.before) else os.unlink)(name, dir_fd=descriptor)
                elif step.after and path not in failed:
                    _put(db, descriptor, name, step, draft)
        except (OSError, RemitError) as error:
            failed[path] = getattr(error, "strerror", None) or describe_error(error)
    return failed


def _put(db: Database, folder: int, name: bytes, step: Change, draft: bytes) -> None:
    entry = step.after
    assert entry
    if is_folder(entry):
        if not is_folder(step.before):
            os.mkdir(name, 0o700, dir_fd=folder)
            _set_owner(name, folder, entry)
        os.chmod(name, entry.mode, dir_fd=folder, follow_symlinks=False)
        return
    # A new file takes the old one's place, since the old one may be a hard link to any other.
    try:
        if entry.kind == "link":
            os.symlink(entry.content, draft, dir_fd=folder)
            _set_owner(draft, folder, entry)
        else:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(draft, flags, 0o600, dir_fd=folder), "wb") as file:
                file.writelines(db.read(entry.content))
                file.flush()
                _set_owner(draft, folder, entry)
                os.fchmod(file.fileno(), entry.mode)
        os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except OSError, RemitError:
        with suppress(OSError):
            os.unlink(draft, dir_fd=folder)
        raise


def _set_owner(name: bytes, folder: int, entry: Entry) -> None:
    """Remit may run as root, in a container, on another user's files."""
    with suppress(OSError):
        os.chown(name, *entry.owner, dir_fd=folder, follow_symlinks=False)
