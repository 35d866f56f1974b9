"""Commands pass the egress check. They connect only to the tests' own loopback servers."""

import asyncio
import json
import shlex
import socket
import sys

import pytest

from remit.core.events import Connection
from remit.sandbox.broker import notification
from remit.sandbox.network import dns, egress
from tests.site import Site, require_browser
from tests.support import write

CONNECT = "import socket, sys; print(socket.create_connection(sys.argv[1:]).getpeername()[1])"
SERVE = """
import http.server as h
server = h.HTTPServer(("0.0.0.0", 0), h.SimpleHTTPRequestHandler)
print(server.server_port, flush=True)
server.serve_forever()
"""


def python(code, *arguments):
    return shlex.join([sys._base_executable, "-Ic", code, *map(str, arguments)])


@pytest.fixture(params=["bubblewrap", "landlock", "landlock in Docker"], autouse=True)
def back_end(request, working, configure, monkeypatch):
    name = request.param.split()[0]
    working(name)
    configure(backend=name)
    if name != request.param:
        monkeypatch.setattr(notification, "can_copy_descriptors", lambda: False)
    return name


@pytest.fixture(autouse=True)
def looked_up(monkeypatch):
    """Stands in for DNS, and for the internet: 127.0.0.2 counts as public."""
    names, asked = {"db.test": ["127.0.0.1"], "public.test": ["127.0.0.2"]}, []

    async def resolve(host):
        asked.append(host)
        if host not in names:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return names[host]

    for name in ("https_proxy", "HTTPS_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(egress, "system_resolver", resolve)
    monkeypatch.setattr(egress, "is_public", lambda address: address == "127.0.0.2")
    monkeypatch.setattr(dns, "_forward", None)
    return asked


@pytest.fixture
def site():
    with Site() as site:
        site.page("/", "served")
        yield site


@pytest.fixture
def public():
    with socket.create_server(("127.0.0.2", 0)) as server:
        yield server.getsockname()[1]


def connections(run):
    seen = []
    run.gate.session.emit = lambda event: isinstance(event, Connection) and seen.append(event)
    return seen


async def test_a_public_host_works_without_the_proxy_and_a_private_one_is_refused(
    shell, site, public
):
    run = await shell()
    seen = connections(run)
    assert (await run(python(CONNECT, "public.test", public))).text.startswith(str(public))
    for host in ("127.0.0.1", "localhost", "db.test", "0.0.0.0", "::ffff:127.0.0.1"):
        refused = await run(python(CONNECT, host, site.port))
        assert refused.is_error and "rule `private_hosts`" in refused.text
    assert "rule `private_hosts`" in (await run(f"curl -fsS http://db.test:{site.port}")).text
    assert site.requests == []
    assert seen[0] == Connection("public.test", public, True)
    assert {(each.port, each.allowed, each.rule) for each in seen[1:]} == {
        (site.port, False, "private_hosts")
    }


@pytest.mark.parametrize("host", ["localhost", "db.test"])
async def test_private_hosts_opens_one_port_for_plain_tcp(shell, site, host):
    run = await shell(private_hosts=[f"{host}:{site.port}"])
    with Site() as other:
        assert not (await run(python(CONNECT, host, site.port))).is_error
        assert (await run(python(CONNECT, host, other.port))).is_error


async def test_one_answer_holds_for_one_command(shell, site):
    asked, answers = [], iter([True, False])
    run = await shell(approver=lambda question: asked.append(question.preview) or next(answers))
    twice = f"curl -s {site.url} {site.url}"
    assert (await run(twice)).text.startswith("servedserved")
    assert "the user said no" in (await run(twice)).text
    assert (asked, len(site.requests)) == ([site.host] * 2, 2)


async def test_a_question_is_withdrawn_when_its_program_ends(shell, site):
    withdrawn = asyncio.Event()

    async def never(question):
        try:
            await asyncio.Future()
        finally:
            withdrawn.set()

    run = await shell(approver=never)
    await run(f"timeout -s KILL 0.5 curl {site.url}")
    await asyncio.wait_for(withdrawn.wait(), 5)


async def test_a_closed_port_causes_no_question(shell):
    run = await shell(approver=lambda question: pytest.fail("asked"))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "ConnectionRefusedError" in (await run(python(CONNECT, *closed.getsockname()))).text


async def test_a_registry_that_the_user_set_needs_no_rule(shell, site, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", f"{site.url}/simple")
    assert (await (await shell())(f"curl -s {site.url}")).text.startswith("served")


async def test_hosts_holds_for_names_addresses_and_queries(shell, site, public, looked_up):
    run = await shell(hosts=[f"public.test:{public}"])
    assert (await run(python(CONNECT, "127.0.0.2", public))).is_error
    assert not (await run(python(CONNECT, "public.test", public))).is_error
    for command in (python(CONNECT, "db.test", site.port), f"curl -fs http://db.test:{site.port}"):
        assert "rule `hosts`" in (await run(command)).text
    assert "rule `hosts`" in (await run(f"curl {site.url}")).text
    assert (set(looked_up), site.requests) == ({"public.test"}, [])


async def start_server(run):
    started = await run(f"exec 9< <({python(SERVE)} 2>/dev/null); read port <&9; echo $port")
    return int(started.text.split()[0])


async def test_a_dev_server_is_open_to_commands_tools_and_the_user(shell, workspace):
    write(workspace / "index.html", "<p>mine</p>")
    run = await shell(tools=["shell", "ipython", "tool::web_fetch"])
    url = f"http://127.0.0.1:{await start_server(run)}/"
    assert "mine" in (await run(f"curl -s {url}")).text
    assert "mine" in (await run.gate.invoke("web_fetch", {"url": url})).text
    code = f"import urllib.request as r; r.urlopen({url!r}).read()"
    assert "mine" in (await run.gate.invoke("python_exec", {"code": code})).text
    user = await asyncio.create_subprocess_exec("curl", "-s", url, stdout=asyncio.subprocess.PIPE)
    assert b"mine" in (await user.communicate())[0]
    assert "private_hosts" in (await (await shell())(f"curl {url}")).text


@pytest.mark.parametrize("back_end", ["landlock"], indirect=True)
async def test_the_browser_opens_a_dev_server_unasked(shell, workspace):
    require_browser()
    write(workspace / "index.html", "<p>mine</p>")
    run = await shell(tools=["shell", "tool::browser_navigate"])
    url = f"http://127.0.0.1:{await start_server(run)}/"
    assert "mine" in (await run.gate.invoke("browser_navigate", {"url": url})).text


async def test_a_server_beside_anothers_does_not_open_its_port(shell, site):
    code = f"import socket; own = socket.create_server(('127.0.0.3', {site.port})); {CONNECT}"
    assert "private_hosts" in (await (await shell())(python(code, "127.0.0.1", site.port))).text


@pytest.mark.parametrize("back_end", ["landlock"], indirect=True)
async def test_an_offline_server_takes_connections_only_from_this_machine(shell):
    code = (
        "import socket as s; own = s.socket(); own.listen()\n"
        "print(own.getsockopt(s.SOL_SOCKET, s.SO_BINDTODEVICE, 16))"
    )
    assert (await (await shell(no_network=True))(python(code))).text.startswith("b'lo\\x00'")


@pytest.mark.parametrize("rules", [{"no_network": True}, {}])
async def test_a_command_reaches_its_own_unix_sockets_and_no_others(shell, workspace, rules):
    code = """
import json, os, socket
def listening(name, then=lambda: None):
    kept.append(server := socket.socket(socket.AF_UNIX))
    server.bind(name), then(), server.listen()
    return name
def reaches(names):
    print(json.dumps([socket.socket(socket.AF_UNIX).connect_ex(name) == 0 for name in names]))
kept, scratch = [], os.environ["TMPDIR"]
os.symlink(os.path.abspath("theirs"), f"{scratch}/link")
names = [listening(name) for name in (f"{scratch}/s", "mine", f"\\0{scratch}")]
names += ["theirs", f"{scratch}/link", listening("swapped", lambda: os.rename("theirs", "swapped"))]
reaches(names[:3] + names[5:])
os.rename("swapped", "theirs")
reaches(names[3:5])
"""
    with socket.socket(socket.AF_UNIX) as theirs:
        theirs.bind("theirs")
        theirs.listen()
        lines = (await (await shell(**rules))(python(code))).text.splitlines()
    assert list(map(json.loads, lines[:2])) == [[True, True, True, False], [False, False]]


async def test_a_port_that_was_tried_and_closed_is_free_again(shell):
    code = """
import socket
with socket.create_server(("127.0.0.1", 0)) as first, socket.socket() as second:
    second.bind(("127.0.0.1", 0))
    addresses = first.getsockname(), second.getsockname()
for address in addresses:
    again = socket.socket(); again.bind(address); again.listen(); again.listen()
"""
    assert not (await (await shell())(python(code))).is_error


async def test_swapping_the_address_during_a_connection_gains_nothing(shell, site):
    code = """
import ctypes, socket, sys, threading
own = socket.create_server(("127.0.0.1", 0), backlog=500)
ports = [port.to_bytes(2) for port in (own.getsockname()[1], int(sys.argv[1]))]
address = ctypes.create_string_buffer(b"\\2\\0" + ports[0] + socket.inet_aton("127.0.0.1"), 16)
def swap():
    while True:
        ports.reverse()
        address[2:4] = ports[0]
sys.setswitchinterval(1e-4)
threading.Thread(target=swap, daemon=True).start()
reached = set()
for _ in range(100):
    with socket.socket() as client:
        failed = ctypes.CDLL(None).connect(client.fileno(), address, 16)
        reached.add("refused" if failed else client.getpeername() == own.getsockname())
print(*sorted(map(str, reached)))
"""
    assert (await (await shell())(python(code, site.port))).text.startswith("True refused")
