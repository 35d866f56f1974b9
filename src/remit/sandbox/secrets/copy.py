"""The copy of one secret file, and the way that edits travel between the two."""

import os
import stat

from remit.masking.disk import MAX_BYTES, open_regular, overwrite, parent_of
from remit.masking.files import SecretFile, SecretFiles


class Copy:
    def __init__(self, files: SecretFiles, original: SecretFile, folder: str) -> None:
        self.path = f"{folder}/{os.urandom(8).hex()}"
        self.inode = original.inode
        self._files = files
        self._original = original.path
        # Unbuffered, since programs write to it too.
        self._file = open(self.path, "x+b", buffering=0)  # noqa: SIM115 (until `close`)
        self._shown, self._mode = b"", 0
        self.show(original)

    def close(self) -> None:
        self._file.close()

    def write(self, data: bytes) -> None:
        overwrite(self._file, data)

    def show(self, original: SecretFile) -> None:
        found = os.lstat(self._original)
        if original.shown != self._shown:
            self.write(original.shown)
            self._shown = original.shown
            # Build tools compare this time.
            os.utime(self._file.fileno(), ns=(found.st_atime_ns, found.st_mtime_ns))
        if stat.S_IMODE(found.st_mode) != self._mode:
            self._mode = stat.S_IMODE(found.st_mode)
            os.fchmod(self._file.fileno(), self._mode)

    def sync(self, *, writable: bool) -> None:
        """Carry a program's edit to the real file, and the user's to the copy.

        Raises `OSError` if the program's edit had to be dropped.
        """
        written, before = os.pread(self._file.fileno(), MAX_BYTES, 0), self._shown
        mode = stat.S_IMODE(os.fstat(self._file.fileno()).st_mode)
        edited, self._shown = writable and written != before, written
        try:
            with open_regular(self._original) as file:
                inode = os.fstat(file.fileno()).st_ino
                now = self._files.of(self._original, inode, file.read(MAX_BYTES + 1))
                if writable and mode != self._mode:
                    os.fchmod(file.fileno(), mode & 0o777 | stat.S_IRUSR)
        except OSError:
            if edited:
                raise
            return
        try:
            if edited and now.shown != before:
                if not written.startswith(before):
                    raise OSError("someone else changed the file meanwhile")
                written = now.shown + written.removeprefix(before)
            if edited:
                now = self._files.save(self._original, inode, written)
        finally:
            self.show(now)

    def uncover(self) -> None:
        """Replace the real file with one that has only the placeholders, which unmounts this."""
        self.sync(writable=True)
        name, draft = os.path.basename(self._original), f".remit-{os.urandom(6).hex()}.tmp"
        with parent_of(self._original) as folder, open_regular(self._original) as file:
            found = os.fstat(file.fileno())
            now = self._files.of(self._original, found.st_ino, file.read(MAX_BYTES + 1))
            if found.st_ino != self.inode:
                return
            if len(now.real) > MAX_BYTES:
                raise PermissionError(self._original)
            self._files.keep(now.values)
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(draft, flags, 0o600, dir_fd=folder), "wb") as new:
                new.write(now.shown)
                os.fchmod(new.fileno(), found.st_mode & 0o777)
            if found.st_nlink == 1:
                # The kernel drops the mount an instant before it drops the old file's name.
                os.fchmod(file.fileno(), 0o600)
                os.truncate(f"/proc/self/fd/{file.fileno()}", 0)
            os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
