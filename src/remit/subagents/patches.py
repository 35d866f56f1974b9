"""Isolated children's patches, kept until a parent or the user applies them."""

import fcntl
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from remit.core.errors import ToolError, did_you_mean
from remit.core.settings import Settings

DAY_SECONDS = 86_400


class StoredPatch(Struct, frozen=True):
    # The child's session's.
    id: str
    agent_id: str
    user: str
    # With escapes for what is not ASCII, since a path need not be text.
    workspace: str
    time: float
    applied: bool = False


class Patches:
    """One user's patches for one workspace. Each is `ID.patch`, described by `ID.json`."""

    def __init__(self, settings: Settings, workspace: str, user: str) -> None:
        self._folder = settings.folders.data / "patches"
        self._keep_seconds = settings.checkpoints.keep_days * DAY_SECONDS
        self._workspace = ascii(workspace)[1:-1]
        self._user = user

    def path(self, patch_id: str) -> Path:
        return self._folder / f"{patch_id}.patch"

    def add(self, patch_id: str, agent_id: str, patch: str) -> None:
        self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self.rewrite(patch_id, patch)
        self._describe(StoredPatch(patch_id, agent_id, self._user, self._workspace, time.time()))
        for each in self._everyones():
            if each.applied and each.time < time.time() - self._keep_seconds:
                self.discard(each.id)

    def all(self) -> list[StoredPatch]:
        """The latest comes first."""
        own = (
            p for p in self._everyones() if (p.user, p.workspace) == (self._user, self._workspace)
        )
        return sorted(own, key=lambda patch: -patch.time)

    def find(self, patch_id: str) -> StoredPatch:
        known = {patch.id: patch for patch in self.all()}
        if patch_id not in known:
            hint = did_you_mean(patch_id, known)
            raise ToolError(f"There is no patch '{patch_id[:80]}' for this workspace.{hint}")
        return known[patch_id]

    def read(self, patch_id: str) -> str:
        return os.fsdecode(self.path(self.find(patch_id).id).read_bytes())

    @contextmanager
    def applying(self, patch_id: str, *, again: bool = False) -> Iterator[str]:
        """Give the patch to one caller at a time, and to none once it has been applied."""
        self.find(patch_id)
        with open(self._folder / f"{patch_id}.lock", "wb") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise ToolError(f"The patch {patch_id} is being applied.") from None
            if self.find(patch_id).applied and not again:
                raise ToolError(f"The patch {patch_id} has already been applied.")
            yield self.read(patch_id)

    def rewrite(self, patch_id: str, patch: str) -> None:
        _write(self.path(patch_id), os.fsencode(patch))

    def mark_applied(self, patch_id: str) -> None:
        self._describe(replace(self.find(patch_id), applied=True, time=time.time()))

    def discard(self, patch_id: str) -> None:
        for suffix in ("json", "patch", "lock"):
            (self._folder / f"{patch_id}.{suffix}").unlink(missing_ok=True)

    def _describe(self, patch: StoredPatch) -> None:
        _write(self._folder / f"{patch.id}.json", msgspec.json.encode(patch))

    def _everyones(self) -> Iterator[StoredPatch]:
        for path in list(self._folder.glob("*.json")):
            with suppress(OSError, msgspec.DecodeError):
                yield msgspec.json.decode(path.read_bytes(), type=StoredPatch)


def _write(path: Path, content: bytes) -> None:
    draft = path.with_suffix(".draft")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(content)
    draft.replace(path)


# Binary data, a symlink, a nested repository, or bytes that are not UTF-8.
_NOT_TEXT = re.compile(
    "^GIT binary patch|^(?:new|deleted|old|index) .* 1[26]0000$|[\udc80-\udcff]", re.M
)


def split_patch(patch: str) -> tuple[str, str]:
    """Return the part that changes UTF-8 text, and the rest."""
    sections = re.split(r"^(?=diff --git )", patch, flags=re.M)[1:]
    # A file that becomes a link has two sections with one header, which must stay together.
    others = {_header(section) for section in sections if _NOT_TEXT.search(section)}
    return (
        "".join(section for section in sections if _header(section) not in others),
        "".join(section for section in sections if _header(section) in others),
    )


def names_in(patch: str) -> list[str]:
    """Name a patch's files for a person, as git quotes them."""
    headers = re.findall(r"^diff --git (.*)", patch, flags=re.M)
    # Both halves of a header name the same file.
    halves = (header[len(header) // 2 + 1 :] for header in headers)
    return [*dict.fromkeys(half.replace("b/", "", 1) for half in halves)]


def _header(section: str) -> str:
    return section.partition("\n")[0]
