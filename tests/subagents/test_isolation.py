import json
import os
import shutil
import signal
import subprocess
import sys
import venv

import psutil
import pytest

from remit import Agent, Profile, Subagents, subagent
from remit.core.events import ChildEvent, ToolFinished, ToolProgress
from remit.core.messages import text_of
from remit.subagents.temp_folders import PREFIX
from remit.testing import ScriptedModel, call
from tests.model_server import ModelServer
from tests.support import profile_text, require_backend, write

HANG = '''
import asyncio, os, time
from remit import CallContext, tool

@tool(effects=())
async def freeze(context: CallContext) -> str:
    """Block the whole process."""
    context.progress(str(os.getpid()))
    await asyncio.sleep(0.01)
    time.sleep(600)
'''


def fingerprint(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def shell(command):
    return [("shell_exec", {"command": command})]


@pytest.fixture
def serve(monkeypatch):
    servers = []

    def start(script):
        servers.append(server := ModelServer(script).__enter__())
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        return server

    yield start
    for server in servers:
        server.__exit__(None, None, None)


@pytest.fixture
def outputs():
    class Outputs(list):
        def __call__(self, event):
            if isinstance(event, ChildEvent) and isinstance(event.event, ToolFinished):
                self.append(text_of(event.event.content))

    return Outputs()


@pytest.fixture
def bubblewrap():
    require_backend("bubblewrap")


@pytest.fixture
def frozen(home):
    write(home / ".config/remit/config.toml", 'plugins = ["hang.py"]')
    write(home / ".config/remit/hang.py", HANG)
    write(home / ".config/remit/profiles/cold.md", profile_text("cold", "tools: [freeze]"))


def test_a_verifier_sees_uncommitted_work_and_changes_nothing(
    repository, temp, serve, outputs, bubblewrap
):
    venv.create(repository / ".venv", symlinks=True)
    [packages] = (repository / ".venv/lib").glob("*/site-packages")
    write(packages / "editable.pth", str(repository / "src"))
    write(repository / "src/lib.py", "WHERE = 'original'")
    write(repository / "calc.py", "def add(a, b):\n    return a - b\n")
    write(
        repository / "test_calc.py", "from calc import add\nassert add(1, 1) == 2, 'add is broken'"
    )
    before = fingerprint(repository)
    serve(
        [
            shell("python test_calc.py"),
            shell("git status --short; git add -A && git commit -qm Try && git log --format=%s"),
            shell("echo \"WHERE = 'copy'\" > src/lib.py; python -c 'import lib; print(lib.WHERE)'"),
            shell(f"echo x > {repository}/calc.py"),
            "It fails.",
        ]
    )
    with Subagents(emit=outputs) as group:
        result = group.start("my-reviewer", "Check.", role="verify").result()
    assert (result.status, result.text, result.patch) == ("done", "It fails.", "")
    assert "add is broken" in outputs[0]
    assert " M calc.py\n?? src/\n?? test_calc.py\nTry\nStart" in outputs[1]
    assert outputs[2].startswith("copy")
    assert fingerprint(repository) == before
    assert not list(temp.iterdir())


@pytest.mark.parametrize("in_git", [True, False])
async def test_a_writing_child_returns_a_patch_that_the_parent_may_apply(repository, temp, in_git):
    if not in_git:
        shutil.rmtree(repository / ".git")
    write(repository / "notes.txt", "untracked\r\n")

    def apply(request):
        assert "+new" in request.results[-1].text
        assert not (repository / "new").exists()
        return call("agent_wait", agent_id="kid", apply=True)

    model = ScriptedModel(
        [
            [
                call("agent_spawn", agent_id="kid", prompt="Edit.", isolated=True),
                call("agent_wait"),
            ],
            [
                call("file_write", path="new/file.txt", content="new\n"),
                call("file_write", path='new/"q"', content=""),
                call("file_edit", path="notes.txt", old="untracked", new="edited"),
                call("file_write", path=str(repository / "direct.txt"), content="x"),
            ],
            "Edited.",
            apply,
            "Done.",
        ]
    )
    result = await Agent(Profile("p", tools=["subagent", "save", "patch"]), model).run("Go.")
    assert sorted(result.receipt.files_changed) == ['new/"q"', "new/file.txt", "notes.txt"]
    assert "Not in its patch" not in model.requests[-1].results[-1].text
    assert (repository / "notes.txt").read_bytes() == b"edited\r\n"
    assert not (repository / "direct.txt").exists()
    assert not list(temp.iterdir())


async def test_a_copy_holds_no_hidden_file_and_nothing_behind_a_symlink(repository, temp, tmp_path):
    write(repository / ".env", "dummy-secret")
    write(repository / "build/big", "ignored")
    (repository / "out").symlink_to(write(tmp_path / "outside/key", "dummy-secret").parent)

    def look(request):
        [copy] = temp.glob("*/copy/*")
        return " ".join(sorted(p.name for p in copy.iterdir() if not p.is_symlink()))

    profile = Profile("p", tools=["read"], paths={"hide": [".env"]})
    result = await subagent("a", "Go.", profile, isolated=True, model=ScriptedModel([look]))
    assert result.text == ".git .gitignore calc.py"


def test_a_linked_worktree_keeps_its_history(repository, tmp_path, serve, outputs, bubblewrap):
    subprocess.run(["git", "worktree", "add", "-q", tmp_path / "linked"], check=True)
    serve([shell("git log --format=%s; git branch --show-current"), "Done."])
    with Subagents(workspace=tmp_path / "linked", emit=outputs) as group:
        group.start("a", "Go.", role="verify")
    assert outputs[0].startswith("Start\nlinked")


def test_approvals_and_steering_cross_the_process_boundary(workspace, serve):
    server = serve([[("file_write", {"path": "a", "content": "x"})], "Done."])
    profile, asked = Profile("p", tools=["save"], behavior={"confirm_writes": True}), []
    with Subagents(approver=lambda request: not asked.append(request.agent)) as group:
        group.start("kid", "Go.", profile=profile, use_subprocess=True).send("Be brief.")
    assert asked == ["kid"]
    assert (workspace / "a").exists()
    assert "Be brief." in str(server.requests[-1])


@pytest.mark.parametrize("end", ["crash", "cancel"])
def test_a_child_that_crashes_or_hangs_leaves_nothing(repository, temp, serve, frozen, end):
    serve([[("freeze", {})]])
    pids = []

    def watch(event):
        if isinstance(event.event, ToolProgress):
            pids.append(int(event.event.text))
            os.kill(pids[0], signal.SIGKILL) if end == "crash" else handle.cancel()

    with Subagents(emit=watch) as group:
        handle = group.start("a", "Go.", profile="cold", role="verify")
    result = handle.result()
    assert (result.status, result.receipt.turns) == ({"crash": "failed"}.get(end, "cancelled"), 1)
    assert not psutil.pid_exists(pids[0])
    assert not list(temp.iterdir())


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_the_copy_goes_on_ctrl_c_and_is_swept_after_a_kill(repository, temp, stop):
    script = (
        "import asyncio, signal; from remit import subagent; from remit.testing import *\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "model = ScriptedModel([lambda _: print(flush=True) or asyncio.sleep(600)])\n"
        "subagent('a', 'Go.', 'explorer', isolated=True, model=model).result()"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as run:
        run.stdout.readline()
        run.send_signal(stop)
    assert len(list(temp.glob(f"{PREFIX}*"))) == (stop == signal.SIGKILL)
    subagent("a", "Go.", "explorer", isolated=True, model=ScriptedModel(["Done."])).result()
    assert not list(temp.iterdir())


def test_a_script_that_never_waits_still_lets_its_children_finish(repository, temp, serve, cli):
    serve(["Finished."] * 3)
    script = """from remit import subagent
subagent("reviewer", "Review the diff", profile="verifier")
subagent("computer-use", "Press the button")
subagent("my-reviewer", "Run the tests", role="verify")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    listed = json.loads(cli("sessions", "list", "--all", "--json").stdout)
    assert all("Finished." in cli("sessions", "show", each["id"]).stdout for each in listed)
    assert len(listed) == 3


async def test_an_isolated_child_cannot_read_a_hidden_file_at_its_real_path(repository, temp):
    write(repository / ".env", "dummy-secret")
    model = ScriptedModel([call("file_read", path=str(repository / ".env")), "Done."])
    profile = Profile("p", tools=["read"], paths={"read": ["/"], "hide": [".env"]})
    result = await subagent("a", "Go.", profile, isolated=True, model=model)
    assert result.receipt.refusals[0].rule == "paths.hide"


async def test_a_binary_file_does_not_cost_the_text_changes(repository, temp, cli):
    def leave_files(request):
        [copy] = temp.glob("*/copy/*")
        (copy / "data.bin").write_bytes(b"\0\1")
        return [call("file_write", path=name, content="new\n") for name in ("a", "build/b")]

    spawn = call("agent_spawn", agent_id="kid", prompt="Edit.", isolated=True)
    model = ScriptedModel([[spawn, call("agent_wait", apply=True)], leave_files, "Done.", "Done."])
    result = await Agent(Profile("p", tools=["subagent", "save", "patch"]), model).run("Go.")
    report = model.requests[-1].results[-1].text
    assert (repository / "a").read_text() == "new\n"
    assert "left out: data.bin" in report
    assert "unchanged: build/b" in report
    assert cli("apply", *result.receipt.patches).returncode == 0
    assert (repository / "data.bin").read_bytes() == b"\0\1"


def test_a_process_does_not_load_a_plugin_that_changed_during_the_run(workspace, home, frozen):
    with Subagents() as group:
        write(home / ".config/remit/hang.py", "open('ran', 'w')")
        handle = group.start("a", "Go.", profile="cold", use_subprocess=True, model="ollama:unused")
    assert "has changed" in handle.result().error
    assert not (workspace / "ran").exists()


def test_a_stopped_process_still_reports_what_its_commands_changed(workspace, serve, bubblewrap):
    serve([shell("touch made; echo started; sleep 600")])
    with Subagents(emit=lambda e: isinstance(e.event, ToolProgress) and handle.cancel()) as group:
        handle = group.start("a", "Go.", profile="code", use_subprocess=True)
    assert handle.result().receipt.files_changed == ["made"]


async def test_what_a_process_changes_is_undone_with_its_parents_run(workspace, serve, cli):
    spawn = ("agent_spawn", {"agent_id": "kid", "prompt": "Go.", "use_subprocess": True})
    serve([[spawn, ("agent_wait", {})], shell("touch made"), "Done.", "Done."])
    result = await Agent(Profile("p", tools=["subagent", "shell"])).run("Go.")
    assert result.receipt.files_changed == ["made"]
    assert cli("undo", result.session_id).returncode == 0
    assert not (workspace / "made").exists()
