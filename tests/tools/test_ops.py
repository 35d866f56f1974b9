import os
import socket
import subprocess
import sys

import psutil
import pytest

from remit.sandbox.network import egress
from remit.tools.ops.redact import redact

OPS = ["tool::system_*", "tool::process_*", "tool::disk_*", "tool::network_*"]


@pytest.fixture
def child(workspace):
    (workspace / "hidden.txt").touch()
    (workspace / "plain.txt").touch()
    code = "a = open('hidden.txt'), open('plain.txt'); print(flush=True); input()"
    argv = [sys.executable, "-c", code, "marker", "--api-key", "dummyvalue"]
    with subprocess.Popen(
        argv, env={"DUMMY": "fromenv"}, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        yield process
        process.kill()


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


@pytest.fixture
def lookups(monkeypatch):
    names = []

    async def resolver(host):
        names.append(host)
        return ["127.0.0.1"]

    monkeypatch.setattr(egress, "system_resolver", resolver)
    return names


async def test_system_tools(gate):
    tools = await gate(tools=OPS)
    info = await tools.invoke("system_info", {})
    assert info.details["cpus"] == os.cpu_count()
    assert os.uname().release in info.text
    load = (await tools.invoke("system_load", {})).details
    assert 0 < load["memory_available_bytes"] < info.details["memory_bytes"]


async def test_process_tools_show_no_secret_and_no_hidden_file(gate, child):
    tools = await gate(tools=OPS, paths={"hide": ["hidden.txt"]})
    listed = await tools.invoke("process_list", {"match": "marker --api-key", "limit": 200})
    info = await tools.invoke("process_info", {"pid": child.pid})
    assert child.pid in [row["pid"] for row in listed.details]
    assert info.details["parent"] == os.getpid()
    assert "plain.txt" in info.text
    for result in (listed, info):
        assert "marker --api-key ***" in result.text
        assert not any(word in repr(result) for word in ("dummyvalue", "fromenv", "hidden.txt"))
    assert (await tools.invoke("process_list", {"match": "dummyvalue"})).details == []
    assert "no process" in (await tools.invoke("process_info", {"pid": -1})).text


@pytest.mark.parametrize(
    "argv",
    [
        ["app", "--password", "opensesame"],
        ["app", "--db-pass=opensesame"],
        ["mysql", "-popensesame"],
        ["redis-cli", "-a", "opensesame"],
        ["curl", "-su", "bob:opensesame"],
        ["curl", "-H", "X-Thing: opensesame"],
        ["app", "postgres://bob:opensesame@db/x"],
        ["app", "--url=https://example.test/hook/opensesame?a=b"],
        ["env", "ANYTHING=opensesame"],
        ["java", "-Ddb.password=opensesame"],
        ["sh", "-c", "login opensesame"],
        ["app", '{"a":"opensesame"}'],
        ["app", "sk-1a2B3c4D5e6Fopensesame"],
        ["app", "bob:opensesame"],
        ["app: worker --token two opensesame"],
        ["app", "known.opensesame"],
    ],
)
def test_secrets_on_a_command_line_are_masked(argv):
    shown = redact(argv, ["known.opensesame"])
    assert "opensesame" not in shown
    assert shown.startswith(argv[0].split()[0])


@pytest.mark.parametrize(
    "line",
    [
        "/usr/bin/python3.11 -m http.server 8000 --bind=127.0.0.1:80",
        "node dist/server.js --port 3000 -v",
        "java -Xmx512m -jar app-1.2.jar",
        "postgres: checkpointer",
    ],
)
def test_ordinary_command_lines_are_shown(line):
    assert redact(line.split(), []) == redact([line], []) == line


async def test_a_signal_needs_approval(gate, child):
    unattended = await gate(tools=OPS)
    assert (await unattended.invoke("process_signal", {"pid": child.pid})).refusal
    read_only = await gate(tools=OPS, read_only=True)
    assert "process_signal" not in read_only.tools
    assert psutil.Process(child.pid).status() != psutil.STATUS_ZOMBIE
    asked = []
    tools = await gate(tools=OPS, approver=lambda question: asked.append(question) or True)
    assert "Sent SIGTERM" in (await tools.invoke("process_signal", {"pid": child.pid})).text
    assert child.wait() == -15
    assert "marker --api-key ***" in asked[0].preview
    own = await tools.invoke("process_signal", {"pid": os.getpid(), "signal": "CONT"})
    assert own.refusal.rule == "own process"


async def test_disk_tools_obey_paths_and_hide(gate, workspace):
    for name, size in {"a/one": 300, "a/b/two": 200, "three": 400, "secret/big": 9000}.items():
        (workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace / name).write_bytes(b"x" * size)
    (workspace / "link").symlink_to("secret")
    tools = await gate(tools=OPS, paths={"read": ["."], "hide": ["secret"]})
    largest = await tools.invoke("disk_largest", {"limit": 2})
    assert largest.text == "size\tpath\n500 B\ta/\n400 B\tthree\n300 B\ta/one\n[900 B in 3 files.]"
    [usage] = (await tools.invoke("disk_usage", {})).details
    assert usage["total_bytes"] == psutil.disk_usage(str(workspace)).total
    for name in ("disk_largest", "disk_usage"):
        assert (await tools.invoke(name, {"path": "link"})).refusal.rule == "paths.hide"
        assert (await tools.invoke(name, {"path": ".."})).refusal.rule == "paths.read"


async def test_network_tools(gate, port, lookups):
    tools = await gate(tools=OPS, private_hosts=["app.test"])
    assert (await tools.invoke("network_check", {"host": "app.test", "port": port})).details["open"]
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        arguments = {"host": "app.test", "port": deaf.getsockname()[1]}
        assert not (await tools.invoke("network_check", arguments)).details["open"]
    assert (await tools.invoke("network_dns", {"host": "app.test"})).text == "addresses: 127.0.0.1"
    [listener] = (await tools.invoke("network_ports", {"port": port})).details
    assert (listener["pid"], listener["protocol"]) == (os.getpid(), "tcp")


@pytest.mark.parametrize("name", ["network_check", "network_dns"])
async def test_network_tools_go_through_the_egress_check(gate, port, lookups, name):
    tools = await gate(tools=OPS, hosts=["app.test"])
    assert (await tools.invoke(name, {"host": "other.test", "port": port})).refusal.rule == "hosts"
    assert lookups == []
    private = await tools.invoke(name, {"host": "app.test", "port": port})
    assert private.refusal.rule == "private_hosts"
