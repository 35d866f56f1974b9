"""`secrets` with real clients. They connect only to the tests' own loopback servers."""

import base64
import gzip
import json
import os
import shutil
import socket
import subprocess
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from remit.sandbox.network import dns, egress
from remit.sandbox.network.authority import Authority
from tests.support import require, write

TOKEN = "ghp_8Zx3Nq6Vb1Md9Hs4Tt7Yw2"
BEARER = '-H "Authorization: Bearer $TOKEN"'
BASIC = "Basic " + base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        body, login = self.read_body(), self.headers.get("Authorization", "")
        self.server.seen.append(f"{self.path} {login} {body[:100].decode('latin-1')}".strip())
        if self.path.startswith("/to/"):
            self.send(302, b"", Location=self.path.removeprefix("/to/"))
        elif self.path.startswith("/repo.git"):
            self.git(body) if login == BASIC else self.send(401, b"", WWW_Authenticate="Basic")
        else:
            said = json.dumps({"username": "ada" if TOKEN in login else "nobody", "echo": login})
            if self.path == "/gzip":
                self.send(200, gzip.compress(said.encode()), Content_Encoding="gzip")
            else:
                self.send(200, said.encode(), Content_Type="application/json", X_Echo=login)

    do_GET = do_POST = answer

    def read_body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            body += chunk
        return body

    def git(self, body):
        path, _, query = self.path.partition("?")
        env = {"GIT_PROJECT_ROOT": self.server.root, "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "a"}
        env |= {"PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": self.command}
        env |= {"CONTENT_TYPE": self.headers.get("Content-Type", ""), "PATH": os.environ["PATH"]}
        done = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True)
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        self.send(200, content, **dict(line.split(": ") for line in head.decode().split("\r\n")))

    def send(self, status, body, **headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *details):
        pass


@pytest.fixture(autouse=True)
def looked_up(backend, monkeypatch):
    """Stands in for DNS, and for the internet: 127.0.0.2 counts as public."""
    asked = []

    async def resolve(host):
        asked.append(host)
        if not host.endswith(".test"):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return ["127.0.0.2"]

    for name in ("https_proxy", "HTTPS_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(egress, "system_resolver", resolve)
    monkeypatch.setattr(egress, "is_public", lambda address: address == "127.0.0.2")
    monkeypatch.setattr(dns, "_forward", None)
    monkeypatch.setenv("TOKEN", TOKEN)
    return asked


@pytest.fixture
def serve(home, tmp_path, monkeypatch):
    """Start a server with a certificate that the user trusts, or with no TLS."""
    trusted = Authority()
    (home / "ca.pem").write_bytes(trusted.certificate)
    monkeypatch.setenv("SSL_CERT_FILE", str(home / "ca.pem"))
    with ExitStack() as stack:

        def start(host, *, tls=trusted, address="127.0.0.2"):
            server = stack.enter_context(ThreadingHTTPServer((address, 0), Handler))
            if tls:
                server.socket = tls.context_for(host).wrap_socket(server.socket, server_side=True)
            server.seen, server.root = [], str(tmp_path)
            server.host = f"{host}:{server.server_port}"
            server.url = f"http{'s' * bool(tls)}://{server.host}"
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            stack.callback(server.shutdown)
            return server

        yield start


@pytest.fixture
def sending_to(shell):
    async def open_shell(host, name="TOKEN", **fields):
        run = await shell(extends="developer", secrets={name: [host]}, **fields)

        async def succeed(command):
            # Reversed twice, the output is past the masking of results.
            result = await run(f"set -o pipefail; {{ {command}; }} 2>&1 | rev", timeout=30)
            text = "\n".join(line[::-1] for line in result.text.split("\n"))
            assert not result.is_error and TOKEN not in text, text
            return text

        return succeed

    return open_shell


@pytest.mark.parametrize("route", ["", "--noproxy '*'"])
async def test_curl_sends_the_value_and_never_sees_it(serve, sending_to, route):
    api = serve("api.test")
    run = await sending_to("api.test")
    curl = f"curl -fsSi {route}"
    if route:
        # curl's own look-up needs the machine to have a name server in its settings.
        require(dns.name_servers(), "needs a name server")
    assert "Bearer remit-secret-" in await run(f"{curl} {BEARER} {api.url}/a {api.url}/gzip")
    assert BASIC not in await run(f"{curl} -u x-access-token:$TOKEN {api.url}/b")
    await run(f"{curl} -d $TOKEN {api.url}/$TOKEN")
    assert api.seen[:3] == [f"/a Bearer {TOKEN}", f"/gzip Bearer {TOKEN}", f"/b {BASIC}"]
    assert api.seen[3].count("remit-secret-") == 2


async def test_no_other_host_gets_it_even_after_a_redirect(serve, sending_to):
    api, other, impostor = (
        serve("api.test"),
        serve("other.test"),
        serve("api.test", tls=Authority()),
    )
    run = await sending_to("api.test")
    await run(f"curl -fsS {BEARER} {other.url}")
    await run(f"curl -fsS --location-trusted {BEARER} {api.url}/to/{other.url}/")
    assert len(other.seen) == 2 and all("Bearer remit-secret-" in each for each in other.seen)
    assert "not one for api.test" in await run(f"curl -sS -H 'Host: o.test' {BEARER} {api.url}")
    assert "certificate verify failed" in await run(f"curl -sS {BEARER} {impostor.url}")
    assert len(api.seen) == 1 and impostor.seen == []


async def test_plain_http_gets_it_only_on_the_loopback(serve, sending_to, monkeypatch):
    local = serve("localhost", tls=None, address="127.0.0.1")
    run = await sending_to("localhost", private_hosts=[local.host])
    assert '"ada"' in await run(f"curl -fsS {BEARER} {local.url}")
    monkeypatch.setattr("remit.sandbox.network.swapper._is_loopback", lambda address: False)
    assert '"nobody"' in await run(f"curl -fsS {BEARER} {local.url}")


async def test_the_agents_own_server_never_gets_it(sending_to, workspace):
    write(
        workspace / "serve.py",
        "import socket\nwith socket.create_server(('127.0.0.1', 0)) as s:\n"
        "    print(s.getsockname()[1], flush=True)\n"
        "    open('got', 'wb').write(s.accept()[0].recv(999))\n",
    )
    run = await sending_to("localhost")
    got = await run(
        f"python3 serve.py | {{ read p; curl -s {BEARER} localhost:$p; cat; }}; cat got"
    )
    assert "Bearer remit-secret-" in got


async def test_only_the_sandbox_trusts_the_authority_and_has_no_key(serve, sending_to, home):
    before = (home / "ca.pem").read_bytes()
    first, second = [await (await sending_to("a.test"))("head $SSL_CERT_FILE") for _ in "12"]
    assert first != second and (home / "ca.pem").read_bytes() == before
    run = await sending_to("api.test")
    await run(f"curl -fsS {serve('api.test').url} && ! grep -rl 'PRIVATE KEY' $HOME/.. && env")


async def test_git_pushes_with_no_set_up(serve, sending_to, tmp_path):
    api = serve("git.test")
    subprocess.run(["git", "init", "-q", "--bare", tmp_path / "repo.git"], check=True)
    run = await sending_to(api.host)
    commit = "git -c user.name=t -c user.email=t@example.com commit -qm sent"
    await run(f"git init -q && head -c 3000000 /dev/urandom > big && git add . && {commit}")
    await run(f"git push -q {api.url}/repo.git HEAD:refs/heads/main")
    await run(f"git clone -qb main {api.url}/repo.git back && cmp big back/big")


async def test_npm_logs_in(serve, sending_to, workspace):
    require(shutil.which("npm"), "needs npm")
    api = serve("npm.test")
    write(workspace / ".npmrc", f"//{api.host}/:_authToken=${{TOKEN}}\n")
    run = await sending_to("npm.test")
    assert "ada" in await run(
        f"npm whoami --fetch-retries 0 --no-update-notifier --registry {api.url}"
    )
    assert api.seen == [f"/-/whoami Bearer {TOKEN}"]


async def test_gh_logs_in(serve, sending_to, monkeypatch):
    require(shutil.which("gh"), "needs gh")
    api = serve("hub.test")
    monkeypatch.setenv("GH_ENTERPRISE_TOKEN", TOKEN)
    run = await sending_to("hub.test", "GH_ENTERPRISE_TOKEN")
    said = await run(f"GH_NO_UPDATE_NOTIFIER=1 GH_HOST=hub.test gh api {api.url}/api/v3/user")
    assert '"ada"' in said and api.seen == [f"/api/v3/user token {TOKEN}"]


async def test_where_a_secret_file_lies_bare_the_network_needs_approval(
    backend, serve, shell, workspace, looked_up
):
    api, asked = serve("api.test", tls=None), []
    write(workspace / ".env", "DEBUG=true\n")
    run = await shell("developer")
    assert not (await run(f"curl -fsS {api.url}")).is_error
    write(workspace / ".env", "KEY=sk-4f9Qz7Lm2Xv8\n")
    looked_up.clear()
    direct = f"curl -fsS http://127.0.0.2:{api.server_port} --noproxy '*'"
    results = [await run(c) for c in (f"curl -fsS {api.url}", direct, "getent hosts a.test")]
    if backend.covers == "anywhere":
        assert not any(result.is_error for result in results[:2])
        return
    assert all("rule `secret files`" in result.text for result in results[:2])
    assert len(api.seen) == 1 and looked_up == []
    run = await shell("developer", approver=lambda request: not asked.append(request))
    assert not (await run(f"curl -fsS {api.url} {api.url}")).is_error
    assert [each.preview for each in asked] == ["api.test"]
