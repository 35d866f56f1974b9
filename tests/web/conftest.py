import socket

import pytest

from remit.core.folders import default_folders
from remit.sandbox.network import egress
from tests.site import Site


class StubResolver:
    """Knows only `names`, so that no test can reach a real host by its name."""

    def __init__(self):
        self.names = {"app.test": ["127.0.0.1"], "other.test": ["127.0.0.1"]}
        self.asked = []

    async def __call__(self, host):
        self.asked.append(host)
        if host not in self.names:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return self.names[host]


@pytest.fixture(autouse=True)
def resolver(monkeypatch):
    for name in ("https_proxy", "HTTPS_PROXY", "BRAVE_API_KEY", "TAVILY_API_KEY", "SEARXNG_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(egress, "system_resolver", stub := StubResolver())
    return stub


@pytest.fixture
def site():
    with Site() as site:
        yield site


@pytest.fixture
def other():
    """A second site, which no profile names unless the test does."""
    with Site() as site:
        yield site


@pytest.fixture
def web(gate, site):
    """Open a gate with the web and browser tools, which may reach `site`."""

    def open_gate(**fields):
        tools = ["tool::web_*", "tool::http_request", "tool::browser_*"]
        return gate(**{"tools": tools, "private_hosts": [site.host], **fields})

    return open_gate


@pytest.fixture
def configure():
    """Write the user's config.toml."""

    def write(text):
        folder = default_folders().config
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.toml").write_text(text)

    return write
