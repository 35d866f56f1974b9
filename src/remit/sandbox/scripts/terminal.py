"""Run a command as the foreground job of a terminal, as a shell would.

Arguments: the terminal's descriptor, a socket's, the command. When the command stops, this writes
a byte to the socket, and lets the command go on once it has read one back.
"""

import fcntl
import os
import signal
import sys
import termios

# These are the command's to handle. Python itself ignores the last two.
IGNORED = (signal.SIGINT, signal.SIGTERM, signal.SIGTTOU, signal.SIGPIPE, signal.SIGXFSZ)


def become(command: list[str], terminal: int) -> None:
    try:
        os.setpgid(0, 0)
        os.tcsetpgrp(terminal, os.getpid())
        for number in IGNORED:
            signal.signal(number, signal.SIG_DFL)
        os.execv(command[0], command)
    except OSError as error:
        print(f"remit: {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
    finally:
        os._exit(127)


def main() -> None:
    terminal, channel = map(int, sys.argv[1:3])
    os.set_inheritable(channel, False)
    if os.getsid(0) != os.getpid():
        os.setsid()
    fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
    for number in IGNORED:
        signal.signal(number, signal.SIG_IGN)
    job = os.fork()
    if not job:
        become(sys.argv[3:], terminal)
    while os.WIFSTOPPED(status := os.waitpid(job, os.WUNTRACED)[1]):
        os.write(channel, b".")
        os.read(channel, 1)
        os.killpg(job, signal.SIGCONT)
    code = os.waitstatus_to_exitcode(status)
    os._exit(code if code >= 0 else 128 - code)


if __name__ == "__main__":
    main()
