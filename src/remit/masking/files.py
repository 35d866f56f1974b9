"""The secret files of a workspace: which they are, and what an agent sees of each."""

import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress

from msgspec import Struct

from remit.masking import names
from remit.masking.disk import MAX_BYTES, open_regular, overwrite
from remit.masking.masker import PREFIX, Masker
from remit.masking.records import Records
from remit.policy.grant import Grant, passes

# The kinds of record: values that the agent wrote itself, values that its programs could read,
# values that it took out of a file, and the files that a link with a secret file's name led to.
OWN, EXPOSED, REMOVED, LINKED = "own", "exposed", "removed", "linked"


class SecretFile(Struct, frozen=True):
    path: str
    inode: int
    real: bytes
    shown: bytes
    values: frozenset[bytes]
    # Whether real values may be put in for its placeholders.
    restorable: bool

    @property
    def is_secret(self) -> bool:
        return self.real != self.shown or (self.restorable and PREFIX in self.real)


class SecretFiles:
    """`find` lists the paths below a folder that have one of `names.PATTERNS`, or are closed."""

    def __init__(
        self, grant: Grant, masker: Masker, records: Records, find: Callable[[str], list[str]]
    ) -> None:
        # Tells whether the call under way is what wrote a new value to a file.
        self.is_own: Callable[[str, bytes], bool] = lambda path, value: False
        # The user's files and folders that cannot be read now, and that a command could reopen.
        self.closed: list[str] = []
        self.lock = threading.RLock()
        self._grant = grant
        self._masker = masker
        self._records = records
        self._find = find
        self._roots = [grant.workspace, *filter(None, [grant.origin])]
        self._files: dict[str, SecretFile] = {}
        self._linked: set[str] | None = None
        # The values that may be put in for placeholders. A provider's key, for one, may not.
        self._stored: set[bytes] = set()

    @property
    def known(self) -> list[SecretFile]:
        with self.lock:
            return [file for file in self._files.values() if file.is_secret]

    def applies_to(self, path: str) -> bool:
        return self._has_name(path) or (path in (self._linked or ()) and not self._revealed(path))

    def scan(self, *, deep: bool = True) -> list[SecretFile]:
        """Look at every secret file, or without `deep` at those at the top and those known."""
        with self.lock:
            if self._linked is None:
                self._linked = set(map(os.fsdecode, self._records.kept(LINKED)))
                self._recall()
            found = [path for root in self._roots for path in (self._find if deep else _top)(root)]
            if deep:
                self.closed = list(filter(_is_closed, found))
            paths = [self._follow(path) for path in found if self._has_name(path)]
            self.examine([*paths, *self._linked, *self._files])
            return self.known

    def examine(self, paths: Iterable[str]) -> None:
        with self.lock:
            contents = {}
            for path in filter(self.applies_to, dict.fromkeys(paths)):
                try:
                    with open_regular(path) as file:
                        contents[path] = os.fstat(file.fileno()).st_ino, file.read(MAX_BYTES + 1)
                except OSError:
                    self._files.pop(path, None)
            self._judge(contents)

    def of(self, path: str, inode: int, data: bytes) -> SecretFile:
        """Judge content that the caller has read."""
        with self.lock:
            self._judge({path: (inode, data)})
            return self._files[path]

    def save(self, path: str, inode: int, written: bytes) -> SecretFile:
        """Write an edited copy to the real file, with the real values for its placeholders."""
        with self.lock, open_regular(path, os.O_RDWR) as file:
            if os.fstat(file.fileno()).st_ino != inode:
                raise FileNotFoundError(path)
            old = self.of(path, inode, file.read(MAX_BYTES + 1))
            if len(old.real) > MAX_BYTES:
                raise OSError(f"{path} may hold secrets, and is over {MAX_BYTES >> 20} MB")
            self.mark_own(path, written)
            # A hard link would show the values under a name that is not secret.
            is_only_name = os.fstat(file.fileno()).st_nlink == 1
            any_value = old.restorable and is_only_name and self._records.is_covered(inode)
            real = self._restored(
                path, written, old.values | (self._stored if any_value else set())
            )
            self.keep(value for value in old.values if value not in real)
            # Under a harmless name, a value would look harmless to a session that never knew it.
            used = (v for v in self._stored if self._masker.placeholder(v) in written)
            self.keep(set(used) - _values(path, real))
            if real != old.real:
                overwrite(file, real)
            return self.of(path, inode, real)

    def mark_own(self, path: str, written: bytes) -> None:
        """What the agent wrote is no secret from it, and its programs may need it as it is."""
        self._records.mark(OWN, _values(path, written) - self._masker.values)

    def can_restore(self, file: SecretFile) -> bool:
        if not (file.restorable and PREFIX in file.real):
            return False
        # Another session may have taken the value out of its file since this one began.
        self._recall()
        return self._restored(file.path, file.real, self._stored) != file.real

    def keep(self, values: Iterable[bytes]) -> None:
        """Keep values that leave their file, as their placeholders may come back from a stash."""
        self._records.keep(REMOVED, values)

    def _recall(self) -> None:
        self._stored.update(removed := self._records.kept(REMOVED))
        self._masker.add((b"", value) for value in removed)

    def _restored(self, path: str, written: bytes, values: Iterable[bytes]) -> bytes:
        """A value goes back only where it will be hidden again, which a new name could prevent."""
        masker = self._masker
        used = [value for value in values if masker.placeholder(value) in written]
        while True:
            real = masker.unmask(written, used)
            shown = self._hide(path, real, set(used))
            count = written.count
            safe = [v for v in used if shown.count(p := masker.placeholder(v)) >= count(p)]
            if safe == used:
                return real
            used = safe

    def _judge(self, contents: dict[str, tuple[int, bytes]]) -> None:
        fresh = {
            path: (inode, data, _values(path, data))
            for path, (inode, data) in contents.items()
            if not (old := self._files.get(path)) or (old.inode, old.real) != (inode, data)
        }
        asked = [path for path, (_, data, values) in fresh.items() if values or PREFIX in data]
        index: dict[str, bytes] = {}
        if asked:
            from remit.masking.tracked import indexed

            templates = [each for path in asked for each in _templates(path)]
            index = indexed([*asked, *templates], self._grant.workspace)
        for path, (inode, data, values) in fresh.items():
            tracked = index.get(path)
            shared = {v for at in (path, *_templates(path)) for v in _values(at, index.get(at))}
            secret = {value for value in values if self._is_secret(path, value, value in shared)}
            self._learn(path, data, secret)
            if len(data) > MAX_BYTES and (values or b"\0" not in data):
                shown = b"This file may hold secrets, and is too large for them to be replaced.\n"
            else:
                shown = data if data == tracked and not secret else self._hide(path, data, secret)
            masker = self._masker
            held = {v for v in masker.values if v in data and masker.placeholder(v) in shown}
            restorable = (tracked is None or PREFIX in tracked) and self._takes_values(path)
            self._stored |= held if passes(self._grant.check_write, path) else set()
            self._files[path] = SecretFile(path, inode, data, shown, frozenset(held), restorable)

    def _is_secret(self, path: str, value: bytes, shared: bool) -> bool:
        records = self._records
        if shared:
            # A program that could read the value could also have added it to the index.
            return records.has(EXPOSED, value)
        if value in self._masker.values or records.has(EXPOSED, value):
            return True
        if self.is_own(path, value):
            records.mark(OWN, [value])
        return not records.has(OWN, value)

    def _learn(self, path: str, data: bytes, secret: set[bytes]) -> None:
        if secret:
            from remit.masking.values import find_values

            self._masker.add(
                (data[max(data.rfind(b"\n", 0, start) + 1, start - 40) : start].lstrip(), value)
                for start, end in find_values(path, data)
                if (value := data[start:end]) in secret
            )

    def _hide(self, path: str, data: bytes, secret: set[bytes]) -> bytes:
        from remit.masking.values import find_values

        masker, pieces, at = self._masker, [], 0
        for start, end in find_values(path, data):
            value = data[start:end]
            # Keys of one kind start alike, so the agent's own may share a line with the user's.
            if value in secret or self._records.has(OWN, value):
                pieces.append(masker.mask(data[at:start]))
                pieces.append(masker.placeholder(value) if value in secret else value)
                at = end
        return b"".join([*pieces, masker.mask(data[at:])])

    def _has_name(self, path: str) -> bool:
        return names.may_hold_secrets(self._relative(path)) and not self._revealed(path)

    def _revealed(self, path: str) -> bool:
        # An isolated child's `reveal` covers the original of its copy too.
        return self._grant.reveals(os.path.join(self._grant.workspace, self._relative(path)))

    def _relative(self, path: str) -> str:
        inside = (root for root in self._roots if path.startswith(os.path.join(root, "")))
        return path.removeprefix(os.path.join(next(inside, "\0"), ""))

    def _takes_values(self, path: str) -> bool:
        """An isolated child's copy gets no real value, since it would end up in the patch."""
        grant = self._grant
        in_workspace = not (grant.origin or os.path.isabs(self._relative(path)))
        named = self._has_name(path) and not names.is_template(path)
        return in_workspace and named and passes(grant.check_write, path)

    def _follow(self, path: str) -> str:
        """A link's target stays secret, even once the agent has removed the link."""
        if not os.path.islink(path):
            return path
        target = os.path.realpath(path)
        if self._linked is not None and os.path.isfile(target) and not self._has_name(target):
            self._linked.add(target)
            with suppress(OSError):
                self._records.keep(LINKED, [os.fsencode(target)])
        return target


def _values(path: str, data: bytes | None) -> set[bytes]:
    if not data:
        return set()
    from remit.masking.values import find_values

    return {data[start:end] for start, end in find_values(path, data)}


def _templates(path: str) -> list[str]:
    return [] if names.is_key(path) else [f"{os.path.dirname(path)}/{n}" for n in names.TEMPLATES]


def _top(root: str) -> list[str]:
    with suppress(OSError):
        return [os.path.join(root, name) for name in os.listdir(root)]
    return []


def _is_closed(path: str) -> bool:
    with suppress(OSError):
        wanted = os.R_OK | os.X_OK if os.path.isdir(path) else os.R_OK
        is_real = os.path.realpath(path) == path if not os.access(path, wanted) else False
        return is_real and os.stat(path).st_uid == os.geteuid()
    return False
