"""Addresses are only classified here. Nothing connects to them."""

import random
from ipaddress import IPv4Address, IPv6Address

import pytest

from remit.core.errors import ToolError
from remit.sandbox.network.addresses import canonical_host, is_public
from remit.sandbox.network.dial import upstream_for

NOT_PUBLIC = """
    0.0.0.0 127.0.0.1 127.255.255.254 10.0.0.1 172.16.0.0 172.31.255.255 192.168.1.1 169.254.169.254
    100.64.0.0 100.100.100.200 168.63.129.16 192.0.0.192 198.18.0.1 224.0.0.1 255.255.255.255
    :: ::1 ::127.0.0.1 ::ffff:127.0.0.1 fe80::1 fe80::1%eth0 fc00::1 fd00:ec2::254 fec0::1 ff02::1
    64:ff9b::10.0.0.1 64:ff9b:1::1 2002:7f00:1:: 2001::1 2001:db8::1
"""
PUBLIC = """
    1.1.1.1 9.255.255.255 11.0.0.0 172.15.255.255 172.32.0.0 100.63.255.255 100.128.0.0
    223.255.255.255 2606:4700::1111 2001:4860:4860::8888 ::ffff:1.1.1.1 64:ff9b::1.1.1.1
"""


def test_special_addresses_are_not_public():
    assert [address for address in NOT_PUBLIC.split() if is_public(address)] == []


def test_ordinary_addresses_are_public():
    assert [address for address in PUBLIC.split() if not is_public(address)] == []


def test_an_address_is_judged_alike_however_it_is_spelt_or_wrapped():
    chance = random.Random(1)
    for _ in range(1000):
        ip = IPv4Address(chance.getrandbits(32))
        octal = ".".join(f"0{byte:o}" for byte in ip.packed)
        assert {canonical_host(s) for s in (str(int(ip)), hex(int(ip)), octal)} == {str(ip)}
        six_to_four = str(IPv6Address(0x2002 << 112 | int(ip) << 80))
        verdicts = {is_public(a) for a in (str(ip), f"::ffff:{ip}", f"64:ff9b::{ip}", six_to_four)}
        assert len(verdicts) == 1
        assert ip.is_global or verdicts == {False}


@pytest.mark.parametrize(
    ("host", "canonical"),
    [
        ("Example.TEST", "example.test"),
        ("bücher.test", "xn--bcher-kva.test"),
        ("0x7f.1", "127.0.0.1"),
        ("0:0::1", "[::1]"),
        ("[::1]", "[::1]"),
    ],
)
def test_hosts_are_spelt_as_a_browser_spells_them(host, canonical):
    assert canonical_host(host) == canonical


@pytest.mark.parametrize(
    "host",
    ["", "a b", "a/b", "a@b", "a\\b", "a\r\nb", "a..b", "a%2eb", "*.a", "a." * 200, "\ud800"],
)
def test_what_is_not_a_host_is_refused(host):
    with pytest.raises(ToolError, match="not a host"):
        canonical_host(host)


def test_the_users_proxy_carries_only_public_hosts_that_are_not_exempt():
    environ = {"HTTPS_PROXY": "proxy.test:3128", "NO_PROXY": "a.test, .b.test"}
    assert upstream_for("nota.test", "1.1.1.1", environ).port == 3128
    assert upstream_for("www.a.test", "1.1.1.1", environ) is None
    assert upstream_for("b.test", "1.1.1.1", environ) is None
    assert upstream_for("c.test", "10.0.0.1", environ) is None
    with pytest.raises(ToolError, match="HTTPS_PROXY"):
        upstream_for("c.test", "1.1.1.1", {"HTTPS_PROXY": "socks5://proxy.test"})
