"""Package managers ask the user's own registry, and never learn its login."""

import http.server
import os
import shutil
import sys
import threading
import tomllib

import pytest

from remit.home.registries import Registries
from tests.support import require, write

TOKEN = "dummy-token"
CRATE = '[package]\nname = "a"\nversion = "0.1.0"\n[dependencies]\ninternal = "1"\n'
# The program, its settings file, the settings, and a command that asks for a package.
MANAGERS = {
    "pip": (
        ".config/pip/pip.conf",
        "[global]\nindex-url = http://me:TOKEN@HOST/simple\n",
        "pip download --no-input --retries 0 internal",
    ),
    "uv": (
        ".config/uv/uv.toml",
        '[[index]]\nurl = "http://me:TOKEN@HOST/simple"\ndefault = true\n',
        f"echo internal | uv pip compile --python {sys.executable} -",
    ),
    "npm": (
        ".npmrc",
        "@acme:registry=http://HOST/\n//HOST/:_authToken=TOKEN\n",
        "npm --no-update-notifier view @acme/internal",
    ),
    "cargo": (
        ".cargo/config.toml",
        '[source.crates-io]\nreplace-with = "own"\n'
        '[registries.own]\nindex = "sparse+http://HOST/"\ntoken = "TOKEN"\n',
        "cargo fetch",
    ),
    "go": (
        ".config/go/env",
        "GOPROXY=http://me:TOKEN@HOST\nGOSUMDB=off\n",
        "go list -m acme.example/internal@latest",
    ),
    "mvn": (
        ".m2/settings.xml",
        "<settings><servers><server><id>own</id><password>TOKEN</password></server></servers>"
        "<mirrors><mirror><id>own</id><mirrorOf>*</mirrorOf><url>http://HOST/</url></mirror>"
        "</mirrors></settings>",
        "mvn -q acme:internal:1:goal",
    ),
}


@pytest.fixture
def registry(monkeypatch):
    """A registry that refuses every request."""
    for name in Registries(None, os.environ).variables:
        monkeypatch.delenv(name)
    monkeypatch.delenv("CARGO_HOME", raising=False)

    class Refusing(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.logins.append(self.headers["Authorization"])
            self.send_error(401)

        def log_message(self, *details):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        server.logins, server.host = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("program", MANAGERS)
async def test_the_private_registry_is_asked_without_the_token(
    backend, shell, registry, home, workspace, program
):
    require(shutil.which(program), f"needs {program}")
    name, settings, command = MANAGERS[program]
    write(home / name, settings.replace("TOKEN", TOKEN).replace("HOST", registry.host))
    write(workspace / "Cargo.toml", CRATE)
    write(workspace / "src/lib.rs", "")
    # With `hosts`, a package manager that fell back on the public registry would reach nothing.
    run = await shell(hosts=[registry.host])
    result = await run(command)
    assert result.is_error
    assert set(registry.logins) == {None}, result.text
    assert TOKEN not in (await run(f"env; cat ~/{name} {home}/{name}")).text


async def test_a_registry_on_a_private_network_needs_no_approval(backend, shell, registry, home):
    require(shutil.which("curl"), "needs curl")
    write(home / ".npmrc", f"registry=http://{registry.host}/\n_authToken={TOKEN}\n")
    result = await (await shell())(f"curl -fsS http://{registry.host}/internal")
    assert "Never use the public registry" in result.text


def test_variables_keep_the_address_and_allow_no_fallback(tmp_path):
    users = {
        "UV_INDEX": f"own=https://me:{TOKEN}@uv.example/simple",
        "PIP_EXTRA_INDEX_URL": f"https://{TOKEN}@pip.example/simple",
        "GOPROXY": f"https://me:{TOKEN}@go.example|direct",
        "UV_INDEX_OWN_PASSWORD": TOKEN,
        "npm_config__authToken": TOKEN,
    }
    assert Registries(tmp_path, users).variables == {
        "UV_INDEX": "own=https://uv.example/simple",
        "PIP_INDEX_URL": "https://pip.example/simple",
        "PIP_EXTRA_INDEX_URL": "https://pip.example/simple",
        "GOPROXY": "https://go.example,direct",
    }


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        (".npmrc", "registry = https://own.example/\n  _authToken = TOKEN\n//a/:_password=TOKEN"),
        (".yarnrc", '"@a:registry" "https://own.example"\n"//own.example/:_authToken" "TOKEN"'),
        (".yarnrc.yml", "npmRegistryServer: https://own.example\nnpmAuthToken: TOKEN"),
        (".bunfig.toml", '[install.scopes]\na = {url = "https://own.example", token = "TOKEN"}'),
        (".condarc", "channels: ['https://me:TOKEN@own.example']\nanaconda_token: TOKEN"),
        (".gemrc", ":sources: ['https://TOKEN@own.example']\n:key: TOKEN"),
        (".pip/pip.conf", "[global]\nextra-index-url =\n  https://me:TOKEN@own.example\n# TOKEN"),
        (
            ".nuget/NuGet/NuGet.Config",
            '<configuration><packageSources><add key="a" value="https://own.example"/>'
            '</packageSources><packageSourceCredentials><a><add key="ClearTextPassword" '
            'value="TOKEN"/></a></packageSourceCredentials></configuration>',
        ),
    ],
)
def test_each_format_keeps_the_registry_alone(tmp_path, home, name, settings):
    write(home / name, settings.replace("TOKEN", TOKEN))
    Registries(tmp_path, {}).write()
    assert "https://own.example" in (tmp_path / name).read_text()
    assert TOKEN not in (tmp_path / name).read_text()


def test_settings_that_cannot_be_read_stay_an_error(tmp_path, home):
    write(home / ".cargo/config.toml", f'[registries.own\ntoken = "{TOKEN}"')
    Registries(tmp_path, {}).write()
    with pytest.raises(tomllib.TOMLDecodeError):
        tomllib.loads(text := (tmp_path / ".cargo/config.toml").read_text())
    assert TOKEN not in text
