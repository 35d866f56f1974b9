"""A throwaway copy of a workspace as it is now, and the changes made in it as a patch.

This runs outside the sandbox, on files that an agent may have written. So it follows no symlink,
and it never runs git with the copy's own config, which could name a program to start.
"""

import contextlib
import os
import stat
from collections.abc import Callable, Iterable
from pathlib import Path

from remit.core.errors import ToolError
from remit.masking.files import SecretFile
from remit.policy.grant import Grant, passes
from remit.policy.hidden import Hidden
from remit.subagents.ledger import NO_CONFIG, SKIPPED, Ledger, run_git

MAX_FILES = 500_000
MAX_BYTES = 8 << 30
# Ignored files such as generated sources are needed to run tests. Large ones are data.
MAX_IGNORED_FILE_BYTES = 64 << 20
# Not copied but linked, so that the copy can use them.
ENVIRONMENTS = (".venv", "venv", "node_modules")


class Copy:
    def __init__(self, grant: Grant, folder: Path) -> None:
        self._grant = grant
        self._source = Path(grant.workspace)
        self._folder = folder
        self._ledger: Ledger | None = None
        self._files = self._bytes = 0
        self._shown: dict[str, bytes] = {}
        self.path = folder / "copy" / (self._source.name or "workspace")

    def make(self, stopped: Callable[[], bool], secret: Iterable[SecretFile] = ()) -> None:
        """Copy all but hidden paths and ignored folders, committed or not."""
        # By the place in the copy, what stands in for each secret file's content.
        self._shown = {f"{self.path}/{self._grant.relative(f.path)}": f.shown for f in secret}
        listing = self._ask("ls-files", "-z", "-o", "-i", "--exclude-standard", "--directory")
        ignored = set(listing.split("\0"))
        root = os.path.join(self._source, "")
        hidden = Hidden(self._grant, root)
        linked: list[str] = []

        def wanted(name: str, size: int) -> bool:
            if stopped():
                raise ToolError("Cancelled.")
            if hidden.among(root, [name]):
                return False
            last = name.rstrip("/").rpartition("/")[2]
            if last in ENVIRONMENTS and self._is_environment(name):
                linked.append(name.rstrip("/"))
                return False
            if last == ".git":
                return False
            if name.endswith("/"):
                return name not in ignored and last not in SKIPPED
            return (name not in ignored or size <= MAX_IGNORED_FILE_BYTES) and self._readable(name)

        self._copy_tree(self._source, self.path, wanted)
        for name in linked:
            (self.path / name).symlink_to(self._source / name)
        self._copy_history(linked)
        if not self._grant.read_only:
            ledger = Ledger(self._folder / "ledger", self.path)
            ledger.start()
            self._ledger = ledger

    def patch(self) -> tuple[str, str]:
        """Return the changes made in the copy, and git's words on any that are missing."""
        return self._ledger.patch() if self._ledger else ("", "")

    def _is_environment(self, name: str) -> bool:
        folder = self._source / name
        return folder.is_dir() and (
            folder.name == "node_modules" or (folder / "pyvenv.cfg").exists()
        )

    def _readable(self, name: str) -> bool:
        grant = self._grant
        return not grant.paths_limited or passes(grant.check_read, f"{self._source}/{name}")

    def _copy_tree(self, source: Path, target: Path, wanted: Callable[[str, int], bool]) -> None:
        for folder, folders, files, descriptor in os.fwalk(source):
            prefix = f"{folder[len(str(source)) :]}/".lstrip("/")
            os.makedirs(here := f"{target}/{prefix}", exist_ok=True)
            names, folders[:] = [*files, *folders], []
            for name in names:
                # A file may go, or be unreadable, while the tree is walked.
                with contextlib.suppress(FileNotFoundError, PermissionError):
                    status = os.lstat(name, dir_fd=descriptor)
                    if stat.S_ISDIR(status.st_mode):
                        # The copy itself lies in the workspace, if that holds the temp folder.
                        own = f"{folder}/{name}" == str(self._folder)
                        folders += [name] if not own and wanted(f"{prefix}{name}/", 0) else []
                    elif wanted(prefix + name, status.st_size):
                        self._copy_file(name, descriptor, status, here + name)

    def _copy_file(self, name: str, folder: int, status: os.stat_result, target: str) -> None:
        self._files += 1
        self._bytes += status.st_size
        if self._files > MAX_FILES or self._bytes > MAX_BYTES:
            limit = f"{MAX_FILES:,} files or {MAX_BYTES >> 30} GiB"
            raise ToolError(f"The workspace is too large to isolate: over {limit}.")
        if stat.S_ISLNK(status.st_mode):
            os.symlink(os.readlink(name, dir_fd=folder), target)
        elif stat.S_ISREG(status.st_mode):
            reading = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            try:
                writing = os.open(target, os.O_WRONLY | os.O_CREAT, status.st_mode & 0o777)
                with open(writing, "wb") as file:
                    file.write(self._shown.get(target, b""))
                    while target not in self._shown and (chunk := os.read(reading, 1 << 16)):
                        file.write(chunk)
                    file.flush()
                    # Build tools compare these times.
                    os.utime(writing, ns=(status.st_atime_ns, status.st_mtime_ns))
            finally:
                os.close(reading)

    def _copy_history(self, linked: list[str]) -> None:
        """Give the copy a repository of its own, so that a commit there changes nothing here."""
        places = ("--path-format=absolute", "--show-toplevel", "--git-dir", "--git-common-dir")
        found = self._ask("rev-parse", *places, "--show-object-format").splitlines()
        if len(found) != 4 or found[0] != str(self._source) or not self._readable(".git"):
            return
        own, common = Path(found[1]), Path(found[2])
        inside = common == self._source / ".git"
        if not inside and not _points_back(own, self._source / ".git"):
            return
        git = self.path / ".git"
        run_git(
            "init", "-q", "--template=", f"--object-format={found[3]}", cwd=self.path, env=NO_CONFIG
        )
        self._copy_tree(own, git, lambda name, _: name.startswith(("index", "sharedindex.")))
        (git / "index.lock").unlink(missing_ok=True)
        borrow = inside and not self._grant.throwaway
        shared = ("shallow", "info/", "info/exclude")
        self._copy_tree(
            common, git, lambda name, _: name in shared or (not borrow and name[:8] == "objects/")
        )
        branch = self._ask("symbolic-ref", "-q", "HEAD")
        texts = {
            "HEAD": f"ref: {branch}" if branch else self._ask("rev-parse", "HEAD"),
            "packed-refs": self._ask("for-each-ref", "--format=%(objectname) %(refname)"),
            **({"objects/info/alternates": f"{common}/objects\n"} if borrow else {}),
        }
        for name, text in texts.items():
            (git / name).write_bytes(os.fsencode(text))
        if not any(path.is_symlink() for path in (git / "info", git / "info/exclude")):
            (git / "info").mkdir(exist_ok=True)
            with open(git / "info/exclude", "a") as exclude:
                exclude.writelines(f"\n/{name}\n" for name in linked)

    def _ask(self, *arguments: str) -> str:
        """Ask git about the real workspace. Outside a repository the answer is empty."""
        with contextlib.suppress(ToolError, FileNotFoundError):
            return run_git(*arguments, cwd=self._source, env={})
        return ""


def _points_back(git_folder: Path, git_file: Path) -> bool:
    """A linked worktree's own folder names it. A `.git` file alone could point anywhere."""
    try:
        return (git_folder / (git_folder / "gitdir").read_text().strip()).resolve() == git_file
    except OSError, ValueError:
        return False
