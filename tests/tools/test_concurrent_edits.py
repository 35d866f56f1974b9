"""An edit lands whole, or fails and says so."""

import asyncio
import fcntl
import json
import os
import signal
import subprocess
import sys
import threading
import time

import pytest

from remit.tools.files import patching, writing
from tests.tools.file_support import FILE_TOOLS, confined, failure, ok, tree, write

EDITOR = """
import asyncio, sys
from remit import App, Profile

async def main(lines):
    async with App(".").open(Profile("editor", tools=["tool::file_*", "tool::apply_*"])) as o:
        print(flush=True)
        input()
        for n in lines:
            if n % 3:
                call = "file_edit", {"path": "a", "old": f"old {n};", "new": f"new {n};"}
            else:
                call = "apply_patch", {"patch": f"--- a\\n+++ a\\n@@\\n-old {n};\\n+new {n};\\n"}
            result = await o.gate.invoke(*call)
            assert not result.is_error, result.text

asyncio.run(main(range(int(sys.argv[1]), 200, 2)))
"""


@pytest.fixture
async def g(gate):
    return await gate(tools=FILE_TOOLS)


def patch_of(names):
    return "".join(f"--- a/{name}\n+++ b/{name}\n@@ -1 +1 @@\n-old\n+new\n" for name in names)


def test_200_edits_from_two_processes_all_land(workspace):
    write(workspace, {"a": "".join(f"old {n};\n" for n in range(200))})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": workspace}
    with (
        subprocess.Popen([sys.executable, "-c", EDITOR, "0"], **pipes) as even,
        subprocess.Popen([sys.executable, "-c", EDITOR, "1"], **pipes) as odd,
    ):
        for editor in (even, odd):
            editor.stdout.readline()
        for editor in (even, odd):
            os.write(editor.stdin.fileno(), b"\n")
    assert (even.returncode, odd.returncode) == (0, 0)
    assert tree(workspace) == {"a": "".join(f"new {n};\n" for n in range(200)).encode()}


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("file_edit", {"path": "a", "old": "old", "new": "new"}),
        ("regex_replace", {"path": "a", "pattern": "old", "replacement": "new", "save_to": "a"}),
    ],
)
async def test_a_save_by_an_editor_during_an_edit_is_kept(
    gate, workspace, monkeypatch, tool, arguments
):
    write(workspace, {"a": "old\n"})
    g = await gate(tools=[f"tool::{tool}"])
    monkeypatch.setattr(writing.os, "fsync", lambda _: write(workspace, {"a": "old\nmine\n"}))
    assert "changed meanwhile" in await failure(g, tool, **arguments)
    assert tree(workspace) == {"a": b"old\nmine\n"}


async def test_a_lock_that_is_never_released_fails_the_edit(g, workspace, monkeypatch):
    monkeypatch.setattr(writing, "LOCK_SECONDS", 0.05)
    folder = os.open(workspace, os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    assert "locked" in await failure(g, "file_write", path="a", content="")
    os.close(folder)
    assert tree(workspace) == {}


async def test_a_cancelled_patch_is_taken_back_before_the_call_ends(g, workspace, monkeypatch):
    write(workspace, dict.fromkeys("abc", "old\n"))
    before, put, wrote = tree(workspace), patching._put, threading.Event()

    def slow_put(*arguments):
        put(*arguments)
        wrote.set()
        time.sleep(0.2)

    monkeypatch.setattr(patching, "_put", slow_put)
    call = asyncio.create_task(g.invoke("apply_patch", {"patch": patch_of("abc")}))
    await asyncio.to_thread(wrote.wait, 30)
    for _ in range(2):
        call.cancel()
        await asyncio.sleep(0)
    with pytest.raises(asyncio.CancelledError):
        await call
    assert tree(workspace) == before


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_never_leaves_a_patch_half_applied(workspace, stop):
    names = [f"f{n}" for n in range(1000)]
    write(workspace, dict.fromkeys(names, "old\n"))
    arguments = json.dumps({"patch": patch_of(names)})
    command = [sys.executable, "-m", "remit", "tools", "call", "-p", "code", "apply_patch"]
    with subprocess.Popen([*command, arguments], stderr=subprocess.PIPE) as process:
        while (workspace / "f0").read_text() == "old\n" and process.poll() is None:
            time.sleep(0.002)
        process.send_signal(stop)
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode in (0, 128 + stop)
    assert tree(workspace) in [dict.fromkeys(names, text) for text in (b"old\n", b"new\n")]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("file_write", {"path": "a", "content": "new\n"}),
        ("file_delete", {"path": "a"}),
        ("apply_patch", {"patch": "*** Delete File: a\n*** Add File: a\n+new\n"}),
        ("json_parse", {"text": "1", "save_to": "a"}),
    ],
)
async def test_a_change_that_the_agent_has_not_seen_is_not_lost(gate, workspace, tool, arguments):
    g = await gate(tools=[*FILE_TOOLS, "tool::json_parse"])
    write(workspace, {"a": "one\ntwo\n"})
    await ok(g, "file_read", path="a")
    write(workspace, {"a": "one\nmine\n"})
    await ok(g, "file_edit", path="a", old="one", new="1")
    assert "changed by someone else" in await failure(g, tool, **arguments)
    assert tree(workspace) == {"a": b"1\nmine\n"}
    await ok(g, "file_read", path="a")
    await ok(g, tool, **arguments)


async def test_the_agent_s_own_changes_never_stop_a_write(gate, workspace):
    g = await confined(gate)(tools=[*FILE_TOOLS, "tool::shell_exec"])
    write(workspace, {"a": "read\n", "b": "never read\n"})
    await ok(g, "file_write", path="b", content="1")
    await ok(g, "file_read", path="a")
    await ok(g, "shell_exec", command="echo more >> a")
    await ok(g, "file_write", path="a", content="1")
    await ok(g, "file_edit", path="a", old="1", new="2")
    write(workspace, {"a": "2", "b": "the user's"})
    await ok(g, "shell_exec", command="echo more >> b")
    await ok(g, "file_write", path="a", content="3")
    assert "changed by someone else" in await failure(g, "file_write", path="b", content="2")
