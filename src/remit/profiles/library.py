"""Find profiles by name or path, in lookup order."""

import copy
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from remit.core.errors import ConfigError, UnknownProfile, did_you_mean
from remit.core.settings import Folders
from remit.profiles.document import SUFFIXES, parse_document
from remit.profiles.files import decode, parse_profile, read_config_file
from remit.profiles.invocation import Invocation, check_start
from remit.profiles.places import Place, default_places
from remit.profiles.profile import DynamicProfile, Profile, file_stem
from remit.profiles.settings_files import SettingsFiles
from remit.profiles.trust import Trust

MAX_ANCESTORS = 32
# A line starts after any line end, or after the last byte of a byte order mark.
_NAME = re.compile(rb"""name(?<![^\r\n\xbf]name)[ \t]*[:=][ \t]*["']?([^"'#\r\n]*)""")
# How a YAML file shows that it is meant as an agent's.
AGENT_KEY = re.compile(rb"(?<![^\r\n\xbf])(?:profile|instructions|extends|tools)\s*:")
type Match = tuple[Place, Path]


class Entry(Struct, frozen=True):
    """One row of `remit profile list`: a profile, or why its file cannot be used."""

    name: str
    description: str
    source: str
    scope: str
    trusted: bool = True
    error: str | None = None


class Library:
    """Each profile is read once, so that a change to its file never reaches a running agent."""

    def __init__(
        self,
        workspace: Path,
        folders: Folders,
        python: Mapping[str, Profile | DynamicProfile] | None = None,
    ) -> None:
        self.workspace = workspace
        self.trust = Trust(workspace, folders.data)
        self.python = dict(python or {})
        self.places = default_places(workspace, folders)
        self._found: dict[str, Profile | DynamicProfile] = {}
        self._settings = SettingsFiles(
            workspace, self.listing, lambda path: decode(self.read(path), str(path))
        )

    def find(self, reference: str | os.PathLike[str]) -> Profile | DynamicProfile:
        """Take what the user gave: a path, which is thereby trusted, or a name."""
        text = os.fspath(reference)
        if not is_path(text):
            return self.named(text)
        if text not in self._found:
            path = Path(os.path.abspath(self.workspace / os.path.expanduser(text)))
            self._found[text] = self.link(self.parse(path))
        return self._found[text]

    def parse(self, path: Path) -> Profile:
        """Read a trusted file, and leave its `extends` as written."""
        return parse_profile(self.read(path), path, self._settings)

    def named(self, name: str) -> Profile | DynamicProfile:
        """Take a name, or `scope:name`, and never a path: it may come from a model or a client."""
        if is_path(name) or name not in self._found:
            found = self._look_up(name, ())
            if isinstance(found, Profile):
                found = self._with_namesakes(self.link(found), name)
            if is_path(name):
                return found
            self._found[name] = found
        return self._found[name]

    def delegate(self, of: Profile | None, name: str) -> Profile | DynamicProfile:
        """As `named`, for a profile that an agent starts. Its delegates come first."""
        lineage = of.lineage() if of else []
        own = (each for profile in lineage for each in profile.own_delegates)
        if found := next((each for each in own if each.name == name), None):
            return found
        if not of or any(name in profile.delegates for profile in lineage):
            return self.named(name)
        parents = [profile.invocation for profile in lineage]
        try:
            named = self.named(name)
        except UnknownProfile:
            # With no profile of its name, a subagent would start with its parent's tools.
            check_start(parents, name, Invocation())
            raise
        check_start(parents, name, named.invocation if isinstance(named, Profile) else Invocation())
        return named

    def link(self, profile: Profile, below: Sequence[Profile] = ()) -> Profile:
        """Replace the names in `extends` by their profiles."""
        if not profile.extends or profile.linked:
            return profile
        where = profile.origin.where("extends")
        chain = (*below, profile)
        parents: list[Profile] = []
        for parent in profile.extends:
            try:
                found = self._parent(parent, chain) if isinstance(parent, str) else parent
            except ConfigError as error:
                raise ConfigError(f"{where}: cannot extend '{parent}'. {error}") from None
            if not isinstance(found, Profile):
                raise ConfigError(f"{where}: cannot extend the dynamic profile '{parent}'.")
            if len(chain) < MAX_ANCESTORS:
                parents.append(self.link(found, chain))
            if not parents or sum(len(p.lineage()) for p in parents) > MAX_ANCESTORS:
                raise ConfigError(f"{where}: it extends over {MAX_ANCESTORS} profiles.")
        return profile.with_parents(parents)

    def entries(self) -> list[Entry]:
        """Every profile, in lookup order. A broken file hides no neighbour."""
        listed: dict[str, Entry] = {}
        for name, given in self.python.items():
            listed[name] = Entry(name, given.description, "Python", "python")
        for place, path in self.files():
            entry = self._entry(place, path)
            # Another product's file does not replace a profile, and is not replaced by one.
            if entry.name in listed and place.dialect != "remit":
                entry = replace(entry, name=f"{place.scope}:{file_stem(entry.source)}")
            listed.setdefault(entry.name, entry)
        return list(listed.values())

    def names(self) -> list[str]:
        """The names that need no file to be parsed."""
        stems = (file_stem(path) for place in self.places for path in self._paths(place))
        return list(dict.fromkeys([*self.python, *stems]))

    def files(self) -> Iterator[Match]:
        for place in self.places:
            # Joining to the folder spares parsing its part of each path again.
            start = len(str(place.folder)) + 1
            yield from ((place, place.folder / path[start:]) for path in self._paths(place))

    def project_files(self) -> list[Path]:
        """What `remit trust` records: the project's profiles, and the files that they extend."""
        found: list[Path] = []
        for place, path in self.files():
            if place.in_project:
                found.append(path)
                with suppress(ConfigError):
                    self._add_parent_files(self.load(place, path), found)
        return list(dict.fromkeys(found))

    def load(self, place: Place, path: Path) -> Profile:
        content = self.read(path)
        trusted = not place.in_project or self.is_trusted(path, content)
        return parse_profile(content, path, self._settings, place.scope, trusted, place.dialect)

    # `remit profile diff` replaces these three, to look at another revision.
    def read(self, path: Path) -> bytes:
        return read_config_file(path)

    def listing(self, place: Place) -> list[str]:
        return place.listing()

    def is_trusted(self, path: Path, content: bytes) -> bool:
        return self.trust.covers(path, content)

    def _entry(self, place: Place, path: Path) -> Entry:
        source = str(path)
        try:
            content = self.read(path)
            trusted = not place.in_project or self.is_trusted(path, content)
            if place.dialect in ("remit", "gptme"):
                found = parse_profile(
                    content, path, self._settings, place.scope, trusted, place.dialect
                )
                return Entry(found.name, found.description, source, place.scope, trusted)
            # Translating the rules would double the time, and they are seldom an error.
            text = decode(content, source)
            document = parse_document(text, path, place.scope, trusted)
        except ConfigError as error:
            return Entry(file_stem(source), "", source, place.scope, error=str(error))
        name = document.foreign_name(place.dialect)
        return Entry(name, document.text("description"), source, place.scope, trusted)

    def _paths(self, place: Place) -> list[str]:
        paths = place.profiles_among(self.listing(place))
        return [path for path in paths if not place.shared or AGENT_KEY.search(self._peek(path))]

    def _matches(self, places: Sequence[Place], name: str) -> Iterator[Match]:
        """Match a file's name, and then its `name` line, without parsing any file."""
        for place in places:
            paths = self._paths(place)
            yield from ((place, Path(path)) for path in paths if file_stem(path) == name)
            for path in paths if place.scope != "builtin" else ():
                declared = _NAME.search(self._peek(path)) if file_stem(path) != name else None
                if declared and declared[1].decode(errors="replace").strip() == name:
                    yield place, Path(path)

    def _look_up(self, reference: str, passed: Sequence[Profile]) -> Profile | DynamicProfile:
        scope, _, name = reference.partition(":")
        if not name or scope not in {"python", *(place.scope for place in self.places)}:
            scope, name = "", reference
        given = self.python.get(name)
        if given and scope in ("", "python") and not any(given is p for p in passed):
            return given
        # A file may extend the profile that it replaces, so the search passes over it.
        skipped = {profile.source for profile in passed}
        matches = self._matches([p for p in self.places if scope in ("", p.scope)], name)
        remaining = ((place, path) for place, path in matches if str(path) not in skipped)
        for place, path in remaining:
            profile = self.load(place, path)
            if not profile.origin.trusted:
                self._refuse_to_replace(profile, name, remaining)
            return profile
        if any(name == profile.name for profile in passed):
            raise _circle(passed, name)
        raise UnknownProfile(
            f"There is no profile '{reference}'.{did_you_mean(name, self.names())} "
            "`remit profile list` shows them all."
        )

    def _refuse_to_replace(self, profile: Profile, name: str, later: Iterator[Match]) -> None:
        # Either choice could be the wider one, so the user makes it.
        for place, path in later:
            if not place.in_project or self.is_trusted(path, self._peek(str(path))):
                other = path if place.scope == profile.origin.scope else f"{place.scope}:{name}"
                raise ConfigError(
                    f"{profile.source} would replace the {place.scope} profile '{name}', but it is "
                    f"new or changed. Read it and run `remit trust`, or name `{other}`."
                )

    def _with_namesakes(self, profile: Profile, name: str) -> Profile:
        """Warn of another product's files that a built-in profile comes before."""
        if profile.origin.scope != "builtin":
            return profile
        found = copy.copy(profile)
        for place in (place for place in self.places if place.dialect != "remit"):
            for path in (path for path in self._paths(place) if file_stem(path) == name):
                untrusted = place.in_project and not self.is_trusted(Path(path), self._peek(path))
                found.warnings += (
                    f"{path} is not used, since the built-in '{name}' comes first. Its name is "
                    f"`{place.scope}:{name}`"
                    + (", and `remit trust` trusts it." if untrusted else "."),
                )
        return found

    def _parent(self, reference: str, chain: Sequence[Profile]) -> Profile | DynamicProfile:
        if not is_path(reference):
            return self._look_up(reference, chain)
        path = self._beside(chain[-1], reference)
        if any(profile.source == str(path) for profile in chain):
            raise _circle(chain, reference)
        project = {place.scope for place in self.places if place.in_project}
        in_project = any(profile.origin.scope in project for profile in chain)
        if in_project and not self._holds(path):
            raise ConfigError("A project's profile may extend only files in the project.")
        content = self.read(path)
        trusted = not in_project or self.is_trusted(path, content)
        return parse_profile(content, path, self._settings, "path", trusted)

    def _add_parent_files(self, profile: Profile, found: list[Path]) -> None:
        for parent in profile.extends:
            if isinstance(parent, str) and is_path(parent):
                path = self._beside(profile, parent)
                if path not in found and self._holds(path):
                    found.append(path)
                    self._add_parent_files(
                        parse_profile(self.read(path), path, self._settings), found
                    )

    def _beside(self, profile: Profile, reference: str) -> Path:
        is_file = profile.origin.scope != "python"
        folder = Path(profile.source).parent if is_file else self.workspace
        return Path(os.path.abspath(folder / os.path.expanduser(reference)))

    def _holds(self, path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self.workspace))

    def _peek(self, path: str) -> bytes:
        try:
            return self.read(Path(path))
        except ConfigError:
            return b""


def is_path(reference: str) -> bool:
    return "/" in reference or reference.lower().endswith(SUFFIXES)


def _circle(chain: Sequence[Profile], name: str) -> ConfigError:
    circle = " -> ".join([*(profile.name for profile in chain), name])
    return ConfigError(f"The profiles extend each other in a circle: {circle}.")
