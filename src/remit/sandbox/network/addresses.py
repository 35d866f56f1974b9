"""What a host's name means, and whether an address is on the public internet. No I/O."""

import re
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from remit.core.errors import ToolError

# From IANA's special-purpose registries. `is_global` is not used: it differs between Pythons.
_NOT_PUBLIC = tuple(
    ip_network(network)
    for network in (
        "0.0.0.0/8",  # this machine
        "10.0.0.0/8",
        "100.64.0.0/10",  # carrier-grade NAT, and Tailscale
        "127.0.0.0/8",
        "168.63.129.16/32",  # Azure's host agent
        "169.254.0.0/16",  # link-local, and cloud metadata
        "172.16.0.0/12",
        "192.0.0.0/24",
        "192.0.2.0/24",
        "192.88.99.0/24",
        "192.168.0.0/16",
        "198.18.0.0/15",
        "198.51.100.0/24",
        "203.0.113.0/24",
        "224.0.0.0/3",  # multicast, reserved and broadcast
        "2001::/23",  # Teredo and other protocols' own
        "2001:db8::/32",
        "3fff::/20",
    )
)
# No network is meant to use these. VPN clients and gateways answer with them for public names.
_STAND_INS = tuple(map(ip_network, ("198.18.0.0/15", "198.51.100.0/24", "203.0.113.0/24")))
_GLOBAL_V6 = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
_MAX_NAME = 254


def is_public(address: str) -> bool:
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        nat64 = IPv4Address(ip.packed[-4:]) if ip in _NAT64 else None
        if carried := ip.ipv4_mapped or ip.sixtofour or nat64:
            ip = carried
        elif ip not in _GLOBAL_V6:
            return False
    return not any(ip in network for network in _NOT_PUBLIC)


def is_stand_in(address: str) -> bool:
    return any(ip_address(address) in network for network in _STAND_INS)


def canonical_host(host: str) -> str:
    """Spell a host as a browser would: lower case, Punycode, `0x7f.1` as `127.0.0.1`, `[::1]`."""
    from pyreqwest.http import Url

    spelt = f"[{host}]" if ":" in host and not host.startswith("[") else host
    # The parser would end the host at one of these characters, or skip it.
    if re.fullmatch(r"\[[0-9a-fA-F:.]+\]|[^\x00-\x20/\\?#@:%]+", spelt):
        try:
            name = Url(f"http://{spelt}/").host_str or ""
        except ValueError:
            name = ""
        if len(name) <= _MAX_NAME and re.fullmatch(r"\[.*\]|([a-z0-9_-]{1,63}(\.|$))+", name):
            return name
    raise ToolError(f"{host[:_MAX_NAME]!r} is not a host name or an address.")


def literal_address(host: str) -> str | None:
    """Return the address that a canonical host spells, or nothing if it is a name."""
    try:
        return str(ip_address(host.strip("[]")))
    except ValueError:
        return None
