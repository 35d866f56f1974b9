"""The egress check and its proxy. Only the tests' own loopback servers are connected to."""

import asyncio
import socket

import pytest
from pyreqwest.http import Url

from remit.core.errors import Refusal, ToolError
from remit.sandbox.network import dial
from remit.sandbox.network import proxy as proxy_module
from remit.sandbox.network.dial import basic_login
from tests.site import Response


@pytest.fixture
def egress(gate):
    async def open_egress(**fields):
        return (await gate(tools=[], **fields)).session.egress

    return open_egress


async def connect(proxy_url, first_line, *headers, password=None):
    url = Url(proxy_url)
    reader, writer = await asyncio.open_connection("127.0.0.1", url.port)
    login = f"Proxy-Authorization: {basic_login(url.username, password or url.password)}"
    writer.write("\r\n".join([first_line, login, *headers, "", ""]).encode())
    return reader, writer


async def exchange(proxy_url, first_line, *headers, then=b"", password=None):
    reader, writer = await connect(proxy_url, first_line, *headers, password=password)
    writer.write(then)
    answer = await reader.read()
    writer.close()
    return answer.decode()


async def test_only_a_names_public_addresses_are_returned(egress, resolver):
    resolver.names["mixed.test"] = ["127.0.0.1", "1.1.1.1", "::1"]
    assert await (await egress()).resolve("Mixed.test", 443) == ["1.1.1.1"]


@pytest.mark.parametrize("host", ["app.test", "127.0.0.1", "0x7f.1", "[::1]", "::ffff:127.0.0.1"])
async def test_private_addresses_are_refused_with_nobody_to_ask(egress, host):
    with pytest.raises(Refusal, match="private address") as refused:
        await (await egress()).resolve(host, 80, call_id="1")
    assert refused.value.rule == "private_hosts"


async def test_private_hosts_opens_one_name_and_port(egress):
    check = await egress(private_hosts=["app.test:8000"])
    assert await check.resolve("app.test", 8000) == ["127.0.0.1"]
    for host, port in [("app.test", 8001), ("other.test", 8000)]:
        with pytest.raises(Refusal):
            await check.resolve(host, port)


@pytest.mark.parametrize(
    ("fields", "rule"), [({"hosts": ["*.app.test"]}, "hosts"), ({"no_network": True}, "no_network")]
)
async def test_a_forbidden_name_is_never_looked_up(egress, resolver, fields, rule):
    check = await egress(approver=lambda request: True, **fields)
    with pytest.raises(Refusal) as refused:
        await check.resolve("other.test", 80, call_id="1")
    assert (refused.value.rule, resolver.asked) == (rule, [])


async def test_an_approval_lasts_until_the_name_points_elsewhere(egress, resolver):
    asked = []
    check = await egress(approver=lambda request: asked.append(request.preview) or "session")
    await check.resolve("app.test", 80, call_id="1")
    await check.resolve("app.test", 80, call_id="2")
    assert asked == ["app.test:80"]
    resolver.names["app.test"] = ["127.0.0.2"]
    await check.resolve("app.test", 80, call_id="3")
    assert len(asked) == 2


async def test_the_address_that_was_checked_is_the_one_connected_to(egress, resolver, site):
    site.page("/", "checked")
    check = await egress(approver=lambda request: True)
    async with check.proxy() as proxy:
        await proxy.admit("app.test", site.port, "1")
        del resolver.names["app.test"]
        answer = await exchange(proxy.url, f"GET http://app.test:{site.port}/ HTTP/1.1")
    assert answer.endswith("checked")


async def test_commands_reach_listed_hosts_by_request_and_by_tunnel(egress, site):
    site.route("/", lambda request: Response(b"got " + request.body))
    url = await (await egress(hosts=["app.test"])).proxy_url()
    where = f"app.test:{site.port}"
    headers = "Host: other.test", "Content-Length: 2"
    answer = await exchange(url, f"POST http://{where}/?a=1 HTTP/1.1", *headers, then=b"hi")
    assert answer.endswith("got hi")
    assert site.paths == ["/?a=1"]
    assert site.requests[0].headers.get_all("Host") == [where]
    assert "Proxy-Authorization" not in site.requests[0].headers
    answer = await exchange(url, f"CONNECT {where} HTTP/1.1", then=b"GET / HTTP/1.0\r\n\r\n")
    assert answer.startswith("HTTP/1.1 200 Connected") and answer.endswith("got ")


@pytest.mark.parametrize(
    ("hosts", "rule"), [(["app.test"], "hosts"), (["*.test"], "private_hosts")]
)
async def test_commands_are_told_which_rule_refused_them(egress, site, hosts, rule):
    url = await (await egress(hosts=hosts)).proxy_url()
    for line in ("GET http://other.test:{}/ HTTP/1.1", "CONNECT other.test:{} HTTP/1.1"):
        answer = await exchange(url, line.format(site.port))
        assert answer.startswith("HTTP/1.1 403") and f"rule `{rule}`" in answer
    assert site.requests == []


async def test_the_proxy_needs_its_password(egress, site):
    url = await (await egress(hosts=[site.host])).proxy_url()
    assert " 407 " in await exchange(url, f"GET {site.url}/ HTTP/1.1", password="wrong")
    assert site.requests == []


@pytest.mark.parametrize(
    "line",
    ["GET / HTTP/1.1", "CONNECT app.test:99999 HTTP/1.1", "GET ftp://app.test/ HTTP/1.1", "hello"],
)
async def test_a_malformed_request_is_explained(egress, line):
    url = await (await egress(hosts=["app.test"])).proxy_url()
    assert "This proxy takes CONNECT" in await exchange(url, line)


async def test_connections_are_capped_and_end_with_the_session(egress, site, monkeypatch):
    monkeypatch.setattr(proxy_module, "MAX_CONNECTIONS", 1)
    check = await egress(hosts=[site.host])
    url, line = await check.proxy_url(), f"CONNECT {site.host} HTTP/1.1"
    reader, writer = await connect(url, line)
    await reader.readuntil(b"\r\n\r\n")
    assert " 503 " in await exchange(url, line)
    await check.aclose()
    assert await reader.read() == b""
    writer.close()


async def test_a_closed_port_is_named():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(ToolError, match=r"app.test:\d+: Connection refused"):
            await dial.dial("app.test", ["127.0.0.1"], closed.getsockname()[1])


async def test_the_users_proxy_is_given_the_address_and_not_the_name(egress, site, monkeypatch):
    site.page("/", "through")
    # Remit's own proxy stands in for the user's. It would refuse the name.
    monkeypatch.setenv("HTTPS_PROXY", await (await egress(hosts=[site.host])).proxy_url())
    verdicts = iter([True, False])
    monkeypatch.setattr(dial, "is_public", lambda address: next(verdicts))
    reader, writer = await dial.dial("app.test", ["127.0.0.1"], site.port)
    writer.write(b"GET / HTTP/1.0\r\n\r\n")
    assert (await reader.read()).endswith(b"through")
    assert list(verdicts) == []
    writer.close()
