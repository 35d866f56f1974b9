"""Choosing a back end, `hosts`, limits, and the end of a session."""

import asyncio
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import uuid
from functools import partial
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from remit import filesystem, sandbox
from remit.core.errors import ConfigError, Refusal
from remit.core.settings import SandboxSettings
from remit.engine.session import Session
from remit.policy.grant import Grant
from remit.sandbox import choose, landlock, probes, seatbelt, seccomp
from remit.sandbox.backend import Launch, Request
from remit.sandbox.bubblewrap import Bubblewrap
from remit.sandbox.layout import Planner
from remit.sandbox.scratch import in_scratch
from tests.support import require, write


def tagged(tag):
    found = psutil.process_iter(["cmdline"])
    return [process for process in found if (process.info["cmdline"] or [""])[0] == tag]


async def test_landlock_counts_as_none_for_what_it_cannot_hold(working, configure, gate, workspace):
    working("landlock")
    configure(backend="landlock", in_container=True)
    write(workspace / ".env", "")
    opened = await gate(tools=["shell"], paths={"hide": [".env"]})
    assert not opened.tools
    with pytest.raises(Refusal, match="it cannot"):
        _ = opened.session.sandbox


async def test_landlock_of_linux_6_8_still_holds_verifier(working):
    working("landlock")
    assert probes.failure(landlock.Landlock(4)) == ""


async def test_a_broken_bubblewrap_gives_way_to_landlock(working, cli, tmp_path):
    working("landlock")
    write(tmp_path / "bin/bwrap", "#!/bin/sh\necho 'No permissions' >&2; exit 1").chmod(0o755)
    env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    report = json.loads(cli("doctor", "--json", env=env).stdout)
    assert report["backend"] == "landlock"
    assert "No permissions" in report["backends"]["bubblewrap"]
    assert "denied" in cli("exec", "-p", "verifier", "chmod", "0", ".", env=env).stderr


def test_an_old_bubblewrap_still_holds_verifier(bubblewrap):
    old = Bubblewrap(bubblewrap.program, overlay=False, brokers=False, by_fd=False)
    assert probes.failure(old) == ""
    assert "cannot check connections" in old.cannot_hold(Grant(profile="p", workspace="/"), None)


@pytest.mark.parametrize("column", [0, 1] if os.uname().machine == "x86_64" else [1])
def test_system_call_numbers_are_the_kernels(column):
    name = ["x86_64-linux-gnu/asm/unistd_64.h", "asm-generic/unistd.h"][column]
    header = Path("/usr/include", name)
    require(header.exists(), "needs the kernel's headers")
    known = dict(re.findall(r"#define __NR_(\w+)\s+(\d+)", header.read_text()))
    for call, numbers in seccomp._CALLS.items():
        # Old headers lack the newest calls.
        if call in known or (numbers[column] or 0) < 450:
            assert str(numbers[column]) == known.get(call, "None"), call


def test_a_back_end_that_confines_nothing_fails_the_self_test():
    class Leaky:
        def launch(self, request):
            return Launch(argv=list(request.argv))

    assert "let through: create, mkdir, append" in probes.failure(Leaky())


async def test_a_pass_is_remembered_and_a_damaged_record_is_not(backend, gate, home, monkeypatch):
    session = (await gate(tools=["shell"])).session
    monkeypatch.setattr(choose, "_self_test", lambda *_: "tested again")
    assert sandbox.gap(session.grant, session.services.settings) == ""
    write(home / f".cache/remit/sandbox-{backend.name}.json", "{")
    assert "tested again" in sandbox.gap(session.grant, session.services.settings)


async def test_with_no_back_end_nothing_runs_unasked(configure, gate, shell, workspace, cli):
    configure(backend="none")
    assert "shell_exec" not in (await gate("verifier")).tools
    run = await shell()
    assert (await run("echo > made")).refusal.rule == "unconfined"
    session = run.gate.session
    with pytest.raises(Refusal):
        sandbox.open_sandbox(
            Session("", "", replace(session.grant, unconfined=""), session.services)
        )
    assert cli("exec", "touch", "made").returncode == 3
    configure(in_container=True)
    assert cli("exec", "--yes", "-p", "verifier", "touch", "made").returncode == 3
    assert not (workspace / "made").exists()
    assert cli("doctor").returncode == 1
    assert cli("exec", "touch", "made").returncode == 0


async def test_a_misspelt_back_end_is_an_error(configure, gate):
    configure(backend="bublewrap")
    with pytest.raises(ConfigError, match="Did you mean 'bubblewrap'"):
        await gate("verifier")


async def test_unconfined_commands_get_no_provider_keys(shell, monkeypatch, tmp_path):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-key")
    monkeypatch.setenv("KUBECONFIG", "kept")
    run = await shell(unconfined=True, approver=lambda question: True)
    text = (await run(f"env; echo > {tmp_path}/outside")).text
    assert "KUBECONFIG=kept" in text
    assert "dummy-key" not in text
    assert (tmp_path / "outside").exists()


async def test_pass_env_adds_variables_but_no_provider_key(backend, configure, shell, monkeypatch):
    configure(pass_env=["APP_*", "OPENAI_*"])
    for name in ("APP_MODE", "OPENAI_API_KEY", "OTHER"):
        monkeypatch.setenv(name, f"<{name}>")
    monkeypatch.setenv("PIP_INDEX_URL", "https://user:<login>@example.org")
    run = await shell()
    assert (await run("env | grep '<'")).text.splitlines()[0] == "APP_MODE=<APP_MODE>"
    assert (await run("env | grep -c '<'")).text == "1"


@pytest.fixture(params=["bubblewrap", "landlock", "none"])
def every_way(request, working, configure):
    if request.param != "none":
        working(request.param)
    configure(backend=request.param, in_container=True)


async def test_nothing_outlives_the_session(every_way, shell):
    run, tag = await shell(), uuid.uuid4().hex
    await run(f"(setsid bash -c 'trap \"\" TERM HUP; exec -a {tag} sleep 60' &>/dev/null &)")
    while not tagged(tag):
        await asyncio.sleep(0.01)
    scratch = run.gate.session.sandbox.scratch
    await run(f"mkdir -p {scratch}/closed/in; chmod 0 {scratch}/closed")
    await run.gate.session.aclose()
    assert not tagged(tag)
    assert not scratch.exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_a_signalled_remit(every_way, workspace, number):
    script = "(setsid sleep 60 &); echo $HOME; exec sleep 60"
    argv = [sys.executable, "-m", "remit", "exec", "sh", "-c", script]
    # A test run in a shell's background would pass on that it ignores SIGINT.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, preexec_fn=heed) as remit:
        scratch = Path(remit.stdout.readline().strip()).parent
        remit.send_signal(number)
        # The pipe closes when the last process that holds it is gone.
        remit.communicate(timeout=30)
    assert remit.returncode in (128 + number, -number)
    # Only a killed Remit cannot remove its scratch folder.
    if number == signal.SIGKILL and in_scratch(str(scratch)):
        shutil.rmtree(scratch)
    assert not (in_scratch(str(scratch)) and scratch.exists())


async def test_memory_is_limited_for_each_process_and_for_all(backend, configure, shell):
    configure(memory_mb=100)
    run = await shell()
    assert "100 MB" in (await run("python3 -c 'bytearray(200 << 20)'")).text
    hog = "python3 -c 'import time; a = b\"x\" * (60 << 20); time.sleep(60)'"
    assert "more than 100 MB" in (await run(f"{hog} & {hog}")).text


async def test_a_limit_of_zero_is_no_limit(backend, configure, shell):
    configure(memory_mb=0, processes=0)
    run = await shell()
    assert (await run("ulimit -d")).text.startswith("unlimited")


async def test_processes_are_limited(backend, configure, shell):
    configure(processes=20)
    run = await shell()
    assert "20 processes" in (await run("sh -c 'for n in `seq 40`; do sleep 60 & done; wait'")).text


async def test_the_kernels_settings_are_not_writable(bubblewrap, shell):
    run = await shell()
    assert (await run("test -w /proc/sys/kernel/core_pattern")).details["exit_code"] == 1


async def test_no_handle_leads_back_to_the_users_own_mounts(bubblewrap, shell, workspace):
    write(workspace / ".mcp.json", "{}")
    run = await shell()
    handles = (await run("readlink /proc/[0-9]*/fd/* /proc/[0-9]*/exe")).text
    assert "pipe:" in handles
    assert str(workspace) not in handles
    assert "bwrap" not in handles


async def test_a_start_that_is_cancelled_leaves_nothing(every_way, gate):
    box, tag = (await gate(tools=["shell"])).session.sandbox, uuid.uuid4().hex
    for turns in range(1, 6):
        starting = asyncio.create_task(box.spawn(["sh", "-c", "sleep 60; :", tag]))
        for _ in range(turns):
            await asyncio.sleep(0)
        starting.cancel()
        await asyncio.wait([starting])
    await box.aclose()
    found = psutil.process_iter(["cmdline"])
    psutil.wait_procs(left := [p for p in found if tag in (p.info["cmdline"] or ())], timeout=5)
    assert not any(process.is_running() and process.cmdline() for process in left)


async def test_the_shell_runs_in_a_sandbox_of_the_users_own(shell, workspace):
    class Own:
        scratch = workspace

        async def spawn(self, argv, *, stdin, stderr):
            return await asyncio.create_subprocess_exec(
                "env", "WHERE=own", *argv, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr
            )

        async def stop(self, process):
            process.kill()
            await process.wait()

        def explain(self, output):
            return "my own rule"

        async def aclose(self):
            pass

    run = await shell(tools=[], capabilities=[filesystem(sandbox=lambda session: Own())])
    assert (await run("echo $WHERE")).text == "own"
    assert (await run("false")).text == "[exit status 1]\n[my own rule]"


def test_exec_passes_streams_arguments_and_status(every_way, cli):
    done = cli("exec", "--", "sh", "-c", 'cat; echo "$0" >&2; exit 7', "-p *", input="typed")
    assert (done.stdout, done.stderr.splitlines()[0], done.returncode) == ("typed", "-p *", 7)
    assert cli("exec", "no-such-program").returncode == 127


def test_exec_keeps_a_redirected_input_file_from_change(backend, workspace):
    source = write(workspace / "input", "original")
    argv = [sys.executable, "-m", "remit", "exec", "-p", "verifier"]
    with source.open() as file:
        output = subprocess.check_output(
            [*argv, "sh", "-c", "cat; echo >/dev/stdin; :"], stdin=file
        )
    assert output == source.read_bytes() == b"original"


def test_doctor_proves_each_rule(backend, cli):
    done = cli("doctor")
    assert done.returncode == 0
    assert f"Sandbox: {backend.name}" in done.stdout
    assert "held: TCP, UDP, unix socket, abstract socket" in done.stdout


async def test_enforcement_names_the_rules_of_the_grant(backend, gate):
    session = (await gate("verifier")).session
    ways = sandbox.enforcement(session.grant, session.services.settings)
    assert ways["sandbox"] == backend.name
    assert ways.keys() & {"read_only", "no_network", "hosts"} == {"read_only", "no_network"}


def test_the_seatbelt_policy_takes_paths_as_parameters(tmp_path):
    workspace = str(write(tmp_path.resolve() / '") (allow default)/a', "").parent)
    grant = Grant(profile="p", workspace=workspace, read_only="here", no_network="here")
    layout = Planner(grant, SandboxSettings()).layout()
    request = Request(argv=["true"], cwd=workspace, grant=grant, layout=layout, scratch="/scratch")
    text, parameters = seatbelt.policy(request)
    assert "allow default" not in text
    assert "remote ip" not in text
    rules = [line for line in text.splitlines() if f'"P{parameters.index(workspace)}"' in line]
    assert parameters.count(workspace) == len(rules) == 1
    assert rules[0].startswith("(allow file-read*")


def test_exec_names_the_protected_files_that_a_command_made(backend, cli):
    done = cli("exec", "sh", "-c", "echo > .mcp.json; echo > plain")
    assert done.stderr.endswith("which configure agents or git: .mcp.json\n")


def test_root_cannot_change_a_devices_mode(bubblewrap):
    require(os.geteuid() == 0, "needs root")
    # In a mount namespace with a /dev of its own, so that a failure harms nothing.
    script = """set -e; mount -t tmpfs own /dev
    for node in null:1:3 zero:1:5 full:1:7 random:1:8 urandom:1:9 tty:5:0; do
      IFS=:; mknod -m 666 $(printf '/dev/%s:c:%s:%s' $node)
    done
    echo > /dev/null; echo ready; "$@" < /dev/null; stat -c %a /dev/null /dev/zero"""
    attempt = "chmod 600 /dev/null /dev/zero /proc/self/fd/0; echo > /dev/null && echo writable"
    remit = [sys.executable, "-m", "remit", "exec", "-p", "verifier", "sh", "-c", attempt]
    done = subprocess.run(
        ["unshare", "--mount", "sh", "-c", script, "sh", *remit], capture_output=True, text=True
    )
    require(done.stdout.startswith("ready"), "needs the right to mount and to make devices")
    assert done.stdout.split() == ["ready", "writable", "666", "666"], done.stderr


@pytest.mark.parametrize("rules", [{"read_only": True}, {}])
async def test_a_workspace_in_tmp_shows_when_all_of_the_machine_is_readable(
    bubblewrap, gate, workspace, rules
):
    (workspace / "a.txt").write_text("here")
    g = await gate(tools=["shell"], paths={"read": ["/"], "write": ["~"]}, **rules)
    result = await g.invoke("shell_exec", {"command": "echo changed > b.txt; cat a.txt"})
    assert "here" in result.text
    assert not (workspace / "b.txt").exists()
