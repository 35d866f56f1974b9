"""Holds on sessions as locks on single bytes of one file, which end when their process does."""

import fcntl
import os
import threading

# POSIX locks belong to a process, and closing any descriptor of a file drops them all. So every
# store in a process shares one descriptor for a file, and the record of who holds each byte.
_open_files: dict[str, tuple[int, dict[int, object]]] = {}
_guard = threading.Lock()
os.register_at_fork(after_in_child=_open_files.clear)


def try_lock(path: str, byte: int, holder: object) -> bool:
    with _guard:
        if path not in _open_files:
            _open_files[path] = os.open(path, os.O_RDWR | os.O_CREAT, 0o600), {}
        descriptor, holders = _open_files[path]
        if byte in holders:
            return False
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
        except BlockingIOError, PermissionError:
            return False
        holders[byte] = holder
        return True


def unlock(path: str, byte: int, holder: object) -> None:
    with _guard:
        if path not in _open_files:
            return
        descriptor, holders = _open_files[path]
        if holders.get(byte) is holder:
            del holders[byte]
            fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, byte)
        if not holders:
            del _open_files[path]
            os.close(descriptor)
