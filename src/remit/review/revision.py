"""The project's profiles as they were at a git revision, parents and delegates included."""

import os
import subprocess
from pathlib import Path

from remit.core.errors import ConfigError, UnknownProfile
from remit.profiles.fields import Origin
from remit.profiles.files import MAX_FILE_BYTES
from remit.profiles.places import Place
from remit.profiles.profile import Profile, file_stem
from remit.review.dry_run import DryRun, TrustingLibrary
from remit.review.project import ReviewedProject

# An old and a new profile, each with the library that it is read from.
type Pair = tuple[DryRun, Profile, DryRun, Profile]


class NotInRevision(ConfigError):
    """The file is newer than the revision."""


class PastLibrary(TrustingLibrary):
    def __init__(self, app: ReviewedProject, revision: str) -> None:
        super().__init__(app.workspace, app.settings.folders, app.extensions.profiles)
        self._revision = revision
        self._root = self.workspace
        self._root = Path(os.fsdecode(self._git("rev-parse", "--show-toplevel").rstrip(b"\n")))
        named = f"{revision}^{{tree}}"
        self._tree = self._git("rev-parse", "--verify", "--end-of-options", named).decode().strip()
        self._listings: dict[Path, list[str]] = {}
        self._contents: dict[Path, bytes] = {}

    def listing(self, place: Place) -> list[str]:
        if not place.in_project:
            return super().listing(place)
        if place.folder not in self._listings:
            deep = ["-r"] if place.nested else []
            folder = f"{place.folder.relative_to(self._root)}/"
            names = self._git("ls-tree", "-z", "--name-only", *deep, self._tree, "--", folder)
            paths = [self._root / os.fsdecode(name) for name in names.split(b"\0") if name]
            visible = [path for path in paths if not path.name.startswith(".")]
            self._listings[place.folder] = [
                str(p) for p in sorted(visible, key=lambda p: len(p.parts))
            ]
        return self._listings[place.folder]

    def read(self, path: Path) -> bytes:
        outside = (place for place in self.places if not place.in_project)
        if not path.is_relative_to(self._root) or any(
            path.is_relative_to(p.folder) for p in outside
        ):
            return super().read(path)
        if path not in self._contents:
            self._contents[path] = self._blob(path)
        return self._contents[path]

    def _blob(self, path: Path) -> bytes:
        request = os.fsencode(f"{self._tree}:{path.relative_to(self._root)}\n")
        answer = self._git("cat-file", "--batch", "--follow-symlinks", request=request)
        header, _, content = answer.partition(b"\n")
        if header.split()[-2:-1] != [b"blob"]:
            raise NotInRevision(f"{path} is not in {self._revision}.")
        if len(content) > MAX_FILE_BYTES + 1:
            raise ConfigError(f"{path} in {self._revision} is larger than the limit.")
        return content[:-1]

    def _git(self, *arguments: str, request: bytes = b"") -> bytes:
        command = ["git", "--literal-pathspecs", *arguments]
        try:
            done = subprocess.run(command, cwd=self._root, input=request, capture_output=True)
        except FileNotFoundError:
            raise ConfigError("Comparing with a revision needs git.") from None
        if done.returncode:
            problem = done.stderr.decode(errors="replace").strip().removeprefix("fatal: ")
            raise ConfigError(f"git cannot read the revision '{self._revision}': {problem}")
        return done.stdout


def pairs_with_revision(app: ReviewedProject, revision: str, reference: str | None) -> list[Pair]:
    """Pair one profile, or each of the project's, with its past. A new one had nothing."""
    now, past = DryRun(app), DryRun(app, PastLibrary(app, revision))
    if reference:
        return [(past, _as_it_was(past, reference), now, now.find(reference))]
    # By name, since deleting a file can leave its name to a wider profile.
    names = dict.fromkeys(
        file_stem(str(path))
        for dry_run in (now, past)
        for place, path in dry_run.library.files()
        if place.in_project
    )
    present = set(now.library.names())
    references = [name for name in names if name in present]
    reached = {now.find(name).source for name in references}
    files = [(place, path) for place, path in now.library.files() if place.in_project]
    references += [str(path) for _, path in files if str(path) not in reached]
    return [(past, _as_it_was(past, each), now, now.find(each)) for each in references]


def _as_it_was(past: DryRun, reference: str) -> Profile:
    try:
        return past.find(reference)
    except NotInRevision, UnknownProfile:
        return Profile("absent", tools=[], origin=Origin("(new)"))
