"""What the broker does for a command under Landlock, and where it stops."""

import os
import pty
import shlex
import socket
import sys
import threading
import uuid
from pathlib import Path

import pytest

from remit.sandbox import probes
from remit.sandbox.broker import servers, sockets
from tests.support import write


@pytest.fixture(autouse=True)
def fallback(working, configure):
    configure(backend="landlock")
    return working("landlock")


def python(code):
    return shlex.join([sys._base_executable, "-Iuc", f"import os\n{code}"])


async def test_modes_times_and_attributes_change_where_writes_are_allowed(shell, workspace):
    script = write(workspace / "deep/run.sh", "old")
    code = """
os.utime("link", ns=(1, 2_000_000_003), follow_symlinks=False)
os.chmod("run.sh", 0o751, dir_fd=os.open("deep", os.O_RDONLY), follow_symlinks=False)
os.utime(os.open("link", os.O_RDONLY), (5, 6.5))
os.chown("link", -1, os.getgid())
"""
    run = await shell()
    assert not (await run("cd deep; chmod 755 run.sh; sed -i s/old/new/ run.sh; cd ..")).is_error
    assert (script.read_text(), script.stat().st_mode & 0o777) == ("new", 0o755)
    assert not (await run(f"ln -s deep/run.sh link; {python(code)}")).is_error
    assert (script.stat().st_mode & 0o777, script.stat().st_mtime) == (0o751, 6.5)
    assert (workspace / "link").lstat().st_mtime_ns == 2_000_000_003


async def test_no_link_leads_a_change_out_of_the_writable_paths(shell, workspace):
    kept = write(workspace / "kept", "")
    (workspace / "out").mkdir()
    before = kept.stat()
    run = await shell(paths={"write": ["out"]})
    with kept.open() as held:
        ways = f"link ../kept /proc/self/fd/3 /dev/fd/3 /proc/{os.getpid()}/fd/{held.fileno()}"
        result = await run(
            f"cd out; ln -s ../kept link; exec 3< ../kept; "
            f"ln -s /proc/self/fd/{held.fileno()} own\n"
            f"for way in {ways} own; do chmod 777 $way; touch -c $way; done; chmod 777 ../kept"
        )
    assert "Permission denied" in result.text
    assert kept.stat().st_ctime_ns == before.st_ctime_ns


async def test_a_detached_mount_cannot_pass_a_file_off_as_writable(shell, workspace, tmp_path):
    elsewhere = tmp_path / "elsewhere"
    kept = write(elsewhere / workspace.relative_to("/") / "kept", "")
    code = f"""
import ctypes
os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNS)
tree = ctypes.CDLL(None).syscall(428, -100, {bytes(elsewhere)}, 1)
file = os.open("{kept.relative_to(elsewhere)}", os.O_PATH, dir_fd=tree)
os.chmod(f"/proc/self/fd/{{file}}", 0o777)
"""
    assert (await (await shell())(python(code))).is_error
    assert not os.access(kept, os.X_OK)


async def test_the_broker_does_not_lend_roots_capabilities(shell, workspace):
    assert (await (await shell())("touch mine; chown 12345 mine")).is_error
    assert (workspace / "mine").stat().st_uid == os.geteuid()


async def test_the_users_terminals_and_shared_memory_stay_closed(shell):
    master, terminal = pty.openpty()
    memory = Path(f"/dev/shm/remit-test-{uuid.uuid4().hex}")
    memory.write_text("theirs")
    code = f"""
own = os.openpty()
for path in os.ttyname(own[1]), {os.ttyname(terminal)!r}, "{memory}":
    try:
        os.open(path, os.O_RDWR | os.O_NOCTTY | os.O_NOFOLLOW), print("opened")
    except OSError:
        print("closed")
os.unlink("{memory}")
"""
    try:
        result = await (await shell())(python(code))
        assert result.text.split()[:3] == ["opened", "closed", "closed"]
        assert memory.read_text() == "theirs"
    finally:
        memory.unlink(missing_ok=True)
        os.close(master)
        os.close(terminal)


async def test_the_brokers_thread_ends_with_its_program(shell):
    before = set(threading.enumerate())
    run = await shell()
    await run("true")
    (broker,) = (each for each in set(threading.enumerate()) - before if "broker" in each.name)
    await run.gate.session.aclose()
    broker.join(5)
    assert not broker.is_alive()


def test_a_machine_where_the_broker_cannot_work_fails_the_self_test(fallback, monkeypatch):
    def forbidden(*arguments):
        raise PermissionError

    assert probes.broker_failure(fallback) == ""
    monkeypatch.setattr(sockets.Notification, "read", forbidden)
    assert "cannot check connections" in probes.broker_failure(fallback)


@pytest.mark.parametrize("find", [servers._ask_kernel, servers._read_tables])
def test_a_ports_listeners_are_found(find):
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)):
        port = one.getsockname()[1]
        with socket.create_server(("::1", port), family=socket.AF_INET6) as two:
            wanted = [
                (each.getsockname()[0], os.fstat(each.fileno()).st_ino) for each in (one, two)
            ]
            assert list(find(port)) == wanted
