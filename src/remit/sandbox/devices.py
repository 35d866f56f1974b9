"""Keep root's commands from changing the machine's device files.

bubblewrap shows the real `/dev/null` and its kin, and their owner needs no capability to change
their mode. A read-only mount stops that and still lets a device be written, but bubblewrap's own
read-only mounts bar devices altogether. So it is given a `/dev` that is read-only already.
"""

import os
import struct
from contextlib import suppress

from remit.sandbox.kernel import call, system_call
from remit.sandbox.landlock import DEVICES

_NEW_USERS, _NEW_MOUNTS = 0x10000000, 0x20000
_MOUNT_SETATTR, _AT_FDCWD = 442, -100
_READ_ONLY = struct.pack("=4Q", 1, 0, 0, 0)


def seal() -> None:
    """Run as root, in the child that becomes bubblewrap."""
    group = os.getegid()
    call("unshare", _NEW_USERS | _NEW_MOUNTS)
    maps = {"setgroups": "deny", "uid_map": "0 0 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "wb", buffering=0) as file:
            file.write(text.encode())
    for path in ("/dev", "/dev/tty", *DEVICES):
        # A device is a mount of its own only in some containers. The call dates from Linux 5.12.
        with suppress(OSError):
            system_call(_MOUNT_SETATTR, _AT_FDCWD, path.encode(), 0, _READ_ONLY, len(_READ_ONLY))
    # A stream that was opened before still leads to the writable mount.
    null = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        with suppress(OSError):
            if os.path.sameopenfile(stream, null):
                os.dup2(null, stream)
