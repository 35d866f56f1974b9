"""Run a command, under Landlock if given a ruleset, and end all that it started.

Arguments: the parent's process id, the words for `confine` as one or none, the command.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    import os
    import signal
    from typing import Any

    _ctypes: Any
else:
    # The public modules around these take as long to import as Python does to start.
    import _ctypes
    import _signal as signal
    import posix as os

LINUX = sys.platform == "linux"
PDEATHSIG, SUBREAPER, NO_NEW_PRIVS = 1, 36, 38
SET_FILTER, NEW_LISTENER, WAIT_KILLABLE = 1, 8, 32
ADD_RULE, RESTRICT_SELF, WRITE_AND_TRUNCATE = 445, 446, 2 | 1 << 14

Long = type(_ctypes._SimpleCData)("Long", (_ctypes._SimpleCData,), {"_type_": "l"})
Function = type(_ctypes.CFuncPtr)(
    "Function",
    (_ctypes.CFuncPtr,),
    {"_flags_": _ctypes.FUNCFLAG_CDECL | _ctypes.FUNCFLAG_USE_ERRNO},
)


def call(name: str, *arguments: int | bytes, check: bool = True) -> int:
    words = [Long(a) if isinstance(a, int) else a for a in arguments]
    result: int = Function(_ctypes.dlsym(_ctypes.dlopen(None), name))(*words)
    if result < 0 and check:
        raise OSError(_ctypes.get_errno(), f"{name}: {os.strerror(_ctypes.get_errno())}")
    return result


def pack(*words: int) -> bytes:
    return b"".join(word.to_bytes(8, "little") for word in words)


def confine(ruleset: int, broker: int, seccomp: int, rules: bytes, for_broker: bytes) -> None:
    """`broker` is a socket that awaits the second filter's listener; `seccomp` a call's number."""
    import _socket

    for output in (1, 2):  # For `> /dev/stderr`. A pipe needs no rule, and takes none.
        call("syscall", ADD_RULE, ruleset, 1, pack(WRITE_AND_TRUNCATE, output), 0, check=False)
    call("prctl", NO_NEW_PRIVS, 1, 0, 0, 0)
    # With its capabilities, root could read the environment of any process.
    call("capset", pack(0x20080522), bytes(24))
    call("syscall", RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
    for call_filter, flags in ((rules, 0), (for_broker, NEW_LISTENER | WAIT_KILLABLE)):
        code = (Long * (len(call_filter) // 8)).from_buffer_copy(call_filter)
        program = pack(len(code), _ctypes.addressof(code))
        listener = call("syscall", seccomp, SET_FILTER, flags, program)
    channel, sent = _socket.socket(fileno=broker), listener.to_bytes(4, sys.byteorder)
    channel.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, sent)])
    channel.close()
    os.close(listener)


def become(command: list[str], confinement: list[str]) -> None:
    try:
        os.setsid()
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        if LINUX:
            call("prctl", PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        if confinement:
            ruleset, broker, seccomp = map(int, confinement[:3])
            confine(ruleset, broker, seccomp, *map(bytes.fromhex, confinement[3:]))
        if "/" in command[0]:
            os.execv(command[0], command)
        from os import execvp

        execvp(command[0], command)
    except OSError as error:
        print(f"remit: {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
    finally:
        os._exit(127)


def kill(pid: int) -> bool:
    try:
        os.kill(pid, signal.SIGKILL)
    except OSError:
        return False
    return True


def is_child(name: str) -> bool:
    try:
        with open(f"/proc/{name}/stat", "rb") as file:
            return int(file.read().rpartition(b")")[2].split()[1]) == os.getpid()
    except OSError, IndexError:
        return False


def end_all(leader: int) -> None:
    """Orphans come to this process, so killing its children until none is left ends them all."""
    kill(-leader)
    try:
        while LINUX:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            children = [int(n) for n in os.listdir("/proc") if n.isdigit() and is_child(n)]
            killed = [pid for pid in children if kill(-pid) | kill(pid)]
            if not killed:
                return
            for pid in killed:
                os.waitpid(pid, 0)
    except ChildProcessError:
        return


def main() -> None:
    parent, confinement, *command = sys.argv[1:]
    awaited = [signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM]
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_BLOCK, [*awaited, signal.SIGINT])
    if LINUX:
        call("prctl", SUBREAPER, 1, 0, 0, 0)
        call("prctl", PDEATHSIG, signal.SIGTERM, 0, 0, 0)
    else:
        signal.setitimer(signal.ITIMER_REAL, 1, 1)
    leader = os.fork()
    if not leader:
        become(command, confinement.split())
    status = None
    while status is None and os.getppid() == int(parent):
        if signal.sigwait(awaited) in (signal.SIGTERM, signal.SIGHUP):
            break
        while status is None and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == leader:
                status = os.waitstatus_to_exitcode(ended[1])
    end_all(leader)
    os._exit(137 if status is None else status if status >= 0 else 128 - status)


if __name__ == "__main__":
    main()
