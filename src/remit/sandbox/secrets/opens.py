"""Give a program under Landlock the copy when it opens a secret file, which Landlock denies it.

Any other call goes on to the kernel, so a program gains nothing by a race.
"""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from remit.masking.names import may_hold_secrets
from remit.sandbox.broker.notification import AT_FDCWD, Notification

type Handler = Callable[[Notification], None]


def handlers(copies: Mapping[str, str], others: Mapping[str, Handler]) -> dict[str, Handler]:
    """`others` get the calls about any other file."""
    names = {os.path.basename(path) for path in copies}

    def open_file(at: int, otherwise: Handler, stopped: Notification) -> None:
        flags, copy = stopped.integer(at + 1), None
        with suppress(OSError):
            path = stopped.text(at)
            name = os.fsdecode(path.rpartition(b"/")[2])
            # A link with a secret file's name may lead to a file with any other.
            if flags & os.O_ACCMODE == os.O_RDONLY and (name in names or may_hold_secrets(name)):
                file = stopped.locate(path, stopped.integer(0) if at else AT_FDCWD)
                copy = copies.get(os.readlink(f"/proc/self/fd/{file}"))
                os.close(file)
        if copy is None:
            otherwise(stopped)
            return
        file = os.open(copy, os.O_RDONLY | os.O_NOFOLLOW)
        try:
            stopped.give(file, flags)
        finally:
            os.close(file)

    return {
        name: partial(open_file, at, others[name]) for at, name in enumerate(("open", "openat"))
    }
